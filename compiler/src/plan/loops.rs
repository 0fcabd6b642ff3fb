//! How a loop runs.

use std::collections::HashSet;

use knok_run_ir::{BinaryOp, Comparison, ElementKind, Graph, Node, NodeId, Op, ValueId};

use super::{KernelBackend, Plan, Step, hazard};
use crate::kernel::{Call, Code, Input};

pub(crate) struct Loop<'g> {
    /// For a counted loop: the counter's place in the state, and its bound. The host then counts,
    /// and the condition is never computed.
    pub counter: Option<(usize, ValueId)>,
    /// The state that the body updates in place, by position, with the copy that it starts from.
    pub copies: Vec<(usize, Call<'g>)>,
    /// The nodes of the body that are a [`Step::Append`].
    pub appends: Vec<NodeId>,
    /// Whether one kernel runs whole rounds on one thread, in the calls whose rounds are small.
    pub is_fused: bool,
}

impl<'g> Loop<'g> {
    pub(super) fn new(
        graph: &'g Graph,
        node: &Node,
        plan: &Plan,
        backend: &dyn KernelBackend,
    ) -> Self {
        let state = node.regions[1].parameters.iter().zip(&node.operands).enumerate();
        let copies = state
            .filter(|(_, (parameter, _))| plan.is_overwritable(**parameter))
            .map(|(place, (_, &start))| (place, backend.copy(graph, start)));
        let mut appends = appends(graph, node);
        appends.retain(|&id| matches!(plan.step(id), Some(Step::Append)));
        Self { counter: counter(graph, node), copies: copies.collect(), appends, is_fused: false }
    }
}

/// If `node` is a loop: the concatenations that add to the end of a part of its state, and replace it.
pub(super) fn appends(graph: &Graph, node: &Node) -> Vec<NodeId> {
    let (Op::While(_), [_, body]) = (&node.op, &node.regions[..]) else { return Vec::new() };
    let append = |(&old, &new): (&ValueId, &ValueId)| {
        let id = graph.producer_id(before_reshapes(graph, new))?;
        let Node { op: Op::Concat { axis }, operands, .. } = graph.node(id) else { return None };
        let is_at_the_end = graph.ty(operands[0]).shape[..*axis].iter().all(|size| size.is(1));
        (is_at_the_end && before_reshapes(graph, operands[0]) == old).then_some(id)
    };
    body.parameters.iter().zip(&body.results).filter_map(append).collect()
}

/// Marks the loops whose rounds can be one kernel.
pub(super) fn fuse(graph: &Graph, plan: &mut Plan) {
    let fusable = |(&id, step): (&NodeId, &Step)| {
        let is_counted = matches!(step, Step::Loop(Loop { counter: Some(_), .. }));
        (is_counted && is_straight(graph, graph.node(id), plan)).then_some(id)
    };
    for id in Vec::from_iter(plan.steps.iter().filter_map(fusable)) {
        if let Some(Step::Loop(repeat)) = plan.steps.get_mut(&id) {
            repeat.is_fused = true;
        }
    }
}

/// Whether the body of a loop is a few kernels on buffers whose sizes never change.
fn is_straight(graph: &Graph, node: &Node, plan: &Plan) -> bool {
    /// IREE's limit for a dispatch, less the status word and the result.
    const MOST_BUFFERS: usize = 30;
    const MOST_KERNELS: usize = 16;
    let (body, mut calls) = (&node.regions[1], Vec::new());
    let mut values =
        HashSet::<ValueId>::from_iter(body.parameters.iter().chain(&body.results).copied());
    for &id in &body.nodes {
        let inner = graph.node(id);
        match (plan.step(id), &inner.op) {
            (Some(Step::Kernel(choice)), _) => {
                calls.extend(choice.call.in_order());
                values.extend(choice.call.reads().into_iter().chain([choice.fusion.result]));
            }
            (Some(Step::Fused), _) => {}
            (
                Some(Step::Structural),
                Op::Constant(_) | Op::Broadcast(_) | Op::Reshape(_) | Op::Require { .. },
            ) => {}
            _ => return false,
        }
        values.extend(hazard(graph, inner).map(|_| graph.before_broadcast(inner.operands[1])));
    }
    let is_plain = |call: &&Call| match &call.code {
        Code::Vector { kernel, flushes_subnormals: false } => {
            !kernel.needs_much_stack() && kernel.workspaces().is_empty()
        }
        _ => false,
    };
    let others =
        calls.iter().flat_map(|call| &call.inputs).filter(|x| !matches!(x, Input::Value(_)));
    // The state is copied back part by part, so no part may become another.
    let is_apart = |(place, &new): (usize, &ValueId)| {
        let source = body.parameters.iter().position(|&old| old == before_reshapes(graph, new));
        source.is_none_or(|source| source == place)
    };
    graph.types(&node.operands) == graph.types(&body.parameters)
        && graph.types(&body.results) == graph.types(&body.parameters)
        && values.len() + others.count() <= MOST_BUFFERS
        && calls.len() <= MOST_KERNELS
        && calls.iter().all(is_plain)
        && body.results.iter().enumerate().all(is_apart)
}

fn before_reshapes(graph: &Graph, mut value: ValueId) -> ValueId {
    while let Some((Op::Reshape(_), &[operand])) = graph.definition(value) {
        value = operand;
    }
    value
}

/// Matches a loop that counts up by one to a bound from outside it.
fn counter(graph: &Graph, node: &Node) -> Option<(usize, ValueId)> {
    let (condition, body) = (&node.regions[0], &node.regions[1]);
    let (Op::Compare(Comparison::Less), &[count, end]) = graph.definition(condition.results[0])?
    else {
        return None;
    };
    let place = condition.parameters.iter().position(|&parameter| parameter == count)?;
    let next = match graph.definition(body.results[place])? {
        (Op::Guard, &[next, _]) => graph.definition(next)?,
        next => next,
    };
    let (Op::Binary(BinaryOp::Add), &[old, step]) = next else {
        return None;
    };
    let computed =
        condition.nodes.iter().filter(|&&id| !matches!(graph.node(id).op, Op::Constant(_)));
    let is_counted = computed.count() == 1
        && !condition.parameters.contains(&end)
        && graph.ty(end).element.kind() == ElementKind::Signed
        && (old, graph.splat(step)) == (body.parameters[place], Some(1.0));
    is_counted.then_some((place, end))
}
