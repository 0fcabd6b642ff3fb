//! How a loop runs.

use knok_run_ir::{BinaryOp, Comparison, ElementKind, Graph, Node, Op, ValueId};

use super::Plan;
use crate::kernel::Call;
use crate::scalar;

pub(crate) struct Loop<'g> {
    /// For a counted loop: the counter's place in the state, and its bound. The host then counts,
    /// and the condition is never computed.
    pub counter: Option<(usize, ValueId)>,
    /// The state that the body updates in place, by position, with the copy that it starts from.
    pub copies: Vec<(usize, Call<'g>)>,
}

impl<'g> Loop<'g> {
    pub(super) fn new(graph: &'g Graph, node: &Node, plan: &Plan, is_gpu: bool) -> Self {
        let state = node.regions[1].parameters.iter().zip(&node.operands).enumerate();
        let copies = state
            .filter(|(_, (parameter, _))| plan.is_overwritable(**parameter))
            .map(|(place, (_, &start))| (place, scalar::copy(graph, start, is_gpu)));
        Self { counter: counter(graph, node), copies: copies.collect() }
    }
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
