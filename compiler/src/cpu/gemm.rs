//! One kernel for matrix products and convolutions.
//!
//! A row of the result is a pixel, and its depth is the window times the channels. Row addresses are
//! computed, so no im2col copy exists. The right-hand side comes packed in panels.

use knok_run_ir::{Dim, Layout, WindowAxis, element_count, row_major_strides};
use knok_run_runtime::CpuTarget;

use super::epilogue::Epilogue;
use super::pack::Pack;
use super::schedule::{GemmSchedule, GemmSizes, estimate};
use super::tile::Tile;
use super::view::Axes;
use super::{Frame, Kernel, Memory};
use crate::mlir::{Index, Number};

const CACHE_LINE_ELEMENTS: usize = 16;

#[derive(Debug)]
pub(crate) struct Gemm {
    /// How many right-hand matrices there are, each with `rows` rows of its own.
    batches: Dim,
    rows: Dim,
    /// Each group has `columns` columns of the result, and reads its own channels of the input.
    groups: usize,
    columns: Dim,
    group_stride: Dim,
    /// Where each row starts in the input.
    row_starts: Axes,
    /// A row is `taps` runs of `run` neighbouring elements.
    taps: Axes,
    run: Dim,
    schedule: GemmSchedule,
    epilogue: Epilogue,
}

/// A product before it is scheduled.
struct Product {
    batches: Dim,
    groups: usize,
    columns: Dim,
    group_stride: Dim,
    row_starts: Axes,
    rows: Dim,
    /// Where each element of a row is, from the row's start.
    depth: Axes,
    /// The input elements that each further row brings in. Rows of a convolution overlap.
    fresh_per_row: Dim,
}

impl Gemm {
    pub fn matmul(left: &[Dim], right: &[Dim], epilogue: Epilogue, cpu: &CpuTarget) -> Self {
        let (outer, depth) = (&left[..left.len() - 1], &left[left.len() - 1]);
        let (batch, columns) = (&right[..right.len() - 2], &right[right.len() - 1]);
        let product = Product {
            batches: element_count(batch),
            groups: 1,
            columns: columns.clone(),
            group_stride: 0.into(),
            row_starts: Axes::merged([(element_count(outer), depth.clone())]),
            rows: element_count(&outer[batch.len()..]),
            depth: Axes::merged([(depth.clone(), 1.into())]),
            fresh_per_row: depth.clone(),
        };
        Self::scheduled(product, epilogue, cpu)
    }

    /// `padded` is the shape of the input with its padding. Channels are last.
    pub fn conv(
        padded: &[Dim],
        weights: &[Dim],
        window: &[WindowAxis],
        groups: usize,
        epilogue: Epilogue,
        cpu: &CpuTarget,
    ) -> Self {
        let strides = row_major_strides(padded);
        let (outputs, _, channels) = Layout::ChannelsLast.split_weights(weights);
        let spatial = || window.iter().zip(&padded[1..]).zip(&strides[1..]);
        let positions = spatial().map(|((axis, size), stride)| {
            ((size - axis.extent()).floor_div(axis.stride) + 1, stride * axis.stride)
        });
        let row_starts =
            Axes::merged([(padded[0].clone(), strides[0].clone())].into_iter().chain(positions));
        let taps = spatial().map(|((axis, _), stride)| (axis.size.clone(), stride * axis.dilation));
        let product = Product {
            batches: 1.into(),
            groups,
            columns: outputs.floor_div(groups),
            group_stride: channels.clone(),
            rows: row_starts.count(),
            row_starts,
            depth: Axes::merged(taps.chain([(channels.clone(), 1.into())])),
            fresh_per_row: window.iter().fold(channels.clone(), |fresh, axis| {
                fresh * estimate(&axis.size).min(axis.stride)
            }),
        };
        Self::scheduled(product, epilogue, cpu)
    }

    fn scheduled(product: Product, epilogue: Epilogue, cpu: &CpuTarget) -> Self {
        let Product {
            batches,
            groups,
            columns,
            group_stride,
            row_starts,
            rows,
            depth: mut taps,
            fresh_per_row,
        } = product;
        let mut run =
            taps.0.pop_if(|(_, stride)| stride.is(1)).map_or(1.into(), |(count, _)| count);
        let sizes = GemmSizes {
            matrices: &(&batches * groups),
            rows: &rows,
            columns: &columns,
            taps: &taps.count(),
            run: &run,
            fresh_per_row: &fresh_per_row,
        };
        let schedule = GemmSchedule::new(&sizes, cpu);
        if schedule.run_pieces > 1 {
            run = run.floor_div(schedule.run_pieces);
            taps.0.push((schedule.run_pieces.into(), run.clone()));
        }
        Self {
            batches,
            rows,
            groups,
            columns,
            group_stride,
            row_starts,
            taps,
            run,
            schedule,
            epilogue,
        }
    }

    /// How the right-hand side must be laid out.
    pub fn packing(&self) -> Pack {
        let (batches, columns) = (self.batches.clone(), self.columns.clone());
        Pack {
            batches,
            depth: self.taps.count() * &self.run,
            groups: self.groups,
            columns,
            width: self.schedule.tile.width(),
        }
    }

    fn row_blocks(&self) -> Dim {
        self.rows.ceil_div(self.schedule.block_rows)
    }
}

