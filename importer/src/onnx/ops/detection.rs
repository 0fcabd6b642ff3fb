//! Operators on boxes.

use knok_run_ir::ElementType::{F32, I64};
use knok_run_ir::expr::{Expr, iota, stack, v, zeros};
use knok_run_ir::{Reduction, ValueId};

use super::iterate::{Round, iterate};
use super::sample::{Taps, weighted_pixels};
use super::search::{coordinates, true_positions};

use crate::onnx::node::{Node, Outputs};

/// Each round takes the best remaining box of every class at once, and drops those it overlaps.
pub fn non_max_suppression(n: &mut Node) -> Outputs {
    let (boxes, scores, centred) = (n.input(0)?, n.input(1)?, n.flag("center_point_box", false)?);
    let [limit, overlap, least] = [2, 3, 4].map(|position| n.filled_input(position));
    let [batch, classes, count] = n.dims(scores)?;
    if n.ty(scores).is_empty() {
        return n.give(zeros(I64, [0, 3]));
    }
    let boxes = n.make(v(boxes).reshape([&batch, &1.into(), &count, &4.into()]))?;
    let [low, high] = [Expr::minimum, Expr::maximum].map(|pick: fn(Expr, Expr) -> Expr| {
        let (first, second) = (|| v(boxes).slice(3, 0, 2), || v(boxes).slice(3, 2, 2));
        n.make(if centred {
            pick(first() - second() * 0.5, first() + second() * 0.5)
        } else {
            pick(first(), second())
        })
    });
    let (low, high) = (low?, high?);
    let area = |sides: Expr| sides.maximum(0).reduce(Reduction::Product, [3], false);
    let any = |flags: ValueId| v(flags).reduce(Reduction::Max, [0, 1, 2], false);

    let candidates = least.map_or(v(true), |least| v(scores).greater(v(least).scalar()));
    let candidates = n.make(candidates.broadcast(n.shape(scores)))?;
    let (limit, start) = (
        n.make(limit.map_or(v(0).convert(I64), |limit| v(limit).scalar()))?,
        n.make(any(candidates))?,
    );
    let end = iterate(n, Some(limit), Some(start), &[candidates], &|n, _, state| {
        let remaining = state[0];
        let keys =
            n.make(v(remaining).select(v(scores).maximum(f64::from(f32::MIN)), f64::NEG_INFINITY))?;
        let best = n.make(v(keys).position_of(Reduction::Max, 2, false))?;
        let rows = n.make((iota(&batch) * &count).along(0, 3) + best)?;
        let [own_low, own_high] = [low, high]
            .map(|all| n.make(v(all).reshape([&batch * &count, 2.into()]).gather(rows, 0)));
        let (own_low, own_high) = (own_low?, own_high?);
        let shared = n.make(area(v(high).minimum(own_high) - v(low).maximum(own_low)))?;
        let union = area(v(high) - low) + area(v(own_high) - own_low) - shared;
        let overlaps = (v(shared) / union).greater(overlap.map_or(v(0), |most| v(most).scalar()));
        let left = n.make(v(remaining) & !overlaps & iota(&count).not_equal(best))?;
        let taken = v(remaining).reduce(Reduction::Max, [2], true).select(best, -1).pick(2, 0);
        Ok(Round { state: vec![left], rows: n.give(taken)?, proceed: Some(n.make(any(left))?) })
    })?;
    let taken = n.make(v(end.rows[0]).move_axis(0, -1))?;
    let (places, rounds) =
        (true_positions(n, v(taken).greater_or_equal(0))?, n.shape(taken).swap_remove(2));
    let mut columns = coordinates(places, &[batch, classes, rounds]);
    columns[2] = v(taken).flat().gather(places, 0);
    n.give(stack(columns, 1))
}

