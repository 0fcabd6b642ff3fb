//! Attention in one kernel, with the scores never leaving the stack.
//!
//! A workgroup takes one head and as many queries as a tile is wide, one in each lane. Keys and
//! values then enter both products as broadcasts, so neither is packed and any strides will do, and
//! the softmax needs no sum across lanes. Keys are taken in blocks under a running maximum, so the
//! scratch does not grow with the length.

use knok_run_ir::{Dim, element_count};
use knok_run_runtime::{CpuTarget, MAX_SCRATCH_BYTES};

use super::tile::Tile;
use super::view::{Axes, View};
use super::{Frame, Kernel, Memory, schedule};
use crate::mlir::{Index, Number, exp_of_nonpositive};

const QUERY_VECTORS: usize = 2;
const KEY_BLOCK: usize = 240;

/// The scratch grows with the head sizes, so those must be constants, and not too large.
pub(super) fn fits_scratch(q: &[Dim], v: &[Dim], cpu: &CpuTarget) -> bool {
    let rows = &q[q.len() - 1] + &v[v.len() - 1] + KEY_BLOCK;
    let constant = q[q.len() - 1].as_usize().is_some();
    constant
        && rows.as_usize().is_some_and(|rows| {
            rows * QUERY_VECTORS * cpu.lanes * size_of::<f32>() <= MAX_SCRATCH_BYTES / 2
        })
}

/// A batch of matrices inside some buffer.
#[derive(Debug)]
struct Matrices {
    start: Dim,
    heads: Axes,
    row_stride: Dim,
    column_stride: Dim,
}

#[derive(Debug)]
pub(crate) struct Attention {
    heads: Dim,
    queries: Dim,
    keys: Dim,
    key_size: usize,
    value_size: usize,
    scale: f64,
    /// Queries, keys, values, the mask if there is one, and the result.
    operands: Vec<Matrices>,
    score_tile: Tile,
    value_tile: Tile,
}

impl Attention {
    pub fn new([q, k, v]: [&[Dim]; 3], views: &[View], scale: f64, cpu: &CpuTarget) -> Self {
        let (row, column) = (q.len() - 2, q.len() - 1);
        let matrices = |view: &View| Matrices {
            start: view.start.clone(),
            heads: Axes::merged(q[..row].iter().cloned().zip(view.strides.iter().cloned())),
            row_stride: view.strides[row].clone(),
            column_stride: view.strides[column].clone(),
        };
        let tile = |rows: &Dim| {
            schedule::tile(
                rows,
                &(QUERY_VECTORS * cpu.lanes).into(),
                QUERY_VECTORS..=QUERY_VECTORS,
                cpu,
            )
        };
        Self {
            heads: element_count(&q[..row]),
            queries: q[row].clone(),
            keys: k[row].clone(),
            key_size: schedule::estimate(&q[column]),
            value_size: schedule::estimate(&v[column]),
            scale,
            operands: views.iter().map(matrices).collect(),
            score_tile: tile(&k[row].minimum(KEY_BLOCK)),
            value_tile: tile(&v[column]),
        }
    }
}

impl Kernel for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn grid(&self) -> [Dim; 2] {
        [self.queries.ceil_div(self.score_tile.width()), self.heads.clone()]
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, width) = (frame.e, self.score_tile.width());
        let memories = frame.inputs.iter().chain([&frame.output]);
        let mut operands: Vec<_> = self
            .operands
            .iter()
            .zip(memories)
            .map(|(matrices, &memory)| Matrix {
                memory,
                start: matrices.heads.offset(frame.workgroup[1]) + &matrices.start,
                row_stride: e.index(&matrices.row_stride),
                column_stride: e.index(&matrices.column_stride),
            })
            .collect();
        let result = operands.remove(frame.inputs.len());
        let head = Head {
            kernel: self,
            frame,
            operands,
            queries: frame.share(0, width, &self.queries),
            transposed_queries: frame.scratch(self.key_size * width),
            scores: frame.scratch(KEY_BLOCK * width),
            mixed: frame.scratch(self.value_size * width),
        };

        head.transpose_into(
            head.transposed_queries,
            &head.operands[0],
            e.index(0),
            e.index(self.key_size),
        );
        e.each((0, self.value_size * width), frame.lanes, |at| {
            head.mixed.store(at, frame.splat(0.0))
        });
        let start = [
            vec![frame.splat(f64::NEG_INFINITY); QUERY_VECTORS],
            vec![frame.splat(0.0); QUERY_VECTORS],
        ]
        .concat();
        let state = e.fold((0, &self.keys), KEY_BLOCK, start, |first_key, state| {
            head.key_block(first_key, &state)
        });
        head.finish(&state[QUERY_VECTORS..], &result);
    }
}

