//! Selects the pointwise kernel, and the earlier nodes that it computes too.

use std::collections::{BTreeSet, HashSet};

use knok_run_ir::{Node, NodeId, Op, ValueId};

use super::Pointwise;
use crate::cpu::Cpu;
use crate::cpu::transpose::Transpose;
use crate::kernel::Code;
use crate::plan::{Candidate, Miss, Selection};

/// Bounds the search for the nodes that the kernel may compute itself.
const MAX_NODES: usize = 64;

pub(in crate::cpu) fn select<'g>(_: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let (graph, root, op) = (c.graph, c.node.results[0], &c.node.op);
    let is_moved = matches!(op, Op::Pad(_) | Op::Concat { .. } | Op::Gather { .. });
    let is_generated = matches!(op, Op::Size(_) | Op::Iota { .. });
    if !(op.is_elementwise() || op.is_view() || is_moved || is_generated) {
        return Err(Miss::NotApplicable);
    }
    let (private, is_open) = (private_nodes(c), |id: NodeId| c.plan.step(id).is_none());
    let keeps_rows =
        |id: NodeId| is_open(id) && Transpose::new(graph, graph.node(id).results[0]).is_none();
    let is_free =
        |id: NodeId| is_open(id) && matches!(graph.node(id).op, Op::Broadcast(_) | Op::Reshape(_));
    // A transpose that breaks up the rows is faster in its own kernel.
    let (kernel, inputs) = Pointwise::new(graph, root, &is_open, &private)
        .ok()
        .filter(|(kernel, _)| kernel.is_contiguous())
        .map_or_else(|| Pointwise::new(graph, root, &keeps_rows, &private), Ok)
        .or_else(|miss| match keeps_rows(c.id) {
            true => Pointwise::new(graph, root, &|id| id == c.id || is_free(id), &private),
            false => Err(miss),
        })?;
    Ok(c.choose_alone(Code::vector(kernel), &inputs))
}

/// The candidate, and the nodes before it that nothing else reads.
fn private_nodes(c: &Candidate) -> HashSet<NodeId> {
    let graph = c.graph;
    let producers = |node: &Node| {
        Vec::from_iter(node.operands.iter().filter_map(|&value| graph.producer_id(value)))
    };
    let mut private = HashSet::from([c.id]);
    let mut waiting = BTreeSet::from_iter(producers(c.node));
    while let Some(id) = waiting.pop_last().filter(|_| private.len() < MAX_NODES) {
        let node = graph.node(id);
        let is_private = |&value: &ValueId| {
            !c.uses.is_region_result(value)
                && c.uses.readers(value).iter().all(|reader| private.contains(reader))
        };
        if c.is_free(id) && node.results.iter().all(is_private) {
            private.insert(id);
            waiting.extend(producers(node));
        }
    }
    private
}
