//! Finds the values that a scatter may overwrite.
//!
//! IREE's own analysis does not follow a value through the variables of the module, nor tell a
//! weight or an input from a buffer of the program. So it is left no choice to make.

use std::collections::{HashMap, HashSet};

use knok_run_ir::{Graph, Op, Region, ValueId};

use super::uses::{Uses, regions};
use super::{Plan, Step};
use crate::kernel::Input;

/// Values that only one scatter reads, in the region that made them. Each is the result of another
/// scatter, a `donated` input, or the state of a loop that nothing else sees in a round, in any shape.
pub(super) fn overwritable(graph: &Graph, donated: &[usize]) -> HashSet<ValueId> {
    let nodes = graph.walk(graph.body());
    let regions = || regions(graph).into_iter();
    let mut uses: HashMap<ValueId, usize> = HashMap::new();
    let operands = nodes.iter().flat_map(|node| &node.operands);
    for &value in operands.chain(regions().flat_map(|region| &region.results)) {
        *uses.entry(value).or_default() += 1;
    }

    // What `value` is a reshape of, if nothing else reads either.
    let origin = |mut value: ValueId| loop {
        match graph.definition(value) {
            _ if uses[&value] != 1 => return None,
            Some((Op::Reshape(_), &[operand])) => value = operand,
            _ => return Some(value),
        }
    };
    let mut found = HashSet::new();
    for targets in regions().map(|region| scatter_targets(graph, region)) {
        let follows_another =
            |target: &&ValueId| origin(**target).is_some_and(|own| targets.contains_key(&own));
        found.extend(targets.values().filter(follows_another));
    }
    let donated = HashSet::<_>::from_iter(donated.iter().map(|&at| graph.body().parameters[at]));
    let is_donated = |&target: &ValueId| origin(target).is_some_and(|own| donated.contains(&own));
    found.extend(scatter_targets(graph, graph.body()).into_values().filter(is_donated));
    for node in nodes.iter().filter(|node| matches!(node.op, Op::While(_))) {
        let (body, targets) = (&node.regions[1], scatter_targets(graph, &node.regions[1]));
        let earlier = |value: &ValueId| targets.get(&origin(*value)?).copied();
        for ((&start, &old), new) in node.operands.iter().zip(&body.parameters).zip(&body.results) {
            let first = std::iter::successors(earlier(new), earlier).last();
            if let Some(first) = first.filter(|&first| origin(first) == Some(old))
                && graph.ty(start) == graph.ty(old)
            {
                found.extend([old, first]);
            }
        }
    }
    found
}

/// With host code a kernel's result has a buffer of its own, which its only reader may overwrite.
pub(super) fn drop_needless_copies(graph: &Graph, uses: &Uses, plan: &mut Plan) {
    for region in regions(graph) {
        for &id in &region.nodes {
            let node = graph.node(id);
            let is_fresh = |&(mut value): &ValueId| loop {
                let is_here = |id| region.nodes.binary_search(&id).is_ok();
                match graph.definition(value) {
                    _ if uses.only_reader(value).is_none() => return false,
                    _ if !graph.producer_id(value).is_some_and(is_here) => return false,
                    Some((Op::Reshape(_), &[operand]))
                        if plan.kernel_of(graph, value).is_none() =>
                    {
                        value = operand
                    }
                    _ => return plan.has_own_buffer(graph, value) && !plan.is_kept(value),
                }
            };
            if !matches!(node.op, Op::Scatter(_) | Op::While(_)) {
                continue;
            }
            let fresh = Vec::from_iter(node.operands.iter().map(is_fresh));
            match plan.steps.get_mut(&id) {
                Some(Step::Loop(repeat)) => repeat.copies.retain(|&(place, _)| !fresh[place]),
                Some(Step::Kernel(choice)) if fresh[0] => {
                    choice.call.inputs[0] = Input::Value(node.operands[0]);
                }
                _ => {}
            }
        }
    }
}

/// What each scatter of `region` writes into, by its result.
fn scatter_targets(graph: &Graph, region: &Region) -> HashMap<ValueId, ValueId> {
    let nodes = region.nodes.iter().map(|&id| graph.node(id));
    let scatters = nodes.filter(|node| matches!(node.op, Op::Scatter(_)));
    scatters.map(|node| (node.results[0], node.operands[0])).collect()
}
