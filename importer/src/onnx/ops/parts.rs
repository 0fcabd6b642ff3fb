//! Operators that cut, join or surround elements.

use knok_run_ir::ElementType::F32;
use knok_run_ir::expr::{self, Expr, iota, v};
use knok_run_ir::{Dim, GraphBuilder, MAX_ELEMENTS, ValueId};

use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};
use crate::onnx::sizes::Entry;

pub fn concat(n: &mut Node) -> Outputs {
    let (parts, axis) = (n.inputs()?, n.int("axis")?);
    Ok(vec![n.b.concat(&parts, n.required("axis", axis)? as isize)?])
}

pub fn split(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    let axis = n.axis_of(x, 0)?;
    let total = n.shape(x).swap_remove(axis);
    let count = n.proto.output.len();
    let uneven = n.int("num_outputs")?;
    let sizes = match n.moved_sizes("split", 13, 1)?.filter(|sizes| !sizes.is_empty()) {
        Some(sizes) => sizes,
        None if uneven.is_some() => {
            let part = total.ceil_div(count);
            (0..count).map(|i| part.minimum(&total - &part * i).maximum(0)).collect()
        }
        None => vec![total.floor_div(count); count],
    };
    if sizes.len() != count || uneven.is_some_and(|parts| parts != count as i64) {
        return Err(n.error(format!("the split does not give {count} parts")));
    }
    cut(n, x, axis, sizes)
}

/// The parts of these `sizes`, which make up all of `axis`.
pub fn cut(n: &mut Node, x: ValueId, axis: usize, sizes: Vec<Dim>) -> Outputs {
    let mut start = Dim::from(0);
    let mut parts = Vec::new();
    for size in sizes {
        parts.push(n.make(v(x).slice(axis, &start, &size))?);
        start = start + size;
    }
    n.b.assume(&start, &n.shape(x)[axis], true)?;
    Ok(parts)
}

pub fn slice(n: &mut Node) -> Outputs {
    let mut x = n.input(0)?;
    let (starts, ends) = (n.moved_entries("starts", 10, 1)?, n.moved_entries("ends", 10, 2)?);
    let (starts, ends) = (n.required("starts", starts)?, n.required("ends", ends)?);
    let axes = n.moved_ints("axes", 10, 3)?.unwrap_or_else(|| (0..starts.len() as isize).collect());
    let steps = n.moved_ints("steps", 10, 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] || steps.contains(&0) {
        return Err(n.error("starts, ends, axes and steps must be equally long, with no zero step"));
    }
    for (i, axis) in distinct_axes(n, x, &axes)?.into_iter().enumerate() {
        let size = n.shape(x).swap_remove(axis);
        let step = (steps[i] as i64).clamp(-MAX_ELEMENTS, MAX_ELEMENTS);
        let start = position(n, &starts[i], &size)?;
        let end = if step < 0 {
            backward_end(n, &ends[i], &size)?
        } else {
            position(n, &ends[i], &size)?
        };
        let (last, before_first) = if step > 0 { (size, 0) } else { (size - 1, -1) };
        let start = start.maximum(0).minimum(&last);
        let distance = (end.maximum(before_first).minimum(&last) - &start) * step.signum();
        x = n.make(v(x).strided(axis, start, distance.ceil_div(step.abs()).maximum(0), step))?;
    }
    Ok(vec![x])
}

/// ONNX Runtime reads the greatest `i32` or `i64` as the end of the axis in the step's direction.
fn backward_end(n: &mut Node, entry: &Entry, size: &Dim) -> Result<Dim> {
    match entry {
        Entry::Known(end) if end.is(i32::MAX.into()) || end.is(i64::MAX) => Ok((-1).into()),
        Entry::Known(_) => position(n, entry, size),
        Entry::Data(..) => {
            // Some devices hold no constant as large as the greatest `i64`.
            let is_open = v(entry).equal(i32::MAX) | v(entry).convert(F32).equal(i64::MAX as f64);
            let end = n.make(is_open.select(-size.clone() - 1, entry))?;
            position(n, &Entry::Data(end, 0), size)
        }
    }
}

/// Counts a negative bound from the end. The sign of a symbolic one may have to be assumed.
fn position(n: &mut Node, entry: &Entry, size: &Dim) -> Result<Dim> {
    let Entry::Known(bound) = entry else {
        // It may be as low as -1, which is no size.
        let place = v(entry).less(0).select(v(entry) + size, entry);
        return Ok(n.measure(place.maximum(-1).minimum(size) + 1)? - 1);
    };
    // Exporters write the ends of an axis as the extremes of i64, which arithmetic would overflow.
    let bound = bound.minimum(2 * MAX_ELEMENTS).maximum(-2 * MAX_ELEMENTS);
    if bound.is(0) || !bound.always_at_most(&0.into()) {
        n.b.assume(&0.into(), &bound, false)?;
        return Ok(bound);
    }
    n.b.assume(&bound, &Dim::from(-1), false)?;
    Ok(bound + size)
}

