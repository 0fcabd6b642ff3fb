//! Takes apart the composites for which the target has no kernel.

use knok_run_ir::rewrite::rewrite;
use knok_run_ir::{Graph, GraphBuilder, Op, Result, ValueId, composite};

use crate::{Target, cpu};

pub(super) fn run(graph: &Graph, target: &Target) -> Result<Graph> {
    let mut rule = |b: &mut GraphBuilder, op: &Op, operands: &[ValueId]| {
        let has_kernel =
            target.kernel_cpu().is_some_and(|cpu| cpu::has_kernel(b.graph(), op, operands, cpu));
        if has_kernel { Ok(None) } else { composite::expand(b, op, operands) }
    };
    // Twice, for the softmax inside an attention.
    rewrite(&rewrite(graph, &mut rule)?, &mut rule)
}
