//! Linear quantisation: `x = (code - zero) * scale`.

use crate::expr::v;
use crate::{BinaryOp, Dim, ElementType, GraphBuilder, Op, Reduction, Result, ValueId, WindowAxis};

/// The code of a block's greatest magnitude, where a matmul rounds its data.
pub const GREATEST_CODE: f64 = 127.0;

/// A block with no greater magnitude rounds to zeros, since the inverse of its scale could overflow.
pub const NEGLIGIBLE_MAGNITUDE: f64 = 1e-36;

/// The operand before any broadcast, so that converting it is little work.
fn unbroadcast(b: &mut GraphBuilder, value: ValueId, element: ElementType) -> Result<ValueId> {
    b.convert(b.graph().before_broadcast(value), element)
}

/// A scale of one changes no value, so it is left out.
fn scaled(b: &mut GraphBuilder, op: BinaryOp, x: ValueId, scale: ValueId) -> Result<ValueId> {
    if b.graph().splat(scale) == Some(1.0) { Ok(x) } else { b.op(Op::Binary(op), &[x, scale]) }
}

pub(crate) fn quantize(
    b: &mut GraphBuilder,
    [x, scale, zero]: [ValueId; 3],
    rounds_last: bool,
) -> Result<ValueId> {
    let (wide, to) = (b.ty(x)?.element.accumulator(), b.ty(zero)?.element);
    let steps = scaled(b, BinaryOp::Div, x, scale)?;
    let (steps, zero) = (b.convert(steps, wide)?, unbroadcast(b, zero, wide)?);
    let codes = match rounds_last {
        true => b.add(steps, zero).and_then(|shifted| b.round(shifted)),
        false => b.round(steps).and_then(|rounded| b.add(rounded, zero)),
    };
    b.convert(codes?, to)
}

pub(crate) fn dequantize(
    b: &mut GraphBuilder,
    [codes, scale, zero]: [ValueId; 3],
) -> Result<ValueId> {
    let element = b.ty(scale)?.element;
    let (codes, zero) = (b.convert(codes, element)?, unbroadcast(b, zero, element)?);
    let steps = b.sub(codes, zero)?;
    scaled(b, BinaryOp::Mul, steps, scale)
}

/// `x` with each of the `blocks` of its last axis quantised symmetrically to 8 bits, and dequantised.
pub(crate) fn rounded_blocks(b: &mut GraphBuilder, x: ValueId, blocks: Dim) -> Result<ValueId> {
    let shape = b.ty(x)?.shape.clone();
    let (outer, depth) = shape.split_at(shape.len() - 1);
    let x = b.reshape(x, [outer, &[blocks.clone(), depth[0].floor_div(blocks)]].concat())?;
    let greatest = v(x).abs().reduce(Reduction::Max, [-1], true).build(b)?;
    let inverse = v(greatest).greater(NEGLIGIBLE_MAGNITUDE).select(v(GREATEST_CODE) / greatest, 0);
    ((v(x) * inverse).round() * (v(greatest) / GREATEST_CODE)).reshape(shape).build(b)
}

/// What [`Op::IntegerGemm`] computes, once its data is `i32`.
pub(crate) fn widened_gemm(window: &[WindowAxis]) -> Op {
    match window {
        [] => Op::MatMul,
        _ => Op::Conv { window: window.to_vec(), groups: 1, layout: crate::Layout::ChannelsLast },
    }
}
