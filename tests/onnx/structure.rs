//! The ways in which exporters really write graphs, compiled and run.

use knok_run::{ElementType, Tensor, bf16, f16};
use onnx_protobuf::{SparseTensorProto, TensorProto};

use crate::support::onnx::Attribute::{Graph, Int, Ints, OfCall, Text};
use crate::support::onnx::{Onnx, run, tensor_proto};
use crate::support::{assert_mentions, counting, floats, integers, list, row};

#[test]
fn nodes_may_be_out_of_order_in_any_graph() {
    let branch = Onnx::new(17).nodes("inner = Neg(first); first = Add(late, x)").output("inner");
    Onnx::new(17)
        .input("x", "f32[n]")
        .input("flag", "bool[]")
        .node("y = If(flag)", &[("then_branch", Graph(&branch)), ("else_branch", Graph(&branch))])
        .nodes("late = Mul(early, early); early = Add(x, x)")
        .output("y")
        .assert_gives(&[row(&[1.0, 2.0]), Tensor::scalar(true)], &[row(&[-5.0, -18.0])]);
}

#[test]
fn an_initializer_that_is_listed_as_an_input_is_not_asked_for() {
    let model = Onnx::new(9).input("w", "f32[2]").input("x", "f32[2]").input("shape", "i64[2]");
    let model = model.constant("w", row(&[10.0, 20.0])).list("shape", &[2, 1]);
    let model = model.nodes("sum = Add(x, w); y = Reshape(sum, shape)").output("y");
    assert_eq!(model.import().unwrap().inputs().len(), 1);
    model.assert_gives(&[counting(&[2])], &[floats(&[2, 1], &[10.0, 21.0])]);
}

#[test]
fn an_output_may_be_an_input_or_a_constant_and_may_repeat() {
    let (x, y, w) = (row(&[1.0, 2.0]), row(&[-1.0, -2.0]), counting(&[40]));
    let model = Onnx::new(17).input("x", "f32[n]").constant("w", w.clone()).nodes("y = Neg(x)");
    let expected = [y.clone(), x.clone(), y, w, x.clone()];
    model.output("y, x, y, w, x").assert_gives(&[x], &expected);
}

#[test]
fn each_size_of_minus_one_is_free() {
    let model = Onnx::new(17).input("a", "f32[-1,-1]").input("b", "f32[-1,-1]");
    let model = model.nodes("y = MatMul(a, b)").output("y");
    model.assert_gives(
        &[counting(&[1, 2]), counting(&[2, 3])],
        &[floats(&[1, 3], &[3.0, 4.0, 5.0])],
    );
}

