//! The work of one workgroup of a GEMM: a block of rows times a block of panels.

use knok_run_ir::ElementType;

use super::Gemm;
use super::border::Windows;
use super::weights::Storage;
use crate::cpu::schedule::{GemmSchedule, MOST_BLOCK_TILES};
use crate::cpu::tile::{Lookahead, Tile};
use crate::kernel::{Frame, Memory, Pick, Range, each_nested};
use crate::mlir::{Index, Number};

/// Each part of a strip reads its weights again.
const TILES_IN_A_PART: usize = 2;

/// Some rows of one batch. A strip is a panel of any group.
pub(super) struct Block<'a, 'c> {
    pub gemm: &'a Gemm,
    pub frame: &'a Frame<'c>,
    /// How far the data's matrix is from where its rows say.
    data_offset: Index<'c>,
    weight_matrix: Index<'c>,
    pub rows: Range<'c>,
    /// Holds the accumulators between passes, and those that are finished in a loop.
    pub spill: Memory<'c>,
    /// The current pass of weights that are stored more compactly than as `f32`.
    widened: Option<Memory<'c>>,
}

pub(super) fn emit<'c>(gemm: &Gemm, frame: &Frame<'c>) {
    let GemmSchedule { tile, rows_outermost, .. } = gemm.schedule;
    let (e, rows, strips) = (frame.e, frame.e.index(&gemm.rows), frame.e.index(&gemm.strips()));
    let whole = Block::new(gemm, frame, (e.index(0), rows));
    let block = |batch: Index<'c>, (first, end): Range<'c>| {
        let [data_matrix, weight_matrix] = Pick::matrices(gemm.pick, frame, batch);
        let data_offset = match gemm.pick {
            Some(_) => data_matrix * rows * &gemm.packing().depth,
            None => e.index(0),
        };
        let rows = (batch * rows + first * tile.rows, batch * rows + (end * tile.rows).min(rows));
        Block { data_offset, weight_matrix, rows, ..whole }
    };
    let tiles = rows.div_ceil(tile.rows);
    if rows_outermost {
        return frame
            .nested_part(&gemm.batches, tiles, |batch, tiles| block(batch, tiles).by_rows());
    }
    // Weights that are widened first serve all rows at once. Otherwise threads may share a strip.
    let is_shared = gemm.storage.widened_in().is_none();
    let (most, all_strips) = (&gemm.schedule.most_block_tiles, strips * &gemm.batches);
    let blocks =
        if is_shared { tiles.div_ceil(most) } else { frame.blocks(tiles, most, all_strips) };
    let parts = if is_shared {
        (tiles.div_ceil(blocks.max(1)) / TILES_IN_A_PART).max(1)
    } else {
        e.index(1)
    };
    frame.nested_part(blocks * &gemm.batches, strips * parts, |number, own_parts| {
        let [first, end] = [0, 1].map(|edge| tiles.cut(number % blocks + edge, blocks));
        let block = block(number / blocks, (first, end));
        each_nested(own_parts, parts, |strip, (from, to)| {
            let tile_at = |part| (end - first).cut(part, parts);
            block.strip(strip, is_shared.then(|| (tile_at(from), tile_at(to))))
        })
    });
}

pub(super) fn emit_rows<'c>(gemm: &Gemm, frame: &Frame<'c>, rows: Range<'c>) {
    Block::new(gemm, frame, rows).by_rows();
}

impl<'a, 'c> Block<'a, 'c> {
    fn new(gemm: &'a Gemm, frame: &'a Frame<'c>, rows: Range<'c>) -> Self {
        let (tile, zero) = (gemm.schedule.tile, frame.e.index(0));
        let spilled_tiles = if gemm.schedule.passes.is(1) { 1 } else { MOST_BLOCK_TILES };
        let pass_depth = gemm.run.as_usize().filter(|_| gemm.storage.widened_in().is_some());
        let spill =
            frame.scratch_of(gemm.storage.accumulators(), spilled_tiles * tile.rows * tile.width());
        let widened = pass_depth.map(|depth| frame.scratch(depth * tile.width()));
        Self { gemm, frame, data_offset: zero, weight_matrix: zero, rows, spill, widened }
    }

    /// For a schedule of one pass.
    fn by_rows(&self) {
        let (e, tile) = (self.frame.e, self.gemm.schedule.tile);
        e.each(self.rows, tile.rows, |row| {
            let rows = tile.rows_from(row, self.rows.1);
            e.each((0, &self.gemm.strips()), 1, |strip| self.tile(tile, &rows, strip, e.index(0)))
        })
    }

