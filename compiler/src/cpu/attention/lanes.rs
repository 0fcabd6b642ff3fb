//! Attention for many queries, one in each lane.
//!
//! Keys and values enter both products as broadcasts, so any strides will do, and the softmax
//! needs no sum across lanes.

use knok_run_ir::ElementType::F32;

use super::{Attention, KEY_BLOCK, Matrix, Operands, QUERY_VECTORS, weight};
use crate::cpu::{Frame, Memory};
use crate::mlir::{Index, Number};

/// The work of one workgroup. In each scratch, a row holds one element for each query.
pub(super) struct Head<'a, 'c> {
    kernel: &'a Attention,
    frame: &'a Frame<'c>,
    operands: &'a Operands<'c>,
    queries: (Index<'c>, Index<'c>),
    transposed_queries: Memory<'c>,
    scores: Memory<'c>,
    /// One where a product counts, and zero where the score is the mask alone.
    flags: Option<Memory<'c>>,
    /// The weighted sum of the values so far.
    mixed: Memory<'c>,
}

impl<'a, 'c> Head<'a, 'c> {
    pub fn new(
        kernel: &'a Attention,
        frame: &'a Frame<'c>,
        operands: &'a Operands<'c>,
        queries: (Index<'c>, Index<'c>),
    ) -> Self {
        let scratch = |rows: usize| frame.scratch(rows * kernel.score_tile.width());
        Self {
            kernel,
            frame,
            operands,
            queries,
            transposed_queries: scratch(kernel.key_size),
            scores: scratch(KEY_BLOCK),
            flags: operands.flags.as_ref().map(|_| scratch(KEY_BLOCK)),
            mixed: scratch(kernel.value_size),
        }
    }

    pub fn emit(&self) {
        let (kernel, frame, e) = (self.kernel, self.frame, self.frame.e);
        self.transpose_into(
            self.transposed_queries,
            &self.operands.q,
            e.index(0),
            e.index(kernel.key_size),
        );
        e.each((0, kernel.value_size * self.width()), frame.lanes, |at| {
            self.mixed.store(at, frame.splat(0.0))
        });
        let start = [f64::NEG_INFINITY, 0.0].map(|value| vec![frame.splat(value); QUERY_VECTORS]);
        let state = e.fold((0, &kernel.keys), KEY_BLOCK, start.concat(), |first_key, state| {
            self.key_block(first_key, &state)
        });
        self.finish(&state[QUERY_VECTORS..]);
    }

    fn width(&self) -> usize {
        self.kernel.score_tile.width()
    }

