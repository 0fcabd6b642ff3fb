//! How long the loops of a GPU thread run. The runtime refuses what a driver would cut short.

use knok_run_ir::{Dim, Graph, Node, Op, element_count};

use super::Lowering;

impl Lowering<'_, '_, '_> {
    pub(super) fn note_loop_steps(&mut self, steps: Option<Dim>) {
        let steps = steps.filter(|_| self.e.is_gpu());
        self.out.rounds.extend(steps.map(|steps| (steps, self.source.clone())));
    }
}

/// About the most loop iterations of one thread in the plain linalg of `node`.
pub(super) fn of_linalg(graph: &Graph, node: &Node) -> Option<Dim> {
    let shape = |position: usize| &graph.ty(node.operands[position]).shape;
    Some(match &node.op {
        Op::MatMul => shape(0).last()?.clone(),
        Op::Conv { .. } => element_count(shape(1).split_last()?.1),
        Op::Pool { window, .. } => window.iter().fold(1.into(), |taps, axis| &axis.size * taps),
        Op::Reduce { axes, .. } => {
            axes.iter().fold(1.into(), |count, &axis| &shape(0)[axis] * count)
        }
        _ => return None,
    })
}
