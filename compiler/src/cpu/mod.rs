//! Generated CPU kernels: which nodes get one, how each is scheduled, and its loops.
//!
//! Kernels compute in `f32` on flat buffers. Every size in their descriptions is a `Dim`, so one
//! emitter serves constant and run-time sizes.

mod attention;
mod epilogue;
mod frame;
mod gemm;
mod pack;
mod pad;
mod plan;
mod rows;
mod schedule;
mod sliding;
mod tile;
mod view;

use knok_run_ir::{Dim, ElementType, Graph, Op, UnaryOp, ValueId};
use knok_run_runtime::CpuTarget;

pub(crate) use attention::Attention;
pub(crate) use frame::{Frame, Memory};
pub(crate) use gemm::Gemm;
pub(crate) use pad::Pad;
pub(crate) use plan::{Fusion, Plan, Step};
pub(crate) use rows::{Map, RowKernel, RowOp};
pub(crate) use sliding::{Sliding, SlidingOp, is_depthwise};

/// The description of a kernel. Two with the same `Debug` text share their code.
pub(crate) trait Kernel: std::fmt::Debug {
    fn name(&self) -> &'static str;

    /// How many workgroups there are along two axes. Threads take them one at a time.
    fn grid(&self) -> [Dim; 2];

    /// Writes the work of one workgroup.
    fn emit<'c>(&self, frame: &Frame<'c>);
}

/// Whether a node runs as a generated kernel.
pub(crate) fn has_kernel(graph: &Graph, op: &Op, operands: &[ValueId], cpu: &CpuTarget) -> bool {
    let types: Vec<_> = operands.iter().map(|&value| graph.ty(value)).collect();
    if types.iter().any(|ty| ty.element != ElementType::F32 || ty.is_empty()) {
        return false;
    }
    match op {
        Op::Softmax { axis } => *axis == types[0].rank() - 1,
        Op::Attention { .. } => attention::fits_scratch(&types[0].shape, &types[2].shape, cpu),
        Op::MatMul | Op::Conv { .. } | Op::Pool { .. } | Op::LayerNorm { .. } => true,
        Op::Unary(op) => matches!(op, UnaryOp::Gelu | UnaryOp::GeluTanh),
        _ => false,
    }
}
