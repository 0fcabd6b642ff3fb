//! Kernels for GPUs. They use no subgroups and no shared memory, so one form serves every device.

mod product;

pub(crate) use product::Product;

/// Every Vulkan device takes this many, and they fill a subgroup of any size.
pub(crate) const WORKGROUP_THREADS: usize = 64;

/// The widest load of a GPU, in `f32`.
pub(crate) const VECTOR_LANES: usize = 4;