    /// Where each vector of some scratch rows is, row by row.
    fn slots(&self, rows: &[Index<'c>]) -> Vec<Index<'c>> {
        let vectors = |&row: &Index<'c>| {
            (0..QUERY_VECTORS).map(move |vector| row * self.width() + vector * self.frame.lanes)
        };
        rows.iter().flat_map(vectors).collect()
    }

    /// Copies `count` columns of the queries' rows. Lanes past the last query repeat it.
    fn transpose_into(
        &self,
        scratch: Memory<'c>,
        source: &Matrix<'c>,
        first_column: Index<'c>,
        count: Index<'c>,
    ) {
        let e = self.frame.e;
        e.each((0, self.width()), 1, |lane| {
            let query = (self.queries.0 + lane).min(self.queries.1 - 1);
            e.each((0, count), 1, |column| {
                scratch.store(
                    column * self.width() + lane,
                    source.memory.load_scalar(source.at(query, first_column + column)).convert(F32),
                );
            });
        });
    }

    /// `state` is the greatest score and the sum of weights so far. Returns both with this block.
    fn key_block(&self, first_key: Index<'c>, state: &[Number<'c>]) -> Vec<Number<'c>> {
        let (e, (old_greatest, old_totals)) = (self.frame.e, state.split_at(QUERY_VECTORS));
        let count = (e.index(&self.kernel.keys) - first_key).min(KEY_BLOCK);
        let greatest = self.score(first_key, count, old_greatest);
        let decays: Vec<_> =
            old_greatest.iter().zip(&greatest).map(|(&old, &new)| weight(old, new)).collect();
        let totals = old_totals.iter().zip(&decays).map(|(&total, &decay)| total * decay).collect();
        let totals = e.fold((0, count), 1, totals, |key, mut totals| {
            for (vector, slot) in self.slots(&[key]).into_iter().enumerate() {
                let weight = weight(self.scores.load(slot), greatest[vector]);
                self.scores.store(slot, self.kernel.usable(weight));
                totals[vector] = totals[vector] + weight;
            }
            totals
        });
        let decays: Vec<_> = decays.into_iter().map(|decay| self.kernel.usable(decay)).collect();
        self.mix(first_key, count, &decays);
        [greatest, totals].concat()
    }

    /// Writes the scores of `count` keys, and returns the greatest of them and of `greatest`.
    fn score(
        &self,
        first_key: Index<'c>,
        count: Index<'c>,
        greatest: &[Number<'c>],
    ) -> Vec<Number<'c>> {
        let (e, tile, keys, mask) =
            (self.frame.e, self.kernel.score_tile, &self.operands.k, self.operands.mask.as_ref());
        let mask_is_shared = mask.is_some_and(|mask| mask.row_stride.as_constant() == Some(0));
        if let Some(mask) = mask.filter(|_| !mask_is_shared) {
            self.transpose_into(self.scores, mask, first_key, count);
        }
        if let Some((scratch, flags)) = self.flags.zip(self.operands.flags.as_ref()) {
            self.transpose_into(scratch, flags, first_key, count);
        }
        e.fold((0, count), tile.rows, greatest.to_vec(), |first, mut greatest| {
            let rows = tile.rows_from(first, count);
            let products = tile.accumulate(
                vec![self.frame.splat(0.0); tile.sums()],
                e.index(self.kernel.key_size),
                |row, k| keys.memory.load_spread(keys.at(first_key + rows[row], k)),
                |k, lane| self.transposed_queries.load(k * tile.width() + lane),
                |_| (),
            );
            let slots = self.slots(&rows);
            let score = |(position, product): (usize, Number<'c>)| match mask {
                None => product * self.kernel.scale,
                Some(_) if !mask_is_shared => {
                    product.mul_add(self.kernel.scale, self.scores.load(slots[position]))
                }
                Some(mask) => {
                    let at = mask.at(e.index(0), first_key + rows[position / QUERY_VECTORS]);
                    product.mul_add(self.kernel.scale, mask.memory.load_spread(at))
                }
            };
            let flagged = |(position, product): (usize, Number<'c>)| {
                let hidden = self.flags.map(|flags| flags.load(slots[position]).equals(0.0));
                (position, hidden.map_or(product, |hidden| product.unless(hidden, 0.0)))
            };
            // All are read before any is written, since the last row may repeat.
            let scores: Vec<_> = products.into_iter().enumerate().map(flagged).map(score).collect();
            for (position, score) in scores.into_iter().enumerate() {
                self.scores.store(slots[position], score);
                greatest[position % QUERY_VECTORS] =
                    greatest[position % QUERY_VECTORS].at_least(score);
            }
            greatest
        })
    }

    /// Adds the values of `count` keys, by their weights, to the decayed sum of the earlier ones.
    fn mix(&self, first_key: Index<'c>, count: Index<'c>, decays: &[Number<'c>]) {
        let (e, tile, values) = (self.frame.e, self.kernel.value_tile, &self.operands.v);
        e.each((0, self.kernel.value_size), tile.rows, |first| {
            let columns = tile.rows_from(first, e.index(self.kernel.value_size));
            let slots = self.slots(&columns);
            let sums = tile.accumulate(
                slots
                    .iter()
                    .zip(decays.iter().cycle())
                    .map(|(&slot, &decay)| self.mixed.load(slot) * decay)
                    .collect(),
                count,
                |column, key| {
                    values.memory.load_spread(values.at(first_key + key, columns[column]))
                },
                |key, lane| self.scores.load(key * tile.width() + lane),
                |_| (),
            );
            for (slot, sum) in slots.into_iter().zip(sums) {
                self.mixed.store(slot, sum);
            }
        });
    }

    fn finish(&self, totals: &[Number<'c>]) {
        let (e, result) = (self.frame.e, &self.operands.result);
        let scales: Vec<_> =
            totals.iter().map(|&total| self.kernel.normaliser(self.frame, total)).collect();
        e.each((0, self.kernel.value_size), 1, |column| {
            for (slot, &scale) in self.slots(&[column]).into_iter().zip(&scales) {
                self.mixed.store(slot, self.mixed.load(slot) * scale);
            }
        });
        e.each(self.queries, 1, |query| {
            e.each((0, self.kernel.value_size), 1, |column| {
                let element =
                    self.mixed.load_scalar(column * self.width() + (query - self.queries.0));
                result.memory.store(result.at(query, column), element);
            });
        });
    }
}
