//! Which pixel each tap of a window reads. Channels are last.

use knok_run_ir::{Dim, WindowAxis, element_count};

use crate::kernel::view::unflatten;
use crate::mlir::{Emitter, Index, Number};

/// A longer loop over taps is not written out.
const MOST_UNROLLED: usize = 49;

/// With no axes, each row of the result reads the same row of the input.
#[derive(Debug, Default)]
pub(super) struct Taps {
    window: Vec<WindowAxis>,
    /// The input's.
    sides: Vec<Dim>,
}

impl Taps {
    pub fn new(shape: &[Dim], window: &[WindowAxis]) -> Self {
        Self { window: window.to_vec(), sides: shape[1..=window.len()].to_vec() }
    }

    pub fn count(&self) -> Dim {
        element_count(&self.sizes())
    }

    fn sizes(&self) -> Vec<Dim> {
        self.window.iter().map(|axis| axis.size.clone()).collect()
    }

    /// The image of a pixel of the result, and then where its window starts along each axis.
    pub fn origin<'c>(&self, pixel: Index<'c>) -> Vec<Index<'c>> {
        let positions =
            self.window.iter().zip(&self.sides).map(|(axis, side)| axis.positions(side));
        let mut place = unflatten(pixel, &Vec::from_iter([1.into()].into_iter().chain(positions)));
        for (position, axis) in place[1..].iter_mut().zip(&self.window) {
            *position = *position * axis.stride - &axis.before;
        }
        place
    }

    /// The input's pixel under `tap`, and unless there is no padding, whether it exists.
    pub fn pixel<'c>(
        &self,
        origin: &[Index<'c>],
        tap: Index<'c>,
    ) -> (Index<'c>, Option<Number<'c>>) {
        let (mut pixel, mut is_inside) = (origin[0], None);
        for (i, step) in unflatten(tap, &self.sizes()).into_iter().enumerate() {
            let place = origin[1 + i] + step * self.window[i].dilation;
            pixel = pixel * &self.sides[i] + place;
            if self.window[i].is_padded() {
                is_inside = both(is_inside, place.is_below(&self.sides[i]));
            }
        }
        (pixel, is_inside)
    }
}

pub(super) fn both<'c>(first: Option<Number<'c>>, second: Number<'c>) -> Option<Number<'c>> {
    Some(first.map_or(second, |first| first & second))
}

/// What `load` gives for `at`, or `filler` if that `exists` not. The buffer's start then stands in.
pub(super) fn load_if<'c, const N: usize>(
    exists: Option<Number<'c>>,
    at: Index<'c>,
    filler: f64,
    load: impl FnOnce(Index<'c>) -> [Number<'c>; N],
) -> [Number<'c>; N] {
    let Some(exists) = exists else { return load(at) };
    load(at.e.index(0).unless(exists, at)).map(|x| x.like(filler).unless(exists, x))
}

/// A loop that carries one number. A short one is written out, so that its index arithmetic folds.
pub(super) fn accumulate<'c>(
    e: &'c Emitter<'c>,
    count: &Dim,
    start: Number<'c>,
    step: impl Fn(Number<'c>, Index<'c>) -> Number<'c>,
) -> Number<'c> {
    match count.as_usize() {
        Some(count @ ..=MOST_UNROLLED) => (0..count).map(|at| e.index(at)).fold(start, step),
        _ => e.fold((0, count), 1, vec![start], |at, so_far| vec![step(so_far[0], at)])[0],
    }
}
