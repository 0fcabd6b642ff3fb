//! How a kernel's work is split over threads.
//!
//! Each thread gets one stretch of the work, so that it reads memory in order and can fetch ahead.
//! A stretch is handed out in rounds that shrink, so that a thread that is early takes over the end of
//! another's.

use super::{Frame, VectorKernel};
use crate::mlir::{Index, IntoIndex};

/// A lesser cost does not pay for another thread.
const LEAST_COST: usize = 8 << 10;

/// Each round takes three quarters of what is left of a stretch.
const COARSE_ROUNDS: usize = 3;

/// Each takes half.
const FINE_ROUNDS: usize = 6;

pub(crate) type Range<'c> = (Index<'c>, Index<'c>);

/// The stretches and the rounds of a kernel.
pub(crate) fn grid<'c>(kernel: &dyn VectorKernel, threads: Index<'c>) -> [Index<'c>; 2] {
    let (e, most) = (threads.e, kernel.most_threads());
    let useful = most.iter().fold(kernel.cost(e) / LEAST_COST, Index::min);
    if useful.as_constant().is_some_and(|useful| useful <= 1) {
        return [e.index(1); 2];
    }
    let stretches = useful.min(threads).max(1);
    let rounds = match most {
        Some(_) => 1,
        None if kernel.splits_finely() => FINE_ROUNDS,
        None => COARSE_ROUNDS,
    };
    [stretches, (stretches - 1).min(1) * (rounds - 1) + 1]
}

impl<'c> Frame<'c> {
    pub fn threads(&self) -> Index<'c> {
        self.grid[0]
    }

    /// This workgroup's part of `0..units`.
    pub fn part(&self, units: impl IntoIndex<'c>) -> Range<'c> {
        let (units, [stretch, round], [stretches, rounds]) =
            (self.e.index(units), self.workgroup, self.grid);
        let (start, end) = (units.cut(stretch, stretches), units.cut(stretch + 1, stretches));
        let halvings = if self.splits_finely { 1 } else { 2 };
        let rest = (end - start).halved(round * halvings);
        (end - rest, end - rest.halved(halvings) * (rounds - round - 1).min(1))
    }

    /// [`Self::part`] of two nested loops, as [`each_nested`] covers it.
    pub fn nested_part(
        &self,
        outer: impl IntoIndex<'c>,
        inner: impl IntoIndex<'c>,
        body: impl FnOnce(Index<'c>, Range<'c>),
    ) {
        let inner = self.e.index(inner);
        each_nested(self.part(inner * outer), inner, body);
    }

    /// Into how many blocks of at most `most` to cut `tiles`, if each block makes `units` units of
    /// work. Few units must come out even among the threads.
    pub fn blocks(
        &self,
        tiles: Index<'c>,
        most: impl IntoIndex<'c>,
        units: Index<'c>,
    ) -> Index<'c> {
        const ENOUGH_UNITS: usize = 8;
        let (least, threads) = (tiles.div_ceil(most), self.threads());
        let is_few = (threads * ENOUGH_UNITS - least * units).max(0).min(1);
        let multiple = (least * units % threads).min(is_few) * (threads - 1) + 1;
        (least.div_ceil(multiple) * multiple).min(tiles)
    }
}

/// Covers a range of the rounds of two nested loops. `body` gets a position of the outer one, and a range of
/// the inner one.
pub(crate) fn each_nested<'c>(
    (start, end): Range<'c>,
    inner: Index<'c>,
    body: impl FnOnce(Index<'c>, Range<'c>),
) {
    let outer_end = end.div_ceil(inner.max(1)) * (end - start).min(1);
    inner.e.each((start / inner.max(1), outer_end), 1, |position| {
        let passed = position * inner;
        body(position, ((start - passed).max(0), (end - passed).min(inner)))
    });
}
