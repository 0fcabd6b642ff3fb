//! Which kernels flush subnormals to zero.
//!
//! Many CPUs take a hundred cycles or more over an operation on a subnormal, and weight decay leaves
//! whole channels of trained models that small. So a GEMM or convolution that may meet many flushes
//! them. The mode holds for its whole kernel, which therefore fuses only a bias and a clamp.

use knok_run_ir::{Dim, ElementType, Graph, Node, Op};

use super::epilogue::Epilogue;
use super::gemm::floats;
use super::{Frame, Kernel};
use crate::mlir::{Emitter, Index};

/// The product of two numbers of at least 2^-63 is normal.
const TINY: f32 = 1.0 / (1_u64 << 63) as f32;

/// A kernel that runs in flush-to-zero mode.
#[derive(Debug)]
pub(crate) struct Flushing {
    pub kernel: Box<dyn Kernel>,
    pub architecture: &'static str,
}

impl Kernel for Flushing {
    fn name(&self) -> &'static str {
        self.kernel.name()
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        self.kernel.cost(e)
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        self.kernel.generalise(open);
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        frame.e.flushing_subnormals(self.architecture, || self.kernel.emit(frame));
    }
}

pub(super) fn has_tiny_weights(graph: &Graph, node: &Node) -> bool {
    let is_tiny = |weight: f32| weight != 0.0 && weight.abs() < TINY;
    let weights = || graph.constant(node.operands[1]);
    is_float_product(graph, node) && weights().is_some_and(|own| floats(own).any(is_tiny))
}

/// Whether the kernel is a bare product of factors that are unknown until the call, such as the
/// probabilities of an attention.
pub(super) fn is_bare_product(graph: &Graph, node: &Node, epilogue: &Epilogue) -> bool {
    let has_unknown_weights =
        is_float_product(graph, node) && graph.constant(node.operands[1]).is_none();
    (has_unknown_weights || matches!(node.op, Op::Attention { .. })) && epilogue.steps.is_empty()
}

fn is_float_product(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::MatMul | Op::Conv { .. })
        && graph.ty(node.operands[1]).element == ElementType::F32
}
