//! Generated CPU kernels: which nodes get one, how each is scheduled, and its loops.
//!
//! Kernels work on flat buffers. Every size in their descriptions is a `Dim`, so one emitter serves
//! constant and run-time sizes.

mod attention;
mod epilogue;
mod frame;
mod gemm;
mod pad;
mod plan;
mod pointwise;
mod rows;
mod schedule;
mod sliding;
mod tile;
mod view;

use knok_run_ir::{ElementType, Graph, Op, ValueId};
use knok_run_runtime::CpuTarget;

use crate::mlir::{Emitter, Index};
pub(crate) use attention::Attention;
pub(crate) use frame::{Frame, Memory};
pub(crate) use gemm::{Gemm, Weights};
pub(crate) use pad::Pad;
pub(crate) use plan::{Fusion, Plan, Step};
pub(crate) use rows::{RowKernel, RowOp};
pub(crate) use sliding::{Sliding, SlidingOp, is_depthwise};

/// The description of a kernel. Two with the same `Debug` text share their code.
pub(crate) trait Kernel: std::fmt::Debug {
    fn name(&self) -> &'static str;

    /// How many workgroups there are along two axes. Threads take them one at a time.
    fn grid<'c>(&self, e: &'c Emitter<'c>) -> [Index<'c>; 2];

    /// Writes the work of one workgroup.
    fn emit<'c>(&self, frame: &Frame<'c>);
}

/// Whether a node has a kernel of its own. Elementwise operations and moves share one.
pub(crate) fn has_kernel(graph: &Graph, op: &Op, operands: &[ValueId], cpu: &CpuTarget) -> bool {
    let types: Vec<_> = operands.iter().map(|&value| graph.ty(value)).collect();
    let is_f32 = types.first().is_some_and(|ty| ty.element == ElementType::F32);
    if !is_f32 || types.iter().any(|ty| ty.is_empty()) {
        return false;
    }
    match op {
        Op::Softmax { axis } => *axis == types[0].rank() - 1,
        Op::Attention { .. } => attention::fits_scratch(&types[0].shape, &types[2].shape, cpu),
        Op::QuantisedMatMul { bits } => Weights::quantised(graph, &operands[1..], *bits).is_some(),
        Op::MatMul | Op::Conv { .. } | Op::Pool { .. } => true,
        Op::LayerNorm { .. } | Op::RmsNorm { .. } => true,
        _ => false,
    }
}
