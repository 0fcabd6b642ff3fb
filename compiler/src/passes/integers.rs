//! Turns an integer matmul or convolution of dequantised data into an `integer_gemm` on the codes.
//!
//! `(q - zero) * w` becomes `q * w - zero * sum(w)`. Integers wrap around, so the two are equal.

use std::collections::HashSet;

use knok_run_ir::ElementType::{self, F32, I8, I16, I32, U8};
use knok_run_ir::rewrite::rewrite;
use knok_run_ir::{Dim, Graph, GraphBuilder, Op, Result, Tensor, ValueId, WindowAxis};
use knok_run_runtime::CpuTarget;

use super::{quantised, requantise, simplify};
use crate::Target;
use crate::cpu::{dot_product_for, integers};

pub(super) fn run(graph: Graph, target: &Target) -> Result<Graph> {
    let is_integer_gemm = |op: &Op, result: &[ValueId]| {
        matches!(op, Op::MatMul | Op::Conv { .. }) && graph.ty(result[0]).element == I32
    };
    let applies = quantised::applies(&graph)
        || graph.walk(graph.body()).iter().any(|node| is_integer_gemm(&node.op, &node.results));
    let Some(cpu) = target.cpu().filter(|_| applies && target.kernels) else { return Ok(graph) };
    let mut products = HashSet::new();
    simplify::run(&rewrite(&graph, &mut |b, op, x| match rule(b, op, x, cpu)? {
        Some(product) => {
            products.insert(product);
            Ok(Some(product))
        }
        None => requantise::rule(b, op, x, &products),
    })?)
}

fn rule(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
    cpu: &CpuTarget,
) -> Result<Option<ValueId>> {
    let scaled = quantised::on_codes(b, op, operands)?;
    let operands = scaled.as_ref().map_or(operands, |(operands, _)| operands);
    let product = match op {
        Op::Conv { groups: 2.., .. } => grouped(b, op, operands)?,
        _ => on_dot_products(b, op, operands, cpu)?,
    };
    let Some(product) = product else { return Ok(None) };
    let Some((_, scale)) = scaled else { return b.convert(product, I32).map(Some) };
    let product = b.convert(product, F32)?;
    b.mul(product, scale).map(Some)
}

/// Few neighbouring channels share a group, so dot products would idle. `f32` sums these codes exactly.
fn grouped(b: &mut GraphBuilder, op: &Op, operands: &[ValueId]) -> Result<Option<ValueId>> {
    const EXACT_UP_TO: u64 = 1 << f32::MANTISSA_DIGITS;
    let weights = b.graph().constant(operands[1]).filter(|own| own.element_type() == I32);
    let Some(weights) = weights.filter(|own| !own.is_empty()) else { return Ok(None) };
    let mut magnitudes = vec![0_u64; weights.shape()[weights.shape().len() - 1]];
    for (weight, column) in integers(weights).zip((0..magnitudes.len()).cycle()) {
        magnitudes[column] += u64::from(weight.unsigned_abs());
    }
    let Some((codes, zero)) = codes_and_zero(b, operands[0], false)? else { return Ok(None) };
    let widest_step = 1 << b.ty(codes)?.element.bits();
    if magnitudes.into_iter().any(|sum| sum > EXACT_UP_TO / widest_step) {
        return Ok(None);
    }
    let [codes, zero, weights] = [codes, zero, operands[1]].map(|x| b.convert(x, F32));
    let steps = b.sub(codes?, zero?)?;
    b.op(op.clone(), &[steps, weights?]).map(Some)
}

