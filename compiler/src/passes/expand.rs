//! Expands the composites for which the target has no kernel.

use knok_run_ir::rewrite::rewrite;
use knok_run_ir::{Graph, Node, Op, Result, composite};

use super::simplify;
use crate::Target;
use crate::plan::has_kernel;

fn is_qdq(op: &Op) -> bool {
    matches!(op, Op::Quantize { .. } | Op::Dequantize)
}

fn has_packed_weights(op: &Op) -> bool {
    matches!(op, Op::QuantisedMatMul { .. })
}

/// Quantisation stays, for the passes that match it.
pub(super) fn layers(graph: Graph, target: &Target) -> Result<Graph> {
    let chosen = |op: &Op| composite::is_composite(op) && !is_qdq(op) && !has_packed_weights(op);
    // Twice, for the softmax inside an attention.
    (0..2).try_fold(graph, |graph, _| Ok(expand(&graph, target, chosen)?.unwrap_or(graph)))
}

/// What no pass has matched becomes arithmetic, which kernels fuse. Weights become float constants.
pub(super) fn qdq(graph: Graph, target: &Target) -> Result<Graph> {
    expand(&graph, target, is_qdq)?.map_or(Ok(graph), |expanded| simplify::run(&expanded))
}

/// This comes after all folding, which would turn the codes into floats.
pub(super) fn packed_weights(graph: Graph, target: &Target) -> Result<Graph> {
    // Twice, for a matmul that no longer rounds its data.
    (0..2).try_fold(graph, |graph, _| {
        Ok(expand(&graph, target, has_packed_weights)?.unwrap_or(graph))
    })
}

/// Nothing if there is nothing to expand.
fn expand(graph: &Graph, target: &Target, chosen: fn(&Op) -> bool) -> Result<Option<Graph>> {
    let applies = |node: &&Node| chosen(&node.op) && !has_kernel(graph, node.results[0], target);
    if !graph.walk(graph.body()).iter().any(applies) {
        return Ok(None);
    }
    let expanded = rewrite(graph, &mut |b, op, operands| {
        if !chosen(op) {
            return Ok(None);
        }
        let whole = b.op(op.clone(), operands)?;
        if has_kernel(b.graph(), whole, target) {
            Ok(Some(whole))
        } else {
            composite::expand(b, op, operands)
        }
    });
    expanded.map(Some)
}
