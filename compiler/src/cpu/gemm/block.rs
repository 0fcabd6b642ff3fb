//! The work of one workgroup of a product: some rows with some panels.

use knok_run_ir::ElementType;

use super::Gemm;
use super::weights::Storage;
use crate::cpu::schedule::{GemmSchedule, Share};
use crate::cpu::tile::Tile;
use crate::cpu::{Frame, Memory};
use crate::mlir::{Index, Number};

pub(super) const CACHE_LINE_BYTES: usize = 64;

/// The tiles of a block that its prefetches are spaced for, if only the call tells their number.
const TYPICAL_BLOCK_TILES: usize = 8;

pub(super) struct Block<'a, 'c> {
    pub gemm: &'a Gemm,
    pub frame: &'a Frame<'c>,
    /// Counts batches and groups.
    matrix: Index<'c>,
    pub rows: (Index<'c>, Index<'c>),
    share: Share<'c>,
    /// Holds the sums between passes, and those that are finished in a loop.
    pub spill: Memory<'c>,
    /// The current pass of weights that are stored more compactly than as `f32`.
    widened: Option<Memory<'c>>,
}

impl<'a, 'c> Block<'a, 'c> {
    pub fn new(gemm: &'a Gemm, frame: &'a Frame<'c>) -> Self {
        let GemmSchedule { tile, passes, most_block_tiles, .. } = gemm.schedule;
        let share = gemm.share(frame.e);
        let block_rows = share.tiles * tile.rows;
        let row_blocks = frame.e.index(&gemm.rows).div_ceil(block_rows);
        let (matrix, row_block) =
            (frame.workgroup[1] / row_blocks, frame.workgroup[1] % row_blocks);
        let batch_start = matrix / gemm.groups * &gemm.rows;
        let first_row = batch_start + row_block * block_rows;
        let spilled_tiles = if passes > 1 { most_block_tiles } else { 1 };
        let pass_depth = gemm.run.as_usize().filter(|_| gemm.storage.widened_in().is_some());
        Self {
            gemm,
            frame,
            matrix,
            rows: (first_row, (first_row + block_rows).min(batch_start + &gemm.rows)),
            share,
            spill: frame.scratch(spilled_tiles * tile.rows * tile.width()),
            widened: pass_depth.map(|depth| frame.scratch(depth * tile.width())),
        }
    }

    pub fn emit(&self) {
        let (gemm, e) = (self.gemm, self.frame.e);
        let GemmSchedule { tile, rows_outermost, passes, .. } = gemm.schedule;
        let panels = self.frame.share(0, self.share.panels, &gemm.packing().panels());
        if rows_outermost {
            return e.each(self.rows, tile.rows, |row| {
                e.each(panels, 1, |panel| {
                    self.tile(tile, &tile.rows_from(row, self.rows.1), panel, e.index(0))
                })
            });
        }
        e.each(panels, 1, |panel| {
            let single = || {
                self.single_row(panel);
                self.finish_in_loop(e.index(0), self.rows.0, e.index(1), panel);
            };
            let tiled = || {
                e.each((0, passes), 1, |pass| {
                    self.widen(panel, pass);
                    self.tiles(panel, pass)
                })
            };
            if gemm.has_plain_rows {
                e.by_count(e.index(&gemm.rows), 1, single, tiled)
            } else {
                tiled()
            }
        });
    }

    pub fn row_start(&self, row: Index<'c>) -> Index<'c> {
        self.gemm.row_starts.offset(row) + self.matrix % self.gemm.groups * &self.gemm.group_stride
    }

    fn pass_depth(&self) -> Index<'c> {
        self.frame.e.index(&self.gemm.packing().depth) / self.gemm.schedule.passes
    }

