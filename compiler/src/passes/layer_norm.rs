//! Recognises `(x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon)` over the last axis.

use knok_run_ir::{BinaryOp, Graph, GraphBuilder, Op, Reduction, Result, UnaryOp, ValueId};

use super::pattern::{binary, either_way, unary};

pub(super) fn recognise(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
) -> Result<Option<ValueId>> {
    let graph = b.graph();
    let found = match (op, operands) {
        (Op::Binary(BinaryOp::Div), &[centred, divisor]) => {
            find(graph, centred, graph.before_broadcast(divisor))
        }
        (Op::Binary(BinaryOp::Mul), &[left, right]) => {
            either_way((left, right), |centred, factor| {
                let (one, deviation) =
                    binary(graph, graph.before_broadcast(factor), BinaryOp::Div)?;
                find(graph, centred, deviation).filter(|_| graph.splat(one) == Some(1.0))
            })
        }
        _ => None,
    };
    found.map(|(x, epsilon)| b.layer_norm(x, epsilon)).transpose()
}

fn find(graph: &Graph, centred: ValueId, deviation: ValueId) -> Option<(ValueId, f64)> {
    let x = centred_input(graph, centred)?;
    let sum = binary(graph, unary(graph, deviation, UnaryOp::Sqrt)?, BinaryOp::Add)?;
    either_way(sum, |variance, epsilon| {
        let (left, right) = binary(graph, row_mean_input(graph, variance)?, BinaryOp::Mul)?;
        let of_x = [left, right].iter().all(|&factor| centred_input(graph, factor) == Some(x));
        Some((x, graph.splat(epsilon)?)).filter(|_| of_x)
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
