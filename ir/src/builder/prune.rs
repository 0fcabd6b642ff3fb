//! Removes the nodes that no output needs.

use crate::{Graph, Node, Op, Region};

pub(super) fn prune(graph: &mut Graph) {
    let mut live = vec![false; graph.values.len()];
    prune_region(&mut graph.body, &mut graph.nodes, &mut live);
}

fn prune_region(region: &mut Region, nodes: &mut [Node], live: &mut [bool]) {
    for value in &region.results {
        live[value.index as usize] = true;
    }
    region.nodes.reverse();
    region.nodes.retain(|id| {
        let node = &mut nodes[id.0];
        if !node.results.iter().any(|value| live[value.index as usize]) {
            // The slot stays in the arena, but must not keep a dead weight in memory.
            node.op = Op::Size(0.into());
            return false;
        }
        for value in &node.operands {
            live[value.index as usize] = true;
        }
        let mut regions = std::mem::take(&mut node.regions);
        for inner in &mut regions {
            prune_region(inner, nodes, live);
        }
        nodes[id.0].regions = regions;
        true
    });
    region.nodes.reverse();
}
