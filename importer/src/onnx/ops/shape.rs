//! Operators that read or change a shape and keep every element.

use knok_run_ir::{Dim, Tensor, element_count};

use crate::onnx::known::Fact;
use crate::onnx::node::{Node, Outputs};

pub fn shape(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    let shape = n.shape(x);
    let rank = shape.len() as i64;
    let place = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let (start, end) = (place(n.int("start")?.unwrap_or(0)), place(n.int("end")?.unwrap_or(rank)));
    let mut parts = Vec::new();
    for size in &shape[start..end.max(start)] {
        let scalar = n.b.size(size)?;
        parts.push(n.b.reshape(scalar, [1])?);
    }
    if parts.is_empty() {
        parts.push(n.b.constant(Tensor::new::<i64>([0], [])?));
    }
    Ok(vec![n.b.concat(&parts, 0)?])
}

pub fn size(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    Ok(vec![n.b.size(n.ty(x).count())?])
}

pub fn reshape(n: &mut Node) -> Outputs {
    let (x, shape) = (n.input(0)?, n.input(1)?);
    let (mut shape, old) = (n.sizes("its shape", shape)?, n.shape(x));
    if !n.flag("allowzero", false)? {
        for (axis, size) in shape.iter_mut().enumerate() {
            let kept = old.get(axis);
            if size.is(0) {
                *size = kept
                    .ok_or_else(|| n.error(format!("there is no axis {axis} to keep")))?
                    .clone();
            } else if size.as_constant().is_none() && kept != Some(size) {
                // Were it zero, it would stand for the old size.
                n.b.assume(&1.into(), size, false)?;
            }
        }
    }
    Ok(vec![n.b.reshape(x, shape)?])
}

pub fn flatten(n: &mut Node) -> Outputs {
    let (x, axis) = (n.input(0)?, n.axis(1)?);
    let shape = n.shape(x);
    let axis = if axis == shape.len() as isize { shape.len() } else { n.b.axis(x, axis)? };
    Ok(vec![n.b.reshape(x, [element_count(&shape[..axis]), element_count(&shape[axis..])])?])
}

pub fn squeeze(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    let shape = n.shape(x);
    let axes = match n.moved_ints("axes", 13, 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => axes.iter().map(|&axis| n.b.axis(x, axis)).collect::<Result<Vec<_>, _>>()?,
        None if n.ty(x).static_shape().is_none() => {
            return Err(n.unknown("which axes it removes", Some(Fact::Sizes(shape))));
        }
        None => (0..shape.len()).filter(|&axis| shape[axis].is(1)).collect(),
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
    let wanted = n.sizes("its shape", shape)?;
    let shape = n.b.common_shape(&n.shape(x), &wanted)?;
    for (size, wanted) in shape.iter().rev().zip(wanted.iter().rev()).filter(|(_, w)| !w.is(1)) {
        n.b.assume(wanted, size, true)?;
    }
    Ok(vec![n.b.broadcast(x, shape)?])
}
