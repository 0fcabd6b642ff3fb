//! The inner loop of every matrix product: a tile of sums that stays in registers.

use crate::mlir::{Index, Number};

/// Sums for `rows` rows of `vectors` vectors each, kept row by row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tile {
    pub rows: usize,
    pub vectors: usize,
    pub lanes: usize,
}

impl Tile {
    pub fn width(self) -> usize {
        self.vectors * self.lanes
    }

    pub fn sums(self) -> usize {
        self.rows * self.vectors
    }

    /// The rows from `first` on. Those past the end repeat the last, and so compute what it does.
    pub fn rows_from<'c>(self, first: Index<'c>, end: Index<'c>) -> Vec<Index<'c>> {
        (0..self.rows)
            .map(|row| if row == 0 { first } else { (first + row).min(end - 1) })
            .collect()
    }

    /// Steps of the depth loop that are written out.
    pub fn unroll(depth: Index) -> usize {
        match depth.as_constant() {
            Some(depth) if depth % 4 != 0 && depth % 3 == 0 => 3,
            _ => 4,
        }
    }

    /// Adds `left(row, k) * right(k, column)` to `sums`, for each `k` below `depth`.
    ///
    /// `left` gives one element in every lane. `each_round` is called once in the unrolled loop.
    pub fn accumulate<'c>(
        self,
        sums: Vec<Number<'c>>,
        depth: Index<'c>,
        left: impl Fn(usize, Index<'c>) -> Number<'c>,
        right: impl Fn(Index<'c>, usize) -> Number<'c>,
        each_round: impl FnOnce(Index<'c>),
    ) -> Vec<Number<'c>> {
        let step = |k: Index<'c>, mut sums: Vec<Number<'c>>| {
            let columns: Vec<_> =
                (0..self.vectors).map(|vector| right(k, vector * self.lanes)).collect();
            for (row, sums) in sums.chunks_mut(self.vectors).enumerate() {
                let factor = left(row, k);
                for (sum, &column) in sums.iter_mut().zip(&columns) {
                    *sum = factor.mul_add(column, *sum);
                }
            }
            sums
        };
        let (e, unroll) = (depth.e, Self::unroll(depth));
        let unrolled_end = depth - depth % unroll;
        let sums = e.fold((0, unrolled_end), unroll, sums, |k, sums| {
            each_round(k);
            (0..unroll).fold(sums, |sums, offset| step(k + offset, sums))
        });
        e.fold((unrolled_end, depth), 1, sums, step)
    }
}
