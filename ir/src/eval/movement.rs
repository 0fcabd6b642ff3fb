//! Operations that move elements. They copy bytes, so they serve every element type.

use super::{constant, failure};
use crate::{BinaryOp, Dim, Result, SliceAxis, Tensor};

fn strides(shape: &[usize]) -> Vec<i64> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>() as i64).collect()
}

/// Calls `visit` with `start + index * strides` for each index of `shape`, in row-major order.
fn walk(start: i64, shape: &[usize], strides: &[i64], visit: &mut impl FnMut(usize)) {
    match shape {
        [] => visit(start as usize),
        [size] => (0..*size as i64).for_each(|i| visit((start + i * strides[0]) as usize)),
        [size, inner @ ..] => {
            (0..*size as i64)
                .for_each(|i| walk(start + i * strides[0], inner, &strides[1..], visit));
        }
    }
}

fn read_strided(x: &Tensor, start: i64, shape: &[usize], strides: &[i64]) -> Result<Tensor> {
    // A width that is known at compile time makes the transposes of large weights much quicker.
    fn read<const WIDTH: usize>(x: &[u8], start: i64, shape: &[usize], strides: &[i64]) -> Vec<u8> {
        let (elements, _) = x.as_chunks::<WIDTH>();
        let mut result = Vec::with_capacity(shape.iter().product());
        walk(start, shape, strides, &mut |position| result.push(elements[position]));
        result.into_flattened()
    }
    let read = match x.element_type().bytes() {
        1 => read::<1>,
        2 => read::<2>,
        4 => read::<4>,
        _ => read::<8>,
    };
    Ok(Tensor::from_bytes(x.element_type(), shape, read(x.as_bytes(), start, shape, strides))?)
}

pub(super) fn broadcast(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let mut steps = vec![0; shape.len() - x.shape().len()];
    let own = x.shape().iter().zip(strides(x.shape()));
    steps.extend(own.map(|(&size, stride)| if size == 1 { 0 } else { stride }));
    read_strided(x, 0, shape, &steps)
}

pub(super) fn transpose(x: &Tensor, permutation: &[usize], shape: &[usize]) -> Result<Tensor> {
    let own = strides(x.shape());
    read_strided(x, 0, shape, &permutation.iter().map(|&axis| own[axis]).collect::<Vec<_>>())
}

pub(super) fn slice(x: &Tensor, axes: &[SliceAxis], shape: &[usize]) -> Result<Tensor> {
    let own = || axes.iter().zip(strides(x.shape()));
    let start = own().map(|(axis, stride)| constant(&axis.start) * stride).sum();
    let steps: Vec<i64> = own().map(|(axis, stride)| axis.step.saturating_mul(stride)).collect();
    read_strided(x, start, shape, &steps)
}

pub(super) fn pad(
    x: &Tensor,
    value: &Tensor,
    padding: &[(Dim, Dim)],
    shape: &[usize],
) -> Result<Tensor> {
    let width = x.element_type().bytes();
    let mut bytes = value.as_bytes().repeat(shape.iter().product());
    let steps = strides(shape);
    let start = padding.iter().zip(&steps).map(|((before, _), step)| constant(before) * step).sum();
    let mut read = 0;
    walk(start, x.shape(), &steps, &mut |position| {
        bytes[position * width..][..width].copy_from_slice(&x.as_bytes()[read..][..width]);
        read += width;
    });
    Ok(Tensor::from_bytes(x.element_type(), shape, bytes)?)
}

pub(super) fn concat(parts: &[Tensor], axis: usize, shape: &[usize]) -> Result<Tensor> {
    let outer: usize = shape[..axis].iter().product();
    let mut bytes = Vec::new();
    for position in 0..outer {
        for part in parts {
            let run = part.as_bytes().len() / outer;
            bytes.extend_from_slice(&part.as_bytes()[position * run..][..run]);
        }
    }
    Ok(Tensor::from_bytes(parts[0].element_type(), shape, bytes)?)
}

pub(super) fn gather(x: &Tensor, indices: &Tensor, axis: usize, shape: &[usize]) -> Result<Tensor> {
    let size = x.shape()[axis];
    let run = x.shape()[axis + 1..].iter().product::<usize>() * x.element_type().bytes();
    let places = places(indices, size)?;
    let mut bytes = Vec::new();
    for block in x.as_bytes().chunks(size * run) {
        for place in &places {
            bytes.extend_from_slice(&block[place * run..][..run]);
        }
    }
    Ok(Tensor::from_bytes(x.element_type(), shape, bytes)?)
}

pub(super) fn scatter(operands: &[Tensor], combiner: Option<BinaryOp>) -> Result<Tensor> {
    let (x, updates) = (&operands[0], operands[2].as_bytes());
    let (size, mut bytes) = (x.shape()[0], x.as_bytes().to_vec());
    let run = bytes.len() / size;
    let row = |bytes: &[u8]| Tensor::from_bytes(x.element_type(), &x.shape()[1..], bytes.to_vec());
    let rows = places(&operands[1], size)?.into_iter().zip(updates.chunks(run)).enumerate();
    let is_wanted =
        |number: usize| operands.get(3).is_none_or(|flags| flags.as_bytes()[number] == 1);
    for (_, (place, update)) in rows.filter(|(number, _)| is_wanted(*number)) {
        let old = &mut bytes[place * run..][..run];
        let new = match combiner {
            Some(op) => super::elementwise::binary(op, &row(old)?, &row(update)?)?,
            None => row(update)?,
        };
        old.copy_from_slice(new.as_bytes());
    }
    Ok(Tensor::from_bytes(x.element_type(), x.shape(), bytes)?)
}

/// The indices counted from the start of an axis of `size`.
fn places(indices: &Tensor, size: usize) -> Result<Vec<usize>> {
    let size = size as i128;
    let place = |index: i128| match (-size..size).contains(&index) {
        true => Ok(index.rem_euclid(size) as usize),
        false => Err(failure(format!("index {index} is out of range for an axis of size {size}"))),
    };
    indices.to_integers().into_iter().map(place).collect()
}
