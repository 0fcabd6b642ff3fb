//! Recognises `softmax(q * keys + mask) * v`, with constant scales on `q`, the keys or the scores.

use knok_run_ir::{BinaryOp, Graph, GraphBuilder, Op, Result, ValueId};

use super::pattern::{binary, either_way, scaled};

struct Scores {
    q: ValueId,
    /// `[batch.., depth, keys]`.
    keys: ValueId,
    mask: Option<ValueId>,
    scale: f64,
}

pub(super) fn recognise(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
) -> Result<Option<ValueId>> {
    let (Op::MatMul, &[weights, v]) = (op, operands) else { return Ok(None) };
    let graph = b.graph();
    let rank = graph.ty(weights).rank();
    let scores = match graph.definition(weights) {
        Some((Op::Softmax { axis }, &[scores])) if *axis == rank - 1 => masked(graph, scores),
        _ => None,
    };
    // A matrix that all batches share is a layer's weight, and better served by the matmul kernel.
    let scores = scores
        .filter(|scores| [scores.keys, v].iter().all(|&value| graph.ty(value).rank() == rank));
    let Some(Scores { q, keys, mask, scale }) = scores else { return Ok(None) };
    let k = b.transpose_matrices(keys)?;
    b.attention([q, k, v], mask, scale).map(Some)
}

fn masked(graph: &Graph, value: ValueId) -> Option<Scores> {
    match binary(graph, value, BinaryOp::Add) {
        Some(pair) => either_way(pair, |scores, mask| {
            Some(Scores { mask: Some(mask), ..product(graph, scores)? })
        }),
        None => product(graph, value),
    }
}

fn product(graph: &Graph, value: ValueId) -> Option<Scores> {
    let (value, scale) = scaled(graph, value);
    let (Op::MatMul, &[q, keys]) = graph.definition(value)? else { return None };
    let ((q, q_scale), (keys, key_scale)) = (scaled(graph, q), scaled(graph, keys));
    Some(Scores { q, keys, mask: None, scale: scale * q_scale * key_scale })
}
