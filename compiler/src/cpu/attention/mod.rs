//! Attention in one kernel, with the scores never leaving the stack.
//!
//! Keys and values are taken in blocks under a running maximum, so the scratch does not grow with the
//! length. Many queries share a packed copy of each block. A few read them where they are, so that
//! decoding never copies its cache.

mod running;
mod single;
mod split;
mod tiled;

use std::ops::Deref;

use knok_run_ir::Dim;
use knok_run_runtime::CpuTarget;

use super::Cpu;
use super::schedule::{self, PRODUCTS_PER_ELEMENT};
use super::tile::Tile;
use crate::kernel::attention::{AttentionProblem, Matrix, Operands};
use crate::kernel::{Call, Code, Frame, Input, Range, VectorKernel};
use crate::mlir::{Emitter, Index};
use crate::plan::{Candidate, Selection};
use running::Running;

/// The scratch of a block of keys and values.
const BLOCK_ELEMENTS: usize = 32 << 10;
const MOST_KEYS: usize = 256;

/// The scratch of the results of a block of queries. Each such block packs all keys and values again.
const RESULT_ELEMENTS: usize = 64 << 10;

/// Bounds the scratch.
const MAX_HEAD_ELEMENTS: usize = 2 << 10;

/// More pay for packing the keys and values.
const FEW_QUERIES: usize = 3;

#[derive(Clone, Debug)]
struct Attention {
    problem: AttentionProblem,
    /// Queries by keys.
    tile: Tile,
    key_block: usize,
    query_block: usize,
    /// Whether few queries are left to the helper [`split::Parts`].
    splits_keys: bool,
}

impl Deref for Attention {
    type Target = AttentionProblem;

    fn deref(&self) -> &AttentionProblem {
        &self.problem
    }
}

pub(super) fn select<'g>(cpu: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let (problem, fusion, inputs) = AttentionProblem::of(c)?;
    if problem.key_size + problem.value_size > MAX_HEAD_ELEMENTS {
        return Err("the heads are too large for the attention kernel".into());
    }
    // Probabilities are often subnormal.
    let code = |kernel| Code::Vector { kernel, flushes_subnormals: true };
    let kernel = Attention::new(problem, cpu.target);
    let helper = kernel.splits_keys.then(|| Call {
        code: code(Box::new(split::Parts(kernel.clone()))),
        inputs: Input::values(&inputs),
        result: kernel.states(),
    });
    let inputs = Input::values(&inputs).into_iter().chain(helper.map(Input::Call)).collect();
    Ok(c.choose(fusion, code(Box::new(kernel)), inputs))
}

impl Attention {
    fn new(problem: AttentionProblem, cpu: &CpuTarget) -> Self {
        let AttentionProblem { key_size, value_size, .. } = problem;
        // Both GEMMs have one tile. That for the values is taken if it is wider than the usual one.
        let any = Dim::symbol("any");
        let [usual, fitting] = [&any, &value_size.into()]
            .map(|width| schedule::tile(&any, width, Default::default(), cpu));
        let tile = if fitting.vectors > usual.vectors { fitting } else { usual };
        let key_block = (BLOCK_ELEMENTS / (key_size + value_size)).clamp(1, MOST_KEYS);
        let query_block = RESULT_ELEMENTS / value_size.next_multiple_of(cpu.lanes);
        let may_be_few = problem.queries.as_usize().is_none_or(|queries| queries <= FEW_QUERIES);
        Self {
            splits_keys: may_be_few && problem.keys != problem.queries,
            problem,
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
    fn each_key_block<'c>(&self, keys: Range<'c>, body: impl FnOnce(Index<'c>, Index<'c>)) {
        keys.0
            .e
            .each(keys, self.key_block, |first| body(first, (keys.1 - first).min(self.key_block)));
    }
}

impl VectorKernel for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn needs_much_stack(&self) -> bool {
        true
    }

    fn splits_finely(&self) -> bool {
        true
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        let queries = e.index(&self.queries).max(PRODUCTS_PER_ELEMENT);
        let is_split =
            (e.index(FEW_QUERIES + 1) - &self.queries).max(0).min(usize::from(self.splits_keys));
        // Merging takes about as long as a few keys do.
        let keys = e.index(&self.keys) * (e.index(1) - is_split) + is_split * FEW_QUERIES;
        queries * &self.heads * keys * (self.key_size + self.value_size) / PRODUCTS_PER_ELEMENT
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
            let one_by_one = || {
                e.each(own, 1, |query| {
                    match self.splits_keys {
                        true => self.merge(&running, head, query),
                        false => single::emit(
                            &running,
                            &[(&operands, query)],
                            (e.index(0), e.index(&self.keys)),
                        ),
                    }
                    running.finish(&operands, query, e.index(0));
                })
            };
            e.by_count(queries, FEW_QUERIES, one_by_one, || {
                packed.emit(&running, [&operands, &next], own)
            });
        });
    }
}
