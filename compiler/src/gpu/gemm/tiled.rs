//! One workgroup's tile of a GEMM. Its threads stage both operands in shared memory, a slab of the depth
//! at a time, and keep their accumulators in registers.

use super::operands::{Operands, Row};
use super::weights::Storage;
use crate::gpu::family::Tile;
use crate::kernel::Memory;
use crate::mlir::{Index, Number, QUAD};

/// That of a slab.
pub(super) const DEPTH: usize = 16;

const QUADS: usize = DEPTH / QUAD;

/// The quads of a row in shared memory. The spare one spreads the rows over the banks.
const STRIDE: usize = QUADS + 1;

pub(super) struct Block<'a, 'c> {
    pub operands: &'a Operands<'a, 'c>,
    tile: Tile,
    first_row: Index<'c>,
    first_column: Index<'c>,
    /// This thread's loads of data: the row in the tile, the quad in the slab, and the row's window.
    data_loads: Vec<(Index<'c>, Index<'c>, Row<'c>)>,
}

impl<'a, 'c> Block<'a, 'c> {
    pub fn new(operands: &'a Operands<'a, 'c>, tile: Tile, workgroup: Index<'c>) -> Self {
        let [height, width] = tile.sides();
        let across = workgroup.e.index(&operands.gemm.columns.ceil_div(width));
        let (first_row, first_column) = (workgroup / across * height, workgroup % across * width);
        let mut block = Self { operands, tile, first_row, first_column, data_loads: Vec::new() };
        let load =
            |slot: Index<'c>| (slot / QUADS, slot % QUADS, operands.row(first_row + slot / QUADS));
        block.data_loads = block.slots(height * QUADS).map(load).collect();
        block
    }

    /// This thread's share of `0..count`. Spare threads repeat the last.
    fn slots(&self, count: usize) -> impl Iterator<Item = Index<'c>> + use<'c> {
        let (thread, threads) = (self.first_row.e.thread(), self.tile.thread_count());
        (0..count).step_by(threads).map(move |start| match start + threads <= count {
            true => thread + start,
            false => (thread + start).min(count - 1),
        })
    }

    /// Loads this thread's share of the slab at depth `k`. `put` gets the operand, a row or column of the
    /// tile, the number of a quad in the slab, and that quad.
    pub fn stage(&self, k: Index<'c>, put: impl Fn(usize, Index<'c>, Index<'c>, &[Number<'c>])) {
        let (gemm, [_, width]) = (self.operands.gemm, self.tile.sides());
        for (row, quad, window) in &self.data_loads {
            put(0, *row, *quad, &self.operands.data_quad(window, k + *quad * QUAD));
        }
        let (unit, last) = (gemm.storage.unit(), k.e.index(&gemm.columns) - 1);
        for slot in self.slots(width * DEPTH / unit) {
            // Neighbouring threads read neighbouring memory.
            let (column, part) = match gemm.storage {
                Storage::Plain => (slot % width, slot / width),
                _ => (slot / (DEPTH / unit), slot % (DEPTH / unit)),
            };
            let weights =
                self.operands.weights((self.first_column + column).min(last), k + part * unit);
            for (number, quad) in weights.chunks(QUAD).enumerate() {
                put(1, column, part * (unit / QUAD) + number, quad);
            }
        }
    }

    /// Stores the result at a place in the tile, if it has one there.
    pub fn store(&self, row: Index<'c>, column: Index<'c>, sum: Number<'c>) {
        let (gemm, row, column) =
            (self.operands.gemm, self.first_row + row, self.first_column + column);
        let exists = row.is_below(&gemm.rows) & column.is_below(&gemm.columns);
        row.e.branch(exists, || self.operands.store(row, column, sum), || ());
    }

    pub fn multiply(&self) {
        let (e, gemm, element) = (self.first_row.e, self.operands.gemm, self.operands.gemm.element);
        let Tile { threads: [down, across], accumulators: [rows, quads] } = self.tile;
        let (columns, row, column) = (quads * QUAD, e.thread() / across, e.thread() % across);
        let shared = self
            .tile
            .sides()
            .map(|side| Memory::column(e, e.shared(element, [side * STRIDE, 1], QUAD), element));
        let zeros = vec![e.splat(0.0, element, 1); rows * columns];
        let sums = e.fold((0, &gemm.depth()), DEPTH, zeros, |k, sums| {
            self.stage(k, |operand, line, quad, values| {
                let values = Vec::from_iter(values.iter().map(|value| value.convert(element)));
                shared[operand].store_quad(line * STRIDE + quad, &values)
            });
            e.barrier();
            let sums = e.fold((0, QUADS), 1, sums, |quad, mut sums| {
                let load = |operand: usize, line: Index<'c>| {
                    shared[operand].load_quad(line * STRIDE + quad)
                };
                let data = Vec::from_iter((0..rows).map(|i| load(0, row + i * down)));
                for j in 0..columns {
                    let weights = load(1, column + j * across);
                    for (sum, data) in sums[j..].iter_mut().step_by(columns).zip(&data) {
                        *sum = data
                            .iter()
                            .zip(weights)
                            .fold(*sum, |sum, (x, weight)| x.mul_add(weight, sum));
                    }
                }
                sums
            });
            e.barrier();
            sums
        });
        // Rotating the accumulators lets a loop share the epilogue's code, with no indexing of registers.
        e.fold((0, rows), 1, sums, |i, mut sums| {
            for (j, &sum) in sums[..columns].iter().enumerate() {
                self.store(row + i * down, column + j * across, sum);
            }
            sums.rotate_left(columns);
            sums
        });
    }
}
