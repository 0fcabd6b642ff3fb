//! `If`, `Loop` and `Scan`.

use knok_run::Tensor;

use crate::support::onnx::Attribute::{Graph, Int, Ints};
use crate::support::onnx::Onnx;
use crate::support::{assert_mentions, counting, floats, list, row};

/// Adds `chosen = If(flag)`, between two lists of nodes that each define `z`.
fn branching(model: Onnx, then: &str, otherwise: &str) -> Onnx {
    let [then, otherwise] = [then, otherwise].map(|nodes| Onnx::new(17).nodes(nodes).output("z"));
    model.node(
        "chosen = If(flag)",
        &[("then_branch", Graph(&then)), ("else_branch", Graph(&otherwise))],
    )
}

/// Defines `flag` as whether the sum of `x` is positive.
fn decided_by_data() -> Onnx {
    let model = Onnx::new(17).input("x", "f32[5000]").constant("zero", Tensor::scalar(0.0_f32));
    model.nodes("sum = ReduceSum(x); flag = Greater(sum, zero)")
}

fn filled(value: f32) -> Tensor {
    row(&[value; 5000])
}

#[test]
fn a_branch_becomes_regions_unless_its_condition_is_known() {
    let with = |model: Onnx| {
        branching(model.input("x", "f32[]"), "z = Neg(x)", "z = Abs(x)").output("chosen")
    };
    for (flag, expected) in [(true, -2.0_f32), (false, 2.0)] {
        let inputs = [Tensor::new([1], [flag]).unwrap(), Tensor::scalar(2.0_f32)];
        with(Onnx::new(17).input("flag", "bool[1]"))
            .assert_gives(&inputs, &[Tensor::scalar(expected)]);
    }
    let known = with(Onnx::new(17).constant("flag", Tensor::scalar(true))).import().unwrap();
    let text = known.graph().unwrap().to_string();
    assert!(text.contains("neg(") && !text.contains("abs("), "{text}");
}

#[test]
fn branches_may_differ_in_rank_where_a_shape_or_an_input_decides() {
    let squeeze_if_one = |model: Onnx| {
        branching(
            model.input("x", "f32[n,2]").list("axes", &[0]),
            "z = Squeeze(x, axes)",
            "z = Neg(x)",
        )
        .output("chosen")
    };
    let by_shape = squeeze_if_one(
        Onnx::new(17).list("two", &[2]).nodes("size = Size(x); flag = Equal(size, two)"),
    );
    let by_input = squeeze_if_one(Onnx::new(17).input("flag", "bool[]"));
    for (rows, expected) in [(1, row(&[0.0, 1.0])), (2, floats(&[2, 2], &[-0.0, -1.0, -2.0, -3.0]))]
    {
        let expected = [expected];
        by_shape.assert_runs(&[counting(&[rows, 2])], &expected);
        by_input.assert_runs(&[Tensor::scalar(rows == 1), counting(&[rows, 2])], &expected);
    }
}

#[test]
fn data_may_decide_between_sizes() {
    let model = decided_by_data().list("some", &[0, 1, 2]).list("one", &[0]);
    let model = branching(model, "z = Gather(x, some)", "z = Gather(x, one)");
    let model = model.nodes("y = Neg(chosen); shape = Shape(y)").output("y, shape");
    model.assert_gives(&[filled(1.0)], &[row(&[-1.0; 3]), list(&[3])]);
    model.assert_gives(&[filled(-1.0)], &[row(&[1.0]), list(&[1])]);
}

#[test]
fn data_may_decide_between_ranks_that_agree_before_the_outputs() {
    let model = decided_by_data().list("square", &[50, 100]).list("flat", &[-1]);
    let model = branching(model, "z = Reshape(x, square)", "z = Abs(x)");
    let joined =
        model.clone().nodes("twice = Add(chosen, chosen); y = Reshape(twice, flat)").output("y");
    joined.assert_gives(&[filled(3.0)], &[filled(6.0)]);
    joined.assert_gives(&[filled(-1.0)], &[filled(2.0)]);
}

/// A loop body whose first output lets the loop go on.
fn body(state: &str) -> Onnx {
    Onnx::new(17).parameters(&format!("round, going, {state}")).output("going")
}

#[test]
fn nested_bodies_use_the_values_of_every_graph_around_them() {
    let inner = body("sum").nodes("flag = Less(round, outer_round)");
    let inner = branching(inner, "z = Add(sum, scaled)", "z = Sub(sum, x)").output("chosen");
    let outer = body("total")
        .nodes("outer_round = Identity(round); scaled = Mul(x, ten)")
        .node("next = Loop(rounds, , total)", &[("body", Graph(&inner))])
        .output("next, next");
    Onnx::new(17)
        .input("x", "f32[n]")
        .input("rounds", "i64[]")
        .constant("ten", Tensor::scalar(10.0_f32))
        .node("y, all = Loop(rounds, , x)", &[("body", Graph(&outer))])
        .output("y, all")
        .assert_gives(
            &[row(&[1.0, 2.0]), Tensor::scalar(3_i64)],
            &[row(&[25.0, 50.0]), floats(&[3, 2], &[-2.0, -4.0, 6.0, 12.0, 25.0, 50.0])],
        );
}

