//! Attention in one kernel, with the scores never leaving the stack.
//!
//! Keys and values are taken in blocks under a running maximum, so the scratch does not grow with the
//! length. Many queries share a packed copy of each block. A few read them where they are, so that
//! decoding never copies its cache.

mod running;
mod select;
mod single;
mod tiled;

use knok_run_ir::{Dim, element_count};
use knok_run_runtime::CpuTarget;

use super::schedule::{self, PRODUCTS_PER_ELEMENT};
use super::tile::Tile;
use super::view::{Axes, View};
use crate::kernel::{Frame, Mask, Memory, VectorKernel};
use crate::mlir::{Emitter, Index, Number};
use running::Running;
pub(super) use select::select;

/// The scratch of a block of keys and values, and that of the results of a block of queries.
const BLOCK_ELEMENTS: usize = 32 << 10;
const MOST_KEYS: usize = 256;

/// Bounds the scratch.
const MAX_HEAD_ELEMENTS: usize = 2 << 10;

/// More pay for packing the keys and values.
const FEW_QUERIES: usize = 3;

/// A batch of matrices inside some buffer.
#[derive(Clone, Debug)]
struct Matrices {
    start: Dim,
    heads: Axes,
    row_stride: Dim,
    column_stride: Dim,
}

#[derive(Clone, Debug)]
struct Attention {
    heads: Dim,
    queries: Dim,
    keys: Dim,
    key_size: usize,
    value_size: usize,
    scale: f64,
    guarded: bool,
    /// Queries, keys, values, any mask and flags, and the result.
    operands: Vec<Matrices>,
    /// Queries by keys.
    tile: Tile,
    key_block: usize,
    query_block: usize,
}

impl Attention {
    fn new(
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
        let (key_size, value_size) =
            (schedule::estimate(&q[column]), schedule::estimate(&v[column]));
        let any = Dim::symbol("any");
        let tile = schedule::tile(&any, &any, Default::default(), cpu);
        let key_block = (BLOCK_ELEMENTS / (key_size + value_size)).clamp(1, MOST_KEYS);
        let query_block = BLOCK_ELEMENTS / value_size.next_multiple_of(cpu.lanes);
        Self {
            heads: element_count(&q[..row]),
            queries: q[row].clone(),
            keys: k[row].clone(),
            key_size,
            value_size,
            scale,
            guarded,
            operands: views.iter().map(matrices).collect(),
            tile,
            key_block: key_block.next_multiple_of(tile.width()),
            query_block: query_block.next_multiple_of(tile.rows),
        }
    }

    /// The length of a value or result in scratch, where it is whole vectors.
    fn padded_value_size(&self) -> usize {
        self.value_size.next_multiple_of(self.tile.lanes)
    }

    /// Calls `body` with the first key of each block, and their number.
    fn each_key_block<'c>(&self, e: &'c Emitter<'c>, body: impl FnOnce(Index<'c>, Index<'c>)) {
        e.each((0, &self.keys), self.key_block, |first| {
            body(first, (e.index(&self.keys) - first).min(self.key_block))
        });
    }

    fn operands<'c>(&self, frame: &Frame<'c>, head: Index<'c>) -> Operands<'c> {
        let matrix = |position: usize, memory: Memory<'c>| {
            let matrices = &self.operands[position];
            Matrix {
                memory,
                start: matrices.heads.offset(head) + &matrices.start,
                row_stride: frame.e.index(&matrices.row_stride),
                column_stride: frame.e.index(&matrices.column_stride),
            }
        };
        let [q, k, v] = [0, 1, 2].map(|i| matrix(i, frame.inputs[i]));
        let [mask, flags] = [3, 4].map(|i| frame.inputs.get(i).map(|&memory| matrix(i, memory)));
        Operands { q, k, v, mask, flags, result: matrix(frame.inputs.len(), frame.output) }
    }
}

impl VectorKernel for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn needs_much_stack(&self) -> bool {
        true
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        let queries = e.index(&self.queries).max(PRODUCTS_PER_ELEMENT);
        queries * &self.heads * &self.keys * (self.key_size + self.value_size)
            / PRODUCTS_PER_ELEMENT
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, queries, rows) = (frame.e, frame.e.index(&self.queries), self.tile.rows);
        let (running, packed) = (Running::new(self, frame), tiled::Packed::new(self, frame));
        let tiles = queries.div_ceil(rows);
        let blocks = frame.blocks(tiles, self.query_block / rows, e.index(&self.heads));
        e.each(frame.part(blocks * &self.heads), 1, |unit| {
            let (head, block) = (unit / blocks, unit % blocks);
            let own = (
                tiles.cut(block, blocks) * rows,
                (tiles.cut(block + 1, blocks) * rows).min(queries),
            );
            let [operands, next] =
                [head, (unit + 1) / blocks].map(|head| self.operands(frame, head));
            let one_by_one = || e.each(own, 1, |query| single::emit(&running, &operands, query));
            e.by_count(queries, FEW_QUERIES, one_by_one, || {
                packed.emit(&running, [&operands, &next], own)
            });
        });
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

    /// A vector of one row, with zeros outside the mask.
    fn run(&self, row: Index<'c>, column: Index<'c>, mask: Mask<'c>) -> Number<'c> {
        match self.column_stride.as_constant() {
            Some(0) => {
                let element = self.memory.load_spread(self.at(row, column));
                mask.map_or(element, |mask| element.like(0).unless(mask, element))
            }
            Some(1) => self.memory.load_masked(self.at(row, column), mask),
            _ => self.memory.load_strided(self.at(row, column), self.column_stride, mask),
        }
    }
}
