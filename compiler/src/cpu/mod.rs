//! The CPU's kernels, and the tables that choose among them.

mod attention;
mod blockwise;
mod cumulate;
mod dots;
mod expansion;
mod forest;
mod gemm;
mod interleave;
mod interpolate;
mod pad;
mod pointwise;
mod projection;
mod reduce;
mod rows;
mod scatter;
mod schedule;
mod sliding;
mod sort;
mod subnormals;
mod suppress;
mod tile;
mod transpose;
mod winograd;

use std::cell::OnceCell;
use std::collections::HashSet;

use knok_run_ir::{Graph, ValueId};
use knok_run_runtime::CpuTarget;

use crate::kernel::{Call, Code, Input, VectorKernel};
use crate::plan::{Candidate, Choice, Fusion, KernelBackend, Rule, Selection, first_match};
pub(crate) use gemm::{Pack, dot_product_for, integers, is_finite, narrowest_float};
pub(crate) use schedule::estimate_with;
pub(crate) use sliding::{codes_and_zero, is_depthwise};

/// The first that takes a node gets it, so special cases come first.
const KERNELS: &[Rule<Cpu>] = &[
    expansion::select,
    sliding::select_depthwise,
    sliding::select_grouped,
    winograd::select,
    gemm::select_integer,
    dots::select,
    gemm::select_float,
    blockwise::select,
    sliding::select_pool,
    attention::select,
    rows::select,
    reduce::select,
    forest::select,
    suppress::select,
    interpolate::select,
];

/// For the nodes that none of those has fused.
const REMAINING_KERNELS: &[Rule<Cpu>] =
    &[scatter::select, sort::select, cumulate::select, pointwise::select, transpose::select];

pub(crate) struct Cpu {
    target: &'static CpuTarget,
    allows_winograd: bool,
    /// The values in which Winograd's rounding error would show.
    sensitive: OnceCell<HashSet<ValueId>>,
}

impl Cpu {
    pub fn new(target: &'static CpuTarget, allows_winograd: bool) -> Self {
        Self { target, allows_winograd, sensitive: OnceCell::new() }
    }
}

/// A choice whose kernel another may still take in.
struct Selected<'g, K> {
    kernel: K,
    fusion: Fusion,
    /// Without the side inputs of `fusion`.
    inputs: Vec<Input<'g>>,
    flushes_subnormals: bool,
}

impl<'g, K: VectorKernel + 'static> Selected<'g, K> {
    fn choice(self, c: &Candidate<'_, 'g>) -> Choice<'g> {
        let Self { kernel, fusion, inputs, flushes_subnormals } = self;
        c.choose(fusion, Code::Vector { kernel: Box::new(kernel), flushes_subnormals }, inputs)
    }
}

impl KernelBackend for Cpu {
    fn select<'g>(&self, candidate: &Candidate<'_, 'g>) -> Selection<'g> {
        first_match(KERNELS, self, candidate)
    }

    fn select_remaining<'g>(&self, candidate: &Candidate<'_, 'g>) -> Selection<'g> {
        first_match(REMAINING_KERNELS, self, candidate)
    }

    fn default_reason(&self) -> &'static str {
        "the CPU has no kernel for this operation"
    }

    fn is_gpu(&self) -> bool {
        false
    }

    fn copy<'g>(&self, graph: &Graph, value: ValueId) -> Call<'g> {
        scatter::copy(graph, value)
    }
}
