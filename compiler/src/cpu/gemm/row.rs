//! The product of a single row, as in decoding. It takes as long as the weights take to arrive, so
//! they are read once, in order, and in the form in which they are stored.

use super::block::Block;
use super::weights::Storage;
use crate::mlir::{Index, Number};

/// The CPU's own prefetching stops at each page.
const PREFETCH_BYTES: usize = 4096;

/// Steps of the depth that are written out. Even and odd ones have sums of their own.
const UNROLL: usize = 4;

impl<'c> Block<'_, 'c> {
    pub fn single_row(&self, strip: Index<'c>) {
        let (gemm, frame, e) = (self.gemm, self.frame, self.frame.e);
        let (tile, depth) = (gemm.schedule.tile, e.index(&gemm.packing().depth));
        let (row, start) = (self.row_start(self.rows.0, strip), self.pass_start(strip, e.index(0)));
        let zeros = vec![self.zero(); tile.vectors];
        let sums = match gemm.storage {
            Storage::Floats(_) | Storage::Integers => self.plain_row(row, start, depth, zeros),
            Storage::Codes(codes) => e.fold((0, depth / codes.block), 1, zeros, |block, sums| {
                let length = codes.words_in_a_block() * tile.width();
                self.fetch_ahead(start + block * length, length);
                codes.add_block(
                    frame,
                    tile,
                    row + block * codes.block,
                    start + block * length,
                    sums,
                )
            }),
        };
        for (vector, sum) in sums.into_iter().enumerate() {
            self.spill.store(e.index(vector * tile.lanes), sum);
        }
    }

    fn plain_row(
        &self,
        row: Index<'c>,
        start: Index<'c>,
        depth: Index<'c>,
        zeros: Vec<Number<'c>>,
    ) -> Vec<Number<'c>> {
        let (frame, e, tile) = (self.frame, self.frame.e, self.gemm.schedule.tile);
        let step = |k: Index<'c>, sums: &mut [Number<'c>]| {
            let factor = frame.inputs[0].load_word_spread(row + k);
            for (vector, sum) in sums.iter_mut().enumerate() {
                let weights = frame.inputs[1].load(start + k * tile.width() + vector * tile.lanes);
                *sum = sum.add_product(factor, weights.convert(sum.element));
            }
        };
        let unrolled_end = depth - depth % UNROLL;
        let sums = e.fold((0, unrolled_end), UNROLL, zeros.repeat(2), |k, mut sums| {
            self.fetch_ahead(start + k * tile.width(), UNROLL * tile.width());
            for offset in 0..UNROLL {
                step(k + offset, &mut sums[offset % 2 * tile.vectors..][..tile.vectors]);
            }
            sums
        });
        let (even, odd) = sums.split_at(tile.vectors);
        let sums = even.iter().zip(odd).map(|(&even, &odd)| even + odd).collect();
        e.fold((unrolled_end, depth), 1, sums, |k, mut sums| {
            step(k, &mut sums);
            sums
        })
    }

    /// Asks for the `length` weights that follow those at `at` by a fixed distance.
    fn fetch_ahead(&self, at: Index<'c>, length: usize) {
        let bytes = self.gemm.storage.element().bytes();
        self.frame.inputs[1].prefetch_run(at + PREFETCH_BYTES / bytes, length);
    }
}
