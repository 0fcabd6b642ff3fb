//! Takes the zero point out of a product of quantised data, so that a kernel can read the data's bytes.
//!
//! `(q - zero) * w` becomes `q * w - zero * sum(w)`. Integers wrap around, so the two are equal.

use knok_run_ir::ElementType::{I8, I32, U8};
use knok_run_ir::{BinaryOp, Dim, Graph, GraphBuilder, Op, Result, Tensor, ValueId, WindowAxis};
use knok_run_runtime::CpuTarget;

use super::pattern::binary;
use crate::cpu::{integers, narrowest_data};

pub(super) fn applies(graph: &Graph) -> bool {
    let nodes = graph.walk(graph.body()).into_iter();
    nodes
        .filter(|node| matches!(node.op, Op::MatMul | Op::Conv { .. }))
        .any(|node| graph.ty(node.results[0]).element == I32)
}

pub(super) fn rule(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
    cpu: &CpuTarget,
) -> Result<Option<ValueId>> {
    let window = match op {
        Op::MatMul => &[][..],
        Op::Conv { window, groups: 1, .. } => window,
        _ => return Ok(None),
    };
    let weights = b.graph().constant(operands[1]).filter(|weights| {
        weights.element_type() == I32
            && weights.shape().len() == window.len() + 2
            && !weights.is_empty()
    });
    let Some(weights) = weights.cloned() else { return Ok(None) };
    let Some((mut bytes, mut zero)) = quantised(b, operands[0], window.is_empty())? else {
        return Ok(None);
    };
    let element = narrowest_data(&weights, cpu);
    if element == U8 && b.ty(bytes)?.element == I8 {
        (bytes, zero) = (raised(b, bytes)?, raised(b, zero)?);
    }

    // The window's padding stands for a zero, and the depth is filled up to whole words.
    let (columns, depth) = (weights.shape()[window.len() + 1], weights.shape()[window.len()]);
    let filling = (Dim::from(0), Dim::from(depth.wrapping_neg() % (I32.bytes() / element.bytes())));
    let nothing = |count: usize| vec![(Dim::from(0), Dim::from(0)); count];
    let mut padding = nothing(b.ty(bytes)?.rank() - 1 - window.len());
    padding.extend(window.iter().map(|axis| (axis.before.clone(), axis.after.clone())));
    padding.push(filling.clone());
    let filler = if window.is_empty() { b.scalar_like(bytes, 0.0)? } else { zero };
    let data = b.pad(bytes, padding, filler)?;
    let data = b.convert(data, element)?;
    let data = b.convert(data, I32)?;
    let filler = b.scalar_like(operands[1], 0.0)?;
    let right =
        b.pad(operands[1], [nothing(window.len()), vec![filling], nothing(1)].concat(), filler)?;

    let mut op = op.clone();
    if let Op::Conv { window, .. } = &mut op {
        *window = window.iter().map(WindowAxis::unpadded).collect();
    }
    let product = b.op(op, &[data, right])?;
    let mut sums = vec![0_i32; columns];
    for (position, weight) in integers(&weights).enumerate() {
        sums[position % columns] = sums[position % columns].wrapping_add(weight);
    }
    let (sums, zero) = (
        b.constant(Tensor::new([columns], sums).map_err(|error| b.error(error.to_string()))?),
        b.convert(zero, I32)?,
    );
    let excess = b.mul(zero, sums)?;
    b.sub(product, excess).map(Some)
}

/// The bytes and the zero point that `value` is the difference of. `by_row` allows several zero points.
fn quantised(
    b: &mut GraphBuilder,
    value: ValueId,
    by_row: bool,
) -> Result<Option<(ValueId, ValueId)>> {
    let graph = b.graph();
    if let Some((Op::Transpose(order), &[x])) = graph.definition(value) {
        let order = order.clone();
        let found = quantised(b, x, false)?;
        return found.map(|(bytes, zero)| Ok((b.transpose(bytes, &order)?, zero))).transpose();
    }
    let before_widening = |value: ValueId| match graph.definition(value)? {
        (Op::Convert(_), &[x]) if [U8, I8].contains(&graph.ty(x).element) => Some(x),
        _ => None,
    };
    let difference = binary(graph, value, BinaryOp::Sub);
    let Some(bytes) = before_widening(difference.map_or(value, |(x, _)| x)) else {
        return Ok(None);
    };
    let Some(zero) = difference.map(|(_, zero)| graph.before_broadcast(zero)) else {
        return Ok(Some((bytes, b.scalar_like(bytes, 0.0)?)));
    };
    let (element, ty) = (graph.ty(bytes).element, graph.ty(zero));
    let (low, high) = element.integer_range();
    let is_byte = before_widening(zero).is_some_and(|byte| graph.ty(byte).element == element)
        || graph
            .constant(zero)
            .is_some_and(|zero| integers(zero).all(|zero| (low..=high).contains(&zero.into())));
    let shape = match ty.shape.last() {
        _ if !is_byte => return Ok(None),
        _ if ty.count().is(1) => Vec::new(),
        Some(size) if by_row && size.is(1) => ty.shape.clone(),
        _ => return Ok(None),
    };
    let zero = b.convert(zero, element)?;
    Ok(Some((bytes, b.reshape(zero, shape)?)))
}

/// Signed bytes plus 128.
fn raised(b: &mut GraphBuilder, bytes: ValueId) -> Result<ValueId> {
    let unsigned = b.convert(bytes, U8)?;
    let offset = b.scalar_like(unsigned, 128.0)?;
    b.add(unsigned, offset)
}
