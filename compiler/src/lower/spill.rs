//! The buffer for the sizes that a GPU kernel's push constants have no room for.

use knok_run_ir::{Dim, TensorType};

use super::Lowering;
use crate::kernel::{Memory, Output, ScalarKernel};
use crate::mlir::{Index, MOST_PASSED_SIZES, Value};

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
    /// Nothing if there are no `sizes`.
    pub(super) fn spilled(&mut self, sizes: &[Dim]) -> Option<Value<'c>> {
        let ty = TensorType::new(self.e.size_word(), [sizes.len()]);
        sizes.chunks(MOST_PASSED_SIZES).enumerate().fold(None, |so_far, (number, sizes)| {
            let kernel = StoreSizes { first: number * MOST_PASSED_SIZES, sizes: sizes.to_vec() };
            let inputs = Vec::from_iter(so_far.map(|tensor| (tensor, ty.clone())));
            Some(self.scalar_kernel(&kernel, inputs, &ty))
        })
    }
}
