//! How much arithmetic a node stands for.

use knok_run_ir::{Dim, Graph, Node, Op, element_count};

/// The sizes whose product is the number of multiply-adds in the plain definition of `node`.
pub(super) fn products(graph: &Graph, node: &Node) -> Option<Vec<Dim>> {
    let shape = |position: usize| &graph.ty(node.operands[position]).shape;
    let mut sizes = graph.ty(*node.results.first()?).shape.clone();
    match &node.op {
        Op::MatMul | Op::QuantisedMatMul { .. } => sizes.push(shape(0).last()?.clone()),
        Op::Conv { layout, .. } => {
            let (_, window, channels) = layout.split_weights(shape(1));
            sizes.extend(window.iter().chain([channels]).cloned());
        }
        Op::Attention { .. } => {
            let (value_size, keys) = (sizes.pop()?, &shape(1)[shape(1).len() - 2..]);
            sizes.extend([keys[0].clone(), &keys[1] + value_size]);
        }
        _ => return None,
    }
    Some(sizes)
}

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
