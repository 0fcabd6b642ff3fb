//! Small pools and depthwise convolutions on a GPU, with each tap written out.
//!
//! With no loop and no padded copy, IREE joins one with the elementwise nodes that follow.

use knok_run_ir::{Graph, Node, Op, WindowAxis};

use super::Lowering;
use super::generic::{extract, position};
use crate::cpu::is_depthwise;
use crate::gpu::tap_place;
use crate::mlir::{self, Index, Number, Value};

const MOST_TAPS: usize = 49;

/// The place in the window of each tap, if `node` is one of these.
pub(super) fn taps(graph: &Graph, node: &Node) -> Option<Vec<Vec<usize>>> {
    let window = match &node.op {
        Op::Pool { window, .. } => window,
        Op::Conv { window, groups, .. }
            if is_depthwise(&graph.ty(node.operands[1]).shape, *groups) =>
        {
            window
        }
        _ => return None,
    };
    window.iter().try_fold(vec![Vec::new()], |taps, axis| {
        let size =
            axis.size.as_usize().filter(|size| size.saturating_mul(taps.len()) <= MOST_TAPS)?;
        Some(
            taps.iter()
                .flat_map(|tap| (0..size).map(|last| [&tap[..], &[last]].concat()))
                .collect(),
        )
    })
}

impl<'c> Lowering<'c, '_, '_> {
    pub(super) fn unrolled(
        &mut self,
        node: &Node,
        window: &[WindowAxis],
        taps: &[Vec<usize>],
    ) -> Value<'c> {
        let (ty, input) = (self.graph.ty(node.results[0]), self.graph.ty(node.operands[0]));
        let tensors: Vec<_> = node.operands.iter().map(|&value| self.indexable(value)).collect();
        let reduction = match node.op {
            Op::Pool { reduction, .. } => reduction,
            _ => knok_run_ir::Reduction::Sum,
        };
        let identity = self.identity(reduction, ty);
        self.generate(ty, &[], |e, _| {
            let channel = position(e, ty.rank() - 1);
            let add = |so_far: Number<'c>, tap: &Vec<usize>| {
                let mut place: Vec<Index> = (0..ty.rank()).map(|axis| position(e, axis)).collect();
                let mut is_inside = None;
                for (i, axis) in window.iter().enumerate() {
                    let at = [place[1 + i], e.index(tap[i])];
                    place[1 + i] = tap_place(axis, at, &input.shape[1 + i], &mut is_inside);
                }
                let x = extract(e, tensors[0], ty.element, &place);
                let x = is_inside.map_or(x, |is_inside| identity.unless(is_inside, x));
                let Some(&weights) = tensors.get(1) else {
                    return mlir::apply(&Op::Binary(reduction.combiner()), &[x, so_far]);
                };
                let place: Vec<_> =
                    tap.iter().chain([&0]).map(|&at| e.index(at)).chain([channel]).collect();
                x.mul_add(extract(e, weights, ty.element, &place), so_far)
            };
            taps.iter().fold(identity, add)
        })
    }
}
