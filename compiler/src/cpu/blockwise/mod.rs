//! A matmul of block-quantised weights whose data is quantised to 8 bits in the same blocks.
//!
//! Each block is an exact integer dot product, to which the zero point and the two scales apply once.

mod panels;
mod round;

use knok_run_ir::ElementType::{self, F32, I32};
use knok_run_ir::{Dim, Op, TensorType, element_count};

use super::Cpu;
use super::gemm::narrowest_float;
use super::schedule::PRODUCTS_PER_ELEMENT;
use super::tile::Tile;
use crate::kernel::{Code, Epilogue, Frame, Input, Memory, VectorKernel};
use crate::mlir::{Emitter, Index, MOST_NIBBLE_PRODUCTS, Number, nibble_product};
use crate::plan::{Candidate, Miss, Selection};
use panels::{CODES_IN_A_WORD, NIBBLE_BITS, Panels, ZEROS};

const LEAST_TILE_ROWS: usize = 4;

/// The panels of a small layer must still come out about even among the threads.
const MOST_PANEL_COLUMNS: usize = 32;

/// The data that stays in the second-level cache while the weights stream past.
const CACHED_BYTES: usize = 192 << 10;

/// How far ahead a GEMV asks for its weights. The CPU's own prefetching stops at each page.
const PREFETCH_WORDS: usize = 1 << 10;

/// The longest block whose integer sums `f32` holds exactly.
const MAX_BLOCK: usize = 512;

#[derive(Clone, Debug)]
struct BlockwiseGemm {
    rows: Dim,
    tile: Tile,
    panels: Panels,
    epilogue: Epilogue,
}

pub(super) fn select<'g>(cpu: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let (graph, &Op::QuantisedMatMul { bits, rounds_data: true }) = (c.graph, &c.node.op) else {
        return Err(Miss::NotApplicable);
    };
    c.require_f32("GEMM")?;
    nibble_product(cpu.target).ok_or("this CPU has no dot-product instruction for bytes")?;
    let (sources, shared_zero) = (&c.node.operands[1..], graph.splat(c.node.operands[3]));
    let constants =
        [0, 1, if shared_zero.is_some() { 1 } else { 2 }].map(|at| graph.constant(sources[at]));
    let [Some(codes), Some(scales), Some(zeros)] = constants else {
        return Err("the GEMM kernel needs constant codes".into());
    };
    let block = codes.len() * 8 / bits / scales.len();
    let has_short_zeros = shared_zero.is_some() || narrowest_float(zeros, false) == ZEROS;
    if bits < NIBBLE_BITS
        || !block.is_multiple_of(round::UNIT)
        || block > MAX_BLOCK
        || !has_short_zeros
    {
        return Err("the integer GEMM kernel does not take these blocks".into());
    }

    // Half of the registers are accumulators.
    let (accumulators, lanes) = (cpu.target.registers / 2, cpu.target.lanes);
    let vectors = (accumulators / LEAST_TILE_ROWS).min(MOST_PANEL_COLUMNS / lanes);
    let tile = Tile { rows: accumulators / vectors, vectors, lanes };
    let panels = Panels {
        columns: scales.shape()[0],
        width: tile.width(),
        blocks: scales.shape()[1],
        block,
        planes: bits / NIBBLE_BITS,
        scales: narrowest_float(scales, cpu.target.widens_f16()),
        shared_zero,
    };
    let (rows, fusion) =
        (element_count(&c.shape(0)[..c.shape(0).len() - 1]), c.with_epilogue(|_| true));
    let form = (TensorType::new(I32, [panels.count() * panels.panel_words()]), None);
    let pack = move || panels.pack([codes, scales, zeros]);
    let inputs = vec![
        round::call(c.input(0), &rows * panels.blocks, block),
        Input::prepacked(graph, sources, &format!("{panels:?}"), form, pack),
    ];
    let kernel = BlockwiseGemm { rows, tile, panels, epilogue: fusion.epilogue.clone() };
    Ok(c.choose(fusion, Code::vector(kernel), inputs))
}

impl VectorKernel for BlockwiseGemm {
    fn name(&self) -> &'static str {
        "blockwise_gemm"
    }

    fn splits_finely(&self) -> bool {
        true
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        let Panels { columns, blocks, block, .. } = self.panels;
        // Few rows take as long as their weights take to fetch.
        e.index(&self.rows).max(PRODUCTS_PER_ELEMENT / 2) * (columns * blocks * block)
            / PRODUCTS_PER_ELEMENT
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, panels, tile) = (frame.e, self.panels, self.tile);
        let (rows, results) = (e.index(&self.rows), frame.scratch(tile.rows * tile.width()));
        let gemv = || {
            e.each(frame.part(panels.count()), 1, |panel| {
                let prefetch = |at: Index<'c>, _| {
                    frame.inputs[1].prefetch_run(at + PREFETCH_WORDS, panels.block_words())
                };
                self.multiply(frame, &[e.index(0)], panel, results, &prefetch);
                self.finish(frame, (e.index(0), e.index(1)), panel, results);
            })
        };
        let gemm = || {
            let row_bytes = panels.blocks * round::words(panels.block) * I32.bytes();
            let (tiles, most_tiles) =
                (rows.div_ceil(tile.rows), CACHED_BYTES.div_ceil(row_bytes * tile.rows));
            let bands = frame.blocks(tiles, most_tiles, e.index(panels.count()));
            frame.nested_part(bands, panels.count(), |band, own_panels| {
                let [first, end] = [band, band + 1].map(|edge| tiles.cut(edge, bands));
                e.each(own_panels, 1, |panel| {
                    e.each((first, end), 1, |number| {
                        // Each tile asks for its share of the next panel.
                        let (weights, row) = (frame.inputs[1], number * tile.rows);
                        let share = ((number - first) * (panels.blocks * weights.in_a_line()))
                            .min(panels.panel_words());
                        let next = (panel + 1) * panels.panel_words() + share;
                        let prefetch = |_, block: Index<'c>| {
                            weights.prefetch(next + block * weights.in_a_line())
                        };
                        self.multiply(frame, &tile.rows_from(row, rows), panel, results, &prefetch);
                        self.finish(frame, (row, (row + tile.rows).min(rows)), panel, results);
                    })
                })
            })
        };
        e.by_count(rows, 1, gemv, gemm);
    }
}

