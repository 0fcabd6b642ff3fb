//! The GEMMs of a Winograd convolution whose weights are transformed in registers.
//!
//! With few patches, transformed weights would take longer to fetch than to multiply. Here a tile is one
//! vector of output channels, for a few patches at some points of one row of the transform.

use knok_run_runtime::CpuTarget;

use super::block::Block;
use super::polynomial::Polynomial;
use crate::kernel::Range;
use crate::mlir::{Index, Number};

/// Along each axis.
pub(super) const TAPS: usize = 3;

/// The patches of a tile.
pub(super) const PATCHES: usize = 4;

/// The input channels of one pass. Their weights stay in the first-level cache for all rows of points.
const PASS_DEPTH: usize = 64;

/// The points of a tile: a whole row if there are registers for it, or else half of one.
pub(super) fn points_together(cpu: &CpuTarget) -> usize {
    let points = Polynomial::FUSED.points();
    if points * PATCHES + 2 * TAPS <= cpu.registers { points } else { points / 2 }
}

/// The work on the weights of one vector of output channels, over some input channels.
struct Pass<'c> {
    /// Where the first tap has input channel zero.
    weights: Index<'c>,
    depth: Range<'c>,
    /// How far ahead the weights of the next pass are.
    ahead: Index<'c>,
    /// Within a row of the products.
    column: Index<'c>,
}

impl<'c> Block<'_, 'c> {
    /// Computes the products of `panel` at all points, `together` points at a time.
    pub(super) fn multiply_taps(&self, panel: Index<'c>, together: usize) {
        let (kernel, e, lanes) = (self.kernel, self.frame.e, self.frame.lanes);
        let (inputs, points) =
            (kernel.image.channels, Vec::from_iter(0..Polynomial::FUSED.points()));
        let last = e.index(&kernel.outputs).div_ceil(lanes) - 1;
        e.each((0, kernel.tile.vectors), 1, |vector| {
            // Vectors that only fill up the panel repeat the last one.
            let number = (panel * kernel.tile.vectors + vector).min(last);
            e.each((0, inputs), PASS_DEPTH, |first| {
                let end = (first + PASS_DEPTH).min(inputs);
                let pass = Pass {
                    weights: number * (TAPS * TAPS * inputs * lanes),
                    depth: (first, end),
                    ahead: (end - first + end / inputs * ((TAPS * TAPS - 1) * inputs)) * lanes,
                    column: vector * lanes,
                };
                e.each((0, self.count), PATCHES, |slot| {
                    let parts = points.iter().flat_map(|&row| {
                        points.chunks(together).map(move |columns| (row, columns))
                    });
                    let count = parts.clone().count();
                    for (part, (row, columns)) in parts.enumerate() {
                        let [from, to] = [part, part + 1].map(|edge| edge * TAPS * TAPS / count);
                        self.add_tile(&pass, slot, (row, columns), from..to);
                    }
                })
            })
        });
    }

    /// Adds to the products of the patches from `slot` on, and prefetches some taps of the next pass.
    fn add_tile(
        &self,
        pass: &Pass<'c>,
        slot: Index<'c>,
        (row, columns): (usize, &[usize]),
        prefetched: std::ops::Range<usize>,
    ) {
        let (kernel, frame, data, products) = (self.kernel, self.frame, self.data, self.products);
        let (transform, weights) = (Polynomial::FUSED, frame.inputs[1]);
        let places = || columns.iter().flat_map(|&own| (0..PATCHES).map(move |patch| (own, patch)));
        let zeros = vec![frame.splat(0.0); columns.len() * PATCHES];
        let sums = frame.e.fold(pass.depth, 1, zeros, |k, sums| {
            let (start, first) = (pass.weights + k * frame.lanes, slot * data.row + k);
            let tap_at = |tap: usize| start + tap * kernel.image.channels * frame.lanes;
            prefetched.for_each(|tap| weights.prefetch(tap_at(tap) + pass.ahead));
            let line: [Number; TAPS] = std::array::from_fn(|across| {
                let taps = std::array::from_fn(|down| weights.load(tap_at(down * TAPS + across)));
                transform.unscaled_at(row, taps)
            });
            let add = |((column, patch), sum): ((usize, usize), Number<'c>)| {
                let at = (row * transform.points() + column) * data.plane + patch * data.row;
                data.memory
                    .load_spread(first + at)
                    .mul_add(transform.unscaled_at(column, line), sum)
            };
            places().zip(sums).map(add).collect()
        });
        let (scales, first) = (transform.scales(), slot * products.row + pass.column);
        let has_earlier = frame.first_lanes(pass.depth.0.min(1) * frame.lanes);
        for ((column, patch), sum) in places().zip(sums) {
            let at = first
                + ((row * transform.points() + column) * products.plane + patch * products.row);
            let so_far = products.memory.load_masked(at, Some(has_earlier));
            products.memory.store(at, sum.mul_add(scales[row] * scales[column], so_far));
        }
    }
}
