//! One kernel for matrix products and convolutions.
//!
//! A row of the result is a pixel, and its depth is the window times the channels. Row addresses are
//! computed, so no im2col copy exists. The right-hand side comes packed in panels.

mod block;
mod codes;
mod pack;
mod row;
mod weights;

use knok_run_ir::{Dim, Layout, WindowAxis, element_count, row_major_strides};
use knok_run_runtime::CpuTarget;

use super::epilogue::Epilogue;
use super::schedule::{GemmSchedule, GemmSizes, Share, estimate};
use super::view::Axes;
use super::{Frame, Kernel};
use crate::mlir::{Emitter, Index};
use block::Block;
use pack::Pack;
use weights::Storage;
pub(crate) use weights::Weights;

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
    /// Whether it is a matrix product, whose rows are one run each and may be just one.
    has_plain_rows: bool,
    storage: Storage,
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
    storage: Storage,
}

impl Gemm {
    pub fn matmul(left: &[Dim], right: &Weights, epilogue: Epilogue, cpu: &CpuTarget) -> Self {
        let (outer, (batch, depth, columns)) = (&left[..left.len() - 1], right.sizes());
        let rows = element_count(&outer[batch.len()..]);
        let product = Product {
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
        Self { has_plain_rows: true, ..Self::scheduled(product, epilogue, cpu) }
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
            storage: Storage::PLAIN,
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
            storage,
        } = product;
        let mut run =
            taps.0.pop_if(|(_, stride)| stride.is(1)).map_or(1.into(), |(count, _)| count);
        let sizes = GemmSizes {
            rows: &rows,
            columns: &columns,
            taps: &taps.count(),
            run: &run,
            fresh_per_row: &fresh_per_row,
            widened_in: storage.widened_in(),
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
            has_plain_rows: false,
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

    fn share<'c>(&self, e: &'c Emitter<'c>) -> Share<'c> {
        let matrices = e.index(&self.batches) * self.groups;
        self.schedule.share(e.index(&self.rows), e.index(&self.packing().panels()), matrices)
    }
}

impl Kernel for Gemm {
    fn name(&self) -> &'static str {
        "gemm"
    }

    fn grid<'c>(&self, e: &'c Emitter<'c>) -> [Index<'c>; 2] {
        let share = self.share(e);
        let row_blocks = e.index(&self.rows).div_ceil(share.tiles * self.schedule.tile.rows);
        [
            e.index(&self.packing().panels()).div_ceil(share.panels),
            row_blocks * &self.batches * self.groups,
        ]
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        Block::new(self, frame).emit();
    }
}
