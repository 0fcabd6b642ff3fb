//! Attention for one query, as in decoding. The lanes run along each key and value of the cache.

use super::{Attention, KEY_BLOCK, Matrix, Operands, weight};
use crate::cpu::frame::Mask;
use crate::cpu::{Frame, Memory};
use crate::mlir::{Index, Number};

/// Independent sums hide the latency of each.
const VECTORS: usize = 4;

pub(super) struct Query<'a, 'c> {
    kernel: &'a Attention,
    frame: &'a Frame<'c>,
    operands: &'a Operands<'c>,
    /// One for each key of a block.
    scores: Memory<'c>,
    /// The weighted sum of the values so far.
    mixed: Memory<'c>,
}

impl<'a, 'c> Query<'a, 'c> {
    pub fn new(kernel: &'a Attention, frame: &'a Frame<'c>, operands: &'a Operands<'c>) -> Self {
        let mixed = frame.scratch(kernel.value_size.next_multiple_of(frame.lanes));
        Self { kernel, frame, operands, scores: frame.scratch(KEY_BLOCK), mixed }
    }

    pub fn emit(&self, query: Index<'c>) {
        let (kernel, frame, e) = (self.kernel, self.frame, self.frame.e);
        e.each((0, kernel.value_size), frame.lanes, |at| self.mixed.store(at, frame.splat(0.0)));
        let start = vec![frame.splat(f64::NEG_INFINITY), frame.splat(0.0)];
        let state = e.fold((0, &kernel.keys), KEY_BLOCK, start, |first_key, state| {
            let count = (e.index(&kernel.keys) - first_key).min(KEY_BLOCK);
            self.multiply(query, first_key, count);
            let greatest = self.score(query, first_key, count, state[0]);
            let decay = weight(state[0], greatest);
            let total = self.weigh(count, greatest, state[1] * decay);
            self.mix(first_key, count, kernel.usable(decay));
            vec![greatest, total]
        });
        let (scale, result) = (
            kernel.normaliser(frame, state[1].lane_sum().spread(frame.lanes)),
            &self.operands.result,
        );
        frame.each_vector(e.index(kernel.value_size), |at, mask| {
            result.memory.store_masked(result.at(query, at), mask, self.mixed.load(at) * scale)
        });
    }

    /// Writes the products of the query with `count` keys.
    fn multiply(&self, query: Index<'c>, first_key: Index<'c>, count: Index<'c>) {
        let (frame, e, Operands { q, k, .. }) = (self.frame, self.frame.e, self.operands);
        e.each((0, count), 1, |key| {
            let size = e.index(self.kernel.key_size);
            let sum = frame.fold_runs(size, 1, vec![frame.splat(0.0)], |at, _, mask, sum| {
                vec![q.run(query, at, mask).mul_add(k.run(first_key + key, at, mask), sum[0])]
            });
            self.scores.store(key, sum[0].lane_sum());
        });
    }

    /// Makes scores of the products, and returns the greatest of them and of `greatest`. Lanes
    /// past the last key get a score that has no weight.
    fn score(
        &self,
        query: Index<'c>,
        first_key: Index<'c>,
        count: Index<'c>,
        greatest: Number<'c>,
    ) -> Number<'c> {
        let (frame, scale) = (self.frame, self.kernel.scale);
        let greatest = frame.fold_runs(count, 1, vec![greatest], |key, _, lanes, greatest| {
            let [mask, flags] = [&self.operands.mask, &self.operands.flags].map(|matrix| {
                matrix.as_ref().map(|matrix| matrix.run(query, first_key + key, lanes))
            });
            let product = self.scores.load_masked(key, lanes);
            let product = flags.map_or(product, |flags| frame.splat(0.0).unless(flags, product));
            let score = mask.map_or_else(|| product * scale, |mask| product.mul_add(scale, mask));
            let score =
                lanes.map_or(score, |lanes| frame.splat(f64::NEG_INFINITY).unless(lanes, score));
            self.scores.store(key, score);
            vec![greatest[0].at_least(score)]
        });
        greatest[0].greatest_lane().spread(frame.lanes)
    }

    /// Makes weights of the scores, and adds them to the lanes of `total`.
    fn weigh(&self, count: Index<'c>, greatest: Number<'c>, total: Number<'c>) -> Number<'c> {
        self.frame.e.fold((0, count), self.frame.lanes, vec![total], |key, total| {
            let weights = weight(self.scores.load(key), greatest);
            self.scores.store(key, self.kernel.usable(weights));
            vec![total[0] + weights]
        })[0]
    }

    /// Adds the values of `count` keys, by their weights, to the decayed sum of the earlier ones.
    fn mix(&self, first_key: Index<'c>, count: Index<'c>, decay: Number<'c>) {
        let (frame, e, values) = (self.frame, self.frame.e, &self.operands.v);
        frame.fold_runs(
            e.index(self.kernel.value_size),
            VECTORS,
            Vec::new(),
            |at, vectors, mask, nothing| {
                let columns: Vec<_> =
                    (0..vectors).map(|vector| at + vector * frame.lanes).collect();
                let so_far =
                    columns.iter().map(|&column| self.mixed.load(column) * decay).collect();
                let sums = e.fold((0, count), 1, so_far, |key, sums| {
                    let weight = self.scores.load_spread(key);
                    let add = |(&column, sum)| {
                        weight.mul_add(values.run(first_key + key, column, mask), sum)
                    };
                    columns.iter().zip(sums).map(add).collect()
                });
                columns.iter().zip(sums).for_each(|(&column, sum)| self.mixed.store(column, sum));
                nothing
            },
        );
    }
}

impl<'c> Matrix<'c> {
    /// A vector of one row, whose columns are neighbours or all the same element.
    fn run(&self, row: Index<'c>, column: Index<'c>, mask: Mask<'c>) -> Number<'c> {
        match self.column_stride.as_constant() {
            Some(0) => self.memory.load_spread(self.at(row, column)),
            _ => self.memory.load_masked(self.at(row, column), mask),
        }
    }
}