pub fn roi_align(n: &mut Node) -> Outputs {
    let (x, boxes, images) = (n.wide_input(0)?, n.wide_input(1)?, n.input(2)?);
    let bins = [n.positive("output_height", Some(1))?, n.positive("output_width", Some(1))?];
    let (ratio, scale) = (n.nonzero("sampling_ratio")?, n.float_or("spatial_scale", 1.0)?);
    let averages = n.choice("mode", &["avg", "max"])? == "avg";
    let centred = n
        .choice("coordinate_transformation_mode", &["half_pixel", "output_half_pixel"])?
        == "half_pixel"
        && n.opset >= 16;
    let ([_, _, height, width], element) = (n.dims(x)?, n.element(x));

    // The samples are `[boxes, bin rows, rows in a bin, bin columns, columns in a bin]`.
    let (mut taps, mut used, mut count) = (Vec::new(), v(true), v(1).convert(element));
    for (axis, size) in [height, width].iter().enumerate() {
        let edge = |column: usize| {
            (v(boxes).pick(1, column) * scale - if centred { 0.5 } else { 0.0 }).along(0, 5)
        };
        let length = edge(3 - axis) - edge(1 - axis);
        let bin = n.make(if centred { length } else { length.maximum(1) } / bins[axis])?;
        let own =
            n.make(ratio.map_or(v(bin).ceil().maximum(0), |ratio| v(ratio).convert(element)))?;
        let most = n.measure(v(own).flat().reduce(Reduction::Max, [0], false).maximum(1))?;
        let steps = n.make(iota(most).convert(element).along(2 + 2 * axis, 5))?;
        let starts =
            edge(1 - axis) + iota(bins[axis]).convert(element).along(1 + 2 * axis, 5) * bin;
        let centres = n.make(starts + (v(steps) + 0.5) * bin / v(own).maximum(1))?;
        let around = Taps::linear(n, v(centres).maximum(0).minimum(size - 1))?;
        let outside = v(centres).less(-1) | v(centres).greater(size);
        taps.push(Taps {
            weights: n.make(outside.insert_axis(-1).select(0, around.weights))?,
            ..around
        });
        (used, count) = (used & v(steps).less(own), count * own);
    }
    let pixels = weighted_pixels(n, x, v(images).along(0, 5), &taps)?.into_iter();
    let (used, count) = (used.insert_axis(-1), n.make(count.flat().along(0, 4))?);
    let pooled = if averages {
        used.select(pixels.fold(v(0), |sum, pixel| sum + pixel), 0).sum([2, 4])
            / v(count).maximum(1)
    } else {
        let greatest =
            used.select(pixels.fold(v(f64::NEG_INFINITY), Expr::maximum), f64::NEG_INFINITY);
        v(count).equal(0).select(0, greatest.reduce(Reduction::Max, [2, 4], false))
    };
    n.give_like_input([pooled.move_axis(-1, 1)])
}

pub fn max_roi_pool(n: &mut Node) -> Outputs {
    let (x, boxes, scale) = (n.input(0)?, n.input(1)?, n.float_or("spatial_scale", 1.0)?);
    let bins = n.counts("pooled_shape")?.filter(|bins| bins.len() == 2);
    let (bins, [_, _, height, width]) = (n.required("pooled_shape", bins)?, n.dims(x)?);
    let mut pooled = v(x).gather(v(boxes).pick(1, 0).convert(I64), 0);
    let mut filled = v(true);
    // Each step turns the first spatial axis into bins, as the last axis.
    for (axis, size) in [height, width].into_iter().enumerate() {
        let edge = |column: usize| {
            let place = v(boxes).pick(1, column).convert(F32) * scale;
            place.with(|place| (v(place).abs() + 0.5).floor() * v(place).sign()).along(0, 3)
        };
        let bin = n.make((edge(4 - axis) - edge(2 - axis) + 1).maximum(1) / bins[axis])?;
        let (numbers, places) =
            (n.make(iota(bins[axis]).convert(F32))?, iota(size).convert(F32).insert_axis(1));
        let places = n.make(places - edge(2 - axis))?;
        let inside = v(places).greater_or_equal((v(numbers) * bin).floor())
            & v(places).less(((v(numbers) + 1) * bin).ceil());
        let inside = n.make(inside.insert_axis(1).insert_axis(3))?;
        pooled = v(inside).select(pooled.insert_axis(-1), f64::NEG_INFINITY).reduce(
            Reduction::Max,
            [2],
            false,
        );
        filled = filled & v(inside).reduce(Reduction::Max, [2], false).move_axis(3, 2 + axis);
    }
    n.give(filled.select(pooled, 0))
}
