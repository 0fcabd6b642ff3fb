//! Generated CPU kernels: which nodes get one, how each is scheduled, and its loops.
//!
//! Kernels work on flat buffers. Every size in their descriptions is a `Dim`, so one emitter serves
//! constant and run-time sizes.

mod attention;
mod epilogue;
mod expansion;
mod frame;
mod gemm;
mod pad;
mod plan;
mod pointwise;
mod reduce;
mod rows;
mod schedule;
mod sliding;
mod split;
mod subnormals;
mod tile;
mod transpose;
mod view;
mod winograd;

use knok_run_ir::schedule::Schedule;
use knok_run_ir::{Dim, ElementType, Graph, Op, ValueId};

use crate::mlir::{Emitter, Index};
pub(crate) use attention::Attention;
pub(crate) use expansion::Expansion;
pub(crate) use frame::{Frame, Memory};
pub(crate) use gemm::{Gemm, Pack, Weights, Words, integers, is_finite, narrowest_data};
pub(crate) use pad::Pad;
pub(crate) use plan::{Fusion, Plan, Step};
pub(crate) use reduce::Reduce;
pub(crate) use rows::{RowKernel, RowOp};
pub(crate) use schedule::estimate_with;
pub(crate) use sliding::{Sliding, SlidingOp, is_depthwise};
pub(crate) use split::grid;
pub(crate) use subnormals::Flushing;
pub(crate) use transpose::Transpose;
pub(crate) use winograd::{Winograd, sensitive_values};

/// The description of a kernel. Two with the same `Debug` text share their code.
pub(crate) trait Kernel: std::fmt::Debug {
    fn name(&self) -> &'static str;

    /// Its time on one core, counted in elements that are passed over in memory.
    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c>;

    /// Offers `open` the sizes that cost no speed as run-time values. Layers that differ only in
    /// those share their code.
    fn generalise(&mut self, _open: &mut dyn FnMut(&mut Dim)) {}

    /// What was chosen for it, if it is a product.
    fn schedule(&self) -> Option<Schedule> {
        None
    }

    /// Writes the work of one workgroup, which [`Frame::part`] tells.
    fn emit<'c>(&self, frame: &Frame<'c>);
}

/// Whether a node has a kernel of its own. Elementwise operations and moves share one.
pub(crate) fn has_kernel(graph: &Graph, op: &Op, operands: &[ValueId]) -> bool {
    let types: Vec<_> = operands.iter().map(|&value| graph.ty(value)).collect();
    let is_f32 = types.first().is_some_and(|ty| ty.element == ElementType::F32);
    if !is_f32 || types.iter().any(|ty| ty.is_empty()) {
        return false;
    }
    match op {
        Op::Softmax { axis } => *axis == types[0].rank() - 1,
        Op::Attention { .. } => attention::fits_scratch(&types[0].shape, &types[2].shape),
        Op::QuantisedMatMul { bits } => Weights::quantised(graph, &operands[1..], *bits).is_some(),
        Op::MatMul | Op::Conv { .. } | Op::Pool { .. } => true,
        Op::Reduce { reduction, axes } => Reduce::new(*reduction, &types[0].shape, axes).is_some(),
        Op::LayerNorm { .. } | Op::RmsNorm { .. } => true,
        _ => false,
    }
}
