//! Selects the pointwise kernel, and the earlier nodes that it computes too.

use std::collections::{BTreeSet, HashSet};

use knok_run_ir::{BinaryOp, Node, NodeId, Op, ValueId};

use super::Pointwise;
use crate::cpu::Cpu;
use crate::cpu::transpose::Transpose;
use crate::kernel::{Code, is_vectorisable};
use crate::plan::{Candidate, Miss, Selection, Step};

/// Bounds the search for the nodes that the kernel may compute itself.
const MAX_NODES: usize = 64;

pub(in crate::cpu) fn select<'g>(_: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    check_root(c)?;
    let (graph, root, private) = (c.graph, c.node.results[0], private_nodes(c));
    let is_open = |id: NodeId| c.plan.step(id).is_none();
    let keeps_rows =
        |id: NodeId| is_open(id) && Transpose::new(graph, graph.node(id).results[0]).is_none();
    let (kernel, inputs) = Pointwise::new(graph, root, &is_open, &private)
        .or_else(|reason| Pointwise::new(graph, root, &keeps_rows, &private).or(Err(reason)))?;
    Ok(c.choose_alone(Code::vector(kernel), &inputs))
}

fn check_root(c: &Candidate) -> Result<(), Miss> {
    let (graph, node) = (c.graph, c.node);
    let is_data_movement = matches!(
        node.op,
        Op::Transpose(_) | Op::Slice(_) | Op::Pad(_) | Op::Concat { .. } | Op::Gather { .. }
    );
    let is_generated = matches!(node.op, Op::Size(_) | Op::Iota { .. });
    if !(node.op.is_elementwise() || is_data_movement || is_generated) {
        return Err(Miss::NotApplicable);
    }
    let mut elements = node.operands.iter().chain(&node.results).map(|&x| graph.ty(x).element);
    if let Some(element) = elements.find(|&element| !is_vectorisable(element)) {
        return Err(Miss::Because(format!("the pointwise kernel does not take {element}")));
    }
    if matches!(node.op, Op::Binary(BinaryOp::Div | BinaryOp::Rem)) && c.element().is_integer() {
        return Err("the pointwise kernel does not divide integers".into());
    }
    let is_linalg_reduction = |reader: NodeId| {
        matches!(graph.node(reader).op, Op::Reduce { .. })
            && matches!(c.plan.step(reader), Some(Step::Linalg(_)))
    };
    match c.uses.only_reader(node.results[0]) {
        Some(reader) if node.op.is_elementwise() && is_linalg_reduction(reader) => {
            Err("IREE fuses it into the linalg reduction that reads it".into())
        }
        _ => Ok(()),
    }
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