    /// With all tiles of the block, or those of a `part`.
    fn strip(&self, strip: Index<'c>, part: Option<Range<'c>>) {
        let (gemm, e) = (self.gemm, self.frame.e);
        let single = || {
            self.single_row(strip);
            self.finish_in_loop(e.index(0), self.rows.0, e.index(1), strip);
        };
        let tiled = || {
            e.each((0, &gemm.schedule.passes), 1, |pass| {
                self.widen(strip, pass);
                let each = |tile, rows: &[Index<'c>]| self.tile(tile, rows, strip, pass);
                gemm.schedule.tile.cover_some(self.rows, part, gemm.schedule.fits_rows, each)
            })
        };
        if gemm.may_have_one_row {
            e.by_count(e.index(&gemm.rows), 1, single, tiled)
        } else {
            tiled()
        }
    }

    pub fn zero(&self) -> Number<'c> {
        self.frame.e.splat(0.0, self.gemm.storage.accumulators(), self.frame.lanes)
    }

    /// The group of a strip, and its first column within that.
    fn place_of(&self, strip: Index<'c>) -> (Index<'c>, Index<'c>) {
        let (panels, width) = (self.gemm.packing().panels(), self.gemm.schedule.tile.width());
        match self.gemm.groups {
            1 => (strip.e.index(0), strip * width),
            _ => (strip / &panels, strip % &panels * width),
        }
    }

    /// Among those of all groups.
    fn first_column(&self, strip: Index<'c>) -> Index<'c> {
        let (group, first) = self.place_of(strip);
        group * &self.gemm.columns + first
    }

    pub fn row_start(&self, row: Index<'c>, strip: Index<'c>) -> Index<'c> {
        self.data_offset - &self.gemm.lead
            + self.gemm.row_starts.offset(row)
            + self.place_of(strip).0 * &self.gemm.group_stride
    }