impl BlockwiseGemm {
    /// Puts the products of `rows` with a panel into `results`. `prefetch` gets the place and the number
    /// of each block.
    fn multiply<'c>(
        &self,
        frame: &Frame<'c>,
        rows: &[Index<'c>],
        panel: Index<'c>,
        results: Memory<'c>,
        prefetch: &dyn Fn(Index<'c>, Index<'c>),
    ) {
        let (e, panels, Tile { vectors, lanes, .. }) = (frame.e, self.panels, self.tile);
        let start = vec![frame.splat(0.0); rows.len() * vectors];
        let totals = e.fold((0, panels.blocks), 1, start, |block, totals| {
            let at = panel * panels.panel_words() + block * panels.block_words();
            prefetch(at, block);
            let data = Vec::from_iter(
                rows.iter().map(|&row| (row * panels.blocks + block) * round::words(panels.block)),
            );
            let products = self.block_products(frame, &data, at);
            let add = |(position, total): (usize, Number<'c>)| {
                let (data, column) = (data[position / vectors], position % vectors * lanes);
                let [data_scale, negated_sum] = [0, 1].map(|place| {
                    let word = frame.inputs[0]
                        .load_spread(data + (round::scale_word(panels.block) + place));
                    word.cast("arith.bitcast", F32)
                });
                let scale = floats(frame, at, column, panels.scales);
                let own_zero = || floats(frame, at + panels.zeros_start(), column, ZEROS);
                let zero = panels.shared_zero.map_or_else(own_zero, |zero| frame.splat(zero));
                zero.mul_add(negated_sum, products[position].convert(F32))
                    .mul_add(scale * data_scale, total)
            };
            totals.into_iter().enumerate().map(add).collect()
        });
        for (position, total) in totals.into_iter().enumerate() {
            results.store(e.index(position * lanes), total);
        }
    }

    /// The dot products of the blocks of codes at `data` with those of the weights at `at`.
    fn block_products<'c>(
        &self,
        frame: &Frame<'c>,
        data: &[Index<'c>],
        at: Index<'c>,
    ) -> Vec<Number<'c>> {
        let (e, panels, Tile { vectors, lanes, .. }) = (frame.e, self.panels, self.tile);
        let (words, count) = (panels.block / CODES_IN_A_WORD, data.len() * vectors);
        let at_once = if panels.block.is_multiple_of(MOST_NIBBLE_PRODUCTS) {
            MOST_NIBBLE_PRODUCTS
        } else {
            round::UNIT
        } / CODES_IN_A_WORD;
        let add_word = |plane: usize, word: Index<'c>, mut sums: Vec<Number<'c>>| {
            let row = at + panels.plane_start(plane) + word * panels.width;
            let codes = Vec::from_iter(
                (0..vectors).map(|vector| frame.inputs[1].load(row + vector * lanes)),
            );
            for half in 0..2 {
                let nibbles = codes.iter().map(|codes| {
                    codes.binary("arith.shrui", (half * NIBBLE_BITS) as i64) & 0x0f0f_0f0f
                });
                let nibbles = Vec::from_iter(nibbles);
                for (&data, sums) in data.iter().zip(sums.chunks_mut(vectors)) {
                    let bytes = frame.inputs[0].load_spread(data + word * 2 + half);
                    for (sum, &nibbles) in sums.iter_mut().zip(&nibbles) {
                        *sum = sum.add_nibble_products(nibbles, bytes);
                    }
                }
            }
            sums
        };
        (0..panels.planes).fold(vec![e.splat(0.0, I32, lanes); count], |higher, plane| {
            let shifted =
                higher.iter().map(|sum| sum.binary("arith.shli", NIBBLE_BITS as i64)).collect();
            e.fold((0, words), at_once, shifted, |first, totals| {
                let sums =
                    e.fold((0, at_once), 1, vec![e.nibble_sums(lanes); count], |word, sums| {
                        add_word(plane, first + word, sums)
                    });
                totals
                    .into_iter()
                    .zip(sums)
                    .map(|(total, sums)| total + sums.nibble_total())
                    .collect()
            })
        })
    }

    fn finish<'c>(
        &self,
        frame: &Frame<'c>,
        rows: (Index<'c>, Index<'c>),
        panel: Index<'c>,
        results: Memory<'c>,
    ) {
        let (e, Panels { columns, width, .. }) = (frame.e, self.panels);
        e.each(rows, 1, |row| {
            for offset in (0..width).step_by(frame.lanes) {
                let column = panel * width + offset;
                let mask = (!columns.is_multiple_of(width))
                    .then(|| frame.first_lanes(e.index(columns) - column));
                let result = results.load((row - rows.0) * width + offset);
                self.epilogue.store(frame, row * columns, column, mask, result);
            }
        });
    }
}

/// A vector of the weights' row of `element` that starts at the word `at`.
fn floats<'c>(frame: &Frame<'c>, at: Index<'c>, column: usize, element: ElementType) -> Number<'c> {
    let words = |count: usize| count * element.bytes() / I32.bytes();
    let weights = frame.with_lanes(words(frame.lanes)).inputs[1];
    weights.load(at + words(column)).regrouped(element).convert(F32)
}
