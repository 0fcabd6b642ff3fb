//! Operators that read or change a shape and keep every element.

use knok_run_ir::expr::{v, vector};
use knok_run_ir::{Dim, ElementType, element_count};

use super::constant::diagonals;
use crate::known::Fact;
use crate::onnx::node::{Node, Outputs};
use crate::onnx::sink::Fork;
use crate::onnx::sizes::Entry;

pub fn shape(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    let shape = n.shape(x);
    let rank = shape.len() as i64;
    let place = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let (start, end) = (place(n.int("start")?.unwrap_or(0)), place(n.int("end")?.unwrap_or(rank)));
    n.give(vector(&shape[start..end.max(start)]))
}

pub fn size(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    Ok(vec![n.b.size(n.ty(x).count())?])
}

pub fn reshape(n: &mut Node) -> Outputs {
    let (x, shape) = (n.input(0)?, n.input(1)?);
    let (entries, old) = (n.entries("its shape", shape)?, n.shape(x));
    let zero_keeps = !n.flag("allowzero", false)?;
    let mut shape = Vec::new();
    for (axis, entry) in entries.iter().enumerate() {
        let kept = old.get(axis).filter(|_| zero_keeps);
        shape.push(match entry {
            Entry::Known(size) if size.is(0) && zero_keeps => {
                kept.ok_or_else(|| n.error(format!("there is no axis {axis} to keep")))?.clone()
            }
            Entry::Known(size) if size.as_constant().is_none() && zero_keeps => {
                // Were it zero, it would stand for the old size.
                if kept != Some(size) {
                    n.b.assume(&kept.map_or(1.into(), |kept| kept.minimum(1)), size, false)?;
                }
                size.clone()
            }
            Entry::Known(size) => size.clone(),
            Entry::Data(..) => {
                let resolved = |(axis, entry): (usize, &Entry)| match old.get(axis) {
                    Some(kept) if zero_keeps => v(entry).equal(0).select(kept, entry),
                    _ => v(entry),
                };
                let others = entries.iter().enumerate().filter(|(other, _)| *other != axis);
                let others = others
                    .fold(v(1).convert(ElementType::I64), |count, other| count * resolved(other));
                let rest = v(n.ty(x).count()) / others.maximum(1);
                n.measure(v(entry).equal(-1).select(rest, resolved((axis, entry))))?
            }
        });
    }
    Ok(vec![n.b.reshape(x, shape)?])
}

pub fn flatten(n: &mut Node) -> Outputs {
    let (x, axis) = (n.input(0)?, n.axis(1)?);
    let shape = n.shape(x);
    let axis = if axis == shape.len() as isize { shape.len() } else { n.b.axis(x, axis)? };
    Ok(vec![n.b.reshape(x, [element_count(&shape[..axis]), element_count(&shape[axis..])])?])
}

/// Where only a call tells, this asks for the node to be translated for both answers.
fn is_one(n: &mut Node, size: &Dim) -> crate::onnx::Result<bool> {
    if size.as_constant().is_some() || Dim::from(2).always_at_most(size) {
        return Ok(size.is(1));
    }
    if let Some((_, answer)) = n.translation.is_one.iter().find(|(own, _)| own == size) {
        return Ok(*answer);
    }
    let pinnable = n.b.graph().signature().symbols();
    let is_from_data = size.symbols().iter().any(|name| !pinnable.contains(&name.as_str()));
    if is_from_data || n.translation.measures {
        n.translation.fork = Some(Fork::IsOne(size.clone()));
    }
    Err(n.unknown("which axes it removes", (!is_from_data).then(|| Fact::Sizes(Vec::new()))))
}

pub fn squeeze(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    let shape = n.shape(x);
    let axes = match n.moved_ints("axes", 13, 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => axes.iter().map(|&axis| n.b.axis(x, axis)).collect::<Result<Vec<_>, _>>()?,
        None => {
            let ones = shape.iter().map(|size| is_one(n, size)).collect::<Result<Vec<_>, _>>()?;
            (0..shape.len()).filter(|&axis| ones[axis]).collect()
        }
    };
    for &axis in &axes {
        n.b.assume(&shape[axis], &1.into(), true)?;
    }
    let kept = (0..shape.len()).filter(|axis| !axes.contains(axis));
    Ok(vec![n.b.reshape(x, kept.map(|axis| &shape[axis]))?])
}

