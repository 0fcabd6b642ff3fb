//! The composites in terms of primitives, for backends that have no kernel for them.

use crate::{
    AttentionGuard, BinaryOp, Dim, ElementType, GraphBuilder, Op, Result, ValueId, detection,
    quantise,
};

pub fn is_composite(op: &Op) -> bool {
    use Op::{
        Attention, Dequantize, IntegerGemm, LayerNorm, QuantisedMatMul, Quantize, RmsNorm, Softmax,
    };
    matches!(
        op,
        Softmax { .. }
            | LayerNorm { .. }
            | RmsNorm { .. }
            | Attention { .. }
            | QuantisedMatMul { .. }
            | Quantize { .. }
            | Dequantize
            | Op::Forest { .. }
            | Op::Suppress { .. }
            | Op::Interpolate(_)
            | IntegerGemm { .. }
    )
}

/// Builds `op` from simpler operations, or returns `None` if it is a primitive.
///
/// Attention and a matmul that rounds its data expand into composites in turn.
pub fn expand(b: &mut GraphBuilder, op: &Op, operands: &[ValueId]) -> Result<Option<ValueId>> {
    match (op, operands) {
        (Op::Softmax { axis }, &[x]) => softmax(b, x, *axis as isize),
        (Op::LayerNorm { epsilon }, &[x]) => layer_norm(b, x, *epsilon),
        (Op::RmsNorm { epsilon }, &[x]) => rms_norm(b, x, *epsilon),
        (Op::Attention { scale, guard }, &[q, k, v, ref masks @ ..]) => {
            attention(b, [q, k, v], masks, *scale, *guard)
        }
        (&Op::QuantisedMatMul { bits, rounds_data: true }, &[x, codes, scales, zeros]) => {
            let x = quantise::rounded_blocks(b, x, b.ty(scales)?.shape[1].clone())?;
            b.op(Op::QuantisedMatMul { bits, rounds_data: false }, &[x, codes, scales, zeros])
        }
        (Op::QuantisedMatMul { bits, .. }, &[x, codes, scales, zeros]) => {
            let weights = dequantised(b, [codes, scales, zeros], *bits)?;
            b.op(Op::MatMul, &[x, weights])
        }
        (Op::Quantize { rounds_last }, &[x, scale, zero]) => {
            quantise::quantize(b, [x, scale, zero], *rounds_last)
        }
        (Op::Dequantize, &[codes, scale, zero]) => quantise::dequantize(b, [codes, scale, zero]),
        (Op::IntegerGemm { window }, &[data, weights]) => {
            let data = b.convert(data, ElementType::I32)?;
            b.op(quantise::widened_gemm(window), &[data, weights])
        }
        (Op::Forest { depth }, &[keys, nodes, roots, weights]) => {
            crate::forest::expand(b, [keys, nodes, roots, weights], *depth)
        }
        (Op::Suppress { count }, &[corners, scores, overlap, ref least @ ..]) => {
            detection::suppress(b, [corners, scores, overlap], least.first().copied(), count)
        }
        (Op::Interpolate(reduction), &[image, rows, row_weights, columns, column_weights]) => {
            detection::interpolate(
                b,
                *reduction,
                image,
                [rows, row_weights],
                [columns, column_weights],
            )
        }
        _ => return Ok(None),
    }
    .map(Some)
}

fn softmax(b: &mut GraphBuilder, x: ValueId, axis: isize) -> Result<ValueId> {
    let greatest = b.reduce_max(x, &[axis], true)?;
    let shifted = b.sub(x, greatest)?;
    let powers = b.exp(shifted)?;
    let total = b.reduce_sum(powers, &[axis], true)?;
    b.div(powers, total)
}

fn layer_norm(b: &mut GraphBuilder, x: ValueId, epsilon: f64) -> Result<ValueId> {
    let mean = b.reduce_mean(x, &[-1], true)?;
    let centred = b.sub(x, mean)?;
    rms_norm(b, centred, epsilon)
}

fn rms_norm(b: &mut GraphBuilder, x: ValueId, epsilon: f64) -> Result<ValueId> {
    let squares = b.mul(x, x)?;
    let variance = b.reduce_mean(squares, &[-1], true)?;
    let epsilon = b.scalar_like(x, epsilon)?;
    let variance = b.add(variance, epsilon)?;
    let deviation = b.sqrt(variance)?;
    b.div(x, deviation)
}

/// The fields of `bits` bits in each byte, lowest first, along a new last axis.
fn bit_fields(b: &mut GraphBuilder, bytes: ValueId, bits: usize) -> Result<ValueId> {
    let shifts: Vec<u8> = (0..8).step_by(bits).collect();
    let shifts = b.constant(crate::Tensor::new([shifts.len()], shifts)?);
    let bytes = b.reshape(bytes, [b.ty(bytes)?.shape.clone(), vec![1.into()]].concat())?;
    let shifted = b.elementwise(Op::Binary(BinaryOp::ShiftRight), &[bytes, shifts])?;
    let ones = b.scalar_like(bytes, f64::from((1 << bits) - 1))?;
    b.and(shifted, ones)
}

fn dequantised(b: &mut GraphBuilder, operands: [ValueId; 3], bits: usize) -> Result<ValueId> {
    let [codes, scales, zeros] = operands;
    let blocks = |last: i64| [b.graph().ty(scales).shape.clone(), vec![last.into()]].concat();
    let (by_block, once_a_block) = (blocks(-1), blocks(1));
    let codes = bit_fields(b, codes, bits)?;
    let codes = b.reshape(codes, &by_block)?;
    let codes = b.convert(codes, ElementType::F32)?;
    let (scales, zeros) = (b.reshape(scales, &once_a_block)?, b.reshape(zeros, &once_a_block)?);
    let steps = b.sub(codes, zeros)?;
    let weights = b.mul(steps, scales)?;
    let weights = b.reshape(weights, [&by_block[0], &Dim::from(-1)])?;
    b.transpose_matrices(weights)
}

fn attention(
    b: &mut GraphBuilder,
    [q, k, v]: [ValueId; 3],
    masks: &[ValueId],
    scale: f64,
    guard: AttentionGuard,
) -> Result<ValueId> {
    let keys = b.transpose_matrices(k)?;
    let scores = b.op(Op::MatMul, &[q, keys])?;
    let (scale, zero) = (b.scalar_like(q, scale)?, b.scalar_like(q, 0.0)?);
    let mut scores = b.mul(scores, scale)?;
    if let Some(&flags) = masks.get(1) {
        scores = b.select(flags, scores, zero)?;
    }
    if let Some(&mask) = masks.first() {
        scores = b.add(scores, mask)?;
    }
    let mut weights = b.softmax(scores, -1)?;
    if guard == AttentionGuard::NanWeights {
        let is_nan = b.not_equal(weights, weights)?;
        weights = b.select(is_nan, zero, weights)?;
    }
    let result = b.op(Op::MatMul, &[weights, v])?;
    if guard != AttentionGuard::MaskedRows {
        return Ok(result);
    }
    let (greatest, hidden) =
        (b.reduce_max(scores, &[-1], true)?, b.scalar_like(q, f64::NEG_INFINITY)?);
    let is_masked = b.equal(greatest, hidden)?;
    b.select(is_masked, zero, result)
}
