//! Scatters, sorts and running folds agree with the evaluator.

use knok_run::ElementType::{self, F32, I32, I64};
use knok_run::{Dim, Tensor};
use knok_run_ir::{BinaryOp, Op};

use crate::support::onnx::Attribute::{Graph, Text};
use crate::support::onnx::{Onnx, run};
use crate::support::trial::{Route, Trial, compare};
use crate::support::{Built, counting, integers, row};

const COMBINERS: [BinaryOp; 4] = [BinaryOp::Add, BinaryOp::Mul, BinaryOp::Min, BinaryOp::Max];

/// Up to three axes, of which one may span several workgroups.
fn shape(t: &mut Trial) -> Vec<Dim> {
    let mut shape: Vec<Dim> = (0..t.pick(..3)).map(|_| t.any_size(..5)).collect();
    let longest = t.one_of(&[9, 600]);
    shape.insert(t.pick(..=shape.len()), t.any_size(1..longest));
    shape
}

fn numbers(t: &mut Trial, shape: &[Dim]) -> Built {
    match t.one_of(&ElementType::ORDINARY[1..]) {
        F32 => t.data(shape),
        element => t.input(element, shape),
    }
}

#[test]
fn scatters_with_repeated_negative_and_skipped_indices() {
    compare(Route::UNTILED, 16, |t, case| {
        let (rows, count, row) = (t.pick(1..6), t.any_size(..9), shape(t));
        let whole = [&[t.size(rows)], &row[..]].concat();
        let x = numbers(t, &whole)?;
        let updates =
            t.input(t.b.ty(x)?.element, &[std::slice::from_ref(&count), &row].concat())?;
        let (rows, element) = (rows as i32, t.one_of(&[I32, I64]));
        let indices = t.input_of(element, &[count], |random, _| random.i32(-rows..rows).into())?;
        let zero = t.b.scalar_like(indices, 0.0)?;
        let operands = [x, indices, updates, t.b.less(indices, zero)?];
        let y = t.b.op(Op::Scatter(COMBINERS.get(case % 5).copied()), &operands[..3 + case % 2])?;
        // The data is written in place, which its other users must not see.
        [y, x].into_iter().try_for_each(|y| t.check(&format!("case {case}"), y))
    });
}

#[test]
fn sorts_with_ties_and_nan() {
    compare(Route::UNTILED, 16, |t, case| {
        let shape = shape(t);
        let (x, size) = (numbers(t, &shape)?, t.value_of(&shape[shape.len() - 1]));
        let count = if case % 3 == 0 { t.size(size) } else { t.any_size(..=size) };
        let y = t.b.op(Op::Sort { descending: case % 2 == 0, count }, &[x])?;
        t.check(&format!("case {case}"), y)
    });
}

#[test]
fn the_first_few_of_short_rows() {
    compare(&Route::KERNELS[1..3], 10, |t, case| {
        let length = t.pick(1..150);
        let shape = [t.any_size(1..40), length.into()];
        let (x, count) = (numbers(t, &shape)?, t.pick(1..=length.min(8)).into());
        let y = t.b.op(Op::Sort { descending: case % 2 == 0, count }, &[x])?;
        t.check(&format!("case {case}"), y)
    });
}

#[test]
fn running_folds_along_any_axis() {
    compare(Route::UNTILED, 16, |t, case| {
        let shape = shape(t);
        let (x, axis) = (numbers(t, &shape)?, t.pick(..shape.len()));
        let y = t.b.op(Op::Cumulate { combiner: COMBINERS[case % 4], axis }, &[x])?;
        t.check(&format!("case {case}"), y)
    });
}

#[test]
fn a_scatter_changes_neither_the_weights_nor_the_caller_s_input() {
    let body = Onnx::new(18).parameters("round, going, state");
    let add = [("reduction", Text("add"))];
    let body = body.node("next = ScatterND(state, at, x)", &add).output("going, next");
    let model = Onnx::new(18)
        .input("at", "i64[1,1]")
        .input("x", "f32[1]")
        .input("rounds", "i64[]")
        .input("given", "f32[40]")
        .constant("once", counting(&[50]))
        .constant("often", counting(&[60]))
        .node("a = ScatterND(given, at, x)", &add)
        .node("b = ScatterND(once, at, x)", &add)
        .node("c = Loop(rounds, , often)", &[("body", Graph(&body))]);
    let session = model.output("given, a, b, c").session();
    let inputs = [integers(&[1, 1], &[2]), row(&[10.0]), Tensor::scalar(3_i64), counting(&[40])];
    for _ in 0..2 {
        let third: Vec<f64> = run(&session, &inputs).iter().map(|y| y.to_floats()[2]).collect();
        assert_eq!(third, [2.0, 12.0, 12.0, 32.0]);
    }
}
