//! The input of a Winograd convolution, seen as an image with a window of two axes.

use knok_run_ir::{Dim, WindowAxis};

use crate::cpu::schedule::{TYPICAL_PICTURE, estimate_with};
use crate::mlir::{Emitter, Index};

#[derive(Clone, Debug)]
pub(super) struct Image {
    /// Batch, height and width.
    pub shape: [Dim; 3],
    pub window: [WindowAxis; 2],
    pub taps: [usize; 2],
    pub channels: usize,
}

impl Image {
    /// Channels are last. A sequence is an image of one row.
    pub fn new(shape: &[Dim], window: &[WindowAxis]) -> Option<Self> {
        let (before, after) = (0.into(), 0.into());
        let single_tap = WindowAxis { size: 1.into(), stride: 1, dilation: 1, before, after };
        let (height, window) = match window {
            [across] => (1.into(), [single_tap, across.clone()]),
            [down, across] => (shape[1].clone(), [down.clone(), across.clone()]),
            _ => return None,
        };
        let [batch, .., width, channels] = shape else { return None };
        Some(Self {
            shape: [batch.clone(), height, width.clone()],
            taps: [window[0].size.as_usize()?, window[1].size.as_usize()?],
            window,
            channels: channels.as_usize()?,
        })
    }

    /// The height and width of the result.
    pub fn sides(&self) -> [Dim; 2] {
        [0, 1].map(|axis| self.window[axis].positions(&self.shape[axis + 1]))
    }

    /// The batch, and the patches of `size` pixels that cover the height and the width of the result.
    pub fn patches(&self, size: [usize; 2]) -> [Dim; 3] {
        let [down, across] = self.sides();
        [self.shape[0].clone(), down.ceil_div(size[0]), across.ceil_div(size[1])]
    }

    pub fn patch_count<'c>(&self, e: &'c Emitter<'c>, size: [usize; 2]) -> Index<'c> {
        self.patches(size).iter().fold(e.index(1), |count, size| count * size)
    }

    pub fn typical_patches(&self, size: [usize; 2]) -> f64 {
        let [batch, sides @ ..] = self.patches(size);
        let [down, across] = sides.map(|side| estimate_with(&side, TYPICAL_PICTURE) as f64);
        estimate_with(&batch, 1) as f64 * down * across
    }

    /// The row and column under the first tap, for a pixel of the result.
    pub fn origin<'c>(&self, place: [Index<'c>; 2]) -> [Index<'c>; 2] {
        [0, 1].map(|axis| place[axis] * self.window[axis].stride - &self.window[axis].before)
    }

    /// Where a pixel starts.
    pub fn at<'c>(&self, image: Index<'c>, [row, column]: [Index<'c>; 2]) -> Index<'c> {
        ((image * &self.shape[1] + row) * &self.shape[2] + column) * self.channels
    }
}
