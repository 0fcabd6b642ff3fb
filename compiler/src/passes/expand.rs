//! Takes apart the composites for which the target has no kernel.

use knok_run_ir::rewrite::rewrite;
use knok_run_ir::{Graph, Op, Result, composite};

use crate::{Target, cpu};

pub(super) fn run(graph: &Graph, target: &Target) -> Result<Graph> {
    let chosen = |op: &Op| !matches!(op, Op::QuantisedMatMul { .. });
    // Twice, for the softmax inside an attention.
    expand(&expand(graph, target, chosen)?, target, chosen)
}

/// This comes after all folding, which would turn the codes into floats.
pub(super) fn quantised(graph: &Graph, target: &Target) -> Result<Graph> {
    expand(graph, target, |op| matches!(op, Op::QuantisedMatMul { .. }))
}

fn expand(graph: &Graph, target: &Target, chosen: fn(&Op) -> bool) -> Result<Graph> {
    rewrite(graph, &mut |b, op, operands| {
        let has_kernel = |_| cpu::has_kernel(b.graph(), op, operands);
        if !chosen(op) || target.kernel_cpu().is_some_and(has_kernel) {
            return Ok(None);
        }
        composite::expand(b, op, operands)
    })
}
