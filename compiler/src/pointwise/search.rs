//! Finds the earlier nodes that a pointwise kernel computes too.

use std::collections::{BTreeSet, HashSet};

use knok_run_ir::{Node, NodeId, Op, ValueId};

use super::{Piece, Pointwise, inline, piece};
use crate::plan::{Candidate, Miss};

/// Bounds the search for the nodes that the kernel may compute itself.
const MAX_NODES: usize = 64;

/// Bounds the streams that a loop reads, and the bindings of its dispatch.
const MAX_INPUTS: usize = 12;

/// A kernel and its inputs.
type Found = Result<(Pointwise, Vec<ValueId>), Miss>;

pub(crate) struct Search<'a, 'g> {
    candidate: &'a Candidate<'a, 'g>,
    private: HashSet<NodeId>,
    vectorises: bool,
}

impl<'a, 'g> Search<'a, 'g> {
    pub fn new(candidate: &'a Candidate<'a, 'g>, vectorises: bool) -> Result<Self, Miss> {
        let op = &candidate.node.op;
        let is_moved = matches!(op, Op::Pad(_) | Op::Concat { .. } | Op::Gather { .. });
        let is_generated = matches!(op, Op::Size(_) | Op::Iota { .. });
        if !(op.is_elementwise() || op.is_view() || is_moved || is_generated) {
            return Err(Miss::NotApplicable);
        }
        Ok(Self { candidate, private: private_nodes(candidate), vectorises })
    }

    /// The kernel that takes in the nodes that it `may_take` and no other kernel has.
    pub fn through(&self, may_take: impl Fn(NodeId) -> bool) -> Found {
        let Candidate { graph, node, plan, .. } = self.candidate;
        let (root, is_open) = (node.results[0], |id| plan.step(id).is_none() && may_take(id));
        let may_compute = |id, repeats: bool| !repeats && self.private.contains(&id);
        let mut expression =
            inline::expression(graph, root, &is_open, &may_compute).ok_or(Miss::NotApplicable)?;
        expression.is_vectorisable &= self.vectorises;
        let pieces = piece::pieces(&expression, &graph.ty(root).shape)?;
        if expression.inputs.len() > MAX_INPUTS {
            let reason = format!("the pointwise kernel takes at most {MAX_INPUTS} inputs");
            return Err(Miss::Because(reason));
        }
        Ok((Pointwise { pieces }, expression.inputs))
    }

    /// The kernel for just the candidate.
    pub fn alone(&self) -> Found {
        let Candidate { graph, id: own, .. } = self.candidate;
        self.through(|id| {
            id == *own || matches!(graph.node(id).op, Op::Broadcast(_) | Op::Reshape(_))
        })
    }
}

/// `value` as an expression that `c` computes wherever it needs an element, and its inputs. Those must all be
/// smaller than the tensors that `is_large`, which then need no buffer. There is a loop for each axis.
pub(crate) fn without_buffer(
    c: &Candidate,
    value: ValueId,
    is_large: &dyn Fn(ValueId) -> bool,
) -> Option<(Piece, Vec<ValueId>)> {
    let (is_open, may_compute) = (
        |id| c.plan.step(id).is_none(),
        |id, _| c.graph.node(id).results.iter().all(|&own| is_large(own)),
    );
    let expression = inline::expression(c.graph, value, &is_open, &may_compute)?;
    let is_worthwhile =
        expression.terms.len() > 1 && !expression.inputs.iter().any(|&own| is_large(own));
    let piece = Piece::whole(&expression, &c.graph.ty(value).shape).filter(|_| is_worthwhile)?;
    Some((piece, expression.inputs))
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
