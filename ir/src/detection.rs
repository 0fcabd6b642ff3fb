//! The meaning of [`Op::Suppress`](crate::Op::Suppress) and [`Op::Interpolate`](crate::Op::Interpolate) in
//! terms of primitives.

use crate::ElementType::{I32, I64};
use crate::expr::{Expr, concat, iota, v};
use crate::{Dim, GraphBuilder, Reduction, Result, ValueId};

/// More taps down the rows take a loop, which bounds the memory.
const MOST_UNROLLED_TAPS: usize = 4;

/// Each round takes the best remaining box of every class at once, and drops those that it overlaps.
pub(crate) fn suppress(
    b: &mut GraphBuilder,
    [corners, scores, overlap]: [ValueId; 3],
    least: Option<ValueId>,
    count: &Dim,
) -> Result<ValueId> {
    let shape = b.ty(scores)?.shape.clone();
    let (images, classes, boxes) = (&shape[0], &shape[1], &shape[2]);
    let none = v(-1).convert(I32).broadcast([count, images, classes]).build(b)?;
    let corner = |first: usize| v(corners).slice(2, first, 2).insert_axis(1);
    let (low, high) =
        (corner(0).minimum(corner(2)).build(b), corner(0).maximum(corner(2)).build(b));
    let (low, high) = (low?, high?);
    let area = |sides: Expr| sides.maximum(0).reduce(Reduction::Product, [3], false);
    let candidates = least.map_or(v(true), |least| v(scores).greater(least)).broadcast(&shape);
    let start = [v(0).convert(I64).build(b)?, candidates.build(b)?, none];
    let goes_on = |b: &mut GraphBuilder, state: &[ValueId]| {
        (v(state[0]).less(count) & v(state[1]).reduce(Reduction::Max, [0, 1, 2], false)).build(b)
    };
    let round = |b: &mut GraphBuilder, state: &[ValueId]| {
        let remaining = state[1];
        let keys = v(remaining).select(v(scores).maximum(f64::from(f32::MIN)), f64::NEG_INFINITY);
        let best = keys.position_of(Reduction::Max, 2, false).build(b)?;
        let rows = ((iota(images) * boxes).along(0, 3) + best).build(b)?;
        let [own_low, own_high] = [low, high]
            .map(|all| v(all).reshape([images * boxes, 2.into()]).gather(rows, 0).build(b));
        let (own_low, own_high) = (own_low?, own_high?);
        let shared = area(v(high).minimum(own_high) - v(low).maximum(own_low)).build(b)?;
        let union = area(v(high) - low) + area(v(own_high) - own_low) - shared;
        let left =
            v(remaining) & !(v(shared) / union).greater(overlap) & iota(boxes).not_equal(best);
        let taken = v(remaining).reduce(Reduction::Max, [2], true).select(best, -1).pick(2, 0);
        let kept = v(state[2]).scatter(None, state[0], taken.convert(I32));
        [v(state[0]) + 1, left, kept].into_iter().map(|next| next.build(b)).collect()
    };
    let kept = match b.ty(scores)?.is_empty() || count.is(0) {
        true => none,
        false => b.while_loop(&start, goes_on, round)?[2],
    };
    let number = v(kept).greater_or_equal(0).convert(I32).reduce(Reduction::Sum, [0], true);
    concat([number, v(kept)], 0).move_axis(0, -1).build(b)
}

pub(crate) fn interpolate(
    b: &mut GraphBuilder,
    reduction: Reduction,
    image: ValueId,
    [rows, row_weights]: [ValueId; 2],
    [columns, column_weights]: [ValueId; 2],
) -> Result<ValueId> {
    let (ty, down) = (b.ty(image)?.clone(), b.ty(rows)?.shape.clone());
    let (height, width, channels) = (&ty.shape[0], &ty.shape[1], &ty.shape[2]);
    let shape = [&down[0], &down[1], &b.ty(columns)?.shape[1], channels].map(Dim::clone);
    let pixels = v(image).reshape([height * width, channels.clone()]).build(b)?;
    let identity = reduction.identity(ty.element);
    let combined =
        |so_far: ValueId, next: ValueId| Expr::binary(reduction.combiner(), so_far, next);
    // One tap down the rows, and all across them: `[regions, rows, columns, taps, channels]`.
    let sum_at = |b: &mut GraphBuilder, own: &dyn Fn(ValueId) -> Expr| {
        let inside = |indices: Expr, size: &Dim| indices.minimum(size - 1).maximum(0);
        let (outer, inner) = (|x| own(x).along(0, 3), |x| v(x).insert_axis(1));
        let at = inside(
            inside(outer(rows), height) * width + inside(inner(columns), width),
            &(height * width),
        );
        let is_idle = outer(row_weights).equal(0) | inner(column_weights).equal(0);
        let weighted =
            v(pixels).gather(at, 0) * (outer(row_weights) * inner(column_weights)).insert_axis(-1);
        is_idle.insert_axis(-1).select(identity, weighted).reduce(reduction, [3], false).build(b)
    };
    let nothing = v(identity).convert(ty.element).broadcast(shape).build(b)?;
    if let Some(taps @ ..=MOST_UNROLLED_TAPS) = down[2].as_usize() {
        return (0..taps).try_fold(nothing, |sum, tap| {
            combined(sum, sum_at(b, &|x| v(x).pick(2, tap))?).build(b)
        });
    }
    let (first, taps) = (v(0).convert(I64).build(b)?, v(&down[2]).build(b)?);
    let round = |b: &mut GraphBuilder, state: &[ValueId]| {
        let sum = combined(state[1], sum_at(b, &|x| v(x).gather(state[0], 2))?);
        Ok(vec![(v(state[0]) + 1).build(b)?, sum.build(b)?])
    };
    Ok(b.while_loop(&[first, nothing], |b, state| b.less(state[0], taps), round)?[1])
}
