//! The GPUs' kernels, and the tables that choose among them.
//!
//! Threads cooperate through shared memory and barriers. No kernel depends on the size of a subgroup.

mod attention;
mod family;
mod gemm;
mod pointwise;
mod pool;
mod reduce;
mod rows;
mod taps;
mod team;

use knok_run_ir::{Dim, ElementType, Op};
use knok_run_runtime::TypeEmulation;

use crate::kernel::{Epilogue, Frame};
use crate::mlir::{Index, Number};
use crate::plan::{Candidate, Fusion, KernelBackend, Rule, Selection, first_match};
use crate::scalar;
pub(crate) use family::Family;

/// The first that takes a node gets it.
const KERNELS: &[Rule<Gpu>] =
    &[gemm::select, pool::select, attention::select, rows::select, reduce::select];

/// For the nodes that none of those has fused.
const REMAINING_KERNELS: &[Rule<Gpu>] = &[scalar::select, pointwise::select];

/// Metal and CUDA bind 16 buffers. A kernel has up to five of its own, its result, and one for sizes.
const MOST_SIDE_INPUTS: usize = 9;

pub(crate) struct Gpu {
    pub family: &'static Family,
    pub emulation: TypeEmulation,
}

impl KernelBackend for Gpu {
    fn select<'g>(&self, candidate: &Candidate<'_, 'g>) -> Selection<'g> {
        first_match(KERNELS, self, candidate)
    }

    fn select_remaining<'g>(&self, candidate: &Candidate<'_, 'g>) -> Selection<'g> {
        first_match(REMAINING_KERNELS, self, candidate)
    }

    fn default_reason(&self) -> &'static str {
        "GPUs have no kernel for this operation"
    }

    fn is_gpu(&self) -> bool {
        true
    }
}

/// The candidate and its epilogue. That stops at `f16` data which a GEMM reads as it is.
fn fused(c: &Candidate) -> Fusion {
    let graph = c.graph;
    c.with_epilogue(|fusion| {
        let is_widened = matches!(graph.definition(fusion.result),
            Some((Op::Convert(_), &[x])) if graph.ty(x).element == ElementType::F16);
        let feeds_gemm =
            c.uses.readers(fusion.result).iter().any(|&id| graph.node(id).op.is_gemm());
        fusion.side_inputs.len() <= MOST_SIDE_INPUTS && !(is_widened && feeds_gemm)
    })
}

/// The epilogue of a kernel that numbers its results in row-major order.
#[derive(Debug)]
struct Finish {
    epilogue: Epilogue,
    columns: Dim,
}

impl Finish {
    fn new(c: &Candidate, fusion: &Fusion) -> Self {
        let columns = c.graph.ty(c.node.results[0]).shape.last().cloned();
        Self { epilogue: fusion.epilogue.clone(), columns: columns.unwrap_or(1.into()) }
    }

    fn store<'c>(&self, frame: &Frame<'c>, at: Index<'c>, value: Number<'c>) {
        let column = at % &self.columns;
        self.epilogue.store(frame, at - column, column, None, value);
    }
}
