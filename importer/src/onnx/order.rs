//! Sorts nodes so that each follows those that it reads. Files do not always keep that rule.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use super::{Result, proto};
use crate::ImportError;

/// The nodes in the file's order, as far as their inputs allow.
pub(super) fn sorted(nodes: &[proto::Node]) -> Result<Vec<&proto::Node>> {
    let mut producers = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            if producers.insert(name, position).is_some() {
                return Err(ImportError::Invalid(format!("two nodes define the value {name:?}")));
            }
        }
    }
    let mut waiting = vec![0_usize; nodes.len()];
    let mut readers = vec![Vec::new(); nodes.len()];
    for (position, node) in nodes.iter().enumerate() {
        for &producer in reads(node).into_iter().filter_map(|name| producers.get(name)) {
            waiting[position] += 1;
            readers[producer].push(position);
        }
    }
    let mut ready: BinaryHeap<_> =
        (0..waiting.len()).filter(|&i| waiting[i] == 0).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(position)) = ready.pop() {
        order.push(&nodes[position]);
        for &reader in &readers[position] {
            waiting[reader] -= 1;
            ready.extend((waiting[reader] == 0).then_some(Reverse(reader)));
        }
    }
    match waiting.iter().position(|&count| count > 0) {
        None => Ok(order),
        Some(stuck) => Err(ImportError::Invalid(format!(
            "the graph has a cycle, which node {:?} is part of or waits for",
            super::node::label(&nodes[stuck])
        ))),
    }
}

/// The node's inputs, and the outer values that its subgraphs use.
pub(super) fn reads(node: &proto::Node) -> Vec<&String> {
    let mut names: Vec<&String> = node.input.iter().collect();
    for graph in node.subgraphs() {
        let outputs = graph.node.iter().flat_map(|node| &node.output);
        let mut own: HashSet<&str> = outputs.map(String::as_str).collect();
        own.extend(graph.input.iter().map(|input| input.name.as_str()));
        own.extend(graph.constant_names());
        let used = graph.node.iter().flat_map(reads).chain(graph.output.iter().map(|o| &o.name));
        names.extend(used.filter(|name| !own.contains(name.as_str())));
    }
    names
}
