//! GEMV, as in decoding. It is memory-bound, so the weights
//! are read once, in order, and in the form in which they are stored.

use super::block::Block;
use super::weights::Storage;
use crate::mlir::{Index, Number};

/// The CPU's own prefetching stops at each page.
const PREFETCH_BYTES: usize = 4096;

/// Steps of the depth that are unrolled. Even and odd ones have separate accumulators.
const UNROLL: usize = 4;

impl<'c> Block<'_, 'c> {
    pub fn single_row(&self, strip: Index<'c>) {
        let (gemm, frame, e) = (self.gemm, self.frame, self.frame.e);
        let (tile, depth) = (gemm.schedule.tile, e.index(&gemm.packing().depth));
        let (row, start) = (self.row_start(self.rows.0, strip), self.pass_start(strip, e.index(0)));
        let zeros = vec![self.zero(); tile.vectors];
        let accumulators = match gemm.storage {
            Storage::Floats(_) | Storage::Integers => self.plain_row(row, start, depth, zeros),
            Storage::Codes(codes) => {
                e.fold((0, depth / codes.block), 1, zeros, |block, accumulators| {
                    let length = codes.words_in_a_block() * tile.width();
                    self.fetch_ahead(start + block * length, length);
                    codes.add_block(
                        frame,
                        tile,
                        row + block * codes.block,
                        start + block * length,
                        accumulators,
                    )
                })
            }
        };
        for (vector, sum) in accumulators.into_iter().enumerate() {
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
        let step = |k: Index<'c>, accumulators: &mut [Number<'c>]| {
            let factor = frame.inputs[0].load_word_spread(row + k);
            for (vector, sum) in accumulators.iter_mut().enumerate() {
                let weights = frame.inputs[1].load(start + k * tile.width() + vector * tile.lanes);
                *sum = sum.add_product(factor, weights.convert(sum.element));
            }
        };
        let unrolled_end = depth - depth % UNROLL;
        let accumulators =
            e.fold((0, unrolled_end), UNROLL, zeros.repeat(2), |k, mut accumulators| {
                self.fetch_ahead(start + k * tile.width(), UNROLL * tile.width());
                for offset in 0..UNROLL {
                    step(
                        k + offset,
                        &mut accumulators[offset % 2 * tile.vectors..][..tile.vectors],
                    );
                }
                accumulators
            });
        let (even, odd) = accumulators.split_at(tile.vectors);
        let accumulators = even.iter().zip(odd).map(|(&even, &odd)| even + odd).collect();
        e.fold((unrolled_end, depth), 1, accumulators, |k, mut accumulators| {
            step(k, &mut accumulators);
            accumulators
        })
    }

    /// Asks for the `length` weights that follow those at `at` by a fixed distance.
    fn fetch_ahead(&self, at: Index<'c>, length: usize) {
        let bytes = self.gemm.storage.element().bytes();
        self.frame.inputs[1].prefetch_run(at + PREFETCH_BYTES / bytes, length);
    }
}