fn on_dot_products(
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
    let Some((mut codes, mut zero)) = codes_and_zero(b, operands[0], window.is_empty())? else {
        return Ok(None);
    };
    let given = b.ty(codes)?.element;
    let holds_codes = |data: ElementType| data.bytes() >= given.bytes();
    let element = dot_product_for(&weights, cpu, holds_codes).map_or(I32, |dot| dot.data);
    if element != given && element.bytes() == given.bytes() {
        (codes, zero) = (recentred(b, codes, element)?, recentred(b, zero, element)?);
    }

    // The window's padding holds the zero point, and the depth is filled up to whole 32-bit lanes.
    let (columns, depth) = (weights.shape()[window.len() + 1], weights.shape()[window.len()]);
    let filling = (Dim::from(0), Dim::from(depth.wrapping_neg() % (I32.bytes() / element.bytes())));
    let nothing = |count: usize| vec![(Dim::from(0), Dim::from(0)); count];
    let mut padding = nothing(b.ty(codes)?.rank() - 1 - window.len());
    padding.extend(window.iter().map(|axis| (axis.before.clone(), axis.after.clone())));
    padding.push(filling.clone());
    let filler = if window.is_empty() { b.scalar_like(codes, 0.0)? } else { zero };
    let data = padded(b, codes, padding, filler)?;
    let data = b.convert(data, element)?;
    let filler = b.scalar_like(operands[1], 0.0)?;
    let right =
        b.pad(operands[1], [nothing(window.len()), vec![filling], nothing(1)].concat(), filler)?;
    let window = window.iter().map(WindowAxis::unpadded).collect();
    let product = b.op(Op::IntegerGemm { window }, &[data, right])?;

    let mut column_sums = vec![0_i32; columns];
    for (position, weight) in integers(&weights).enumerate() {
        column_sums[position % columns] = column_sums[position % columns].wrapping_add(weight);
    }
    let (column_sums, zero) =
        (b.constant(Tensor::new([columns], column_sums)?), b.convert(zero, I32)?);
    let excess = b.mul(zero, column_sums)?;
    b.sub(product, excess).map(Some)
}

/// Channels are filled up before they become the last axis, where their rows would be too short for vectors.
fn padded(
    b: &mut GraphBuilder,
    codes: ValueId,
    padding: Vec<(Dim, Dim)>,
    filler: ValueId,
) -> Result<ValueId> {
    let fills_channels = padding.last().is_some_and(|(_, after)| !after.is(0));
    let Some((Op::Transpose(order), &[x])) = b.graph().definition(codes).filter(|_| fills_channels)
    else {
        return b.pad(codes, padding, filler);
    };
    let order = order.clone();
    let mut before = padding.clone();
    order.iter().zip(padding).for_each(|(&axis, own)| before[axis] = own);
    let x = b.pad(x, before, filler)?;
    b.transpose(x, &order)
}

/// Matches a `dequantize` with a scale of one. `by_row` allows a zero point for each row.
fn codes_and_zero(
    b: &mut GraphBuilder,
    value: ValueId,
    by_row: bool,
) -> Result<Option<(ValueId, ValueId)>> {
    let graph = b.graph();
    match graph.definition(value) {
        Some((Op::Transpose(order), &[x])) => {
            let order = order.clone();
            let found = codes_and_zero(b, x, false)?;
            found.map(|(codes, zero)| Ok((b.transpose(codes, &order)?, zero))).transpose()
        }
        Some((Op::Dequantize, &[codes, scale, zero]))
            if graph.splat(scale) == Some(1.0)
                && [U8, I8, I16].contains(&graph.ty(codes).element) =>
        {
            let zero = graph.before_broadcast(zero);
            match graph.ty(zero) {
                ty if ty.count().is(1) => Ok(Some((codes, b.reshape(zero, [0; 0])?))),
                ty if by_row && ty.shape.last().is_some_and(|size| size.is(1)) => {
                    Ok(Some((codes, zero)))
                }
                _ => Ok(None),
            }
        }
        _ => Ok(None),
    }
}

/// Shifts codes into the range of the type with the same width and the other signedness.
fn recentred(b: &mut GraphBuilder, codes: ValueId, to: ElementType) -> Result<ValueId> {
    let (from, wrapped) = (b.ty(codes)?.element, b.convert(codes, to)?);
    let offset = b.scalar_like(wrapped, (to.integer_range().0 - from.integer_range().0) as f64)?;
    b.add(wrapped, offset)
}
