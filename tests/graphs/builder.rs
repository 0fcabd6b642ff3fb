//! The builder's rules, and the evaluator against values worked out by hand.

use knok_run::{ElementType, GraphBuilder, Tensor, ValueId, Window, f16};

use crate::support::{Built, assert_close, assert_mentions, counting, floats, graph, integers, ty};

fn evaluate(
    inputs: &[Tensor],
    body: impl FnOnce(&mut GraphBuilder, &[ValueId]) -> Built,
) -> Tensor {
    let types: Vec<String> = inputs.iter().map(|tensor| tensor.ty().to_string()).collect();
    let types: Vec<&str> = types.iter().map(String::as_str).collect();
    graph(&types, body).unwrap().evaluate(inputs).unwrap().remove(0)
}

#[test]
fn conv2d_with_stride_unequal_padding_and_bias() {
    let inputs = [
        counting(&[1, 1, 3, 3]),
        floats(&[1, 1, 2, 2], &[1.0, 2.0, 3.0, 4.0]),
        floats(&[1], &[100.0]),
    ];
    let window = Window::new().strides([2, 1]).padding([(1, 0), (0, 1)]);
    let y = evaluate(&inputs, |b, x| b.conv2d(x[0], x[1], Some(x[2]), &window, 1));
    assert_eq!(y, floats(&[1, 1, 2, 3], &[104.0, 111.0, 106.0, 157.0, 167.0, 129.0]));
}

#[test]
fn conv2d_with_groups_and_dilation() {
    let inputs = [counting(&[1, 2, 1, 3]), floats(&[2, 1, 1, 2], &[1.0, 10.0, -1.0, 100.0])];
    let y =
        evaluate(&inputs, |b, x| b.conv2d(x[0], x[1], None, &Window::new().dilations([1, 2]), 2));
    assert_eq!(y, floats(&[1, 2, 1, 1], &[20.0, 497.0]));
}

#[test]
fn matmul_follows_numpy() {
    let product = |a: &[usize], b: &[usize]| {
        evaluate(&[counting(a), counting(b)], |b, x| b.matmul(x[0], x[1]))
    };
    assert_eq!(product(&[3], &[3]), floats(&[], &[5.0]));
    assert_eq!(product(&[2, 3], &[3]), floats(&[2], &[5.0, 14.0]));
    assert_eq!(product(&[2], &[2, 2, 2]), floats(&[2, 2], &[2.0, 3.0, 6.0, 7.0]));
    assert_eq!(product(&[2, 1, 1, 2], &[2, 2, 1]), floats(&[2, 2, 1, 1], &[1.0, 3.0, 3.0, 13.0]));
}

#[test]
fn softmax_is_stable_along_any_axis() {
    let x = [floats(&[2, 2], &[1000.0, -5.0, 1000.0, f32::NEG_INFINITY])];
    assert_eq!(evaluate(&x, |b, x| b.softmax(x[0], 0)), floats(&[2, 2], &[0.5, 1.0, 0.5, 0.0]));
    assert_eq!(evaluate(&x, |b, x| b.softmax(x[0], -1)), floats(&[2, 2], &[1.0, 0.0, 1.0, 0.0]));
}

#[test]
fn layer_norm_and_gelu() {
    let x = [floats(&[2], &[-1.0, 3.0])];
    assert_close(&evaluate(&x, |b, x| b.layer_norm(x[0], 12.0)), &floats(&[2], &[-0.5, 0.5]));
    assert_close(&evaluate(&x, |b, x| b.gelu(x[0])), &floats(&[2], &[-0.158_655_25, 2.995_950_3]));
}

#[test]
fn integers_wrap_and_divide_towards_zero() {
    let inputs = [integers(&[3], &[-7, 7, i64::MIN]), integers(&[3], &[2, -2, -1])];
    assert_eq!(evaluate(&inputs, |b, x| b.div(x[0], x[1])), integers(&[3], &[-3, -3, i64::MIN]));
    assert_eq!(evaluate(&inputs, |b, x| b.rem(x[0], x[1])), integers(&[3], &[-1, 1, 0]));
}

#[test]
fn floats_saturate_when_they_become_integers() {
    let y = evaluate(&[floats(&[4], &[-1.9, 300.0, f32::NAN, -1e9])], |b, x| {
        b.convert(x[0], ElementType::I8)
    });
    assert_eq!(y.as_slice::<i8>().unwrap(), [-1, 127, 0, -128]);
}

#[test]
fn sums_of_f16_do_not_stall() {
    let ones = Tensor::new([4096], vec![f16::ONE; 4096]).unwrap();
    assert_eq!(evaluate(&[ones], |b, x| b.reduce_sum(x[0], &[0], false)).to_floats(), [4096.0]);
}

