//! The softmax of some queries over keys that come in blocks.

use knok_run_ir::AttentionGuard;

use super::{Attention, Operands};
use crate::kernel::{Frame, Memory};
use crate::mlir::{Index, Number, exp_of_nonpositive};

/// A query of some head.
pub(super) type Query<'a, 'c> = (&'a Operands<'c>, Index<'c>);

/// Each query that is under way has a slot.
pub(super) struct Running<'a, 'c> {
    pub kernel: &'a Attention,
    pub frame: &'a Frame<'c>,
    /// A row for each query of one tile: first its products with a block of keys, then their weights.
    scores: Memory<'c>,
    /// A vector for each slot: the greatest score so far in every lane, and the weights' sum over all.
    greatest: Memory<'c>,
    totals: Memory<'c>,
    /// For each slot, the weighted sum of the values so far.
    mixed: Memory<'c>,
}

/// What is taken off the scores. While every key is masked out, the greatest score itself would give NaN.
fn shift_for(greatest: Number) -> Number {
    greatest.unless(greatest.equals(f64::NEG_INFINITY), 0.0)
}

impl<'a, 'c> Running<'a, 'c> {
    pub fn new(kernel: &'a Attention, frame: &'a Frame<'c>) -> Self {
        let slots = |length: usize| frame.scratch(kernel.query_block * length);
        Self {
            kernel,
            frame,
            scores: frame.scratch(kernel.tile.rows * kernel.key_block),
            greatest: slots(frame.lanes),
            totals: slots(frame.lanes),
            mixed: slots(kernel.padded_value_size()),
        }
    }

    pub fn clear(&self, slot: Index<'c>) {
        let (frame, size) = (self.frame, self.kernel.padded_value_size());
        self.greatest.store(slot * frame.lanes, frame.splat(f64::NEG_INFINITY));
        self.totals.store(slot * frame.lanes, frame.splat(0.0));
        frame.e.each((0, size), frame.lanes, |at| self.set_mixed(slot, at, frame.splat(0.0)));
    }

    pub fn set_product(&self, row: usize, key: Index<'c>, product: Number<'c>) {
        self.scores.store(key + row * self.kernel.key_block, product);
    }

    pub fn weight(&self, row: usize, key: Index<'c>) -> Number<'c> {
        self.scores.load_spread(key + row * self.kernel.key_block)
    }

    pub fn mixed(&self, slot: Index<'c>, column: Index<'c>) -> Number<'c> {
        self.mixed.load(slot * self.kernel.padded_value_size() + column)
    }

    pub fn set_mixed(&self, slot: Index<'c>, column: Index<'c>, sum: Number<'c>) {
        self.mixed.store(slot * self.kernel.padded_value_size() + column, sum);
    }

    /// Makes weights of the products of `queries`, whose slots start at `slot`, with `count` keys.
    /// Returns what the earlier sums of each must be multiplied by.
    pub fn weigh(
        &self,
        queries: &[Query<'_, 'c>],
        slot: Index<'c>,
        (first_key, count): (Index<'c>, Index<'c>),
    ) -> Vec<Number<'c>> {
        let (e, lanes) = (self.frame.e, self.frame.lanes);
        let places: Vec<_> = (0..queries.len()).map(|row| (slot + row) * lanes).collect();
        let old: Vec<_> = places.iter().map(|&at| self.greatest.load(at)).collect();
        let new = self.score(queries, (first_key, count), old.clone());
        let (mut shifts, mut decays, mut totals) = (Vec::new(), Vec::new(), Vec::new());
        for ((old, new), &at) in old.into_iter().zip(new).zip(&places) {
            let greatest = new.greatest_lane().spread(lanes);
            let shift = shift_for(greatest);
            let decay = exp_of_nonpositive(old - shift);
            self.greatest.store(at, greatest);
            shifts.push(shift);
            totals.push(self.totals.load(at) * decay);
            decays.push(self.usable(decay));
        }
        let totals = e.fold((0, count), lanes, totals, |key, totals| {
            let add = |(row, total): (usize, Number<'c>)| {
                let at = key + row * self.kernel.key_block;
                let weight = exp_of_nonpositive(self.scores.load(at) - shifts[row]);
                self.scores.store(at, self.usable(weight));
                total + weight
            };
            totals.into_iter().enumerate().map(add).collect()
        });
        places.into_iter().zip(totals).for_each(|(at, total)| self.totals.store(at, total));
        decays
    }

    /// Makes scores of the products, and returns `greatest` with them in its lanes. Lanes past the
    /// last key get a score that has no weight.
    fn score(
        &self,
        queries: &[Query<'_, 'c>],
        (first_key, count): (Index<'c>, Index<'c>),
        greatest: Vec<Number<'c>>,
    ) -> Vec<Number<'c>> {
        let (frame, scale) = (self.frame, self.kernel.scale);
        frame.fold_runs(count, 1, greatest, |key, _, lanes, greatest| {
            let score = |(row, greatest): (usize, Number<'c>)| {
                let (operands, query) = queries[row];
                let [mask, flags] = [&operands.mask, &operands.flags].map(|matrix| {
                    matrix.as_ref().map(|matrix| matrix.run(query, first_key + key, lanes))
                });
                let at = key + row * self.kernel.key_block;
                let product = self.scores.load(at);
                let product =
                    flags.map_or(product, |flags| frame.splat(0.0).unless(flags, product));
                let score =
                    mask.map_or_else(|| product * scale, |mask| product.mul_add(scale, mask));
                let score = lanes
                    .map_or(score, |lanes| frame.splat(f64::NEG_INFINITY).unless(lanes, score));
                self.scores.store(at, score);
                greatest.at_least(score)
            };
            greatest.into_iter().enumerate().map(score).collect()
        })
    }

    /// A weight as it multiplies the values. The total keeps a NaN, and so tells of it at the end.
    fn usable(&self, weight: Number<'c>) -> Number<'c> {
        if self.kernel.guard == AttentionGuard::NanWeights {
            weight.unless(weight.is_nan(), 0.0)
        } else {
            weight
        }
    }

    pub fn finish(&self, operands: &Operands<'c>, query: Index<'c>, slot: Index<'c>) {
        let (kernel, frame, e, result) = (self.kernel, self.frame, self.frame.e, &operands.result);
        let total = self.totals.load(slot * frame.lanes).lane_sum().spread(frame.lanes);
        let is_zero = match kernel.guard {
            // With no keys at all the result is an empty sum, and not zero divided by zero.
            AttentionGuard::None => {
                frame.first_lanes((e.index(1) - &kernel.keys).max(0) * frame.lanes)
            }
            AttentionGuard::MaskedRows => total.equals(0.0),
            AttentionGuard::NanWeights => total.is_nan() | total.equals(0.0),
        };
        let scale = (frame.splat(1.0) / total).unless(is_zero, 0.0);
        frame.each_vector(e.index(kernel.value_size), |at, mask| {
            let mean = self.mixed(slot, at) * scale;
            let mean = if kernel.guard == AttentionGuard::MaskedRows {
                mean.unless(is_zero, 0.0)
            } else {
                mean
            };
            result.memory.store_masked(result.at(query, at), mask, mean)
        });
    }

    /// Writes the state of `slot` at `start` in the kernel's result: the maximum, the totals, and the sums.
    pub fn save(&self, slot: Index<'c>, start: Index<'c>) {
        let Frame { e, output, lanes, .. } = *self.frame;
        output.store(start, self.greatest.load(slot * lanes));
        output.store(start + lanes, self.totals.load(slot * lanes));
        e.each((0, self.kernel.padded_value_size()), lanes, |at| {
            output.store(start + at + 2 * lanes, self.mixed(slot, at))
        });
    }

    /// Adds the keys of a [saved](Self::save) state to those of `slot`.
    pub fn merge(&self, slot: Index<'c>, saved: Memory<'c>, start: Index<'c>) {
        let (e, lanes, place) = (self.frame.e, self.frame.lanes, slot * self.frame.lanes);
        let maxima = [self.greatest.load(place), saved.load(start)];
        let greatest = maxima[0].at_least(maxima[1]);
        let [own, other] = maxima.map(|maximum| exp_of_nonpositive(maximum - shift_for(greatest)));
        self.greatest.store(place, greatest);
        self.totals.store(place, self.totals.load(place) * own + saved.load(start + lanes) * other);
        let [own, other] = [own, other].map(|decay| self.usable(decay));
        e.each((0, self.kernel.padded_value_size()), lanes, |at| {
            self.set_mixed(
                slot,
                at,
                saved.load(start + at + 2 * lanes).mul_add(other, self.mixed(slot, at) * own),
            )
        });
    }
}
