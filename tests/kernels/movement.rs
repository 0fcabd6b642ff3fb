//! Compiled shape operations and control flow agree with the evaluator.

use knok_run::ElementType::{self, F32, I32, I64};
use knok_run::{Dim, ValueId, Window};

use crate::support::trial::{Route, Trial, compare};
use crate::support::{Built, Tolerance};

fn moved(t: &mut Trial, x: ValueId) -> Built {
    let ty = t.b.ty(x)?.clone();
    let (shape, rank) = (ty.shape.clone(), ty.rank());
    let axis = t.pick(..rank);
    let size = t.value_of(&shape[axis]);
    match t.pick(..8) {
        0 => {
            let mut order: Vec<usize> = (0..rank).collect();
            t.random.shuffle(&mut order);
            t.b.transpose(x, &order)
        }
        1 => {
            let (step, start) = (t.one_of(&[1, 1, 2, -1, -3_i64]), t.pick(..size));
            let room = if step > 0 { size - 1 - start } else { start };
            let count = t.pick(1..=room / step.unsigned_abs() as usize + 1);
            let (start, count) = (t.size(start), t.size(count));
            t.b.slice(x, axis as isize, start, count, step)
        }
        2 => {
            let mut padding: Vec<(Dim, Dim)> =
                (0..rank).map(|_| (t.pick(..2).into(), t.pick(..2).into())).collect();
            padding[axis] = (t.any_size(..3), t.any_size(..3));
            let value = t.input(ty.element, &[])?;
            t.b.pad(x, padding, value)
        }
        3 => {
            let mut other = shape.clone();
            other[axis] = t.any_size(..4);
            let other = t.input(ty.element, &other)?;
            t.b.concat(&[other, x, x], axis as isize)
        }
        4 if rank < 5 => {
            let (own, element): (Vec<Dim>, _) =
                ((0..t.pick(1..3)).map(|_| t.any_size(1..4)).collect(), t.one_of(&[I32, I64]));
            let indices = t.input_of(element, &own, |random, _| {
                random.isize(-(size as isize)..size as isize) as f64
            })?;
            t.b.gather(x, indices, axis as isize)
        }
        5 if rank < 5 => {
            let (mut narrow, mut wide) = (shape.clone(), shape);
            narrow.insert(axis, 1.into());
            wide.insert(axis, t.any_size(1..4));
            let x = t.b.reshape(x, narrow)?;
            t.b.broadcast(x, wide)
        }
        6 => t.b.reshape(x, shape.into_iter().rev()),
        _ => t.b.reshape(x, [(-1).into(), shape[axis].clone()]),
    }
}

/// One of the operations that IREE fuses with the moves around it.
fn computed(t: &mut Trial, x: ValueId) -> Built {
    let shape = t.b.ty(x)?.shape.clone();
    let axis = t.pick(..shape.len());
    match t.pick(..6) {
        0 => t.b.tanh(x),
        1 => t.b.softmax(x, axis as isize),
        2 => t.b.reduce_max(x, &[axis as isize], shape.len() == 1),
        3 => {
            let mean = t.b.reduce_mean(x, &[axis as isize], true)?;
            t.b.sub(x, mean)
        }
        4 => {
            let matrix = [shape[shape.len() - 1].clone(), t.any_size(1..20)];
            let weights = t.weights(&matrix)?;
            t.b.matmul(x, weights)
        }
        _ => {
            let other = t.weights(&shape[axis..])?;
            t.b.mul(other, x)
        }
    }
}

#[test]
fn chains_of_shape_operations() {
    compare(&Route::ALL[2..], 24, |t, case| {
        let shape: Vec<Dim> = (0..t.pick(1..4)).map(|_| t.any_size(1..7)).collect();
        let element = t.one_of(ElementType::ORDINARY);
        let mut x = t.input(element, &shape)?;
        for _ in 0..t.pick(1..5) {
            x = moved(t, x)?;
        }
        t.check(&format!("case {case}"), x)
    });
}

#[test]
fn moves_mixed_with_arithmetic() {
    compare(&Route::ALL[3..], 10, |t, case| {
        let mut shape: Vec<Dim> = (0..t.pick(..3)).map(|_| t.any_size(1..7)).collect();
        shape.insert(t.pick(..=shape.len()), t.any_size(1..70));
        let mut x = t.input(F32, &shape)?;
        for _ in 0..t.pick(2..7) {
            x = if t.random.bool() { moved(t, x)? } else { computed(t, x)? };
        }
        t.check_within(&format!("case {case}"), x, Tolerance::OfEach(1e-4, 1e-4))
    });
}