#[test]
fn a_size_named_by_a_formula_is_a_name_like_any_other() {
    Onnx::new(17)
        .input("past", "f32[past]")
        .input("mask", r#"f32["past + 1"]"#)
        .input("odd", r#"f32["floor(%n/2) \"x\""]"#)
        .node("y = Concat(past, mask, odd)", &[("axis", Int(0))])
        .output("y")
        .assert_gives(&[1, 3, 2].map(|n| counting(&[n])), &[row(&[0.0, 0.0, 1.0, 2.0, 0.0, 1.0])]);
}

#[test]
fn a_cache_may_start_empty() {
    let model = Onnx::new(17)
        .input("past", "f32[past,2]")
        .input("new", "f32[1,2]")
        .node("present = Concat(past, new)", &[("axis", Int(0))])
        .node("keys = Transpose(present)", &[("perm", Ints(&[1, 0]))])
        .nodes("y = MatMul(new, keys)")
        .output("present, y, past");
    for past in [0, 1] {
        let (cache, new) = (counting(&[past, 2]), floats(&[1, 2], &[2.0, 3.0]));
        let present = floats(&[past + 1, 2], &[0.0, 1.0, 2.0, 3.0][2 - 2 * past..]);
        let scores = floats(&[1, past + 1], &[3.0, 13.0][1 - past..]);
        model.assert_gives(&[cache.clone(), new], &[present, scores, cache]);
    }
}

#[test]
fn an_omitted_output_is_not_taken_for_an_omitted_input() {
    Onnx::new(17)
        .input("x", "f32[4]")
        .constant("high", Tensor::scalar(1.5_f32))
        .list("two", &[2])
        .nodes(", places = TopK(x, two); kept, = Dropout(x); y = Clip(kept, , high)")
        .output("y, places")
        .assert_gives(
            &[row(&[-7.0, 3.0, 1.0, 2.0])],
            &[row(&[-7.0, 1.5, 1.0, 1.5]), list(&[1, 3])],
        );
}

#[test]
fn an_input_may_be_omitted_by_its_name_or_by_having_no_elements() {
    let x = [floats(&[1, 2], &[1.0, 2.0])];
    let model = |opset| Onnx::new(opset).input("x", "f32[1,n]").constant("none", row(&[]));
    let padded = model(18).list("pads", &[1, 0]).list("axes", &[-1]);
    padded
        .nodes("y = Pad(x, pads, , axes)")
        .output("y")
        .assert_gives(&x, &[floats(&[1, 3], &[0.0, 1.0, 2.0])]);
    for (opset, node) in
        [(11, "y = Resize(x, none, none, sizes)"), (13, "y = Resize(x, , , sizes)")]
    {
        let resized = model(opset).list("sizes", &[1, 4]).nodes(node).output("y");
        resized.assert_gives(&x, &[floats(&[1, 4], &[1.0, 1.0, 2.0, 2.0])]);
    }
}

#[test]
fn negative_indices_count_from_the_end_whether_constant_or_data() {
    Onnx::new(17)
        .input("x", "f32[n]")
        .input("given", "i32[2]")
        .list("fixed", &[-1, -3])
        .nodes("a = Gather(x, fixed); b = Gather(x, given); c = GatherElements(x, given)")
        .output("a, b, c")
        .assert_gives(
            &[counting(&[4]), Tensor::new([2], [-4_i32, -2]).unwrap()],
            &[row(&[3.0, 1.0]), row(&[0.0, 2.0]), row(&[0.0, 2.0])],
        );
}

#[test]
fn negative_pads_remove_elements_in_every_mode() {
    let modes = ["constant", "edge", "reflect", "wrap"];
    let model = Onnx::new(19).input("x", "f32[n]").list("pads", &[-1, 2]);
    let model = modes.iter().fold(model, |model, mode| {
        model.node(&format!("{mode} = Pad(x, pads)"), &[("mode", Text(mode))]).output(mode)
    });
    let ends = [[0.0, 0.0], [3.0, 3.0], [2.0, 1.0], [1.0, 2.0]];
    model.assert_gives(&[counting(&[4])], &ends.map(|[a, b]| row(&[1.0, 2.0, 3.0, a, b])));
}

#[test]
fn a_slice_runs_back_to_any_end_before_the_first_element() {
    let model = Onnx::new(17).input("x", "f32[n]").list("last", &[-1]).list("axes", &[0]);
    let ends = [i64::MIN, i64::MIN + 1, i32::MIN.into(), -4];
    let model = ends.iter().fold(model, |model, end| {
        let node = format!("y{end} = Slice(x, last, end{end}, axes, last)");
        model.list(&format!("end{end}"), &[*end]).nodes(&node).output(&format!("y{end}"))
    });
    model.assert_gives(&[counting(&[3])], &ends.map(|_| row(&[2.0, 1.0, 0.0])));
}

#[test]
fn no_window_of_a_pool_starts_in_the_padding() {
    let window = [
        ("kernel_shape", Ints(&[2])),
        ("strides", Ints(&[2])),
        ("pads", Ints(&[1, 1])),
        ("ceil_mode", Int(1)),
    ];
    Onnx::new(19)
        .input("x", "f32[1,1,n]")
        .node("greatest = MaxPool(x)", &window)
        .node("mean = AveragePool(x)", &window)
        .output("greatest, mean")
        .assert_gives(
            &[counting(&[1, 1, 5])],
            &[[0.0, 2.0, 4.0], [0.0, 1.5, 3.5]].map(|y| floats(&[1, 1, 3], &y)),
        );
}

#[test]
fn numbers_are_read_from_the_wider_fields_that_store_them() {
    let stored = |name: &str, data_type, int32_data| TensorProto {
        name: name.into(),
        data_type,
        dims: vec![2],
        int32_data,
        ..Default::default()
    };
    let model = Onnx::new(21)
        .initializer(stored("half", 10, vec![0x3c00, 0xc000]))
        .initializer(stored("brain", 16, vec![0x3f80, 0xc000]))
        .initializer(stored("byte", 3, vec![-3, 5]))
        .initializer(stored("eighth", 17, vec![0x38, 0xc0]))
        .initializer(stored("nibbles", 22, vec![0x5d]));
    let expected = [
        Tensor::new([2], [1.0, -2.0].map(f16::from_f32)),
        Tensor::new([2], [1.0, -2.0].map(bf16::from_f32)),
        Tensor::new([2], [-3_i8, 5]),
        Tensor::from_floats(ElementType::F8E4M3Fn, &[2], [1.0, -2.0]),
        Tensor::from_integers(ElementType::I4, &[2], [-3, 5]),
    ];
    model
        .output("half, brain, byte, eighth, nibbles")
        .assert_gives(&[], &expected.map(Result::unwrap));
}

#[test]
fn sparse_initializers_take_positions_or_coordinates() {
    let with = |dims: &[i64], indices: Tensor| {
        let mut model = Onnx::new(17).input("x", "f32[]").nodes("y = Add(x, w)").output("y");
        model.graph.sparse_initializer.push(SparseTensorProto {
            values: Some(tensor_proto("w", &row(&[5.0, 7.0]))).into(),
            indices: Some(tensor_proto("", &indices)).into(),
            dims: dims.to_vec(),
            ..Default::default()
        });
        model
    };
    for indices in [list(&[1, 2]), integers(&[2, 2], &[0, 1, 1, 0])] {
        with(&[2, 2], indices)
            .assert_gives(&[Tensor::scalar(1.0_f32)], &[floats(&[2, 2], &[1.0, 6.0, 8.0, 1.0])]);
    }
    let refusal = |dims, indices| with(dims, indices).import().unwrap_err();
    assert_mentions(
        refusal(&[2, 2], integers(&[2, 2], &[0, 1, 0, 2])),
        &["\"w\"", "[0, 2] is outside"],
    );
    assert_mentions(refusal(&[1 << 17, 1 << 17], list(&[1, 2])), &["past the limit"]);
}

#[test]
fn functions_nest_and_have_their_own_names_attributes_and_opset() {
    // In opset 11 softmax spans all axes from `axis` on, and by default from 1 on.
    let old = Onnx::new(11)
        .parameters("x")
        .node("y = Softmax(x)", &[("axis", OfCall("from"))])
        .output("y");
    let outer = Onnx::new(17)
        .parameters("y, absent")
        .node("x = local.Old(y)", &[("from", OfCall("first"))])
        .nodes("z = Clip(x, absent)")
        .output("z");
    Onnx::new(17)
        .function("Old", &old)
        .function("Outer", &outer)
        .input("x", "f32[n,2,2]")
        .node("a = local.Outer(x)", &[("first", Int(0))])
        .node("c = Softmax(x)", &[("axis", Int(1))])
        .nodes("b = local.Outer(x)")
        .output("a, b, c")
        .assert_gives(
            &[floats(&[2, 2, 2], &[0.0; 8])],
            &[0.125, 0.25, 0.5].map(|p| floats(&[2, 2, 2], &[p; 8])),
        );
}

#[test]
fn functions_that_never_end_or_explode_are_refused() {
    let body = |nodes: &str| Onnx::new(17).parameters("x").nodes(nodes).output("y");
    let main = Onnx::new(17).input("x", "f32[2]").nodes("y = local.F0(x)").output("y");
    let endless = main.clone().function("F0", &body("y = local.F0(x)"));
    assert_mentions(endless.import().unwrap_err(), &["call themselves"]);

    let doubling = (0..40).fold(main.function("F40", &body("y = Identity(x)")), |model, level| {
        let next = level + 1;
        model.function(
            &format!("F{level}"),
            &body(&format!("h = local.F{next}(x); y = local.F{next}(h)")),
        )
    });
    assert_mentions(doubling.import().unwrap_err(), &["past the limit of 200000 (nodes)"]);
}

#[test]
fn an_input_of_unknown_rank_takes_any() {
    let session =
        Onnx::new(17).input("x", "f32[]").of_any_rank().nodes("y = Shape(x)").output("y").session();
    assert_eq!(run(&session, &[counting(&[2, 3])]), [list(&[2, 3])]);
    assert_eq!(run(&session, &[counting(&[4])]), [list(&[4])]);
    assert_mentions(session.run_in_order([list(&[1])]).unwrap_err(), &["\"x\"", "f32"]);
}
