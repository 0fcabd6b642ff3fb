//! Operators that cut, join or surround elements.

use knok_run_ir::{Dim, MAX_ELEMENTS, ValueId};

use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

pub fn concat(n: &mut Node) -> Outputs {
    let (parts, axis) = (n.inputs()?, n.int("axis")?);
    Ok(vec![n.b.concat(&parts, n.required("axis", axis)? as isize)?])
}

pub fn split(n: &mut Node) -> Outputs {
    let (x, axis) = (n.input(0)?, n.axis(0)?);
    let total = n.shape(x).swap_remove(n.b.axis(x, axis)?);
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
    let mut start = Dim::from(0);
    let mut parts = Vec::new();
    for size in sizes {
        parts.push(n.b.slice(x, axis, &start, &size, 1)?);
        start = start + size;
    }
    n.b.assume(&start, &total, true)?;
    Ok(parts)
}

pub fn slice(n: &mut Node) -> Outputs {
    let mut x = n.input(0)?;
    let (starts, ends) = (n.moved_sizes("starts", 10, 1)?, n.moved_sizes("ends", 10, 2)?);
    let (starts, ends) = (n.required("starts", starts)?, n.required("ends", ends)?);
    let axes = n.moved_ints("axes", 10, 3)?.unwrap_or_else(|| (0..starts.len() as isize).collect());
    let steps = n.moved_ints("steps", 10, 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] || steps.contains(&0) {
        return Err(n.error("starts, ends, axes and steps must be equally long, with no zero step"));
    }
    distinct_axes(n, x, &axes)?;
    for (i, &axis) in axes.iter().enumerate() {
        let size = n.shape(x).swap_remove(n.b.axis(x, axis)?);
        let step = (steps[i] as i64).clamp(-MAX_ELEMENTS, MAX_ELEMENTS);
        let (start, end) = (position(n, &starts[i], &size)?, position(n, &ends[i], &size)?);
        let (last, before_first) = if step > 0 { (size, 0) } else { (size - 1, -1) };
        let start = start.maximum(0).minimum(&last);
        let distance = (end.maximum(before_first).minimum(&last) - &start) * step.signum();
        x = n.b.slice(x, axis, start, distance.ceil_div(step.abs()).maximum(0), step)?;
    }
    Ok(vec![x])
}

/// Counts a negative bound from the end. The sign of a symbolic one may have to be assumed.
fn position(n: &mut Node, bound: &Dim, size: &Dim) -> Result<Dim> {
    // Exporters write the ends of an axis as the extremes of i64, which arithmetic would overflow.
    let bound = bound.minimum(2 * MAX_ELEMENTS).maximum(-2 * MAX_ELEMENTS);
    if bound.is(0) || !bound.always_at_most(&0.into()) {
        n.b.assume(&0.into(), &bound, false)?;
        return Ok(bound);
    }
    n.b.assume(&bound, &Dim::from(-1), false)?;
    Ok(bound + size)
}

fn distinct_axes(n: &Node, x: ValueId, axes: &[isize]) -> Result<Vec<usize>> {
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
    n.choice("mode", &["constant"])?;
    let (x, amounts) = (n.input(0)?, n.moved_sizes("pads", 11, 1)?);
    let (amounts, shape) = (n.required("pads", amounts)?, n.shape(x));
    let axes = n.moved_ints("axes", 11, 3)?.unwrap_or_else(|| (0..shape.len() as isize).collect());
    let axes = distinct_axes(n, x, &axes)?;
    if amounts.len() != 2 * axes.len() {
        return Err(n.error(format!(
            "expected {} pads, but got {}",
            2 * axes.len(),
            amounts.len()
        )));
    }
    let value = match n.optional_input(2).filter(|&value| !n.ty(value).is_empty()) {
        Some(value) => n.b.reshape(value, [0; 0])?,
        None => {
            let value = if n.opset < 11 { n.float_or("value", 0.0)? } else { 0.0 };
            n.b.scalar_like(x, value)?
        }
    };
    let mut padding = vec![(Dim::from(0), Dim::from(0)); shape.len()];
    for (i, &axis) in axes.iter().enumerate() {
        padding[axis] = (amounts[i].clone(), amounts[axes.len() + i].clone());
    }
    let added = padding.iter().map(|(before, after)| (before.maximum(0), after.maximum(0)));
    let mut result = n.b.pad(x, added, value)?;
    // A negative amount removes elements.
    for (axis, (before, after)) in padding.into_iter().enumerate() {
        let size = &shape[axis] + &before + after;
        result = n.b.slice(result, axis as isize, (-before).maximum(0), size, 1)?;
    }
    Ok(vec![result])
}
