//! The padding of a convolution, with no padded copy: a tap outside the input reads a pixel of filler.

use knok_run_ir::{Dim, ElementType, Graph, Tensor, WindowAxis};

use super::Gemm;
use crate::kernel::Input;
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
}

/// The windows of the rows of one tile.
pub(super) struct Windows<'a, 'c> {
    gemm: &'a Gemm,
    /// For each row, where its window starts along each border.
    origins: Vec<Vec<Index<'c>>>,
    /// Whether none of them has any padding. Nothing if there are no borders.
    is_interior: Option<Number<'c>>,
}

impl<'a, 'c> Windows<'a, 'c> {
    pub fn new(gemm: &'a Gemm, rows: &[Index<'c>]) -> Self {
        let origins = |&row: &Index<'c>| {
            // The first axis is the batch.
            let position = |axis: usize| gemm.row_starts.positions(row)[axis + 1];
            Vec::from_iter(
                gemm.borders.iter().map(|own| position(own.axis) * &own.stride - &own.before),
            )
        };
        let (e, origins) = (rows[0].e, rows.iter().map(origins).collect());
        let windows = Self { gemm, origins, is_interior: None };
        let first = windows.tests(|_| e.index(0));
        let last = windows.tests(|axis| e.index(&gemm.taps.0[axis].0) - 1);
        Self {
            is_interior: first.into_iter().chain(last).reduce(|all, next| all & next),
            ..windows
        }
    }

    /// For each row, whether `tap` lies in the input. Empty if there are no borders.
    pub fn inside(&self, tap: Index<'c>) -> Vec<Number<'c>> {
        let Some(is_interior) = self.is_interior else { return Vec::new() };
        let [no, yes] = [0.0, 1.0].map(|flag| tap.e.splat(flag, ElementType::Bool, 1));
        tap.e.fold_if(is_interior.equals(no), vec![yes; self.origins.len()], |_| {
            self.tests(|axis| self.gemm.taps.positions(tap)[axis])
        })
    }

    /// `tap` gives its position along a spatial axis of the window.
    fn tests(&self, tap: impl Fn(usize) -> Index<'c>) -> Vec<Number<'c>> {
        let test = |(border, &origin): (&Border, &Index<'c>)| {
            (origin + tap(border.axis) * &border.dilation).is_below(&border.size)
        };
        let all = |origins| {
            self.gemm.borders.iter().zip(origins).map(test).reduce(|all, next| all & next)
        };
        self.origins.iter().filter_map(all).collect()
    }
}
