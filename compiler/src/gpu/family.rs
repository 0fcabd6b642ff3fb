//! The limits and the GEMM tiles of each family of GPUs.

use crate::Machine;
use crate::mlir::QUAD;

#[derive(Debug)]
pub(crate) struct Family {
    /// The most of one workgroup that kernels use.
    pub threads: usize,
    pub shared_bytes: usize,
    /// Fewer workgroups leave cores idle.
    pub wanted_workgroups: usize,
    /// The largest first.
    pub tiles: &'static [Tile],
    /// CUDA has 64-bit indices and IEEE floats. Elsewhere indices have 32 bits, division is approximate,
    /// and the driver's compiler may reorder floats and assume that they are finite.
    pub is_cuda: bool,
    pub has_tensor_cores: bool,
    /// Whether a kernel must use each buffer that it is given.
    pub needs_all_bindings: bool,
}

/// A workgroup's part of a GEMM's result.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tile {
    /// Down and across.
    pub threads: [usize; 2],
    /// One thread's rows, and its quads of columns.
    pub accumulators: [usize; 2],
}

impl Tile {
    pub fn thread_count(self) -> usize {
        self.threads[0] * self.threads[1]
    }

    /// Its rows and columns.
    pub fn sides(self) -> [usize; 2] {
        [self.threads[0] * self.accumulators[0], self.threads[1] * self.accumulators[1] * QUAD]
    }
}

const fn tile(threads: [usize; 2], accumulators: [usize; 2]) -> Tile {
    Tile { threads, accumulators }
}

/// What Vulkan promises.
const PORTABLE: Family = Family {
    threads: 128,
    shared_bytes: 16 << 10,
    wanted_workgroups: 16,
    tiles: &[tile([8, 16], [8, 1]), tile([16, 8], [4, 1]), tile([8, 8], [4, 1])],
    is_cuda: false,
    has_tensor_cores: false,
    needs_all_bindings: false,
};

const APPLE: Family = Family {
    threads: 256,
    shared_bytes: 32 << 10,
    wanted_workgroups: 32,
    tiles: &[tile([16, 16], [4, 1]), tile([16, 8], [4, 1]), tile([8, 8], [4, 1])],
    ..PORTABLE
};

const METAL: Family = Family { needs_all_bindings: true, ..APPLE };

const DESKTOP: Family = Family {
    wanted_workgroups: 96,
    tiles: &[
        tile([16, 16], [8, 2]),
        tile([16, 16], [4, 1]),
        tile([16, 8], [4, 1]),
        tile([8, 8], [4, 1]),
    ],
    ..APPLE
};

const PASCAL: Family = Family { is_cuda: true, ..DESKTOP };

const VOLTA: Family = Family { has_tensor_cores: true, ..PASCAL };

impl Family {
    /// Nothing for a CPU.
    pub fn of(machine: &Machine) -> Option<&'static Self> {
        Some(match machine {
            Machine::Cpu(_) | Machine::Vmvx => return None,
            Machine::Metal => &METAL,
            Machine::Vulkan { architecture: "apple", .. } => &APPLE,
            Machine::KnownVulkan { .. } if !machine.is_mobile() => &DESKTOP,
            Machine::Vulkan { .. } | Machine::KnownVulkan { .. } => &PORTABLE,
            Machine::Cuda(_) if machine.has_tensor_cores() => &VOLTA,
            Machine::Cuda(_) => &PASCAL,
        })
    }
}
