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

impl Gemm {
    pub fn matmul(left: &[Dim], right: &[Dim], epilogue: Epilogue, cpu: &CpuTarget) -> Self {
        let (outer, depth) = (&left[..left.len() - 1], &left[left.len() - 1]);
        let (batch, columns) = (&right[..right.len() - 2], &right[right.len() - 1]);
        let (batches, rows) = (element_count(batch), element_count(&outer[batch.len()..]));
        let sizes =
            GemmSizes { matrices: &batches, rows: &rows, columns, depth, fresh_per_row: depth };
        Self {
            schedule: GemmSchedule::new(&sizes, cpu),
            batches,
            rows,
            groups: 1,
            columns: columns.clone(),
            group_stride: 0.into(),
            row_starts: Axes::merged([(element_count(outer), depth.clone())]),
            taps: Axes(Vec::new()),
            run: depth.clone(),
            epilogue,
        }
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
        let mut taps = Axes::merged(taps.chain([(channels.clone(), 1.into())]));
        let run = taps.0.pop_if(|(_, stride)| stride.is(1)).map_or(1.into(), |(count, _)| count);

        let (rows, columns, depth) =
            (row_starts.count(), outputs.floor_div(groups), taps.count() * &run);
        let fresh = window
            .iter()
            .fold(channels.clone(), |fresh, axis| fresh * estimate(&axis.size).min(axis.stride));
        let sizes = GemmSizes {
            matrices: &groups.into(),
            rows: &rows,
            columns: &columns,
            depth: &depth,
            fresh_per_row: &fresh,
        };
        let schedule = GemmSchedule::new(&sizes, cpu);
        Self {
            batches: 1.into(),
            rows,
            groups,
            columns,
            group_stride: channels.clone(),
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
        let GemmSchedule { tile, block_rows, block_panels, rows_outermost } = self.schedule;
        let (e, row_blocks) = (frame.e, self.row_blocks());
        let (matrix, row_block) =
            (frame.workgroup[1] / &row_blocks, frame.workgroup[1] % &row_blocks);
        let batch_start = matrix / self.groups * &self.rows;
        let first_row = batch_start + row_block * block_rows;
        let rows = (first_row, (first_row + block_rows).min(batch_start + &self.rows));
        let panels = frame.share(0, block_panels, &self.packing().panels());
        let whole_panels =
            self.columns.as_usize().is_some_and(|columns| columns.is_multiple_of(tile.width()));
        let spill = (!whole_panels || !self.epilogue.is_light())
            .then(|| frame.scratch(tile.rows * tile.width()));
        let block = Block { gemm: self, frame, matrix, rows, spill };

        if rows_outermost {
            e.each(rows, tile.rows, |row| e.each(panels, 1, |panel| block.tile(row, panel)));
        } else {
            e.each(panels, 1, |panel| e.each(rows, tile.rows, |row| block.tile(row, panel)));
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
    /// Holds a tile while it is finished in a loop, which keeps the code short.
    spill: Option<Memory<'c>>,
}

impl<'c> Block<'_, 'c> {
    fn tile(&self, first_row: Index<'c>, panel: Index<'c>) {
        let (gemm, frame, e) = (self.gemm, self.frame, self.frame.e);
        let (tile, pack) = (gemm.schedule.tile, gemm.packing());
        let (input, weights) = (frame.inputs[0], frame.inputs[1]);
        let rows = tile.rows_from(first_row, self.rows.1);
        let group_start = self.matrix % gemm.groups * &gemm.group_stride;
        let row_starts: Vec<_> =
            rows.iter().map(|&row| gemm.row_starts.offset(row) + group_start).collect();
        let (run, panel_length) = (e.index(&gemm.run), e.index(&pack.depth) * tile.width());
        let panel_start = (self.matrix * &pack.panels() + panel) * panel_length;

        let zeros = vec![frame.splat(0.0); tile.sums()];
        let sums = e.fold((0, &gemm.taps.count()), 1, zeros, |tap, sums| {
            let tap_offset = gemm.taps.offset(tap);
            let starts: Vec<_> = row_starts.iter().map(|&start| start + tap_offset).collect();
            let tap_weights = panel_start + tap * run * tile.width();
            tile.accumulate(
                sums,
                run,
                |row, k| input.load_spread(starts[row] + k),
                |k, column| weights.load(tap_weights + k * tile.width() + column),
                |k| self.prefetch(panel_start + panel_length, first_row, tap * run + k),
            )
        });
        match self.spill {
            Some(spill) => self.finish_in_loop(spill, first_row, panel, &sums),
            None => {
                for (position, &sum) in sums.iter().enumerate() {
                    let column = panel * tile.width() + position % tile.vectors * tile.lanes;
                    self.store(rows[position / tile.vectors], column, None, sum);
                }
            }
        }
    }

    /// Weights come from main memory, so each tile fetches its share of the panel after this one.
    fn prefetch(&self, next_panel: Index<'c>, first_row: Index<'c>, k: Index<'c>) {
        let GemmSchedule { tile, block_rows, rows_outermost, .. } = self.gemm.schedule;
        let (e, tiles) = (self.frame.e, block_rows / tile.rows);
        if rows_outermost || tiles < 2 {
            return;
        }
        let per_step = tile.width().div_ceil(tiles);
        let share = e.index(&self.gemm.packing().depth) * per_step;
        let start = next_panel + (first_row - self.rows.0) / tile.rows * share + k * per_step;
        for line in
            (0..per_step * Tile::unroll(e.index(&self.gemm.run))).step_by(CACHE_LINE_ELEMENTS)
        {
            self.frame.inputs[1].prefetch(start + line);
        }
    }

    fn finish_in_loop(
        &self,
        spill: Memory<'c>,
        first_row: Index<'c>,
        panel: Index<'c>,
        sums: &[Number<'c>],
    ) {
        let (frame, e, tile) = (self.frame, self.frame.e, self.gemm.schedule.tile);
        for (position, &sum) in sums.iter().enumerate() {
            spill.store(e.index(position * tile.lanes), sum);
        }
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
                        spill.load(row * tile.width() + offset),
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
