//! The microkernel of every GEMM: a tile of accumulators that stays in registers.

use knok_run_ir::schedule::{Algorithm, Schedule};

use crate::kernel::{Memory, Range};
use crate::mlir::{Index, Number};

pub(super) const MOST_UNROLLED: usize = 4;

/// LLVM may load the rows of two steps at once, and with more rows runs out of registers.
const MOST_PAIRED_ROWS: usize = 6;

/// So many multiply-adds make the loop around them cheap.
const LONG_STEP: usize = 20;

/// Accumulators for `rows` rows of `vectors` vectors each, kept row by row.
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

    pub fn schedule(self, algorithm: Algorithm) -> Schedule {
        Schedule { algorithm: Some(algorithm), tile: Some([self.rows, self.vectors]) }
    }

    pub fn accumulators(self) -> usize {
        self.rows * self.vectors
    }

    /// The rows from `first` on. Those past the end repeat the last, and so compute what it does.
    pub fn rows_from<'c>(self, first: Index<'c>, end: Index<'c>) -> Vec<Index<'c>> {
        (0..self.rows)
            .map(|row| if row == 0 { first } else { (first + row).min(end - 1) })
            .collect()
    }

    /// Calls `body` with a tile and its rows until all are done. To `fit` any number without waste,
    /// the last tiles get one row less, which doubles the code.
    pub fn cover<'c>(self, rows: Range<'c>, fit: bool, body: impl Fn(Self, &[Index<'c>])) {
        self.cover_some(rows, None, fit, body);
    }

    /// [`Self::cover`], or only the tiles of it whose numbers are in `part`.
    pub fn cover_some<'c>(
        self,
        (first, end): Range<'c>,
        part: Option<Range<'c>>,
        fit: bool,
        body: impl Fn(Self, &[Index<'c>]),
    ) {
        let (e, low) = (first.e, Self { rows: (self.rows - usize::from(fit)).max(1), ..self });
        let full_tiles = match fit {
            true => (end - first - (end - first).div_ceil(self.rows) * low.rows).max(0),
            false => e.index(0),
        };
        let start_of = |tile: Index<'c>| match fit {
            true => first + tile * low.rows + tile.min(full_tiles),
            false => first + tile * low.rows,
        };
        let (start, stop) =
            part.map_or((first, end), |(from, to)| (start_of(from), start_of(to).min(end)));
        let mut middle = start;
        if fit {
            middle = (first + full_tiles * self.rows).min(stop).max(start);
            // Rows that need no bound are at constant distances, which saves registers.
            e.each((start, middle), self.rows, |row| {
                body(self, &Vec::from_iter((0..self.rows).map(|step| row + step)))
            });
        }
        e.each((middle, stop), low.rows, |row| body(low, &low.rows_from(row, end)));
    }

    /// Steps of the depth loop that are written out.
    fn unroll(self, depth: Index) -> usize {
        match depth.as_constant() {
            _ if self.accumulators() >= LONG_STEP && self.rows > MOST_PAIRED_ROWS => 1,
            _ if self.accumulators() >= LONG_STEP => 2,
            Some(depth) if depth % MOST_UNROLLED as i64 != 0 && depth % 3 == 0 => 3,
            _ => MOST_UNROLLED,
        }
    }

    /// Adds `left(row, k) * right(k, column)` to `accumulators`, for each `k` below `depth`.
    ///
    /// `left` gives one element in every lane. `each_round` is called once in the unrolled loop.
    pub fn accumulate<'c>(
        self,
        accumulators: Vec<Number<'c>>,
        depth: Index<'c>,
        left: impl Fn(usize, Index<'c>) -> Number<'c>,
        right: impl Fn(Index<'c>, usize) -> Number<'c>,
        each_round: impl FnOnce(Index<'c>),
    ) -> Vec<Number<'c>> {
        let step = |k: Index<'c>, mut accumulators: Vec<Number<'c>>| {
            let columns: Vec<_> =
                (0..self.vectors).map(|vector| right(k, vector * self.lanes)).collect();
            for (row, accumulators) in accumulators.chunks_mut(self.vectors).enumerate() {
                let factor = left(row, k);
                for (sum, &column) in accumulators.iter_mut().zip(&columns) {
                    *sum = sum.add_product(factor, column);
                }
            }
            accumulators
        };
        let (e, unroll) = (depth.e, self.unroll(depth));
        let unrolled_end = depth - depth % unroll;
        let accumulators = e.fold((0, unrolled_end), unroll, accumulators, |k, accumulators| {
            each_round(k);
            (0..unroll).fold(accumulators, |accumulators, offset| step(k + offset, accumulators))
        });
        e.fold((unrolled_end, depth), 1, accumulators, step)
    }
}

/// Weights come from main memory, so each tile of a block fetches its share of those that come next.
pub(crate) struct Lookahead<'c> {
    pub weights: Memory<'c>,
    pub next: Index<'c>,
    pub depth: Index<'c>,
    /// The stored elements of one step of the depth.
    pub width: usize,
    pub rows: Range<'c>,
    /// The tiles of a block that the prefetches are spaced for.
    pub usual_tiles: usize,
}

impl<'c> Lookahead<'c> {
    /// The `each_round` of the tile at `first_row`, whose depth loops have `run` steps.
    pub fn by(self, tile: Tile, first_row: Index<'c>, run: Index<'c>) -> impl Fn(Index<'c>) {
        let (Self { weights, next, depth, width, rows, usual_tiles: tiles }, unroll) =
            (self, tile.unroll(run));
        let round = if tiles < 2 { 0 } else { width.div_ceil(tiles) * unroll };
        let lines = round.div_ceil(weights.in_a_line());
        let per_step = run.e.index(width).div_ceil((rows.1 - rows.0).div_ceil(tile.rows));
        let start = next + (first_row - rows.0).div_ceil(tile.rows) * depth * per_step;
        move |k| {
            for line in 0..lines {
                weights.prefetch(start + k * per_step + per_step * (line * unroll) / lines)
            }
        }
    }
}
