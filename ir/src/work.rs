//! How much arithmetic a node stands for.

use crate::{Dim, Graph, Node, Op};

#[doc(hidden)]
impl Graph {
    /// The sizes whose product is the number of multiply-adds in the plain definition of `node`.
    pub fn products(&self, node: &Node) -> Option<Vec<Dim>> {
        let shape = |position: usize| &self.ty(node.operands[position]).shape;
        let mut sizes = self.ty(*node.results.first()?).shape.clone();
        match &node.op {
            Op::MatMul | Op::QuantisedMatMul { .. } => sizes.push(shape(0).last()?.clone()),
            Op::Conv { layout, .. } => {
                let (_, window, channels) = layout.split_weights(shape(1));
                sizes.extend(window.iter().chain([channels]).cloned());
            }
            Op::IntegerGemm { window } => {
                sizes.extend(shape(1).iter().rev().skip(1).take(window.len() + 1).cloned())
            }
            Op::Attention { .. } => {
                let (value_size, keys) = (sizes.pop()?, &shape(1)[shape(1).len() - 2..]);
                sizes.extend([keys[0].clone(), &keys[1] + value_size]);
            }
            _ => return None,
        }
        Some(sizes)
    }
}

impl Op {
    /// The places of its window, if it has one of a constant size. With padding, a window can be far
    /// larger than every tensor.
    pub fn taps(&self) -> usize {
        let (Op::Pool { window, .. } | Op::Conv { window, .. } | Op::IntegerGemm { window }) = self
        else {
            return 1;
        };
        window.iter().filter_map(|axis| axis.size.as_usize()).fold(1, usize::saturating_mul)
    }
}