    fn pass_depth(&self) -> Index<'c> {
        self.frame.e.index(&self.gemm.packing().depth) / &self.gemm.schedule.passes
    }

    /// Where the stored weights of a pass begin.
    pub fn pass_start(&self, strip: Index<'c>, pass: Index<'c>) -> Index<'c> {
        let (gemm, (length, unit)) = (self.gemm, self.gemm.storage.density());
        let number = (self.weight_matrix * &gemm.strips() + strip) * &gemm.schedule.passes + pass;
        number * (self.pass_depth() / unit * (length * gemm.schedule.tile.width()))
    }

    fn widen(&self, strip: Index<'c>, pass: Index<'c>) {
        let Some(target) = self.widened else { return };
        let (frame, tile, start) =
            (self.frame, self.gemm.schedule.tile, self.pass_start(strip, pass));
        match self.gemm.storage {
            Storage::Codes(codes) => {
                codes.widen(frame, tile, start, self.pass_depth() / codes.block, target)
            }
            Storage::Floats(_) | Storage::Integers => {
                frame.e.each((0, self.pass_depth() * tile.width()), tile.lanes, |at| {
                    target.store(at, frame.inputs[1].load(start + at).convert(ElementType::F32))
                })
            }
        }
    }

    fn tile(&self, tile: Tile, rows: &[Index<'c>], strip: Index<'c>, pass: Index<'c>) {
        let (gemm, e, zero) = (self.gemm, self.frame.e, self.zero());
        let (passes, first_row) = (&gemm.schedule.passes, rows[0]);
        let spilled =
            if passes.is(1) { e.index(0) } else { (first_row - self.rows.0) * tile.width() };
        let slots = || (0..tile.accumulators()).map(|position| spilled + position * tile.lanes);
        let so_far = |slot| {
            if passes.is(1) { zero } else { self.spill.load(slot).unless(pass.is_below(1), zero) }
        };
        let (count, is_early) =
            ((self.rows.1 - first_row).min(tile.rows), pass.is_below(&(passes - 1)));
        for &row in rows {
            let at = row * &gemm.columns * gemm.groups + self.first_column(strip);
            gemm.epilogue.prefetch(self.frame, at, tile.width());
        }
        let accumulators =
            self.add_products(tile, slots().map(so_far).collect(), rows, strip, pass);

        if passes.is(1) && gemm.packing().has_whole_panels() && gemm.epilogue.is_light() {
            for (position, &sum) in accumulators.iter().enumerate() {
                let offset = position % tile.vectors * tile.lanes;
                self.store(rows[position / tile.vectors], strip, offset, None, sum);
            }
            return;
        }
        for (slot, sum) in slots().zip(accumulators) {
            self.spill.store(slot, sum);
        }
        e.branch(is_early, || (), || self.finish_in_loop(spilled, first_row, count, strip));
    }

    /// Adds one pass's part of the depth to `accumulators`.
    fn add_products(
        &self,
        tile: Tile,
        accumulators: Vec<Number<'c>>,
        rows: &[Index<'c>],
        strip: Index<'c>,
        pass: Index<'c>,
    ) -> Vec<Number<'c>> {
        let (gemm, e) = (self.gemm, self.frame.e);
        let row_starts: Vec<_> = rows.iter().map(|&row| self.row_start(row, strip)).collect();
        let windows = Windows::new(gemm, rows);
        let (run, taps) = (e.index(&gemm.run), e.index(&gemm.taps.count()) / &gemm.schedule.passes);
        let stored = || (self.frame.inputs[1], self.pass_start(strip, pass));
        let (weights, start) = self.widened.map_or_else(stored, |widened| (widened, e.index(0)));
        let (length, unit) = gemm.storage.density();
        let lookahead = Lookahead {
            weights: self.frame.inputs[1],
            next: self.pass_start(strip, pass + 1),
            depth: self.pass_depth(),
            width: (tile.width() * length).div_ceil(unit),
            rows: self.rows,
            usual_tiles: gemm.schedule.usual_tiles,
        };
        let prefetch = (!gemm.schedule.rows_outermost).then(|| lookahead.by(tile, rows[0], run));

        e.fold((0, taps), 1, accumulators, |tap, accumulators| {
            let number = pass * taps + tap;
            let inside = windows.inside(number);
            let source = |(row, &start): (usize, &Index<'c>)| {
                let (inputs, start) = (&self.frame.inputs, start + gemm.taps.offset(number));
                inside.get(row).map_or((inputs[0], start), |&is_inside| {
                    (inputs[2].unless(is_inside, inputs[0]), e.index(0).unless(is_inside, start))
                })
            };
            let sources = Vec::from_iter(row_starts.iter().enumerate().map(source));
            let tap_weights = start + tap * run * tile.width();
            let add = |accumulators| {
                tile.accumulate(
                    accumulators,
                    run,
                    |row, k| sources[row].0.load_word_spread(sources[row].1 + k),
                    |k, column| weights.load(tap_weights + k * tile.width() + column),
                    |k| prefetch.iter().for_each(|prefetch| prefetch(tap * run + k)),
                )
            };
            let tests = inside.iter().copied().filter(|_| gemm.skips_padding);
            match tests.reduce(|any, next| any | next) {
                Some(is_needed) => e.fold_if(is_needed, accumulators, add),
                None => add(accumulators),
            }
        })
    }

    /// A loop keeps the code of a long epilogue short, and leaves room for a masked last panel.
    fn finish_in_loop(
        &self,
        spilled: Index<'c>,
        first_row: Index<'c>,
        rows: Index<'c>,
        strip: Index<'c>,
    ) {
        let (frame, e, tile) = (self.frame, self.frame.e, self.gemm.schedule.tile);
        let (_, first_column) = self.place_of(strip);
        let finish = |vectors: std::ops::Range<usize>, masked: bool| {
            e.each((0, rows), 1, |row| {
                for offset in vectors.clone().map(|vector| vector * tile.lanes) {
                    let column = first_column + offset;
                    let mask =
                        masked.then(|| frame.first_lanes(e.index(&self.gemm.columns) - column));
                    self.store(
                        first_row + row,
                        strip,
                        offset,
                        mask,
                        self.spill.load(spilled + row * tile.width() + offset),
                    );
                }
            });
        };
        match self.gemm.columns.as_usize().map(|columns| columns % tile.width()) {
            _ if self.gemm.packing().has_whole_panels() => finish(0..tile.vectors, false),
            rest => e.branch(
                (first_column + (tile.width() - 1)).is_below(&self.gemm.columns),
                || finish(0..tile.vectors, false),
                || {
                    finish(
                        0..rest.map_or(tile.vectors, |rest| rest.div_ceil(tile.lanes)),
                        rest.is_none_or(|rest| rest % tile.lanes != 0),
                    )
                },
            ),
        }
    }

    fn store(
        &self,
        row: Index<'c>,
        strip: Index<'c>,
        offset: usize,
        mask: Option<Number<'c>>,
        sum: Number<'c>,
    ) {
        let Gemm { columns, groups, epilogue, .. } = self.gemm;
        let (length, column) = (columns * *groups, self.first_column(strip) + offset);
        epilogue.store_in_row(self.frame, (row, &length), column, mask, sum);
    }
}