pub fn distinct_axes(n: &Node, x: ValueId, axes: &[isize]) -> Result<Vec<usize>> {
    let mut places = Vec::new();
    for &axis in axes {
        let place = n.b.axis(x, axis)?;
        if places.contains(&place) {
            return Err(n.error(format!("the axes {axes:?} repeat")));
        }
        places.push(place);
    }
    Ok(places)
}

pub fn pad(n: &mut Node) -> Outputs {
    let mode = n.choice("mode", &["constant", "reflect", "edge", "wrap"])?;
    let (x, amounts) = (n.input(0)?, n.moved_sizes("pads", 11, 1)?);
    let (amounts, shape) = (n.required("pads", amounts)?, n.shape(x));
    let axes = n.moved_ints("axes", 11, 3)?.unwrap_or_else(|| (0..shape.len() as isize).collect());
    let axes = distinct_axes(n, x, &axes)?;
    let rule = format!("expected {} pads, but got {}", 2 * axes.len(), amounts.len());
    n.ensure(amounts.len() == 2 * axes.len(), &rule)?;
    let value = match n.filled_input(2) {
        Some(value) => v(value).scalar(),
        None => v(if n.opset < 11 { n.float_or("value", 0.0)? } else { 0.0 }).convert(n.element(x)),
    };
    let mut padding = vec![(Dim::from(0), Dim::from(0)); shape.len()];
    for (i, &axis) in axes.iter().enumerate() {
        padding[axis] = (amounts[i].clone(), amounts[axes.len() + i].clone());
    }
    if mode == "constant" {
        let value = n.make(value)?;
        return Ok(vec![surround(n.b, x, &padding, value)?]);
    }
    let axes = padding
        .into_iter()
        .enumerate()
        .filter(|(_, (before, after))| !before.is(0) || !after.is(0));
    n.give(axes.fold(v(x), |x, (axis, (before, after))| {
        // Elements are removed first, and what is left is repeated.
        let kept = &shape[axis] + before.minimum(0) + after.minimum(0);
        let (first, second) = (before.maximum(0), after.maximum(0));
        let places = [iota(&first) - first, iota(second) + &kept];
        let [left, right] = places.map(|places| repeated(places, mode, kept.clone()));
        x.slice(axis, (-before).maximum(0), kept).with(move |x| {
            expr::concat([v(x).gather(left, axis), v(x), v(x).gather(right, axis)], axis)
        })
    }))
}

/// Pads each axis with `value`. A negative amount removes elements.
pub fn surround(
    b: &mut GraphBuilder,
    x: ValueId,
    padding: &[(Dim, Dim)],
    value: ValueId,
) -> knok_run_ir::Result<ValueId> {
    let added = padding.iter().map(|(before, after)| (before.maximum(0), after.maximum(0)));
    let mut result = v(b.pad(x, added, value)?);
    for (axis, (size, (before, after))) in b.ty(x)?.shape.iter().zip(padding).enumerate() {
        result = result.slice(axis, (-before.clone()).maximum(0), size + before + after);
    }
    result.build(b)
}

/// The elements of an axis of `size` that `places` outside it stand for.
fn repeated(places: Expr, mode: &str, size: Dim) -> Expr {
    let period = if mode == "wrap" { size.maximum(1) } else { (&size * 2 - 2).maximum(1) };
    match mode {
        "edge" => places.maximum(0).minimum(size - 1),
        "wrap" => (places % &period + &period) % period,
        _ => (places.abs() % &period).with(|place| v(place).minimum(v(period) - place)),
    }
}

pub fn center_crop_pad(n: &mut Node) -> Outputs {
    let (x, sizes) = (n.input(0)?, n.input(1)?);
    let (sizes, shape) = (n.sizes("its shape", sizes)?, n.shape(x));
    let axes = n.axes()?.unwrap_or_else(|| (0..shape.len() as isize).collect());
    n.ensure(axes.len() == sizes.len(), "it needs one size for each axis")?;
    n.give(distinct_axes(n, x, &axes)?.into_iter().zip(sizes).fold(v(x), |x, (axis, size)| {
        let more = size - &shape[axis];
        let before = more.maximum(0).floor_div(2) - (-more.clone()).maximum(0).floor_div(2);
        x.padded(axis, &before, more - &before, 0)
    }))
}
