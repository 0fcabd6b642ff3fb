//! Symbolic sizes.

use knok_run::Dim;
use knok_run_ir::{Bindings, SizeOp};

use crate::support::{assert_mentions, counting, graph, ty};

/// A random expression, with its value when `a` and `b` have `sizes`.
fn expression(random: &mut fastrand::Rng, depth: usize, sizes: [i64; 2]) -> (Dim, i64) {
    if depth == 0 {
        let constant = random.i64(-5..9);
        return [
            (Dim::symbol("a"), sizes[0]),
            (Dim::symbol("b c"), sizes[1]),
            (constant.into(), constant),
        ][random.usize(..3)]
        .clone();
    }
    let ((left, x), (right, y)) =
        (expression(random, depth - 1, sizes), expression(random, depth / 2, sizes));
    match random.u8(..6) {
        0 => (left + right, x + y),
        1 => (left - right, x - y),
        2 => (left * right, x * y),
        3 => (left.floor_div(right), if y > 0 { x.div_euclid(y) } else { 0 }),
        4 => (Dim::apply(SizeOp::Min, left, right), x.min(y)),
        _ => (left.maximum(right), x.max(y)),
    }
}

#[test]
fn simplifying_and_printing_keep_an_expression_s_value() {
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..5000 {
        let sizes = [random.i64(0..12), random.i64(0..12)];
        let (size, value) = expression(&mut random, 3, sizes);
        let bindings = Bindings::from([("a".to_owned(), sizes[0]), ("b c".to_owned(), sizes[1])]);
        assert_eq!(size.substitute(&bindings).as_constant(), Some(value), "{size} at {sizes:?}");
        assert_eq!(ty(&format!("f32[{size}]")).shape, [size]);
    }
}

#[test]
fn reshape_and_conv_infer_symbolic_sizes() {
    let output = |graph: knok_run::Graph| graph.outputs()[0].ty.to_string();
    assert_eq!(
        output(
            graph(&["f32[n,m,12]"], |b, x| b
                .reshape(x[0], [Dim::symbol("m"), 3.into(), (-1).into()]))
            .unwrap()
        ),
        "f32[m,3,4*n]"
    );
    let window = knok_run::Window::new().strides([2]).padding([(1, 1)]);
    assert_eq!(
        output(
            graph(&["f32[1,1,n]", "f32[1,1,3]"], |b, x| b.conv(x[0], x[1], None, &window, 1))
                .unwrap()
        ),
        "f32[1,1,div(n+1,2)]"
    );
}

#[test]
fn what_a_node_assumes_is_checked_before_the_call() {
    let sum = graph(&["f32[n]", "f32[m]"], |b, x| b.name("sum").add(x[0], x[1])).unwrap();
    assert!(sum.evaluate(&[counting(&[2]), counting(&[2])]).is_ok());
    let error = sum.evaluate(&[counting(&[2]), counting(&[3])]).unwrap_err();
    assert_mentions(error, &["node \"sum\"", "m == n", "m is 3 and n is 2"]);
}

#[test]
fn a_symbol_that_no_input_binds_is_refused() {
    assert_mentions(
        graph(&["f32[]"], |b, x| b.broadcast(x[0], [Dim::symbol("n")])).unwrap_err(),
        &["no input has an axis of size \"n\""],
    );
}
