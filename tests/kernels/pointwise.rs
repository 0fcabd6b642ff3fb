//! The kernel for elementwise operations and moves agrees with the evaluator.

use knok_run::ElementType::{Bool, F32, I8, I32, I64, U8};
use knok_run::{Dim, Model, ValueId};

use crate::support::trial::{Route, Trial, compare};
use crate::support::{Built, Tolerance, graph, kernels, options};

/// A step that keeps the last axis last, as the kernel needs.
fn step(t: &mut Trial, x: ValueId) -> Built {
    let ty = t.b.ty(x)?.clone();
    let (shape, last) = (ty.shape.clone(), ty.rank() - 1);
    let (axis, outer) = (t.pick(..=last), t.pick(..last));
    let size = t.value_of(&shape[axis]);
    match t.pick(..10) {
        0 => {
            let mut order: Vec<usize> = (0..=last).collect();
            t.random.shuffle(&mut order[..last]);
            t.b.transpose(x, &order)
        }
        1 => {
            let start = t.pick(..size.div_ceil(2));
            let (first, count) =
                (t.size(start), t.any_size((size - start).div_ceil(2)..=size - start));
            t.b.slice(x, axis as isize, first, count, 1)
        }
        2 => t.b.slice(x, outer as isize, &shape[outer] - 1, &shape[outer], -1),
        3 => {
            let mut padding = vec![(Dim::from(0), Dim::from(0)); last + 1];
            padding[axis] = (t.any_size(..9), t.any_size(4..9));
            let value = t.input(ty.element, &[])?;
            t.b.pad(x, padding, value)
        }
        4 => {
            let mut other = shape.clone();
            other[axis] = t.any_size(..7);
            let mut parts = [t.input(ty.element, &other)?, x];
            t.random.shuffle(&mut parts);
            t.b.concat(&parts, axis as isize)
        }
        5 => {
            let (count, rows) = (t.any_size(1..4), t.value_of(&shape[outer]) as isize);
            let indices =
                t.input_of(I64, &[count], |random, _| random.isize(-rows..rows) as f64)?;
            t.b.gather(x, indices, outer as isize)
        }
        6 if last < 3 => t.b.reshape(x, [&shape[..outer], &[1.into()], &shape[outer..]].concat()),
        7 => {
            let positions = t.b.iota(I64, &shape[axis])?;
            let column = [vec![shape[axis].clone()], vec![1.into(); last - axis]].concat();
            let (positions, half) =
                (t.b.reshape(positions, column)?, t.b.size(shape[axis].floor_div(2))?);
            let (early, other) = (t.b.less(positions, half)?, t.input(ty.element, &shape)?);
            t.b.select(early, x, other)
        }
        8 => {
            let (other, via) = (t.input(ty.element, &shape[axis..])?, t.one_of(&[F32, I32, Bool]));
            let other = t.b.convert(other, via)?;
            let other = t.b.convert(other, ty.element)?;
            t.b.max(x, other)
        }
        _ if ty.element == Bool => t.b.not(x),
        _ => {
            let mut narrow = shape.clone();
            narrow[axis] = 1.into();
            let other = t.input(ty.element, &narrow)?;
            let product = t.b.mul(x, other)?;
            t.b.sub(product, x)
        }
    }
}

#[test]
fn chains_that_run_in_vectors() {
    compare(Route::KERNELS_AND_GPU, 24, |t, case| {
        let mut shape: Vec<Dim> = (0..t.pick(1..3)).map(|_| t.any_size(1..6)).collect();
        // The first case has rows that take several workgroups.
        shape.push(t.any_size(if case == 0 { 9000..20_000 } else { 8..70 }));
        let element = t.one_of(&[F32, F32, F32, I64, I32, I8, U8, Bool]);
        let mut x = t.input(element, &shape)?;
        for _ in 0..t.pick(2..7) {
            x = step(t, x)?;
        }
        t.check_within(&format!("case {case}"), x, Tolerance::OfEach(1e-5, 1e-6))
    });
}

#[test]
fn a_rotary_embedding_and_its_place_in_the_cache_are_one_kernel() {
    let rotated = graph(&["f32[b,3,past,64]", "f32[b,n,192]", "f32[b,1,n,64]"], |b, x| {
        let heads = b.reshape(x[1], [Dim::symbol("b"), Dim::symbol("n"), 3.into(), 64.into()])?;
        let heads = b.transpose(heads, &[0, 2, 1, 3])?;
        let (low, high) = (b.slice(heads, 3, 0, 32, 1)?, b.slice(heads, 3, 32, 32, 1)?);
        let high = b.neg(high)?;
        let turned = b.concat(&[high, low], 3)?;
        let turned = b.mul(turned, x[2])?;
        let keys = b.add(heads, turned)?;
        b.concat(&[x[0], keys], 2)
    });
    let model = Model::from(rotated.unwrap());
    assert_eq!(kernels(&model, &options()), "pointwise");
    assert!(!model.to_mlir(&options()).unwrap().contains("linalg."));
}