    /// Where the stored weights of a pass begin.
    pub fn pass_start(&self, panel: Index<'c>, pass: Index<'c>) -> Index<'c> {
        let (gemm, (length, unit)) = (self.gemm, self.gemm.storage.density());
        let number = (self.matrix * &gemm.packing().panels() + panel) * gemm.schedule.passes + pass;
        number * (self.pass_depth() / unit * (length * gemm.schedule.tile.width()))
    }

    fn widen(&self, panel: Index<'c>, pass: Index<'c>) {
        let Some(target) = self.widened else { return };
        let (frame, tile, start) =
            (self.frame, self.gemm.schedule.tile, self.pass_start(panel, pass));
        match self.gemm.storage {
            Storage::Codes(codes) => {
                codes.widen(frame, tile, start, self.pass_depth() / codes.block, target)
            }
            Storage::Floats(_) => {
                frame.e.each((0, self.pass_depth() * tile.width()), tile.lanes, |at| {
                    target.store(at, frame.inputs[1].load(start + at).convert(ElementType::F32))
                })
            }
        }
    }

    /// A constant number of rows has a tile that suits it. Any other is made up exactly by giving
    /// the last tiles one row less.
    fn tiles(&self, panel: Index<'c>, pass: Index<'c>) {
        let (e, tile, (first, end)) = (self.frame.e, self.gemm.schedule.tile, self.rows);
        if self.gemm.rows.as_constant().is_some() {
            return e.each(self.rows, tile.rows, |row| {
                self.tile(tile, &tile.rows_from(row, end), panel, pass)
            });
        }
        let low = Tile { rows: (tile.rows - 1).max(1), ..tile };
        let full_tiles = (end - first - (end - first).div_ceil(tile.rows) * low.rows).max(0);
        let middle = first + full_tiles * tile.rows;
        // Rows that need no bound are at constant distances, which saves registers.
        e.each((first, middle), tile.rows, |row| {
            self.tile(tile, &Vec::from_iter((0..tile.rows).map(|step| row + step)), panel, pass)
        });
        e.each((middle, end), low.rows, |row| {
            self.tile(low, &low.rows_from(row, end), panel, pass)
        });
    }

    fn tile(&self, tile: Tile, rows: &[Index<'c>], panel: Index<'c>, pass: Index<'c>) {
        let (gemm, e, zero) = (self.gemm, self.frame.e, self.frame.splat(0.0));
        let (passes, first_row) = (gemm.schedule.passes, rows[0]);
        let spilled =
            if passes > 1 { (first_row - self.rows.0) * tile.width() } else { e.index(0) };
        let slots = || (0..tile.sums()).map(|position| spilled + position * tile.lanes);
        let so_far = |slot| {
            if passes > 1 { self.spill.load(slot).unless(pass.is_below(1), zero) } else { zero }
        };
        let sums = self.add_products(tile, slots().map(so_far).collect(), rows, panel, pass);

        if passes == 1 && gemm.packing().has_whole_panels() && gemm.epilogue.is_light() {
            for (position, &sum) in sums.iter().enumerate() {
                let column = panel * tile.width() + position % tile.vectors * tile.lanes;
                self.store(rows[position / tile.vectors], column, None, sum);
            }
            return;
        }
        for (slot, sum) in slots().zip(sums) {
            self.spill.store(slot, sum);
        }
        let count = (self.rows.1 - first_row).min(tile.rows);
        e.branch(
            pass.is_below(passes - 1),
            || (),
            || self.finish_in_loop(spilled, first_row, count, panel),
        );
    }

    /// Adds one pass's part of the depth to `sums`.
    fn add_products(
        &self,
        tile: Tile,
        sums: Vec<Number<'c>>,
        rows: &[Index<'c>],
        panel: Index<'c>,
        pass: Index<'c>,
    ) -> Vec<Number<'c>> {
        let (gemm, e, input) = (self.gemm, self.frame.e, self.frame.inputs[0]);
        let row_starts: Vec<_> = rows.iter().map(|&row| self.row_start(row)).collect();
        let (run, taps) = (e.index(&gemm.run), e.index(&gemm.taps.count()) / gemm.schedule.passes);
        let stored = || (self.frame.inputs[1], self.pass_start(panel, pass));
        let (weights, start) = self.widened.map_or_else(stored, |widened| (widened, e.index(0)));
        let prefetch = self.prefetcher(self.pass_start(panel, pass + 1), rows[0]);

        e.fold((0, taps), 1, sums, |tap, sums| {
            let tap_offset = gemm.taps.offset(pass * taps + tap);
            let starts: Vec<_> = row_starts.iter().map(|&start| start + tap_offset).collect();
            let tap_weights = start + tap * run * tile.width();
            tile.accumulate(
                sums,
                run,
                |row, k| input.load_spread(starts[row] + k),
                |k, column| weights.load(tap_weights + k * tile.width() + column),
                |k| prefetch(tap * run + k),
            )
        })
    }

    /// Weights come from main memory, so each tile fetches its share of those of the `next` pass.
    fn prefetcher(&self, next: Index<'c>, first_row: Index<'c>) -> impl Fn(Index<'c>) {
        let (gemm, e, weights) = (self.gemm, self.frame.e, self.frame.inputs[1]);
        let (tile, (length, unit)) = (gemm.schedule.tile, gemm.storage.density());
        let (width, unroll) =
            ((tile.width() * length).div_ceil(unit), Tile::unroll(e.index(&gemm.run)));
        let tiles =
            self.share.tiles.as_constant().map_or(TYPICAL_BLOCK_TILES, |tiles| tiles as usize);
        let round_bytes = width.div_ceil(tiles) * unroll * gemm.storage.element().bytes();
        let is_idle = gemm.schedule.rows_outermost || tiles < 2;
        let lines = if is_idle { 0 } else { round_bytes.div_ceil(CACHE_LINE_BYTES) };
        let per_step = e.index(width).div_ceil(self.share.tiles);
        let start =
            next + (first_row - self.rows.0).div_ceil(tile.rows) * self.pass_depth() * per_step;
        move |k| {
            (0..lines).for_each(|line| {
                weights.prefetch(start + k * per_step + per_step * (line * unroll) / lines)
            })
        }
    }

    /// A loop keeps the code of a long epilogue short, and leaves room for a masked last panel.
    fn finish_in_loop(
        &self,
        spilled: Index<'c>,
        first_row: Index<'c>,
        rows: Index<'c>,
        panel: Index<'c>,
    ) {
        let (frame, e, tile) = (self.frame, self.frame.e, self.gemm.schedule.tile);
        let first_column = panel * tile.width();
        let finish = |vectors: std::ops::Range<usize>, masked: bool| {
            e.each((0, rows), 1, |row| {
                for offset in vectors.clone().map(|vector| vector * tile.lanes) {
                    let column = first_column + offset;
                    let mask =
                        masked.then(|| frame.first_lanes(e.index(&self.gemm.columns) - column));
                    self.store(
                        first_row + row,
                        column,
                        mask,
                        self.spill.load(spilled + row * tile.width() + offset),
                    );
                }
            });
        };
        match self.gemm.columns.as_usize().map(|columns| columns % tile.width()) {
            Some(0) => finish(0..tile.vectors, false),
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

    fn store(&self, row: Index<'c>, column: Index<'c>, mask: Option<Number<'c>>, sum: Number<'c>) {
        let Gemm { columns, groups, epilogue, .. } = self.gemm;
        epilogue.store(
            self.frame,
            row * columns * *groups,
            self.matrix % *groups * columns + column,
            mask,
            sum,
        );
    }
}
