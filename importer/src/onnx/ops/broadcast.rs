//! Broadcasting of a size that data decides, such as the count of selected rows, which may turn out to be one.

use knok_run_ir::ElementType::I64;
use knok_run_ir::expr::{iota, v};
use knok_run_ir::{Dim, GraphBuilder, ValueId};

use crate::onnx::Result;
use crate::onnx::node::Node;

fn is_count(n: &Node, size: &Dim) -> bool {
    !n.translation.counts.is_empty()
        && size.symbols().iter().any(|name| n.translation.counts.contains(name))
}

/// `x` with `size` along `axis`. It must have one element there, or as many as each of `all` that has more.
fn repeated(n: &mut Node, x: ValueId, axis: usize, size: &Dim, all: &[Dim]) -> Result<ValueId> {
    let own = n.shape(x).swap_remove(axis);
    if own == *size || own.is(1) {
        return Ok(x);
    }
    let mut last = n.make(&own - 1)?;
    for other in all.iter().filter(|&other| *other != own && !other.is(1)) {
        let stretches = n.make(v(&own).convert(I64).equal(1) | v(other).convert(I64).equal(1))?;
        let checked = |b: &mut GraphBuilder| b.assume(&own, other, true).map(|()| vec![last]);
        last = n.b.if_else(stretches, |_| Ok(vec![last]), checked)?[0];
    }
    n.make(v(x).gather(iota(size).minimum(last).maximum(0), axis))
}

/// The size that `sizes` broadcast to, if a count among them may have to stretch.
fn common_size(n: &mut Node, mut sizes: Vec<Dim>) -> Result<Option<Dim>> {
    sizes.retain(|size| !size.is(1));
    sizes.dedup();
    if sizes.len() < 2 || !sizes.iter().any(|size| is_count(n, size)) {
        return Ok(None);
    }
    if let Some(constant) = sizes.iter().find(|size| size.as_constant().is_some()) {
        return Ok(Some(constant.clone()));
    }
    let first_other_than_one =
        |later, size: &Dim| v(size).convert(I64).equal(1).select(later, size);
    let common = n.make(sizes.iter().fold(v(1).convert(I64), first_other_than_one))?;
    let common = n.b.measure(common)?;
    n.translation.counts.extend(common.symbols());
    Ok(Some(common))
}

/// `operands`, with each count made equal to the sizes that it meets there and in `shape`, which follows suit.
pub fn stretched(
    n: &mut Node,
    mut operands: Vec<ValueId>,
    shape: &mut [Dim],
) -> Result<Vec<ValueId>> {
    for from_end in 1..=operands.iter().map(|&x| n.ty(x).rank()).max().unwrap_or(0) {
        let axes = Vec::from_iter(operands.iter().map(|&x| n.ty(x).rank().checked_sub(from_end)));
        let wanted = shape.len().checked_sub(from_end).map(|axis| &mut shape[axis]);
        let sizes = operands
            .iter()
            .zip(&axes)
            .filter_map(|(&x, axis)| Some(n.shape(x).swap_remove((*axis)?)));
        let all = Vec::from_iter(sizes.chain(wanted.as_deref().cloned()));
        let Some(size) = common_size(n, all.clone())? else { continue };
        for (x, axis) in operands.iter_mut().zip(axes) {
            *x = axis.map_or(Ok(*x), |axis| repeated(n, *x, axis, &size, &all))?;
        }
        if let Some(wanted) = wanted.filter(|wanted| !wanted.is(1)) {
            n.b.assume(&((&*wanted - 1) * (&*wanted - &size)), &0.into(), true)?;
            *wanted = size;
        }
    }
    Ok(operands)
}

/// The first `count` inputs, ready to broadcast.
pub fn operands(n: &mut Node, count: usize) -> Result<Vec<ValueId>> {
    let inputs = (0..count).map(|position| n.input(position)).collect::<Result<_>>()?;
    stretched(n, inputs, &mut [])
}
