//! Attention in one kernel, with the scores never leaving the stack.
//!
//! A workgroup takes one head and some queries. Keys and values are read where they are, so a cache
//! is never packed. They are taken in blocks under a running maximum, so the scratch does not grow
//! with the length.

mod lanes;
mod single;

use knok_run_ir::{Dim, element_count};
use knok_run_runtime::{CpuTarget, MAX_SCRATCH_BYTES};

use super::tile::Tile;
use super::view::{Axes, View};
use super::{Frame, Kernel, Memory, schedule};
use crate::mlir::{Emitter, Index, Number, exp_of_nonpositive};

const QUERY_VECTORS: usize = 2;
const KEY_BLOCK: usize = 240;

/// A query by itself takes about as long as this many that fill the lanes.
const LANES_PER_SINGLE_QUERY: usize = 4;

/// The scratch grows with the head sizes, so those must be constants, and not too large.
pub(super) fn fits_scratch(q: &[Dim], v: &[Dim], cpu: &CpuTarget) -> bool {
    let rows = &q[q.len() - 1] + &v[v.len() - 1] + 2 * KEY_BLOCK;
    let constant = q[q.len() - 1].as_usize().is_some();
    constant
        && rows.as_usize().is_some_and(|rows| {
            rows * QUERY_VECTORS * cpu.lanes * size_of::<f32>() <= MAX_SCRATCH_BYTES * 3 / 4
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
    guarded: bool,
    /// Queries, keys, values, any mask and flags, and the result.
    operands: Vec<Matrices>,
    score_tile: Tile,
    value_tile: Tile,
}

impl Attention {
    pub fn new(
        [q, k, v]: [&[Dim]; 3],
        views: &[View],
        scale: f64,
        guarded: bool,
        cpu: &CpuTarget,
    ) -> Self {
        let (row, column) = (q.len() - 2, q.len() - 1);
        let matrices = |view: &View| Matrices {
            start: view.start.clone(),
            heads: Axes::merged(view.axes[..row].iter().flat_map(|axes| axes.0.clone())),
            row_stride: view.axes[row].stride().unwrap_or_default(),
            column_stride: view.axes[column].stride().unwrap_or_default(),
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
            guarded,
            operands: views.iter().map(matrices).collect(),
            score_tile: tile(&k[row].minimum(KEY_BLOCK)),
            value_tile: tile(&v[column]),
        }
    }

    /// Whether a query, a key, a value and a result each lie in one run, and masks along the keys.
    fn has_dense_rows(&self) -> bool {
        let is_dense = |(position, matrices): (usize, &Matrices)| {
            let is_mask = (3..self.operands.len() - 1).contains(&position);
            matrices.column_stride.is(1) || (is_mask && matrices.column_stride.is(0))
        };
        self.operands.iter().enumerate().all(is_dense)
    }

    /// A weight as it multiplies the values. The total keeps a NaN, and so tells of it at the end.
    fn usable<'c>(&self, weight: Number<'c>) -> Number<'c> {
        if self.guarded { weight.unless(weight.is_nan(), 0.0) } else { weight }
    }

    /// What the weighted sum of the values is multiplied by, given the `total` of the weights.
    fn normaliser<'c>(&self, frame: &Frame<'c>, total: Number<'c>) -> Number<'c> {
        // With no keys at all the result is an empty sum, and not zero divided by zero.
        let has_keys = || frame.first_lanes(frame.e.index(&self.keys).min(1) * frame.lanes);
        let counts = if self.guarded { total.greater(0.0) } else { has_keys() };
        frame.splat(0.0).unless(counts, frame.splat(1.0) / total)
    }
}

impl Kernel for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn grid<'c>(&self, e: &'c Emitter<'c>) -> [Index<'c>; 2] {
        [e.index(&self.queries).div_ceil(self.score_tile.width()), e.index(&self.heads)]
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, width) = (frame.e, self.score_tile.width());
        let matrix = |position: usize, memory: Memory<'c>| {
            let matrices = &self.operands[position];
            Matrix {
                memory,
                start: matrices.heads.offset(frame.workgroup[1]) + &matrices.start,
                row_stride: e.index(&matrices.row_stride),
                column_stride: e.index(&matrices.column_stride),
            }
        };
        let [q, k, v] = [0, 1, 2].map(|i| matrix(i, frame.inputs[i]));
        let [mask, flags] = [3, 4].map(|i| frame.inputs.get(i).map(|&memory| matrix(i, memory)));
        let operands =
            Operands { q, k, v, mask, flags, result: matrix(frame.inputs.len(), frame.output) };

        let queries = frame.share(0, width, &self.queries);
        let (head, single) = (
            lanes::Head::new(self, frame, &operands, queries),
            single::Query::new(self, frame, &operands),
        );
        let few = if self.has_dense_rows() { width / LANES_PER_SINGLE_QUERY } else { 0 };
        let one_by_one = || e.each(queries, 1, |query| single.emit(query));
        match self.queries.as_usize() {
            Some(count) if count <= few => one_by_one(),
            None if few > 0 => e.by_count(queries.1 - queries.0, few, one_by_one, || head.emit()),
            _ => head.emit(),
        }
    }
}

struct Operands<'c> {
    q: Matrix<'c>,
    k: Matrix<'c>,
    v: Matrix<'c>,
    mask: Option<Matrix<'c>>,
    flags: Option<Matrix<'c>>,
    result: Matrix<'c>,
}

/// The weight of `score` under the `greatest` so far.
fn weight<'c>(score: Number<'c>, greatest: Number<'c>) -> Number<'c> {
    // While every key so far is masked out, subtracting the greatest score would give NaN.
    exp_of_nonpositive(score - greatest.unless(greatest.equals(f64::NEG_INFINITY), 0.0))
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
