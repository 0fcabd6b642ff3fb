//! Sorts nodes so that each follows those that it reads. Files do not always keep that rule.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use super::{Result, proto};
use crate::ImportError;

/// The nodes in the file's order, as far as their inputs allow.
pub(super) fn sorted(graph: &proto::Graph) -> Result<Vec<&proto::Node>> {
    let mut producers = HashMap::new();
    for (position, node) in graph.node.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            if producers.insert(name, position).is_some() {
                return Err(ImportError::Invalid(format!("two nodes define the value {name:?}")));
            }
        }
    }
    let mut waiting = vec![0_usize; graph.node.len()];
    let mut readers = vec![Vec::new(); graph.node.len()];
    for (position, node) in graph.node.iter().enumerate() {
        for &producer in reads(node).into_iter().filter_map(|name| producers.get(name)) {
            waiting[position] += 1;
            readers[producer].push(position);
        }
    }
    let mut ready: BinaryHeap<_> =
        (0..waiting.len()).filter(|&i| waiting[i] == 0).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(position)) = ready.pop() {
        order.push(&graph.node[position]);
        for &reader in &readers[position] {
            waiting[reader] -= 1;
            ready.extend((waiting[reader] == 0).then_some(Reverse(reader)));
        }
    }
    match waiting.iter().position(|&count| count > 0) {
        None => Ok(order),
        Some(stuck) => Err(ImportError::Invalid(format!(
            "the graph has a cycle, which node {:?} is part of or waits for",
            super::node::label(&graph.node[stuck])
        ))),
    }
}

/// The node's inputs, and the outer values that its subgraphs use.
fn reads(node: &proto::Node) -> Vec<&String> {
    let mut names: Vec<&String> = node.input.iter().collect();
    for graph in node.attribute.iter().filter_map(|attribute| attribute.g.as_ref()) {
        let mut own: HashSet<&String> = graph.node.iter().flat_map(|node| &node.output).collect();
        own.extend(graph.input.iter().map(|input| &input.name));
        own.extend(graph.initializer.iter().map(|tensor| &tensor.name));
        let used = graph.node.iter().flat_map(reads).chain(graph.output.iter().map(|o| &o.name));
        names.extend(used.filter(|name| !own.contains(name)));
    }
    names
}
