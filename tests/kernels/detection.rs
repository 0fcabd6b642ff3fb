//! Sorts of long rows, suppression and interpolation agree with the evaluator.

use knok_run::ElementType::{F16, F32, F64, I8, I64, U32};
use knok_run::{Dim, Tensor};
use knok_run_ir::{Op, Reduction};

use crate::support::trial::{Route, compare};

#[test]
fn long_rows_sort_stably_for_any_count() {
    compare(Route::KERNELS, 12, |t, case| {
        let element = [F32, I64, F64, I8, F16, U32][case % 6];
        let length = t.one_of(&[49, 300, 2500]);
        let count = t.one_of(&[1, 5, 40, length / 2, length]);
        let (shape, count) = ([t.any_size(1..4), t.size(length)], t.size(count));
        // Rows that only rise fill the list again and again.
        let (spread, slope) = (t.one_of(&[3.0, 100.0, 1e9]), t.one_of(&[0.0, 0.0, 1.0, -1.0]));
        let x = t.input_of(element, &shape, |random, position| match random.usize(..50) {
            0 => [f64::NAN, -0.0, f64::INFINITY, f64::NEG_INFINITY][random.usize(..4)],
            _ => ((random.f64() - 0.5) * spread).round() + slope * position as f64,
        })?;
        let descending = t.random.bool();
        let order = t.b.op(Op::Sort { descending, count }, &[x])?;
        t.check(&format!("case {case}"), order)
    });
}

#[test]
fn suppression_keeps_the_same_boxes_in_the_same_order() {
    compare(Route::KERNELS, 6, |t, case| {
        let (images, classes) = (t.any_size(1..3), t.any_size(1..4));
        let boxes = t.size([1, 7, 70][case % 3]);
        // Whole numbers give ties, empty boxes, and corners in either order.
        let corners =
            t.input_of(F32, &[images.clone(), boxes.clone(), 4.into()], |random, _| {
                random.u8(..9).into()
            })?;
        let scores =
            t.input_of(F32, &[images, classes, boxes], |random, _| match random.u8(..40) {
                0 => f64::NAN,
                score => score.into(),
            })?;
        let bounds =
            [t.one_of(&[0.0, 0.25, 0.7_f32]), 12.0].map(|x| t.b.constant(Tensor::scalar(x)));
        let operands = [&[corners, scores], &bounds[..1 + case % 2]].concat();
        let count = t.one_of(&[0, 3, 100, 100]);
        let count = t.size(count);
        let kept = t.b.op(Op::Suppress { count }, &operands)?;
        t.check(&format!("case {case}"), kept)
    });
}

#[test]
fn interpolation_clamps_its_indices_and_skips_idle_taps() {
    compare(Route::KERNELS, 6, |t, case| {
        let (channels, regions) = (t.size([3, 16, 77][case % 3]), t.any_size(1..5));
        let shape = [t.any_size(1..6), t.any_size(1..6), channels];
        let mut operands = vec![t.data(&shape)?];
        for _ in 0..2 {
            let taps: [Dim; 3] = [regions.clone(), t.any_size(1..4), t.any_size(1..7)];
            operands.push(t.input_of(I64, &taps, |random, _| random.i32(-2..8).into())?);
            operands.push(t.input_of(F32, &taps, |random, _| f64::from(random.u8(..3)) / 4.0)?);
        }
        let y = t.b.op(Op::Interpolate([Reduction::Sum, Reduction::Max][case % 2]), &operands)?;
        t.check(&format!("case {case}"), y)
    });
}
