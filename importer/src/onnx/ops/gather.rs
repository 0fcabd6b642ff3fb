//! Operators that pick elements by indices that are data.

use knok_run_ir::{Dim, ElementType, Op, TensorType, ValueId, element_count, row_major_strides};

use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

pub fn gather(n: &mut Node) -> Outputs {
    let (x, indices, axis) = (n.input(0)?, n.input(1)?, n.axis(0)?);
    Ok(vec![n.b.gather(x, indices, axis)?])
}

pub fn gather_elements(n: &mut Node) -> Outputs {
    let (x, indices, axis) = (n.input(0)?, n.input(1)?, n.axis(0)?);
    let (shape, picked, axis) = (n.shape(x), n.shape(indices), n.b.axis(x, axis)?);
    if picked.len() != shape.len() {
        return Err(n.error("the data and the indices must have one rank"));
    }
    let mut coordinates = Vec::new();
    for (other, size) in shape.iter().enumerate() {
        coordinates.push(if other == axis {
            checked(n, indices, size)?
        } else {
            n.b.assume(&picked[other], size, false)?;
            positions(n, &picked, other)?
        });
    }
    Ok(vec![gather_at(n, x, &coordinates)?])
}

pub fn gather_nd(n: &mut Node) -> Outputs {
    let (x, indices, batch_axes) =
        (n.input(0)?, n.input(1)?, n.int("batch_dims")?.unwrap_or(0) as usize);
    let (shape, mut picked) = (n.shape(x), n.shape(indices));
    let depth = picked.pop().and_then(|depth| depth.as_usize());
    let fits = |&depth: &usize| {
        depth > 0 && batch_axes <= picked.len() && batch_axes + depth <= shape.len()
    };
    let depth = depth
        .filter(fits)
        .ok_or_else(|| n.error("the last axis of the indices does not fit the data"))?;
    let mut coordinates = Vec::new();
    for axis in 0..batch_axes {
        n.b.assume(&picked[axis], &shape[axis], true)?;
        coordinates.push(positions(n, &picked, axis)?);
    }
    for (place, size) in shape[batch_axes..][..depth].iter().enumerate() {
        let column = n.b.slice(indices, -1, place, 1, 1)?;
        let column = n.b.reshape(column, &picked)?;
        coordinates.push(checked(n, column, size)?);
    }
    Ok(vec![gather_at(n, x, &coordinates)?])
}

fn positions(n: &mut Node, shape: &[Dim], axis: usize) -> Result<ValueId> {
    Ok(n.b.op(Op::Iota { ty: TensorType::new(ElementType::I64, shape), axis }, &[])?)
}

/// Indices counted from the start. Gathering them checks each against its own axis.
fn checked(n: &mut Node, indices: ValueId, size: &Dim) -> Result<ValueId> {
    let all = n.b.iota(ElementType::I64, size)?;
    Ok(n.b.gather(all, indices, 0)?)
}

/// Gathers with one coordinate for each of the first axes of `x`.
fn gather_at(n: &mut Node, x: ValueId, coordinates: &[ValueId]) -> Result<ValueId> {
    let mut indexed = n.shape(x);
    let rest = indexed.split_off(coordinates.len());
    let mut flat = n.b.size(0)?;
    for (&coordinate, stride) in coordinates.iter().zip(row_major_strides(&indexed)) {
        let stride = n.b.size(stride)?;
        let offset = n.b.mul(coordinate, stride)?;
        flat = n.b.add(flat, offset)?;
    }
    let rows = n.b.reshape(x, [element_count(&indexed)].into_iter().chain(rest))?;
    Ok(n.b.gather(rows, flat, 0)?)
}
