//! Chooses between Winograd and the direct kernel during the call.
//!
//! A small input takes as long as its weights take to fetch, and the transformed ones are larger. A sequence of
//! symbolic length may be a whole recording, or a few steps of a stream.

use knok_run_ir::Dim;
use knok_run_ir::schedule::Schedule;

use super::Winograd;
use crate::cpu::gemm::Gemm;
use crate::kernel::{Frame, Place, VectorKernel};
use crate::mlir::{Emitter, Index};

/// Its inputs are those of `direct`, with the transformed weights after the first.
#[derive(Clone, Debug)]
pub(super) struct BySize {
    pub winograd: Winograd,
    pub direct: Gemm,
    /// A result with fewer is computed directly.
    pub least_pixels: Dim,
}

impl VectorKernel for BySize {
    fn name(&self) -> &'static str {
        "winograd_or_gemm"
    }

    fn needs_much_stack(&self) -> bool {
        true
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        self.winograd.cost(e)
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        self.winograd.generalise(open);
        self.direct.generalise(open);
        open(&mut self.least_pixels);
    }

    fn place(&mut self) -> Option<&mut Place> {
        self.winograd.place()
    }

    fn schedule(&self) -> Option<Schedule> {
        self.winograd.schedule()
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, mut direct, mut own) = (frame.e, self.direct.clone(), frame.clone());
        if let Some(place) = direct.place() {
            place.clone_from(&self.winograd.epilogue.place);
        }
        own.inputs.remove(1);
        let is_small = self.winograd.image.patch_count(e, [1, 1]).is_below(&self.least_pixels);
        e.branch(is_small, || direct.emit(&own), || self.winograd.emit(frame));
    }
}
