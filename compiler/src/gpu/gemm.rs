//! GEMM and convolution, with a tile of accumulators in each thread's registers.
//!
//! IREE tiles a GEMM for SPIR-V only if all its sizes are constants that its tiles divide. Otherwise
//! it gives each thread one accumulator.

use knok_run_ir::schedule::{Processor, Schedule};
use knok_run_ir::{Dim, ElementType, Op, TensorType, WindowAxis, element_count};

use super::{Gpu, VECTOR_LANES, tap_place};
use crate::cpu::estimate_with;
use crate::kernel::{Call, Code, Input, MapKernel, ScalarKernel};
use crate::mlir::{Buffer, Emitter, Index, Indexable, Number};
use crate::plan::{Candidate, Miss, Selection};

/// The rows and columns of one thread. Few results gain more by threads than by shared loads.
const TILE: [usize; 2] = [4, 8];
const SMALL_TILE: [usize; 2] = [1, VECTOR_LANES];
const LEAST_TILED_RESULTS: usize = 4096;

/// With fewer threads than this, the depth is split among several threads (split-K).
const WANTED_THREADS: usize = 1 << 15;
const MOST_PARTS: usize = 16;
const LEAST_TERMS_IN_A_PART: usize = 128;

/// What a symbol is planned for: a small batch, or a short sentence.
const TYPICAL_SIZE: i64 = 16;

/// For each of `batches`, `[rows, taps * depth]` times `[taps * depth, columns]`.
#[derive(Debug)]
struct Gemm {
    batches: Dim,
    rows: Dim,
    depth: Dim,
    columns: Dim,
    /// Of a convolution, whose batches are its groups. They lie side by side in each row.
    spatial: Option<Vec<SpatialAxis>>,
    tile: [usize; 2],
    /// The result has a first axis of this size, along which it is still to be summed.
    parts: usize,
    weight_lanes: usize,
}

#[derive(Debug)]
struct SpatialAxis {
    input: Dim,
    output: Dim,
    window: WindowAxis,
}

/// Adds up the partial results of a split-K GEMM. IREE would not fuse a reduction with what follows.
#[derive(Debug)]
struct SumOfParts(usize);

pub(super) fn select<'g>(_: &Gpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let gemm = Gemm::new(c)?;
    c.require_f32("GEMM")?;
    let (parts, code) = (gemm.parts, Code::scalar(gemm));
    if parts == 1 {
        return Ok(c.choose_alone(code, &c.node.operands));
    }
    let ty = c.graph.ty(c.node.results[0]);
    let result = TensorType::new(ty.element, [&[parts.into()], &ty.shape[..]].concat());
    let partial = Call { code, inputs: Input::values(&c.node.operands), result };
    Ok(c.choose(c.alone(), Code::map(SumOfParts(parts)), vec![Input::Call(partial)]))
}

impl MapKernel for SumOfParts {
    fn name(&self) -> &'static str {
        "sum_of_parts"
    }

    fn element<'c>(
        &self,
        e: &'c Emitter<'c>,
        inputs: &[Indexable<'c>],
        position: &[Index<'c>],
    ) -> Number<'c> {
        let part = |number: usize| inputs[0].at(e, &[&[e.index(number)], position].concat());
        (1..self.0).fold(part(0), |sum, number| sum + part(number))
    }
}

impl Gemm {
    fn new(c: &Candidate) -> Result<Self, Miss> {
        let (graph, node) = (c.graph, c.node);
        let (&[_, weights], &[result]) = (&node.operands[..], &node.results[..]) else {
            return Err(Miss::NotApplicable);
        };
        let (input, matrix, output) = (c.shape(0), c.shape(1), &graph.ty(result).shape);
        let (last, outer) = output.split_last().ok_or(Miss::NotApplicable)?;
        let (batches, rows, columns, spatial) = match &node.op {
            Op::MatMul => {
                let (batches, rows) = outer.split_at(matrix.len() - 2);
                (element_count(batches), element_count(rows), last.clone(), None)
            }
            // With one output channel in a group, threads have no loads to share.
            Op::Conv { groups: groups @ 2.., .. } if last.floor_div(*groups).is(1) => {
                return Err("the GEMM kernel needs several output channels in a group".into());
            }
            Op::Conv { window, groups, .. } => {
                let axis = |(i, window): (usize, &WindowAxis)| SpatialAxis {
                    input: input[1 + i].clone(),
                    output: output[1 + i].clone(),
                    window: window.clone(),
                };
                let spatial = window.iter().enumerate().map(axis).collect();
                ((*groups).into(), element_count(outer), last.floor_div(*groups), Some(spatial))
            }
            _ => return Err(Miss::NotApplicable),
        };
        let side =
            |size: &Dim, most: usize| size.as_usize().map_or(most, |size| size.clamp(1, most));
        // Only a weight is sure to be aligned for vector loads.
        let is_aligned = graph.constant(weights).is_some()
            && columns.as_usize().is_some_and(|columns| columns.is_multiple_of(VECTOR_LANES));
        let is_small =
            graph.ty(result).count().as_usize().is_some_and(|count| count < LEAST_TILED_RESULTS);
        let hint = node.source.schedule(Processor::Gpu).tile;
        let hint = hint.map(|[rows, vectors]| [rows, vectors * VECTOR_LANES]);
        let [height, width] = hint.unwrap_or(if is_small { SMALL_TILE } else { TILE });
        let mut gemm = Self {
            tile: [side(&rows, height), side(&columns, width)],
            depth: matrix[matrix.len() - 2].clone(),
            weight_lanes: if is_aligned { VECTOR_LANES } else { 1 },
            parts: 1,
            batches,
            rows,
            columns,
            spatial,
        };
        while gemm.gains_by_more_parts() {
            gemm.parts *= 2;
        }
        Ok(gemm)
    }

