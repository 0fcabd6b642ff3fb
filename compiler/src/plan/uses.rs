//! Who reads each value.

use std::collections::{HashMap, HashSet};

use knok_run_ir::{Graph, NodeId, Region, ValueId};

#[derive(Default)]
pub(crate) struct Uses {
    readers: HashMap<ValueId, Vec<NodeId>>,
    region_results: HashSet<ValueId>,
}

/// The body, and then all regions inside it.
pub(super) fn regions(graph: &Graph) -> Vec<&Region> {
    let inner = graph.walk(graph.body()).into_iter().flat_map(|node| &node.regions);
    [graph.body()].into_iter().chain(inner).collect()
}

impl Uses {
    pub(super) fn new(graph: &Graph) -> Self {
        let mut uses = Self::default();
        for region in regions(graph) {
            uses.region_results.extend(&region.results);
            for &id in &region.nodes {
                for &operand in &graph.node(id).operands {
                    uses.readers.entry(operand).or_default().push(id);
                }
            }
        }
        uses
    }

    pub fn readers(&self, value: ValueId) -> &[NodeId] {
        self.readers.get(&value).map_or(&[], Vec::as_slice)
    }

    pub fn is_region_result(&self, value: ValueId) -> bool {
        self.region_results.contains(&value)
    }

    pub fn only_reader(&self, value: ValueId) -> Option<NodeId> {
        match self.readers(value) {
            &[reader] if !self.is_region_result(value) => Some(reader),
            _ => None,
        }
    }
}
