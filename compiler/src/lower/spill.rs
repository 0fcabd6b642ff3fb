//! The buffer for the sizes that a GPU kernel's push constants have no room for.

use knok_run_ir::{Dim, TensorType};

use super::Lowering;
use crate::kernel::{Memory, Output, ScalarKernel};
use crate::mlir::{Index, Value};

/// Vulkan promises 128 bytes.
const PUSH_CONSTANT_WORDS: usize = 32;

/// Stores its own push constants, from place `first` on.
#[derive(Debug)]
struct StoreSizes {
    first: usize,
    sizes: Vec<Dim>,
}

impl ScalarKernel for StoreSizes {
    fn name(&self) -> &'static str {
        "sizes"
    }

    fn items(&self) -> [Dim; 2] {
        [1.into(), 1.into()]
    }

    fn loop_steps(&self) -> Option<Dim> {
        None
    }

    fn output(&self) -> Output {
        if self.first == 0 { Output::Distinct } else { Output::InPlace }
    }

    fn emit<'c>(&self, buffers: &[Memory<'c>], [Index { e, .. }, _]: [Index<'c>; 2]) {
        for (place, size) in (self.first..).zip(&self.sizes) {
            buffers[0].store(e.index(place), e.index(size).to_i64().convert(e.size_word()));
        }
    }
}

impl<'c> Lowering<'c, '_, '_> {
    /// How many sizes fit the push constants of a kernel with so many `buffers`.
    pub(super) fn most_passed_sizes(&self, buffers: usize) -> usize {
        // Beside plain linalg, IREE passes the offset of each buffer, and of this one, as two words.
        let offsets = if self.has_linalg { 2 * (buffers + 1) } else { 0 };
        PUSH_CONSTANT_WORDS.saturating_sub(offsets)
    }

    /// Nothing if there are no `sizes`.
    pub(super) fn spilled(&mut self, sizes: &[Dim]) -> Option<Value<'c>> {
        let ty = TensorType::new(self.e.size_word(), [sizes.len()]);
        let at_once = self.most_passed_sizes(1);
        sizes.chunks(at_once).enumerate().fold(None, |so_far, (number, sizes)| {
            let kernel = StoreSizes { first: number * at_once, sizes: sizes.to_vec() };
            let inputs = Vec::from_iter(so_far.map(|tensor| (tensor, ty.clone())));
            Some(self.scalar_kernel(&kernel, inputs, &ty))
        })
    }
}