/// One head's part of an operand.
struct Matrix<'c> {
    memory: Memory<'c>,
    start: Index<'c>,
    row_stride: Index<'c>,
    column_stride: Index<'c>,
}

impl<'c> Matrix<'c> {
    fn at(&self, row: Index<'c>, column: Index<'c>) -> Index<'c> {
        self.start + row * self.row_stride + column * self.column_stride
    }
}

/// The work of one workgroup. In each scratch, a row holds one element for each query.
struct Head<'a, 'c> {
    kernel: &'a Attention,
    frame: &'a Frame<'c>,
    operands: Vec<Matrix<'c>>,
    queries: (Index<'c>, Index<'c>),
    transposed_queries: Memory<'c>,
    scores: Memory<'c>,
    /// The weighted sum of the values so far.
    mixed: Memory<'c>,
}

impl<'c> Head<'_, 'c> {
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
                    source.memory.load_scalar(source.at(query, first_column + column)),
                );
            });
        });
    }

    /// `state` is the greatest score and the sum of weights so far. Returns both with this block.
    fn key_block(&self, first_key: Index<'c>, state: &[Number<'c>]) -> Vec<Number<'c>> {
        let (e, (old_greatest, old_totals)) = (self.frame.e, state.split_at(QUERY_VECTORS));
        let count = (e.index(&self.kernel.keys) - first_key).min(KEY_BLOCK);
        let greatest = self.score(first_key, count, old_greatest);
        // While every key so far is masked out, subtracting the greatest score would give NaN.
        let shifts: Vec<_> = greatest
            .iter()
            .map(|score| score.unless(score.equals(f64::NEG_INFINITY), 0.0))
            .collect();
        let decays: Vec<_> = old_greatest
            .iter()
            .zip(&shifts)
            .map(|(&old, &shift)| exp_of_nonpositive(old - shift))
            .collect();
        let totals = old_totals.iter().zip(&decays).map(|(&total, &decay)| total * decay).collect();
        let totals = e.fold((0, count), 1, totals, |key, mut totals| {
            for (vector, slot) in self.slots(&[key]).into_iter().enumerate() {
                let weight = exp_of_nonpositive(self.scores.load(slot) - shifts[vector]);
                self.scores.store(slot, weight);
                totals[vector] = totals[vector] + weight;
            }
            totals
        });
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
            (self.frame.e, self.kernel.score_tile, &self.operands[1], self.operands.get(3));
        let mask_is_shared = mask.is_some_and(|mask| mask.row_stride.as_constant() == Some(0));
        if let Some(mask) = mask.filter(|_| !mask_is_shared) {
            self.transpose_into(self.scores, mask, first_key, count);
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
            // All are read before any is written, since the last row may repeat.
            let scores: Vec<_> = products.into_iter().enumerate().map(score).collect();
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
        let (e, tile, values) = (self.frame.e, self.kernel.value_tile, &self.operands[2]);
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

    fn finish(&self, totals: &[Number<'c>], result: &Matrix<'c>) {
        let (e, frame) = (self.frame.e, self.frame);
        // With no keys at all the result is an empty sum, and not zero divided by zero.
        let has_keys = frame.first_lanes(e.index(&self.kernel.keys).min(1) * frame.lanes);
        let scales: Vec<_> = totals
            .iter()
            .map(|&total| frame.splat(0.0).unless(has_keys, frame.splat(1.0) / total))
            .collect();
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
