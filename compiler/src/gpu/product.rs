//! Matrix products and convolutions, with a tile of sums in each thread's registers.
//!
//! IREE tiles a product for SPIR-V only if all its sizes are constants that its tiles divide, and
//! otherwise gives each thread one sum.

use knok_run_ir::schedule::{Processor, Schedule};
use knok_run_ir::{Dim, ElementType, Graph, Layout, Node, Op, WindowAxis, element_count};

use super::{VECTOR_LANES, tap_place};
use crate::cpu::estimate_with;
use crate::mlir::{Buffer, Index, Number};

/// The rows and columns of one thread. Few results gain more by threads than by shared loads.
const TILE: [usize; 2] = [4, 8];
const SMALL_TILE: [usize; 2] = [1, VECTOR_LANES];
const LEAST_TILED_RESULTS: usize = 4096;

/// With fewer threads than this, a sum is cut into parts that threads of their own take.
const WANTED_THREADS: usize = 1 << 15;
const MOST_PARTS: usize = 16;
const LEAST_TERMS_IN_A_PART: usize = 128;

/// What a symbol is planned for: a small batch, or a short sentence.
const TYPICAL_SIZE: i64 = 16;

/// For each of `batches`, `[rows, taps * depth]` times `[taps * depth, columns]`.
#[derive(Debug)]
pub(crate) struct Product {
    batches: Dim,
    rows: Dim,
    depth: Dim,
    columns: Dim,
    /// Of a convolution, whose batches are its groups. They lie side by side in each row.
    picture: Option<Vec<PictureAxis>>,
    tile: [usize; 2],
    /// The result has a first axis of this size, along which it is still to be summed.
    pub parts: usize,
    pub weight_lanes: usize,
}

#[derive(Debug)]
struct PictureAxis {
    input: Dim,
    output: Dim,
    window: WindowAxis,
}

impl Product {
    /// Nothing for a depthwise convolution, whose threads have no loads to share.
    pub fn new(graph: &Graph, node: &Node) -> Option<Self> {
        let (&[x, weights], &[result]) = (&node.operands[..], &node.results[..]) else {
            return None;
        };
        let [input, matrix, output] = [x, weights, result].map(|value| &graph.ty(value).shape[..]);
        let (batches, rows, columns, picture) = match &node.op {
            _ if graph.ty(result).element != ElementType::F32 => return None,
            Op::MatMul => {
                let (batches, rows) = output[..output.len() - 1].split_at(matrix.len() - 2);
                (element_count(batches), element_count(rows), output.last()?.clone(), None)
            }
            Op::Conv { window, groups, layout: Layout::ChannelsLast } => {
                let (channels, pixels) = output.split_last()?;
                let axis = |(i, window): (usize, &WindowAxis)| PictureAxis {
                    input: input[1 + i].clone(),
                    output: output[1 + i].clone(),
                    window: window.clone(),
                };
                let picture = window.iter().enumerate().map(axis).collect();
                let columns =
                    Some(channels.floor_div(*groups)).filter(|own| *groups == 1 || !own.is(1))?;
                ((*groups).into(), element_count(pixels), columns, Some(picture))
            }
            _ => return None,
        };
        let side =
            |size: &Dim, most: usize| size.as_usize().map_or(most, |size| size.clamp(1, most));
        // Only a weight is sure to start where a vector may.
        let is_aligned = graph.constant(weights).is_some()
            && columns.as_usize().is_some_and(|columns| columns.is_multiple_of(VECTOR_LANES));
        let is_small =
            graph.ty(result).count().as_usize().is_some_and(|count| count < LEAST_TILED_RESULTS);
        let wish = node.source.schedule(Processor::Gpu).tile;
        let wish = wish.map(|[rows, vectors]| [rows, vectors * VECTOR_LANES]);
        let [height, width] = wish.unwrap_or(if is_small { SMALL_TILE } else { TILE });
        let mut product = Self {
            tile: [side(&rows, height), side(&columns, width)],
            depth: matrix[matrix.len() - 2].clone(),
            weight_lanes: if is_aligned { VECTOR_LANES } else { 1 },
            parts: 1,
            batches,
            rows,
            columns,
            picture,
        };
        while product.gains_by_more_parts() {
            product.parts *= 2;
        }
        Some(product)
    }

    pub fn schedule(&self) -> Schedule {
        Schedule {
            algorithm: None,
            tile: Some([self.tile[0], self.tile[1].div_ceil(VECTOR_LANES)]),
        }
    }

    fn gains_by_more_parts(&self) -> bool {
        let threads = estimate_with(&element_count(&self.items()), TYPICAL_SIZE);
        threads < WANTED_THREADS
            && self.parts < MOST_PARTS
            && self.depth.as_usize().is_some_and(|depth| depth.is_multiple_of(2 * self.parts))
            && estimate_with(&self.rounds(), 1) >= 2 * LEAST_TERMS_IN_A_PART
    }