pub fn unsqueeze(n: &mut Node) -> Outputs {
    let (x, axes) = (n.input(0)?, n.moved_ints("axes", 13, 1)?);
    let (axes, mut shape) = (n.required("axes", axes)?, n.shape(x));
    let rank = (shape.len() + axes.len()) as isize;
    let mut places: Vec<isize> =
        axes.iter().map(|&axis| if axis < 0 { axis + rank } else { axis }).collect();
    places.sort_unstable();
    if !places.is_sorted_by(|a, b| a < b) || places.iter().any(|place| !(0..rank).contains(place)) {
        return Err(n.error(format!("the axes {axes:?} repeat or are out of range")));
    }
    for place in places {
        shape.insert(place as usize, Dim::from(1));
    }
    Ok(vec![n.b.reshape(x, shape)?])
}

pub fn transpose(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    let permutation = n.counts("perm")?.unwrap_or_else(|| (0..n.ty(x).rank()).rev().collect());
    Ok(vec![n.b.transpose(x, &permutation)?])
}

pub fn expand(n: &mut Node) -> Outputs {
    let (x, shape) = (n.input(0)?, n.input(1)?);
    let (entries, mut own) = (n.entries("its shape", shape)?, n.shape(x));
    let mut wanted = Vec::new();
    for entry in entries.iter().rev() {
        wanted.insert(
            0,
            match (entry, own.pop()) {
                // Data may give one or the size itself, which come to the same.
                (Entry::Data(..), Some(size))
                    if size.as_constant().is_some_and(|size| size != 1) =>
                {
                    size
                }
                _ => n.size_of(entry)?,
            },
        );
    }
    let x = super::broadcast::stretched(n, vec![x], &mut wanted)?[0];
    let shape = n.b.common_shape(&n.shape(x), &wanted)?;
    for (size, wanted) in shape.iter().rev().zip(wanted.iter().rev()).filter(|(_, w)| !w.is(1)) {
        n.b.assume(wanted, size, true)?;
    }
    Ok(vec![n.b.broadcast(x, shape)?])
}

pub fn tile(n: &mut Node) -> Outputs {
    let (mut x, repeats) = (n.input(0)?, n.input(1)?);
    let (repeats, mut shape) = (n.sizes("its repeats", repeats)?, n.shape(x));
    n.ensure(repeats.len() == shape.len(), "it needs one repeat for each axis")?;
    for (axis, repeat) in repeats.into_iter().enumerate() {
        let mut copies = shape.clone();
        shape[axis] = &shape[axis] * &repeat;
        copies.insert(axis, repeat);
        x = n.make(v(x).insert_axis(axis).broadcast(copies).reshape(&shape))?;
    }
    Ok(vec![x])
}

pub fn depth_to_space(n: &mut Node) -> Outputs {
    let (x, block) = (n.input(0)?, Dim::from(n.positive("blocksize", None)?));
    let [batch, depth, height, width] = n.dims(x)?;
    let channels = depth.floor_div(&block * &block);
    let blocks = match n.choice("mode", &["DCR", "CRD"])? {
        "DCR" => v(x)
            .reshape([&batch, &block, &block, &channels, &height, &width])
            .transpose([0, 3, 4, 1, 5, 2]),
        _ => v(x)
            .reshape([&batch, &channels, &block, &block, &height, &width])
            .transpose([0, 1, 4, 2, 5, 3]),
    };
    n.give(blocks.reshape([batch, channels, height * &block, width * &block]))
}

pub fn space_to_depth(n: &mut Node) -> Outputs {
    let (x, block) = (n.input(0)?, Dim::from(n.positive("blocksize", None)?));
    let [batch, channels, height, width] = n.dims(x)?;
    let (height, width) = (height.floor_div(&block), width.floor_div(&block));
    let order = match n.choice("mode", &["DCR", "CRD"])? {
        "DCR" => [0, 3, 5, 1, 2, 4],
        _ => [0, 1, 3, 5, 2, 4],
    };
    let blocks =
        v(x).reshape([&batch, &channels, &height, &block, &width, &block]).transpose(order);
    n.give(blocks.reshape([batch, channels * &block * &block, height, width]))
}

pub fn trilu(n: &mut Node) -> Outputs {
    let (x, shift) = (n.input(0)?, n.optional_input(1).map_or(v(0), |shift| v(shift).scalar()));
    let shape = n.shape(x).split_off(n.b.axis(x, -2)?);
    let above = diagonals(&shape[0], &shape[1]);
    let kept = if n.flag("upper", true)? {
        above.greater_or_equal(shift)
    } else {
        above.less_or_equal(shift)
    };
    n.give(kept.select(x, 0))
}
