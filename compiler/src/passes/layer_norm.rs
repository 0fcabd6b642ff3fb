//! Recognises `x / sqrt(mean(x^2) + epsilon)` over the last axis, and the same of `x - mean(x)`.

use knok_run_ir::{BinaryOp, Graph, GraphBuilder, Op, Reduction, Result, UnaryOp, ValueId};

use super::pattern::{binary, either_way, unary};

pub(super) fn recognise(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
) -> Result<Option<ValueId>> {
    let graph = b.graph();
    let found = match (op, operands) {
        (Op::Binary(BinaryOp::Div), &[x, divisor]) => {
            find(graph, x, graph.before_broadcast(divisor))
        }
        (Op::Binary(BinaryOp::Mul), &[left, right]) => either_way((left, right), |x, factor| {
            let (one, root) = binary(graph, graph.before_broadcast(factor), BinaryOp::Div)?;
            find(graph, x, root).filter(|_| graph.splat(one) == Some(1.0))
        }),
        _ => None,
    };
    let Some((x, epsilon)) = found else { return Ok(None) };
    match centred_input(graph, x) {
        Some(input) => b.layer_norm(input, epsilon),
        None => b.op(Op::RmsNorm { epsilon }, &[x]),
    }
    .map(Some)
}

fn find(graph: &Graph, x: ValueId, root: ValueId) -> Option<(ValueId, f64)> {
    let sum = binary(graph, unary(graph, root, UnaryOp::Sqrt)?, BinaryOp::Add)?;
    either_way(sum, |mean, epsilon| {
        let factors = binary(graph, row_mean_input(graph, mean)?, BinaryOp::Mul)?;
        Some((x, graph.splat(epsilon)?)).filter(|_| factors == (x, x))
    })
}

/// The `x` of `x - mean(x)`.
fn centred_input(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let (x, mean) = binary(graph, value, BinaryOp::Sub)?;
    (row_mean_input(graph, graph.before_broadcast(mean))? == x).then_some(x)
}

/// The `x` of a mean over the last axis that keeps that axis.
fn row_mean_input(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let (Op::Reshape(kept), &[mean]) = graph.definition(value)? else { return None };
    let (Op::Reduce { reduction: Reduction::Mean, axes }, &[x]) = graph.definition(mean)? else {
        return None;
    };
    let (last, rows) = kept.split_last()?;
    let whole_rows =
        *axes == [graph.ty(x).rank() - 1] && last.is(1) && rows == graph.ty(mean).shape;
    whole_rows.then_some(x)
}