    /// Neighbouring threads take neighbouring columns, so that their loads of weights join up.
    pub fn items(&self) -> [Dim; 2] {
        [
            &self.batches * self.parts * self.rows.ceil_div(self.tile[0]),
            self.columns.ceil_div(self.tile[1]),
        ]
    }

    /// The terms of one thread's sums.
    pub fn rounds(&self) -> Dim {
        self.taps() * self.depth.floor_div(self.parts)
    }

    fn taps(&self) -> Dim {
        self.picture.iter().flatten().fold(1.into(), |taps, axis| &axis.window.size * taps)
    }

    /// Where element `[batch, row, 0]` lies in matrices of `height` by `width`.
    fn row_start<'c>(
        &self,
        batch: Index<'c>,
        row: Index<'c>,
        height: &Dim,
        width: &Dim,
    ) -> Index<'c> {
        match self.picture {
            Some(_) => (row * &self.batches + batch) * width,
            None => (batch * height + row) * width,
        }
    }

    /// The input's row that `tap` of the result's `row` reads, and whether that is no padding.
    /// The nearest row stands in for padding.
    fn source<'c>(
        &self,
        mut row: Index<'c>,
        mut tap: Index<'c>,
    ) -> (Index<'c>, Option<Number<'c>>) {
        let (e, mut is_inside) = (row.e, None);
        let (mut source, mut stride) = (e.index(0), e.index(1));
        for PictureAxis { input, output, window } in self.picture.iter().flatten().rev() {
            let place =
                tap_place(window, [row % output, tap % &window.size], input, &mut is_inside);
            (source, stride) = (source + place * stride, stride * input);
            (row, tap) = (row / output, tap / &window.size);
        }
        (source + row * stride, is_inside)
    }

    pub fn emit<'c>(&self, buffers: &[Buffer<'c>], [item, column_tile]: [Index<'c>; 2]) {
        let (e, [height, width], lanes) = (item.e, self.tile, self.weight_lanes);
        let (data, weights, result) = (buffers[0], buffers[1], buffers[2]);
        let row_tiles = e.index(&self.rows).div_ceil(height);
        let (row_tile, rest) = (item % row_tiles, item / row_tiles);
        let (batch, part) = (rest % &self.batches, rest / &self.batches);
        let span = e.index(&self.depth) / self.parts;

        // A tile that would stick out repeats the last row or column, and stores it more than once.
        let within = |tile: Index<'c>, side: usize, size: &Dim, step: usize| {
            let is_whole = size.as_usize().is_some_and(|size| size.is_multiple_of(side));
            let places = (0..side).step_by(step).map(|offset| tile * side + offset);
            Vec::from_iter(
                places.map(|place| if is_whole { place } else { place.min(&(size - step)) }),
            )
        };
        let rows = within(row_tile, height, &self.rows, 1);
        let columns = within(column_tile, width, &self.columns, lanes);

        let zeros = vec![e.splat(0.0, ElementType::F32, 1); height * width];
        let sums = e.fold((0, &self.taps()), 1, zeros, |tap, sums| {
            let sources = rows.iter().map(|&row| self.source(row, tap));
            let sources = Vec::from_iter(sources.map(|(row, is_inside)| {
                (self.row_start(batch, row, &self.rows, &self.depth) + part * span, is_inside)
            }));
            e.fold((0, span), 1, sums, |term, sums| {
                let weight_row = tap * &self.depth + part * span + term;
                let start = self.row_start(batch, weight_row, &self.depth, &self.columns);
                let factors = Vec::from_iter(columns.iter().flat_map(|&column| match lanes {
                    1 => vec![weights.load(start + column)],
                    _ => weights.load_lanes((start + column) / lanes, lanes),
                }));
                let rows = sources.iter().zip(sums.chunks(width));
                let add = |(&(start, is_inside), sums): (
                    &(Index<'c>, Option<Number<'c>>),
                    &[Number<'c>],
                )| {
                    let x = data.load(start + term);
                    let x = is_inside.map_or(x, |is_inside| x.like(0.0).unless(is_inside, x));
                    Vec::from_iter(
                        factors.iter().zip(sums).map(|(&factor, &sum)| x.mul_add(factor, sum)),
                    )
                };
                rows.flat_map(add).collect()
            })
        });

        let first = part * &self.batches * &self.rows * &self.columns;
        for (&row, sums) in rows.iter().zip(sums.chunks(width)) {
            let start = first + self.row_start(batch, row, &self.rows, &self.columns);
            for (i, &sum) in sums.iter().enumerate() {
                result.store(start + columns[i / lanes] + i % lanes, sum);
            }
        }
    }
}
