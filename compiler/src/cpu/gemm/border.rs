//! The padding of a convolution, with no padded copy: a tap outside the input reads a pixel of filler.

use knok_run_ir::{Dim, Graph, Tensor, WindowAxis};

use crate::kernel::Input;
use crate::kernel::view::Axes;
use crate::mlir::{Index, Number};

/// With fewer 32-bit words in a pixel, the test for each tap costs more than a padded copy.
const LEAST_WORDS: usize = 16;

/// One padded axis of the input.
#[derive(Clone, Debug)]
pub(super) struct Border {
    /// Among the spatial axes.
    axis: usize,
    size: Dim,
    before: Dim,
    stride: Dim,
    dilation: Dim,
}

/// Whether a convolution with so many `words` in a pixel of one group reads its input as it is.
pub(super) fn needs_no_copy(words: usize, window: &[WindowAxis]) -> bool {
    words >= LEAST_WORDS && window.iter().any(WindowAxis::is_padded)
}

/// The input that stands for each pixel of the padding.
pub(super) fn filler<'g>(graph: &Graph, pixel: Tensor) -> Input<'g> {
    let (recipe, form) = (format!("filler {pixel:?}"), (pixel.ty(), None));
    Input::prepacked(graph, &[], &recipe, form, move || pixel.clone())
}

impl Border {
    pub fn all(sizes: &[Dim], window: &[WindowAxis]) -> Vec<Self> {
        let padded = window.iter().zip(sizes).enumerate().filter(|(_, (own, _))| own.is_padded());
        let border = |(axis, (own, size)): (usize, (&WindowAxis, &Dim))| Self {
            axis,
            size: size.clone(),
            before: own.before.clone(),
            stride: own.stride.into(),
            dilation: own.dilation.into(),
        };
        padded.map(border).collect()
    }

    pub fn sizes_mut(&mut self) -> [&mut Dim; 4] {
        [&mut self.size, &mut self.before, &mut self.stride, &mut self.dilation]
    }

    /// Where the window of `row` starts. `rows` has the batch and then each spatial axis.
    pub fn origin<'c>(&self, rows: &Axes, row: Index<'c>) -> Index<'c> {
        rows.positions(row)[self.axis + 1] * &self.stride - &self.before
    }

    /// `taps` starts with each spatial axis.
    pub fn contains<'c>(&self, origin: Index<'c>, taps: &Axes, tap: Index<'c>) -> Number<'c> {
        (origin + taps.positions(tap)[self.axis] * &self.dilation).is_below(&self.size)
    }
}
