//! Operations that go through an axis in order.

use std::cmp::Ordering;

use super::elementwise::Number;
use crate::{BinaryOp, Result, Tensor};

pub(super) fn sort(x: &Tensor, descending: bool, shape: &[usize]) -> Result<Tensor> {
    let (floats, integers) = (x.to_floats(), x.to_integers());
    let ascending = |a: usize, b: usize| -> Ordering {
        if !x.element_type().is_float() {
            return integers[a].cmp(&integers[b]);
        }
        let (a, b) = (floats[a], floats[b]);
        a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
    };
    let (size, count) = (x.shape()[shape.len() - 1], shape[shape.len() - 1]);
    let mut positions = Vec::new();
    for first in (0..x.len()).step_by(size) {
        let mut row: Vec<usize> = (first..first + size).collect();
        row.sort_by(|&a, &b| if descending { ascending(b, a) } else { ascending(a, b) });
        positions.extend(row[..count].iter().map(|place| (place - first) as i64));
    }
    Ok(Tensor::new(shape, positions)?)
}

pub(super) fn cumulate(x: &Tensor, combiner: BinaryOp, axis: usize) -> Result<Tensor> {
    fn run<T: Number>(mut values: Vec<T>, combiner: BinaryOp, shape: &[usize]) -> Vec<T> {
        let stride: usize = shape[1..].iter().product();
        for block in values.chunks_mut(shape[0] * stride) {
            for place in stride..block.len() {
                block[place] = block[place - stride].combine(combiner, block[place]);
            }
        }
        values
    }
    let (element, shape) = (x.element_type(), x.shape());
    Ok(if element.is_float() {
        Tensor::from_floats(element, shape, run(x.to_floats(), combiner, &shape[axis..]))?
    } else {
        Tensor::from_integers(element, shape, run(x.to_integers(), combiner, &shape[axis..]))?
    })
}
