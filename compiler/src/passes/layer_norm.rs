//! Recognises `x / sqrt(mean(x^2) + epsilon)` over the last axis, and the same of `x - mean(x)`.
//!
//! Flax takes the variance as `mean(x^2) - mean(x)^2`, and multiplies the reciprocal by the scale
//! first. What is computed once for each row is followed through reshapes, which keep its order.

use knok_run_ir::{BinaryOp, Graph, GraphBuilder, Op, Reduction, Result, UnaryOp, ValueId};

use super::pattern::{binary, either_way, reduced, spread_over, unary};

pub(super) fn recognise(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
) -> Result<Option<ValueId>> {
    let graph = b.graph();
    let found = match (op, operands) {
        (Op::Binary(BinaryOp::Div), &[x, divisor]) => {
            of_rows(graph, divisor).and_then(|root| find(graph, x, root)).zip(Some(None))
        }
        (Op::Binary(BinaryOp::Mul), &[left, right]) => either_way((left, right), |x, factor| {
            by_reciprocal(graph, x, factor).zip(Some(None)).or_else(|| {
                either_way(binary(graph, factor, BinaryOp::Mul)?, |factor, scale| {
                    by_reciprocal(graph, x, factor).zip(Some(Some(scale)))
                })
            })
        }),
        _ => None,
    };
    let Some(((norm, x), scale)) = found else { return Ok(None) };
    let unit = b.op(norm, &[x])?;
    scale.map_or(Ok(unit), |scale| b.mul(unit, scale)).map(Some)
}

fn by_reciprocal(graph: &Graph, x: ValueId, factor: ValueId) -> Option<(Op, ValueId)> {
    let (one, root) = binary(graph, of_rows(graph, factor)?, BinaryOp::Div)?;
    find(graph, x, root).filter(|_| graph.splat(one) == Some(1.0))
}

/// The norm that `x / root` is, and its operand.
fn find(graph: &Graph, x: ValueId, root: ValueId) -> Option<(Op, ValueId)> {
    let sum = graph.before_reshape(unary(graph, graph.before_reshape(root), UnaryOp::Sqrt)?);
    either_way(binary(graph, sum, BinaryOp::Add)?, |variance, epsilon| {
        let (epsilon, is_mean_square) = (graph.splat(epsilon)?, is_mean_square(graph, variance, x));
        match centred_input(graph, x) {
            Some(input) if is_mean_square || is_difference_of_means(graph, variance, input) => {
                Some((Op::LayerNorm { epsilon }, input))
            }
            _ => is_mean_square.then_some((Op::RmsNorm { epsilon }, x)),
        }
    })
}

fn is_mean_square(graph: &Graph, value: ValueId, x: ValueId) -> bool {
    row_mean_input(graph, value).and_then(|squares| binary(graph, squares, BinaryOp::Mul))
        == Some((x, x))
}

/// Rounding can make that negative, so it may be held at zero.
fn is_difference_of_means(graph: &Graph, value: ValueId, x: ValueId) -> bool {
    let pair = |value, op| binary(graph, graph.before_reshape(value), op);
    let held = pair(value, BinaryOp::Max).and_then(|pair| {
        either_way(pair, |inner, zero| (graph.splat(zero)? == 0.0).then_some(inner))
    });
    pair(held.unwrap_or(value), BinaryOp::Sub).is_some_and(|(first, second)| {
        let is_mean = |mean| row_mean_input(graph, mean) == Some(x);
        is_mean_square(graph, first, x)
            && pair(second, BinaryOp::Mul).is_some_and(|(a, b)| is_mean(a) && is_mean(b))
    })
}

/// The `x` of `x - mean(x)`.
fn centred_input(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let (x, mean) = binary(graph, value, BinaryOp::Sub)?;
    (row_mean_input(graph, of_rows(graph, mean)?)? == x).then_some(x)
}

/// What `value` repeats along its last axis.
fn of_rows(graph: &Graph, value: ValueId) -> Option<ValueId> {
    spread_over(graph, value, &[graph.ty(value).rank().checked_sub(1)?])
}

/// The `x` of a mean over the last axis.
fn row_mean_input(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let (x, axes) = reduced(graph, value, Reduction::Mean)?;
    (axes.len() == 1 && axes[0] + 1 == graph.ty(x).rank()).then_some(x)
}