#[test]
fn a_loop_ends_when_data_says_so_and_may_not_run_at_all() {
    let doubling = Onnx::new(17)
        .parameters("round, going, value")
        .nodes("next = Add(value, value); again = Less(next, limit)")
        .output("again, next, value");
    let model = Onnx::new(17)
        .input("x", "f32[]")
        .constant("limit", Tensor::scalar(20.0_f32))
        .nodes("start = Less(x, limit)")
        .node("y, seen = Loop(, start, x)", &[("body", Graph(&doubling))])
        .output("y, seen");
    for (x, y, seen) in [(3.0_f32, 24.0_f32, &[3.0, 6.0, 12.0][..]), (30.0, 30.0, &[])] {
        model.assert_gives(&[Tensor::scalar(x)], &[Tensor::scalar(y), row(seen)]);
    }
}

#[test]
fn the_state_of_a_loop_may_grow() {
    let appending = body("so_far")
        .nodes("sum = ReduceSum(so_far)")
        .node("next = Concat(so_far, sum)", &[("axis", Int(0))])
        .output("next");
    let model = Onnx::new(17).input("x", "f32[n]").input("rounds", "i64[]");
    let model = model.node("y = Loop(rounds, , x)", &[("body", Graph(&appending))]).output("y");
    for (rounds, y) in
        [(3_i64, &[1.0, 2.0, 3.0, 6.0, 12.0][..]), (0, &[1.0, 2.0]), (-1, &[1.0, 2.0])]
    {
        model.assert_gives(&[row(&[1.0, 2.0]), Tensor::scalar(rounds)], &[row(y)]);
    }
}

#[test]
fn a_scan_follows_its_axes_and_directions_over_any_length() {
    let step = Onnx::new(17)
        .parameters("sum, term")
        .nodes("scaled = Mul(term, gain); next = Add(sum, scaled)");
    let attributes = [
        ("body", Graph(&step.output("next, next"))),
        ("num_scan_inputs", Int(1)),
        ("scan_input_axes", Ints(&[1])),
        ("scan_input_directions", Ints(&[1])),
        ("scan_output_axes", Ints(&[-1])),
    ];
    let model = Onnx::new(17)
        .input("x", "f32[2,n]")
        .input("gain", "f32[]")
        .constant("start", row(&[0.0, 100.0]));
    let model = model.node("y, all = Scan(start, x)", &attributes).output("y, all");
    let cases = [
        (3, [6.0, 124.0], &[4.0, 6.0, 6.0, 110.0, 118.0, 124.0][..]),
        (1, [0.0, 102.0], &[0.0, 102.0]),
        (0, [0.0, 100.0], &[]),
    ];
    for (length, y, all) in cases {
        model.assert_gives(
            &[counting(&[2, length]), Tensor::scalar(2.0_f32)],
            &[row(&y), floats(&[2, length], all)],
        );
    }
}

#[test]
fn a_branch_that_is_not_taken_requires_nothing() {
    let model = Onnx::new(17)
        .input("x", "f32[n]")
        .input("flag", "bool[]")
        .list("pairs", &[-1, 2])
        .list("first", &[0]);
    let model = branching(model, "split = Reshape(x, pairs); sum = ReduceSum(split); more = Add(sum, x); z = Squeeze(more, first)", "z = Neg(x)")
            .output("chosen");
    let x = row(&[1.0, 2.0, 3.0]);
    model.assert_gives(&[x.clone(), Tensor::scalar(false)], &[row(&[-1.0, -2.0, -3.0])]);
    assert_mentions(
        model.session().run_in_order([x, Tensor::scalar(true)]).unwrap_err(),
        &["node \"split\""],
    );
}

#[test]
fn loops_that_data_ends_may_nest_and_need_not_read_their_state() {
    let until = |state: &str, nodes: &str| {
        Onnx::new(17).parameters(&format!("round, going, {state}")).nodes(nodes)
    };
    let inner = until("value, unread", "next = Add(value, x); again = Less(next, bound)")
        .output("again, next, value");
    let outer = until("bound", "more = Less(bound, limit)")
        .node("reached, before = Loop(, yes, zero, zero)", &[("body", Graph(&inner))])
        .nodes("wider = Add(reached, reached)")
        .output("more, wider, before");
    Onnx::new(17)
        .input("x", "f32[]")
        .constant("yes", Tensor::scalar(true))
        .constant("zero", Tensor::scalar(0.0_f32))
        .constant("limit", Tensor::scalar(10.0_f32))
        .node("y, steps = Loop(, yes, x)", &[("body", Graph(&outer))])
        .output("y, steps")
        .assert_gives(
            &[Tensor::scalar(3.0_f32)],
            &[Tensor::scalar(24.0_f32), row(&[0.0, 3.0, 9.0])],
        );
}

#[test]
fn loops_of_one_length_collect_their_rows_apart() {
    let scan = |model: Onnx, outputs: &str, operator: &str| {
        let step =
            Onnx::new(17).parameters("sum, term").nodes(&format!("next = {operator}(sum, term)"));
        let attributes = [("body", Graph(&step.output("next, next"))), ("num_scan_inputs", Int(1))];
        model.node(&format!("{outputs} = Scan(start, x)"), &attributes)
    };
    let model = Onnx::new(17).input("x", "f32[n]").constant("start", Tensor::scalar(2.0_f32));
    scan(scan(model, "sum, sums", "Add"), "product, products", "Mul")
        .output("sums, products")
        .assert_gives(&[row(&[1.0, 2.0, 3.0])], &[row(&[3.0, 5.0, 8.0]), row(&[2.0, 4.0, 12.0])]);
}
