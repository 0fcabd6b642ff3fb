//! Takes apart the composites for which the target has no kernel.

use knok_run_ir::rewrite::rewrite;
use knok_run_ir::{Graph, Op, Result, ValueId, composite};

use crate::{Target, cpu};

pub(super) fn run(graph: Graph, target: &Target) -> Result<Graph> {
    let chosen = |op: &Op| composite::is_composite(op) && !matches!(op, Op::QuantisedMatMul { .. });
    // Twice, for the softmax inside an attention.
    expand(expand(graph, target, chosen)?, target, chosen)
}

/// This comes after all folding, which would turn the codes into floats.
pub(super) fn quantised(graph: Graph, target: &Target) -> Result<Graph> {
    expand(graph, target, |op| matches!(op, Op::QuantisedMatMul { .. }))
}

fn expand(graph: Graph, target: &Target, chosen: fn(&Op) -> bool) -> Result<Graph> {
    let applies = |graph: &Graph, op: &Op, operands: &[ValueId]| {
        chosen(op) && !(target.kernel_cpu().is_some() && cpu::has_kernel(graph, op, operands))
    };
    if !graph.walk(graph.body()).iter().any(|node| applies(&graph, &node.op, &node.operands)) {
        return Ok(graph);
    }
    rewrite(&graph, &mut |b, op, operands| {
        if applies(b.graph(), op, operands) { composite::expand(b, op, operands) } else { Ok(None) }
    })
}