#[test]
fn gathers_and_reversals_of_a_slice() {
    compare(&Route::ALL[2..], 3, |t, case| {
        let rows = t.size(6);
        let (x, count) = (t.input(F32, &[rows.clone(), 9.into()])?, t.any_size(3..20));
        let columns = t.b.slice(x, 1, 2, 1 + case, 1)?;
        let indices = t.input_of(I32, &[count], |random, _| random.i32(-6..6).into())?;
        let results =
            [t.b.gather(columns, indices, 0)?, t.b.slice(columns, 0, &rows - 1, rows, -1)?];
        results.into_iter().try_for_each(|y| t.check("of a slice", y))
    });
}

#[test]
fn transposes_between_planes_and_pixels_of_a_few_channels() {
    compare(Route::KERNELS, 3, |t, case| {
        let (batch, channels) = (t.any_size(1..3), Dim::from(2 + case));
        let (height, width) = (t.any_size(1..9), t.any_size(1..40));
        let planes = [batch.clone(), channels.clone(), height.clone(), width.clone()];
        let (planes, pixels) = (t.input(F32, &planes)?, [batch, height, width, channels]);
        let pixels = t.input(F32, &pixels)?;
        let results =
            [t.b.transpose(planes, &[0, 2, 3, 1])?, t.b.transpose(pixels, &[0, 3, 1, 2])?];
        results.into_iter().try_for_each(|y| t.check("of channels", y))
    });
}

#[test]
fn strides_over_a_transposed_part_of_pairs() {
    compare(Route::UNTILED, 1, |t, _| {
        let pairs = t.input(knok_run::ElementType::F64, &[4, 6, 2].map(Dim::from))?;
        let part = t.b.slice(pairs, 2, 0, 1, 1)?;
        let part = t.b.reshape(part, [4, 6])?;
        let rows = t.b.transpose(part, &[1, 0])?;
        let (even, odd) = (t.b.slice(rows, 1, 0, 2, 2)?, t.b.slice(rows, 1, 1, 2, 2)?);
        let y = t.b.less(even, odd)?;
        t.check("of pairs", y)
    });
}

#[test]
fn paddings_and_joins_of_each_other() {
    compare(&Route::ALL[2..], 4, |t, case| {
        let shape = [t.any_size(1..4), t.any_size(1..4)];
        let (x, value) = (t.input(F32, &shape)?, t.input(F32, &[])?);
        let mut y = t.b.neg(x)?;
        for pads in [case % 2 == 0, case / 2 == 0] {
            y = if pads { t.b.pad(y, [(1, 0), (2, 1)], value)? } else { t.b.concat(&[y, y], 1)? };
        }
        t.check("nested", y)
    });
}

#[test]
fn sizes_and_positions_as_data() {
    compare(&Route::ALL[2..], 4, |t, _| {
        let (a, b) = (t.any_size(1..50), t.any_size(1..9));
        let size =
            t.b.size((&b - &a).floor_div(&b).maximum(-3) * &a + a.ceil_div(4).minimum(&b))?;
        let positions = t.b.iota(I64, a)?;
        let y = t.b.add(positions, size)?;
        t.check("size", y)
    });
}

#[test]
fn tensors_with_no_elements() {
    compare(Route::ALL, 1, |t, _| {
        let none = t.size(0);
        let (empty, full) =
            (t.input(F32, &[3.into(), none.clone()])?, t.input(F32, &[3.into(), 2.into()])?);
        let (rows, value) = (t.b.transpose(empty, &[1, 0])?, t.b.scalar_like(full, 7.0)?);
        let pictures = t.input(F32, &[none.clone(), 2.into(), 3.into(), 3.into()])?;
        let (weights, keys) =
            (t.weights(&[4, 2, 2, 2].map(Dim::from))?, t.input(F32, &[none, 2.into()])?);
        let results = [
            empty,
            t.b.concat(&[empty, full, empty], 1)?,
            t.b.matmul(empty, rows)?,
            t.b.matmul(rows, full)?,
            t.b.reduce_max(empty, &[1], false)?,
            t.b.reduce_mean(empty, &[1], true)?,
            t.b.pad(empty, [(0, 1), (1, 0)], value)?,
            t.b.softmax(empty, 1)?,
            t.b.conv2d(pictures, weights, None, &Window::new(), 1)?,
            t.b.attention([full, keys, keys], None, 1.0)?,
        ];
        results.into_iter().enumerate().try_for_each(|(i, y)| t.check(&format!("result {i}"), y))
    });
}
