//! Removes the nodes that no output needs.

use std::collections::HashSet;

use crate::{Graph, Node, Op, Region};

struct Live {
    values: Vec<bool>,
    /// The symbols that later nodes hold. A symbol in a type stems from such a node.
    symbols: HashSet<String>,
}

pub(super) fn prune(graph: &mut Graph) {
    let mut live = Live { values: vec![false; graph.values.len()], symbols: HashSet::new() };
    prune_region(&mut graph.body, &mut graph.nodes, &mut live);
}

fn prune_region(region: &mut Region, nodes: &mut [Node], live: &mut Live) {
    for value in &region.results {
        live.values[value.index as usize] = true;
    }
    region.nodes.reverse();
    region.nodes.retain(|id| {
        let node = &mut nodes[id.0];
        let needed = matches!(node.op, Op::Require { .. })
            || node.results.iter().any(|value| live.values[value.index as usize])
            || node.binds.iter().any(|name| live.symbols.contains(name));
        if !needed {
            // The slot stays in the arena, but must not keep a dead weight in memory.
            node.op = Op::Size(0.into());
            return false;
        }
        for value in &node.operands {
            live.values[value.index as usize] = true;
        }
        live.symbols.extend(node.op.symbols());
        let mut regions = std::mem::take(&mut node.regions);
        for inner in &mut regions {
            prune_region(inner, nodes, live);
        }
        nodes[id.0].regions = regions;
        true
    });
    region.nodes.reverse();
}