    fn gains_by_more_parts(&self) -> bool {
        let threads = estimate_with(&element_count(&self.items()), TYPICAL_SIZE);
        threads < WANTED_THREADS
            && self.parts < MOST_PARTS
            && self.depth.as_usize().is_some_and(|depth| depth.is_multiple_of(2 * self.parts))
            && estimate_with(&self.terms(), 1) >= 2 * LEAST_TERMS_IN_A_PART
    }

    /// The multiply-adds of one accumulator.
    fn terms(&self) -> Dim {
        self.taps() * self.depth.floor_div(self.parts)
    }

    fn taps(&self) -> Dim {
        self.spatial.iter().flatten().fold(1.into(), |taps, axis| &axis.window.size * taps)
    }

    /// Where element `[batch, row, 0]` lies in matrices of `height` by `width`.
    fn row_start<'c>(
        &self,
        batch: Index<'c>,
        row: Index<'c>,
        height: &Dim,
        width: &Dim,
    ) -> Index<'c> {
        match self.spatial {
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
        for SpatialAxis { input, output, window } in self.spatial.iter().flatten().rev() {
            let place =
                tap_place(window, [row % output, tap % &window.size], input, &mut is_inside);
            (source, stride) = (source + place * stride, stride * input);
            (row, tap) = (row / output, tap / &window.size);
        }
        (source + row * stride, is_inside)
    }
}

impl ScalarKernel for Gemm {
    fn name(&self) -> &'static str {
        "gemm"
    }

    /// Neighbouring threads take neighbouring columns, so that their loads of weights coalesce.
    fn items(&self) -> [Dim; 2] {
        [
            &self.batches * self.parts * self.rows.ceil_div(self.tile[0]),
            self.columns.ceil_div(self.tile[1]),
        ]
    }

    fn loop_steps(&self) -> Option<Dim> {
        Some(self.terms())
    }

    fn vector_input(&self) -> Option<usize> {
        (self.weight_lanes == VECTOR_LANES).then_some(1)
    }

    fn schedule(&self) -> Option<Schedule> {
        let tile = Some([self.tile[0], self.tile[1].div_ceil(VECTOR_LANES)]);
        Some(Schedule { algorithm: None, tile })
    }

    fn emit<'c>(&self, buffers: &[Buffer<'c>], [item, column_tile]: [Index<'c>; 2]) {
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
        let accumulators = e.fold((0, &self.taps()), 1, zeros, |tap, accumulators| {
            let sources = rows.iter().map(|&row| self.source(row, tap));
            let sources = Vec::from_iter(sources.map(|(row, is_inside)| {
                (self.row_start(batch, row, &self.rows, &self.depth) + part * span, is_inside)
            }));
            e.fold((0, span), 1, accumulators, |term, accumulators| {
                let weight_row = tap * &self.depth + part * span + term;
                let start = self.row_start(batch, weight_row, &self.depth, &self.columns);
                let factors = Vec::from_iter(columns.iter().flat_map(|&column| match lanes {
                    1 => vec![weights.load(start + column)],
                    _ => weights.load_lanes((start + column) / lanes, lanes),
                }));
                let rows = sources.iter().zip(accumulators.chunks(width));
                let add = |(&(start, is_inside), accumulators): (
                    &(Index<'c>, Option<Number<'c>>),
                    &[Number<'c>],
                )| {
                    let x = data.load(start + term);
                    let x = is_inside.map_or(x, |is_inside| x.like(0.0).unless(is_inside, x));
                    Vec::from_iter(
                        factors
                            .iter()
                            .zip(accumulators)
                            .map(|(&factor, &sum)| x.mul_add(factor, sum)),
                    )
                };
                rows.flat_map(add).collect()
            })
        });

        let first = part * &self.batches * &self.rows * &self.columns;
        for (&row, accumulators) in rows.iter().zip(accumulators.chunks(width)) {
            let start = first + self.row_start(batch, row, &self.rows, &self.columns);
            for (i, &sum) in accumulators.iter().enumerate() {
                result.store(start + columns[i / lanes] + i % lanes, sum);
            }
        }
    }
}
