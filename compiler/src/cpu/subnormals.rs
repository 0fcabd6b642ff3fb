//! Which kernels flush subnormals to zero.
//!
//! Many CPUs take a hundred cycles or more over an operation on a subnormal, and weight decay leaves
//! whole channels of trained models that small. So a GEMM or convolution that may meet many flushes
//! them. The mode holds for its whole kernel, which therefore fuses only a bias and a clamp.

use knok_run_ir::Op;

use super::gemm::floats;
use crate::plan::{Candidate, Fusion};

/// The product of two numbers of at least 2^-63 is normal.
const TINY: f32 = 1.0 / (1_u64 << 63) as f32;

/// An `f32` GEMM or convolution with its epilogue, and whether its kernel flushes.
///
/// Operands that are unknown until the call, such as attention probabilities, may be tiny too. Their
/// kernel flushes only if it has no epilogue.
pub(super) fn fuse(c: &Candidate) -> (Fusion, bool) {
    if matches!(c.node.op, Op::QuantisedMatMul { .. }) {
        return (c.with_epilogue(|_| true), false);
    }
    let weights = c.graph.constant(c.node.operands[1]);
    let is_tiny = |weight: f32| weight != 0.0 && weight.abs() < TINY;
    let has_tiny_weights = weights.is_some_and(|weights| floats(weights).any(is_tiny));
    let fusion = c.with_epilogue(|fusion| !has_tiny_weights || fusion.epilogue.is_bias_and_clamp());
    let flushes = has_tiny_weights || (weights.is_none() && fusion.epilogue.steps.is_empty());
    (fusion, flushes)
}
