//! Folds the scale of a `quantize` into the multiplier and the bias of the integer GEMM before it, as
//! `QLinearConv` does. The epilogue then needs no division.

use std::collections::HashSet;

use knok_run_ir::{BinaryOp, GraphBuilder, Op, Result, ValueId};

/// A bias and two bounds.
const MOST_STEPS: usize = 3;

/// A smaller scale might make the multiplier overflow.
const LEAST_SCALE: f64 = 1e-9;

/// `products` are the exact integer products times their multipliers.
pub(super) fn rule(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
    products: &HashSet<ValueId>,
) -> Result<Option<ValueId>> {
    let (Op::Quantize { .. }, &[x, scale, zero]) = (op, operands) else { return Ok(None) };
    if !b.graph().splat(scale).is_some_and(|scale| scale.is_finite() && scale >= LEAST_SCALE) {
        return Ok(None);
    }
    let Some(steps) = divided(b, x, scale, products, MOST_STEPS)? else { return Ok(None) };
    let one = b.scalar_like(scale, 1.0)?;
    b.elementwise(op.clone(), &[steps, one, zero]).map(Some)
}

/// `value / scale`, if operands that are broadcast can take the division.
fn divided(
    b: &mut GraphBuilder,
    value: ValueId,
    scale: ValueId,
    products: &HashSet<ValueId>,
    steps: usize,
) -> Result<Option<ValueId>> {
    let graph = b.graph();
    let Some((&Op::Binary(op), &[x, other])) = graph.definition(value) else { return Ok(None) };
    let is_small = graph.before_broadcast(other) != other || graph.constant(other).is_some();
    let x = match op {
        BinaryOp::Mul if products.contains(&value) => Some(x),
        BinaryOp::Add | BinaryOp::Max | BinaryOp::Min if is_small && steps > 0 => {
            divided(b, x, scale, products, steps - 1)?
        }
        _ => None,
    };
    let Some(x) = x else { return Ok(None) };
    let other = b.op(Op::Binary(BinaryOp::Div), &[other, scale])?;
    b.op(Op::Binary(op), &[x, other]).map(Some)
}
