//! Kernels for GPUs. They use no subgroups and no shared memory, so one form serves every device.

mod gemm;
mod window;

use knok_run_ir::{Dim, WindowAxis};

use crate::mlir::{Index, Number};
use crate::plan::{Candidate, KernelBackend, Rule, Selection, first_match};
use crate::scalar;

/// The first that takes a node gets it.
const KERNELS: &[Rule<Gpu>] = &[gemm::select, window::select];

/// For the nodes that none of those has fused.
const REMAINING_KERNELS: &[Rule<Gpu>] = &[scalar::select];

pub(crate) struct Gpu;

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

/// Every Vulkan device takes this many, and they fill a subgroup of any size.
pub(crate) const WORKGROUP_THREADS: usize = 64;

/// The widest load of a GPU, in `f32`.
pub(crate) const VECTOR_LANES: usize = 4;

/// How many threads share a long reduction, or the check of a large tensor.
pub(crate) const SHARES: usize = 256;

/// What `tap` of the window at `position` reads along an axis of `size`. If that may be padding, the
/// nearest place stands in, and `is_inside` gains the condition that it is not.
fn tap_place<'c>(
    window: &WindowAxis,
    [position, tap]: [Index<'c>; 2],
    size: &Dim,
    is_inside: &mut Option<Number<'c>>,
) -> Index<'c> {
    let place = position * window.stride + tap * window.dilation - &window.before;
    if !window.is_padded() {
        return place;
    }
    let fits = place.is_below(size);
    *is_inside = Some(is_inside.map_or(fits, |so_far| fits & so_far));
    place.min(&(size - 1)).max(0)
}
