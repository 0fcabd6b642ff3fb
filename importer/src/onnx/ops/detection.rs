//! Operators on boxes.

use knok_run_ir::ElementType::{F32, I64};
use knok_run_ir::expr::{Expr, concat, iota, stack, v, zeros};
use knok_run_ir::{BinaryOp, Op, Reduction};

use super::sample::{Taps, interpolated, weighted_pixels};
use super::search::coordinates;

use crate::onnx::node::{Node, Outputs};

pub fn non_max_suppression(n: &mut Node) -> Outputs {
    let (boxes, scores, centred) = (n.input(0)?, n.input(1)?, n.flag("center_point_box", false)?);
    let [limit, overlap, least] = [2, 3, 4].map(|position| n.filled_input(position));
    let [batch, classes, count] = n.dims(scores)?;
    if n.ty(scores).is_empty() {
        return n.give(zeros(I64, [0, 3]));
    }
    let boxes = n.make(v(boxes).reshape([&batch, &count, &4.into()]))?;
    let (centres, halves) = (|| v(boxes).slice(2, 0, 2), || v(boxes).slice(2, 2, 2) * 0.5);
    let corners =
        if centred { concat([centres() - halves(), centres() + halves()], 2) } else { v(boxes) };
    let overlap = overlap.map_or(v(0).convert(n.element(scores)), |most| v(most).scalar());
    let operands = [corners, v(scores), overlap].into_iter();
    let operands = operands.chain(least.map(|least| v(least).scalar()));
    let operands = operands.map(|operand| n.make(operand)).collect::<Outputs>()?;
    let limit = limit.map_or(v(0).convert(I64), |limit| v(limit).scalar());
    let most = n.measure(limit.minimum(&count).maximum(0))?;
    let kept = n.b.op(Op::Suppress { count: most.clone() }, &operands)?;

    // The rows of the result come class by class. A row's class is how many classes end before it.
    let numbers = n.make(v(kept).pick(2, 0).flat().convert(I64))?;
    let (ends, total) =
        (n.make(v(numbers).cumulate(BinaryOp::Add, 0))?, n.measure(v(numbers).sum([0]))?);
    n.translation.counts.extend(total.as_symbol().map(str::to_owned));
    let endings = zeros(I64, [&total + 1]).scatter(Some(BinaryOp::Add), ends, 1);
    let owners = n.make(endings.slice(0, 0, &total).cumulate(BinaryOp::Add, 0))?;
    let ranks = iota(&total) - (v(ends) - numbers).gather(owners, 0);
    let positions = v(kept).flat().gather(v(owners) * (most + 1) + ranks + 1, 0).convert(I64);
    n.give(stack(coordinates(owners, &[batch, classes]).into_iter().chain([positions]), 1))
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
    let mut shapes = Vec::new();
    for (axis, size) in [height, width].iter().enumerate() {
        let edge = |column: usize| {
            (v(boxes).pick(1, column) * scale - if centred { 0.5 } else { 0.0 }).along(0, 5)
        };
        let length = edge(3 - axis) - edge(1 - axis);
        let bin = n.make(if centred { length } else { length.maximum(1) } / bins[axis])?;
        let own =
            n.make(ratio.map_or(v(bin).ceil().maximum(0), |ratio| v(ratio).convert(element)))?;
        let most = n.measure(v(own).flat().reduce(Reduction::Max, [0], false).maximum(1))?;
        shapes.push([bins[axis].into(), &most * 2]);
        let steps = n.make(iota(most).convert(element).along(2 + 2 * axis, 5))?;
        let starts =
            edge(1 - axis) + iota(bins[axis]).convert(element).along(1 + 2 * axis, 5) * bin;
        let centres = n.make(starts + (v(steps) + 0.5) * bin / v(own).maximum(1))?;
        let around = Taps::linear(n, v(centres).maximum(0).minimum(size - 1))?;
        let outside = v(centres).less(-1) | v(centres).greater(size);
        let is_idle = outside | v(steps).greater_or_equal(own);
        taps.push(Taps {
            weights: n.make(is_idle.insert_axis(-1).select(0, around.weights))?,
            ..around
        });
        (used, count) = (used & v(steps).less(own), count * own);
    }
    let count = n.make(count.flat().along(0, 4))?;
    let pooled = if averages {
        interpolated(
            n,
            Reduction::Sum,
            x,
            v(images),
            [0, 1].map(|axis| (taps[axis], shapes[axis].clone())),
        )? / v(count).maximum(1)
    } else {
        let pixels = weighted_pixels(n, x, v(images).along(0, 5), &taps)?.into_iter();
        let greatest = used
            .insert_axis(-1)
            .select(pixels.fold(v(f64::NEG_INFINITY), Expr::maximum), f64::NEG_INFINITY);
        v(count).equal(0).select(0, greatest.reduce(Reduction::Max, [2, 4], false))
    };
    n.give_like_input([pooled.move_axis(-1, 1)])
}

pub fn max_roi_pool(n: &mut Node) -> Outputs {
    let (x, boxes, scale) = (n.input(0)?, n.input(1)?, n.float_or("spatial_scale", 1.0)?);
    let bins = n.counts("pooled_shape")?.filter(|bins| bins.len() == 2);
    let (bins, [_, _, height, width]) = (n.required("pooled_shape", bins)?, n.dims(x)?);
    let (mut axes, mut filled) = (Vec::new(), v(true));
    // The taps are `[boxes, bins, pixels in a bin]`.
    for (axis, size) in [height, width].into_iter().enumerate() {
        let edge = |column: usize| {
            let place = v(boxes).pick(1, column).convert(F32) * scale;
            place.with(|place| (v(place).abs() + 0.5).floor() * v(place).sign()).along(0, 3)
        };
        let bin = n.make((edge(4 - axis) - edge(2 - axis) + 1).maximum(1) / bins[axis])?;
        let numbers = || iota(bins[axis]).convert(F32).along(1, 3);
        let inside = |place: Expr| (place + edge(2 - axis)).maximum(0).minimum(&size);
        let start = n.make(inside((numbers() * bin).floor()))?;
        let end = n.make(inside(((numbers() + 1) * bin).ceil()))?;
        let most =
            n.measure((v(end) - start).flat().reduce(Reduction::Max, [0], false).maximum(1))?;
        let places = n.make(v(start) + iota(&most).convert(F32))?;
        let weights = n.make(v(places).less(end).convert(n.element(x)))?;
        axes.push((Taps { places, weights }, [bins[axis].into(), most]));
        filled = filled & v(start).less(end).insert_axis(2 - axis);
    }
    let axes = [0, 1].map(|axis| axes[axis].clone());
    let pooled = interpolated(n, Reduction::Max, x, v(boxes).pick(1, 0).convert(I64), axes)?;
    n.give(filled.select(pooled, 0).move_axis(-1, 1))
}
