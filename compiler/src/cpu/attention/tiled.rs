//! Attention for many queries: two GEMMs with a packed block of keys and values.

use super::{Attention, Matrix, Operands, Running};
use crate::cpu::tile::Tile;
use crate::kernel::{Frame, Memory, Range, transposed};
use crate::mlir::{Index, Number};

pub(super) struct Packed<'a, 'c> {
    kernel: &'a Attention,
    frame: &'a Frame<'c>,
    /// Transposed, in panels as wide as the tile.
    keys: Memory<'c>,
    values: Memory<'c>,
    /// The rows of a panel of keys.
    depth: usize,
}

impl<'a, 'c> Packed<'a, 'c> {
    pub fn new(kernel: &'a Attention, frame: &'a Frame<'c>) -> Self {
        let depth = kernel.key_size.next_multiple_of(frame.lanes);
        let [keys, values] =
            [depth, kernel.padded_value_size()].map(|size| frame.scratch(kernel.key_block * size));
        Self { kernel, frame, keys, values, depth }
    }

    /// `next` are the operands of the block of queries that follows.
    pub fn emit(
        &self,
        running: &Running<'_, 'c>,
        [operands, next]: [&Operands<'c>; 2],
        (first, end): Range<'c>,
    ) {
        let (kernel, e, tile) = (self.kernel, self.frame.e, self.kernel.tile);
        e.each((0, (end - first).div_ceil(tile.rows) * tile.rows), 1, |slot| running.clear(slot));
        kernel.each_key_block((e.index(0), e.index(&kernel.keys)), |first_key, count| {
            self.pack_keys(&operands.k, first_key, count);
            self.pack_values(&operands.v, first_key, count);
            let is_last = (e.index(&kernel.keys) - first_key).is_below(kernel.key_block + 1);
            e.each((first, end), tile.rows, |query| {
                let (rows, slot) = (tile.rows_from(query, end), query - first);
                self.fetch(
                    [(&operands.q, kernel.key_size), (&operands.result, kernel.value_size)],
                    query + tile.rows,
                );
                let keys_of = |operands: &Operands<'c>, key| {
                    self.fetch(
                        [(&operands.k, kernel.key_size), (&operands.v, kernel.value_size)],
                        key,
                    )
                };
                let ahead = || {
                    e.branch(
                        is_last,
                        || keys_of(next, slot),
                        || keys_of(operands, first_key + count + slot),
                    )
                };
                e.branch(slot.is_below(kernel.key_block), ahead, || ());
                self.multiply(running, &operands.q, &rows, count);
                let decays = running.weigh(
                    &Vec::from_iter(rows.iter().map(|&row| (operands, row))),
                    slot,
                    (first_key, count),
                );
                self.mix(running, slot, count, &decays);
            });
        });
        e.each((first, end), 1, |query| running.finish(operands, query, query - first));
    }

    /// Asks for a tile's worth of rows. Those of one head lie far apart, so the CPU does not fetch
    /// them ahead by itself.
    fn fetch(&self, matrices: [(&Matrix<'c>, usize); 2], first: Index<'c>) {
        let e = self.frame.e;
        e.each((first, first + self.kernel.tile.rows), 1, |row| {
            for (matrix, length) in matrices {
                matrix.memory.prefetch_run(matrix.at(row, e.index(0)), length);
            }
        });
    }

    /// Where the vector that starts with `key` has its first row.
    fn key_start(&self, key: Index<'c>) -> Index<'c> {
        let width = self.kernel.tile.width();
        key / width * (width * self.depth) + key % width
    }

    fn pack_keys(&self, keys: &Matrix<'c>, first_key: Index<'c>, count: Index<'c>) {
        let (frame, e, width) = (self.frame, self.frame.e, self.kernel.tile.width());
        e.each((0, count), frame.lanes, |key| {
            frame.each_vector(e.index(self.kernel.key_size), |column, mask| {
                let row = |lane| keys.run(first_key + (key + lane).min(count - 1), column, mask);
                let columns = transposed((0..frame.lanes).map(row).collect());
                let start = self.key_start(key) + column * width;
                for (number, vector) in columns.into_iter().enumerate() {
                    self.keys.store(start + number * width, vector);
                }
            });
        });
    }

    fn pack_values(&self, values: &Matrix<'c>, first_key: Index<'c>, count: Index<'c>) {
        let (frame, size) = (self.frame, self.kernel.padded_value_size());
        frame.e.each((0, count), 1, |key| {
            frame.each_vector(frame.e.index(self.kernel.value_size), |column, mask| {
                self.values.store(key * size + column, values.run(first_key + key, column, mask))
            });
        });
    }

    fn multiply(
        &self,
        running: &Running<'_, 'c>,
        q: &Matrix<'c>,
        rows: &[Index<'c>],
        count: Index<'c>,
    ) {
        let (frame, e, whole) = (self.frame, self.frame.e, self.kernel.tile);
        let products = |range: Range<'c>, tile: Tile| {
            e.each(range, tile.width(), |key| {
                let start = self.key_start(key);
                let accumulators = tile.accumulate(
                    vec![frame.splat(0.0); tile.accumulators()],
                    e.index(self.kernel.key_size),
                    |row, k| q.memory.load_spread(q.at(rows[row], k)),
                    |k, lane| self.keys.load(start + k * whole.width() + lane),
                    |_| (),
                );
                for (position, sum) in accumulators.into_iter().enumerate() {
                    let (row, vector) = (position / tile.vectors, position % tile.vectors);
                    running.set_product(row, key + vector * tile.lanes, sum);
                }
            })
        };
        let panels_end = count.div_ceil(frame.lanes) / whole.vectors * whole.width();
        products((e.index(0), panels_end), whole);
        products((panels_end, count), Tile { vectors: 1, ..whole });
    }

    /// Adds the values of `count` keys, by their weights, to the decayed accumulators of the earlier ones.
    fn mix(
        &self,
        running: &Running<'_, 'c>,
        slot: Index<'c>,
        count: Index<'c>,
        decays: &[Number<'c>],
    ) {
        let (whole, size) = (self.kernel.tile, self.kernel.padded_value_size());
        let panels_end = size - size % whole.width();
        let rest = Tile { vectors: (size - panels_end) / whole.lanes, ..whole };
        for (range, tile) in [((0, panels_end), whole), ((panels_end, size), rest)] {
            self.frame.e.each(range, tile.width(), |column| {
                let place = |position: usize| {
                    (slot + position / tile.vectors, column + position % tile.vectors * tile.lanes)
                };
                let so_far = (0..tile.accumulators()).map(|position| {
                    let (slot, column) = place(position);
                    running.mixed(slot, column) * decays[position / tile.vectors]
                });
                let accumulators = tile.accumulate(
                    so_far.collect(),
                    count,
                    |row, key| running.weight(row, key),
                    |key, lane| self.values.load(key * size + column + lane),
                    |_| (),
                );
                for (position, sum) in accumulators.into_iter().enumerate() {
                    let (slot, column) = place(position);
                    running.set_mixed(slot, column, sum);
                }
            });
        }
    }
}
