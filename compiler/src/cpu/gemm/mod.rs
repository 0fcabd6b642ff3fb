//! One kernel for matmuls and convolutions.
//!
//! A row of the result is a pixel, and its depth is the window times the channels. Row addresses are
//! computed, so no im2col copy exists. The right-hand side comes packed in panels.

mod block;
mod border;
mod codes;
mod float;
mod integer;
mod pack;
mod row;
mod weights;

use knok_run_ir::schedule::{Algorithm, Schedule};
use knok_run_ir::{Dim, Layout, WindowAxis, element_count, row_major_strides};
use knok_run_runtime::CpuTarget;

use super::schedule::{GemmSchedule, GemmSizes, PRODUCTS_PER_ELEMENT, estimate};
use super::tile::MOST_UNROLLED;
use crate::kernel::view::Axes;
use crate::kernel::{Epilogue, Frame, Pick, Place, Range, VectorKernel};
use crate::mlir::{Emitter, Index};
use border::Border;
pub(super) use float::{of_floats, select as select_float};
pub(super) use integer::select as select_integer;
pub(crate) use integer::{dot_product_for, integers};
pub(crate) use pack::Pack;
use weights::Storage;
pub(crate) use weights::{Weights, floats, is_finite, narrowest_float};

/// With a lesser depth, a tile is over too soon to hide arithmetic on run-time sizes.
const LEAST_SHARED_DEPTH: usize = 64;

#[derive(Clone, Debug)]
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
    /// If there are any, a run is one pixel, and the third input is a pixel of the padding.
    borders: Vec<Border>,
    /// How far the first window starts before the input.
    lead: Dim,
    /// Whether the padding adds nothing, so that a tile leaves out the taps at which it has only that.
    skips_padding: bool,
    /// Whether it is a matmul whose rows may be just one.
    may_have_one_row: bool,
    storage: Storage,
    pick: Option<Pick>,
    schedule: GemmSchedule,
    epilogue: Epilogue,
}

/// A GEMM before it is scheduled.
struct Problem {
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
    storage: Storage,
}

impl Gemm {
    pub fn matmul(
        left: &[Dim],
        right: &Weights,
        epilogue: Epilogue,
        hint: Schedule,
        cpu: &CpuTarget,
    ) -> Self {
        let (outer, shape) = (&left[..left.len() - 1], right.shape());
        let (batch, matrix) = shape.split_at(shape.len() - 2);
        let (depth, columns) = (matrix[0].clone(), matrix[1].clone());
        let rows = element_count(&outer[batch.len()..]);
        let may_have_one_row = rows.as_usize().is_none_or(|rows| rows == 1);
        let problem = Problem {
            batches: element_count(batch),
            groups: 1,
            columns,
            group_stride: 0.into(),
            row_starts: Axes::merged([(element_count(outer), depth.clone())]),
            storage: right.storage(&rows, cpu),
            rows,
            depth: Axes::merged([(depth.clone(), 1.into())]),
            fresh_per_row: depth,
        };
        Self { may_have_one_row, ..Self::scheduled(problem, epilogue, hint, cpu) }
    }

    /// Channels are last.
    pub fn conv(
        data: &[Dim],
        weights: &Weights,
        window: &[WindowAxis],
        groups: usize,
        epilogue: Epilogue,
        hint: Schedule,
        cpu: &CpuTarget,
    ) -> Self {
        let (strides, shape) = (row_major_strides(data), weights.shape());
        let (outputs, _, channels) = Layout::ChannelsLast.split_weights(&shape);
        let spatial = || window.iter().zip(&data[1..]).zip(&strides[1..]);
        let positions = spatial().map(|((axis, size), stride)| {
            ((axis.padded(size) - axis.extent()).floor_div(axis.stride) + 1, stride * axis.stride)
        });
        let borders = Border::all(&data[1..], window);
        // A border must tell the axes apart.
        let nested =
            |axes: Vec<_>| if borders.is_empty() { Axes::merged(axes) } else { Axes(axes) };
        let row_starts =
            nested([(data[0].clone(), strides[0].clone())].into_iter().chain(positions).collect());
        let taps = spatial().map(|((axis, _), stride)| (axis.size.clone(), stride * axis.dilation));
        let problem = Problem {
            batches: 1.into(),
            groups,
            columns: outputs.floor_div(groups),
            group_stride: channels.clone(),
            rows: row_starts.count(),
            row_starts,
            depth: nested(taps.chain([(channels.clone(), 1.into())]).collect()),
            fresh_per_row: window.iter().fold(channels.clone(), |fresh, axis| {
                fresh * estimate(&axis.size).min(axis.stride)
            }),
            storage: if matches!(weights, Weights::Integers(_)) {
                Storage::Integers
            } else {
                Storage::PLAIN
            },
        };
        let lead =
            spatial().fold(0.into(), |sum: Dim, ((axis, _), stride)| sum + &axis.before * stride);
        let skips_padding = !borders.is_empty()
            && matches!(weights, Weights::Floats { constant: Some(weights), .. } if is_finite(weights));
        Self { borders, lead, skips_padding, ..Self::scheduled(problem, epilogue, hint, cpu) }
    }