impl Kernel for Gemm {
    fn name(&self) -> &'static str {
        "gemm"
    }

    fn grid(&self) -> [Dim; 2] {
        [
            self.packing().panels().ceil_div(self.schedule.block_panels),
            self.row_blocks() * &self.batches * self.groups,
        ]
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let GemmSchedule { tile, block_rows, block_panels, rows_outermost, passes, .. } =
            self.schedule;
        let (e, row_blocks) = (frame.e, self.row_blocks());
        let (matrix, row_block) =
            (frame.workgroup[1] / &row_blocks, frame.workgroup[1] % &row_blocks);
        let batch_start = matrix / self.groups * &self.rows;
        let first_row = batch_start + row_block * block_rows;
        let rows = (first_row, (first_row + block_rows).min(batch_start + &self.rows));
        let panels = frame.share(0, block_panels, &self.packing().panels());
        let spilled_rows = if passes > 1 { block_rows } else { tile.rows };
        let block = Block {
            gemm: self,
            frame,
            matrix,
            rows,
            spill: frame.scratch(spilled_rows * tile.width()),
        };

        if rows_outermost {
            e.each(rows, tile.rows, |row| {
                e.each(panels, 1, |panel| block.tile(row, panel, e.index(0)))
            });
        } else {
            e.each(panels, 1, |panel| {
                e.each((0, passes), 1, |pass| {
                    e.each(rows, tile.rows, |row| block.tile(row, panel, pass))
                });
            });
        }
    }
}

/// The work of one workgroup.
struct Block<'a, 'c> {
    gemm: &'a Gemm,
    frame: &'a Frame<'c>,
    /// Counts batches and groups.
    matrix: Index<'c>,
    rows: (Index<'c>, Index<'c>),
    /// Holds the sums between passes, and those that are finished in a loop.
    spill: Memory<'c>,
}

impl<'c> Block<'_, 'c> {
    fn tile(&self, first_row: Index<'c>, panel: Index<'c>, pass: Index<'c>) {
        let (gemm, e, zero) = (self.gemm, self.frame.e, self.frame.splat(0.0));
        let GemmSchedule { tile, passes, .. } = gemm.schedule;
        let rows = tile.rows_from(first_row, self.rows.1);
        let spilled =
            if passes > 1 { (first_row - self.rows.0) * tile.width() } else { e.index(0) };
        let slots = || (0..tile.sums()).map(|position| spilled + position * tile.lanes);
        let so_far = |slot| {
            if passes > 1 { self.spill.load(slot).unless(pass.is_below(1), zero) } else { zero }
        };
        let sums = self.add_products(slots().map(so_far).collect(), &rows, panel, pass);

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
        e.branch(
            pass.is_below(passes - 1),
            || (),
            || self.finish_in_loop(spilled, first_row, panel),
        );
    }

    /// Adds one pass's part of the depth to `sums`.
    fn add_products(
        &self,
        sums: Vec<Number<'c>>,
        rows: &[Index<'c>],
        panel: Index<'c>,
        pass: Index<'c>,
    ) -> Vec<Number<'c>> {
        let (gemm, e, tile) = (self.gemm, self.frame.e, self.gemm.schedule.tile);
        let (input, weights) = (self.frame.inputs[0], self.frame.inputs[1]);
        let group_start = self.matrix % gemm.groups * &gemm.group_stride;
        let row_starts: Vec<_> =
            rows.iter().map(|&row| gemm.row_starts.offset(row) + group_start).collect();
        let (run, taps) = (e.index(&gemm.run), e.index(&gemm.taps.count()) / gemm.schedule.passes);
        let length = taps * run * tile.width();
        let start = ((self.matrix * &gemm.packing().panels() + panel) * gemm.schedule.passes
            + pass)
            * length;

        e.fold((0, taps), 1, sums, |tap, sums| {
            let tap_offset = gemm.taps.offset(pass * taps + tap);
            let starts: Vec<_> = row_starts.iter().map(|&start| start + tap_offset).collect();
            let tap_weights = start + tap * run * tile.width();
            tile.accumulate(
                sums,
                run,
                |row, k| input.load_spread(starts[row] + k),
                |k, column| weights.load(tap_weights + k * tile.width() + column),
                |k| self.prefetch(start + length, rows[0], taps * run, tap * run + k),
            )
        })
    }

    /// Weights come from main memory, so each tile fetches its share of those of the next pass.
    fn prefetch(&self, next: Index<'c>, first_row: Index<'c>, depth: Index<'c>, k: Index<'c>) {
        let GemmSchedule { tile, block_rows, rows_outermost, .. } = self.gemm.schedule;
        let tiles = block_rows / tile.rows;
        if rows_outermost || tiles < 2 {
            return;
        }
        let per_step = tile.width().div_ceil(tiles);
        let start = next + ((first_row - self.rows.0) / tile.rows * depth + k) * per_step;
        let per_round = per_step * Tile::unroll(self.frame.e.index(&self.gemm.run));
        for line in (0..per_round).step_by(CACHE_LINE_ELEMENTS) {
            self.frame.inputs[1].prefetch(start + line);
        }
    }

    /// A loop keeps the code of a long epilogue short, and leaves room for a masked last panel.
    fn finish_in_loop(&self, spilled: Index<'c>, first_row: Index<'c>, panel: Index<'c>) {
        let (frame, e, tile) = (self.frame, self.frame.e, self.gemm.schedule.tile);
        let first_column = panel * tile.width();
        let finish = |vectors: std::ops::Range<usize>, masked: bool| {
            e.each((0, (self.rows.1 - first_row).min(tile.rows)), 1, |row| {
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