#[test]
fn the_verifier_says_what_does_not_fit() {
    type Body = fn(&mut GraphBuilder, &[ValueId]) -> Built;
    let cases: &[(&[&str], Body, &str)] = &[
        (&["f32[2,3]", "f32[4]"], |b, x| b.add(x[0], x[1]), "[2,3] and [4] do not broadcast"),
        (
            &["f32[2]", "i32[2]"],
            |b, x| b.add(x[0], x[1]),
            "element types of f32[2] and i32[2] differ",
        ),
        (&["bool[2]"], |b, x| b.add(x[0], x[0]), "expected numbers"),
        (&["f32[2]"], |b, x| b.and(x[0], x[0]), "expected bools or integers"),
        (&["i32[2]"], |b, x| b.exp(x[0]), "expected floats"),
        (&["f32[2]"], |b, x| b.select(x[0], x[0], x[0]), "the condition is f32[2]"),
        (&["f32[2,3]"], |b, x| b.matmul(x[0], x[0]), "inner sizes"),
        (&["f32[]"], |b, x| b.matmul(x[0], x[0]), "a scalar"),
        (&["f32[2,3]"], |b, x| b.reshape(x[0], [4, -1]), "cannot reshape f32[2,3]"),
        (&["f32[2,3]"], |b, x| b.reshape(x[0], [-1, -1]), "ambiguous"),
        (&["f32[2,3]"], |b, x| b.reshape(x[0], [-2, -3]), "out of range"),
        (&["f32[2,3]"], |b, x| b.broadcast(x[0], [4, 3]), "cannot broadcast"),
        (&["f32[]"], |b, x| b.broadcast(x[0], [1 << 20, 1 << 20]), "past the limit"),
        (&["f32[2,3]"], |b, x| b.transpose(x[0], &[0, 0]), "no order of the axes"),
        (&["f32[2,3]"], |b, x| b.softmax(x[0], 2), "has no axis 2"),
        (&["f32[2,3]"], |b, x| b.slice(x[0], 1, 1, 2, 2), "do not fit"),
        (&["f32[2,3]"], |b, x| b.slice(x[0], 1, 0, 2, -1), "do not fit"),
        (&["f32[2]", "f32[]"], |b, x| b.pad(x[0], [(-1, 0)], x[1]), "negative"),
        (&["f32[2,3]", "f32[3,3]"], |b, x| b.concat(x, 1), "cannot join"),
        (&["f32[2]"], |b, x| b.gather(x[0], x[0], 0), "not integers"),
        (&["f32[0]", "i64[1]"], |b, x| b.gather(x[0], x[1], 0), "nothing to gather"),
        (
            &["f32[1,32,5,5]", "f32[8,64,1,1]"],
            |b, x| b.conv2d(x[0], x[1], None, &Window::new(), 1),
            "expect 64 channels",
        ),
        (
            &["f32[1,4,5,5]", "f32[7,2,1,1]"],
            |b, x| b.conv2d(x[0], x[1], None, &Window::new(), 2),
            "cannot form 2 groups",
        ),
        (
            &["f32[1,1,2,2]", "f32[1,1,3,3]"],
            |b, x| b.conv2d(x[0], x[1], None, &Window::new(), 1),
            "does not fit a padded size",
        ),
        (
            &["f32[1,1,2,2]", "f32[3]"],
            |b, x| b.conv2d(x[0], x[0], Some(x[1]), &Window::new(), 1),
            "each of 1 channels",
        ),
        (
            &["f32[1,1,2,2]"],
            |b, x| b.max_pool(x[0], &[1, 1], &Window::new().strides([0, 1])),
            "stride",
        ),
        (
            &["f32[2,3]", "f32[2,4]"],
            |b, x| b.attention([x[0], x[1], x[1]], None, 1.0),
            "inner sizes",
        ),
        (
            &["bool[]", "f32[2]"],
            |b, x| Ok(b.if_else(x[0], |_| Ok(vec![x[0]]), |_| Ok(vec![x[1]]))?[0]),
            "different types",
        ),
        (
            &["bool[]", "f32[2]"],
            |b, x| Ok(b.while_loop(&x[1..], |_, _| Ok(x[0]), |_, _| Ok(vec![x[0]]))?[0]),
            "loop's state",
        ),
    ];
    for (inputs, body, expected) in cases {
        let error = graph(inputs, |b, x| body(b.name("here"), x)).unwrap_err();
        assert_mentions(&error, &["node \"here\": ", expected]);
        assert_eq!(error.node(), Some("here"));
    }
}

#[test]
fn a_value_of_another_builder_or_a_closed_region_is_refused() {
    let foreign = GraphBuilder::new().input("x", ty("f32[2]")).unwrap();
    assert_mentions(graph(&["f32[2]"], |b, _| b.neg(foreign)).unwrap_err(), &["another builder"]);

    let error = graph(&["bool[]"], |b, x| {
        let mut inner = x[0];
        let negate = |b: &mut GraphBuilder| {
            inner = b.not(x[0])?;
            Ok(vec![inner])
        };
        b.if_else(x[0], negate, |_| Ok(vec![x[0]]))?;
        b.not(inner)
    });
    assert_mentions(error.unwrap_err(), &["outside the region"]);
}

#[test]
fn a_tensor_checks_its_length_and_type() {
    assert_mentions(
        Tensor::new([2, 2], [1.0_f32]).unwrap_err(),
        &["f32[2,2] takes 16 bytes", "has 4"],
    );
    assert_mentions(Tensor::new([usize::MAX, 0, 9], [0_u8; 0]).unwrap_err(), &["past the limit"]);
    assert_mentions(counting(&[2]).as_slice::<i32>().unwrap_err(), &["holds f32, not i32"]);
    let flags = Tensor::from_bytes(ElementType::Bool, [2], vec![0, 7]).unwrap();
    assert_eq!(flags.as_slice::<bool>().unwrap(), [false, true]);
}