    fn scheduled(problem: Problem, epilogue: Epilogue, hint: Schedule, cpu: &CpuTarget) -> Self {
        let Problem {
            batches,
            groups,
            columns,
            group_stride,
            row_starts,
            rows,
            depth: mut taps,
            fresh_per_row,
            storage,
        } = problem;
        let mut run =
            taps.0.pop_if(|(_, stride)| stride.is(1)).map_or(1.into(), |(count, _)| count);
        let sizes = GemmSizes {
            rows: &rows,
            columns: &columns,
            groups,
            taps: &taps.count(),
            run: &run,
            fresh_per_row: &fresh_per_row,
            widened_in: storage.widened_in(),
            accumulators: storage.accumulators(),
        };
        let (schedule, run_pieces) = GemmSchedule::new(&sizes, hint, cpu);
        if run_pieces > 1 {
            run = run.floor_div(run_pieces);
            taps.0.push((run_pieces.into(), run.clone()));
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
            borders: Vec::new(),
            lead: 0.into(),
            skips_padding: false,
            may_have_one_row: false,
            pick: None,
            storage,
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
            element: self.storage.element(),
        }
    }

    /// Computes all columns of some rows of a single batch, on this thread.
    pub fn emit_rows<'c>(&self, frame: &Frame<'c>, rows: Range<'c>) {
        block::emit_rows(self, frame, rows);
    }

    /// Whether each tile of rows meets all weights in turn, which then stay in the cache.
    pub fn caches_weights(&self) -> bool {
        self.schedule.rows_outermost
    }

    /// The panels of all groups, which follow each other in the weights.
    fn strips(&self) -> Dim {
        self.packing().panels() * self.groups
    }
}

impl VectorKernel for Gemm {
    fn name(&self) -> &'static str {
        "gemm"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        // Few rows take as long as their weights take to fetch.
        let rows = e.index(&self.rows).max(PRODUCTS_PER_ELEMENT / 2);
        rows * &self.packing().length() / PRODUCTS_PER_ELEMENT
    }

    fn splits_finely(&self) -> bool {
        true
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        self.epilogue.place.generalise(open);
        let (width, depth) = (self.schedule.tile.width(), estimate(&self.packing().depth));
        if self.storage.widened_in().is_some() || depth < LEAST_SHARED_DEPTH {
            return;
        }
        // Whole panels need no mask, and whole rounds of the depth loop no second loop.
        for (size, unit) in [(&mut self.columns, width), (&mut self.run, MOST_UNROLLED)] {
            if let Some(mut units) = size.exact_div(&unit.into()) {
                open(&mut units);
                *size = units * unit;
            }
        }
        let GemmSchedule { most_block_tiles, passes, .. } = &mut self.schedule;
        let mut sizes = vec![&mut self.batches, &mut self.rows, most_block_tiles, passes];
        sizes.extend([&mut self.row_starts, &mut self.taps].into_iter().flat_map(Axes::sizes_mut));
        sizes.into_iter().filter(|size| !size.is(1)).for_each(&mut *open);
        if !self.borders.is_empty() {
            self.borders
                .iter_mut()
                .flat_map(Border::sizes_mut)
                .chain([&mut self.lead])
                .for_each(open);
        }
        if self.groups == 1 {
            self.group_stride = 0.into();
        }
    }

    fn place(&mut self) -> Option<&mut Place> {
        Some(&mut self.epilogue.place)
    }

    fn schedule(&self) -> Option<Schedule> {
        Some(self.schedule.tile.schedule(Algorithm::Direct))
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        block::emit(self, &frame.with_lanes(self.schedule.tile.lanes));
    }
}
