//! The composites in terms of primitives, for backends that have no kernel for them.

use crate::{GraphBuilder, Op, Result, ValueId};

/// Builds `op` from simpler operations, or returns `None` if it is a primitive.
///
/// Attention expands into a softmax, which is a composite in turn.
pub fn expand(b: &mut GraphBuilder, op: &Op, operands: &[ValueId]) -> Result<Option<ValueId>> {
    match (op, operands) {
        (Op::Softmax { axis }, &[x]) => softmax(b, x, *axis as isize),
        (Op::LayerNorm { epsilon }, &[x]) => layer_norm(b, x, *epsilon),
        (Op::Attention { scale }, &[q, k, v, ref mask @ ..]) => {
            attention(b, [q, k, v], mask.first().copied(), *scale)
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
    let squares = b.mul(centred, centred)?;
    let variance = b.reduce_mean(squares, &[-1], true)?;
    let epsilon = b.scalar_like(x, epsilon)?;
    let variance = b.add(variance, epsilon)?;
    let deviation = b.sqrt(variance)?;
    b.div(centred, deviation)
}

fn attention(
    b: &mut GraphBuilder,
    [q, k, v]: [ValueId; 3],
    mask: Option<ValueId>,
    scale: f64,
) -> Result<ValueId> {
    let keys = b.transpose_matrices(k)?;
    let scores = b.op(Op::MatMul, &[q, keys])?;
    let scale = b.scalar_like(q, scale)?;
    let mut scores = b.mul(scores, scale)?;
    if let Some(mask) = mask {
        scores = b.add(scores, mask)?;
    }
    let weights = b.softmax(scores, -1)?;
    b.op(Op::MatMul, &[weights, v])
}

/// `log(sum(exp(x)))` for elements whose greatest is zero, with `axes` kept.
///
/// The greatest adds a one to the sum, beside which small terms would be rounded away.
pub fn log_of_sum_of_exp(b: &mut GraphBuilder, x: ValueId, axes: &[isize]) -> Result<ValueId> {
    let (zero, one, powers) = (b.scalar_like(x, 0.0)?, b.scalar_like(x, 1.0)?, b.exp(x)?);
    let is_greatest = b.equal(x, zero)?;
    let (large, small) = (b.select(is_greatest, one, zero)?, b.select(is_greatest, zero, powers)?);
    let (large, small) = (b.reduce_sum(large, axes, true)?, b.reduce_sum(small, axes, true)?);
    let ties = b.sub(large, one)?;
    let excess = b.add(ties, small)?;
    b.op(Op::Unary(crate::UnaryOp::Log1p), &[excess])
}
