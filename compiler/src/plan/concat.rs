//! Concatenation in place: a kernel whose result is only concatenated stores it there itself.

use knok_run_ir::{Dim, Node, NodeId, Op, ValueId, element_count};

use super::{Planner, Step};
use crate::kernel::{Code, Place};

impl<'g> Planner<'g> {
    /// The step of a concatenation of the graph's body, if it has such parts.
    pub(super) fn concat_in_place(&mut self, id: NodeId) -> Option<Step<'g>> {
        let (graph, node) = (self.graph, self.graph.node(id));
        let parts = Some(self.placeable_parts(node)).filter(|parts| !parts.is_empty())?;
        self.plan.wholes.extend(parts.iter().map(|&(part, _)| (part, node.results[0])));
        let step = if parts.len() == node.operands.len() {
            Step::Structural
        } else if let Ok(rest) = self.backend.select_remaining(&self.candidate(id, graph.body())) {
            Step::Kernel(Box::new(rest))
        } else {
            self.plan.wholes.retain(|_, whole| *whole != node.results[0]);
            return None;
        };
        for (part, place) in parts {
            *self.place_of(part)? = place;
        }
        Some(step)
    }

    /// The operands of `node` that their kernels can store in its result, with their places.
    fn placeable_parts(&mut self, node: &Node) -> Vec<(ValueId, Place)> {
        let (graph, Op::Concat { axis }) = (self.graph, &node.op) else { return Vec::new() };
        let whole = graph.ty(node.results[0]);
        // The buffer is allocated early, when a data-dependent size may still be unknown.
        let symbols = graph.signature().symbols();
        if !whole.count().symbols().iter().all(|name| symbols.contains(&&**name)) {
            return Vec::new();
        }
        let (outer, inner) = whole.shape.split_at(*axis);
        let (mut start, mut parts) = (Dim::from(0), Vec::new());
        for &part in &node.operands {
            let length = element_count(&graph.ty(part).shape[*axis..]);
            let gap = match self.row_length(part) {
                Some(_) if element_count(outer).is(1) => Some(0.into()),
                Some(row) if row == length => Some(element_count(inner) - row),
                _ => None,
            };
            let gap = gap.filter(|gap: &Dim| !gap.overflowed() && !start.overflowed());
            parts.extend(gap.map(|gap| (part, Place { start: start.clone(), gap })));
            start = start + length;
        }
        parts
    }

    /// That of the kernel which gives `part`, if it may store its rows elsewhere.
    fn row_length(&mut self, part: ValueId) -> Option<Dim> {
        let (graph, choice) = (self.graph, self.plan.kernel_of(self.graph, part)?);
        let row = graph.ty(graph.node(choice.fusion.anchor).results[0]).shape.last()?.clone();
        // A GEMM of constants is better computed once, into a buffer that outlives the call.
        let is_kept = choice.call.reads().iter().all(|&x| graph.constant(x).is_some());
        // A later kernel may look through the concatenation, and so need the part.
        let is_private = self.uses.only_reader(part).is_some() && !self.needed.contains(&part);
        (!is_kept && is_private && self.place_of(part).is_some()).then_some(row)
    }

    fn place_of(&mut self, part: ValueId) -> Option<&mut Place> {
        let step = self.plan.steps.get_mut(&self.graph.producer_id(part)?)?;
        let Step::Kernel(choice) = step else { return None };
        let Code::Vector { kernel, .. } = &mut choice.call.code else { return None };
        kernel.place()
    }
}
