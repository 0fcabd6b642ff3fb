//! Finds the buffers that a later kernel may write again. Allocating one costs more than a small kernel does.

use std::collections::{HashMap, HashSet};

use knok_run_ir::{Graph, NodeId, Op, TensorType, ValueId};

use super::{Plan, Step, hazard};
use crate::kernel::Code;

/// A larger buffer goes back to the arena at once, so that the peak of memory stays low.
const SMALL_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Reuse {
    /// The results of kernels, by the last kernel that reads them.
    released: HashMap<NodeId, Vec<ValueId>>,
    /// Whether the symbolic sizes are those of a decoding step, which are small.
    is_decoding: bool,
    is_on: bool,
}

impl Reuse {
    /// Only for straight-line code in which the host sees every access.
    pub(super) fn new(graph: &Graph, plan: &Plan, is_decoding: bool) -> Self {
        let nodes = || graph.body().nodes.iter().map(|&id| (id, graph.node(id)));
        if plan.has_linalg()
            || !plan.kept.is_empty()
            || nodes().any(|(_, node)| !node.regions.is_empty())
        {
            return Self::default();
        }
        let buffer_of = |mut value: ValueId| loop {
            match (graph.producer_id(value).and_then(|id| plan.step(id)), graph.definition(value)) {
                (Some(Step::Structural), Some((Op::Reshape(_), &[operand]))) => value = operand,
                _ => return value,
            }
        };
        let (mut last_readers, mut held) = (HashMap::new(), graph.body().results.clone());
        for (id, node) in nodes() {
            match plan.step(id) {
                Some(Step::Kernel(choice))
                    if let Code::Vector { kernel, .. } = &choice.call.code =>
                {
                    let reads = choice.call.reads();
                    if kernel.is_in_place() {
                        held.extend([reads[0], choice.fusion.result]);
                    }
                    last_readers.extend(reads.into_iter().map(|value| (buffer_of(value), id)));
                }
                Some(Step::Kernel(_)) => return Self::default(),
                Some(Step::Fused) => {}
                _ if matches!(node.op, Op::Reshape(_)) => {}
                _ => held.extend(&node.operands),
            }
            if hazard(graph, node).is_some() {
                held.extend([node.operands[1], graph.before_broadcast(node.operands[1])]);
            }
        }
        let held = HashSet::<_>::from_iter(held.into_iter().map(buffer_of));
        let mut reuse = Self { is_decoding, is_on: true, ..Self::default() };
        for value in nodes().flat_map(|(_, node)| node.results.iter().copied()) {
            if let Some(&reader) = last_readers.get(&value)
                && plan.has_own_buffer(graph, value)
                && !held.contains(&value)
            {
                reuse.released.entry(reader).or_default().push(value);
            }
        }
        reuse
    }

    pub fn released_after(&self, kernel: NodeId) -> &[ValueId] {
        self.released.get(&kernel).map_or(&[], Vec::as_slice)
    }

    /// Whether a buffer of this type is worth keeping for a later kernel.
    pub fn keeps(&self, ty: &TensorType) -> bool {
        let count = ty.count().as_usize();
        self.is_on
            && count.map_or(self.is_decoding, |count| count <= SMALL_BYTES / ty.element.bytes())
    }
}
