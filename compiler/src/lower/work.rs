//! How long the loops of a node run.

use knok_run_ir::{Dim, Graph, Node, Op, element_count};

/// About the most rounds that the loops of one GPU thread take in the plain lowering of `node`.
pub(super) fn rounds(graph: &Graph, node: &Node) -> Option<Dim> {
    let shape = |position: usize| &graph.ty(node.operands[position]).shape;
    Some(match &node.op {
        Op::MatMul => shape(0).last()?.clone(),
        Op::Conv { .. } => element_count(shape(1).split_last()?.1),
        Op::Pool { window, .. } => window.iter().fold(1.into(), |taps, axis| &axis.size * taps),
        Op::Reduce { axes, .. } => {
            axes.iter().fold(1.into(), |count, &axis| &shape(0)[axis] * count)
        }
        Op::Cumulate { axis, .. } => shape(0)[*axis].clone(),
        Op::Scatter(_) => element_count(shape(1)),
        // Each element may sink through a heap. The limit leaves room for the rest of its depth.
        Op::Sort { count, .. } => shape(0).last()? * count.minimum(4),
        _ => return None,
    })
}
