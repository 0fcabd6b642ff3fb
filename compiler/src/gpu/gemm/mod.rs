//! Matmuls and convolutions. A row of the result is a pixel, and its depth is the taps times the channels.

mod cores;
mod operands;
mod tiled;
mod weights;

use knok_run_ir::ElementType::{self, F16, F32, I32};
use knok_run_ir::schedule::{Processor, Schedule};
use knok_run_ir::{Dim, Op, element_count};

use super::family::{Family, Tile};
use super::taps::{Taps, accumulate};
use super::team::Team;
use super::{Gpu, fused};
use crate::cpu::estimate_with;
use crate::kernel::{Code, Epilogue, Frame, Input, Memory, Pick, ScalarKernel};
use crate::mlir::{Index, Number, QUAD};
use crate::plan::{Candidate, Miss, Selection};
use operands::Operands;
use weights::Storage;

/// With fewer columns in a group, a tile would be mostly idle.
const LEAST_COLUMNS: usize = 4;

/// What a symbolic number of rows is planned for.
const TYPICAL_ROWS: usize = 256;

/// The threads that share a column of a matrix-vector product.
const GEMV_LANES: usize = 32;

/// The threads of a tile whose accumulators a schedule has chosen.
const HINTED_THREADS: [usize; 2] = [8, 8];

/// For each of `batches` and `groups`, `[rows, taps * channels]` times `[taps * channels, columns]`.
#[derive(Debug)]
struct Gemm {
    batches: Dim,
    /// They lie side by side in each row.
    groups: usize,
    rows: Dim,
    columns: Dim,
    taps: Taps,
    channels: Dim,
    /// That of the accumulators.
    element: ElementType,
    has_data_quads: bool,
    storage: Storage,
    pick: Option<Pick>,
    method: Method,
    epilogue: Epilogue,
}

#[derive(Clone, Copy, Debug)]
enum Method {
    /// A thread for each result.
    Direct,
    /// Through shared memory. If it `may_be_gemv`, a call with one row streams the weights instead.
    Tiled { tile: Tile, uses_tensor_cores: bool, may_be_gemv: bool },
}

pub(super) fn select<'g>(gpu: &Gpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let (graph, node) = (c.graph, c.node);
    let (taps, groups, batch_axes) = match &node.op {
        Op::MatMul => (Taps::default(), 1, c.shape(1).len() - 2),
        Op::QuantisedMatMul { rounds_data: false, .. } => (Taps::default(), 1, 0),
        Op::Conv { window, groups, .. } => (Taps::new(c.shape(0), window), *groups, 0),
        _ => return Err(Miss::NotApplicable),
    };
    let (last, outer) = graph.ty(node.results[0]).shape.split_last().ok_or(Miss::NotApplicable)?;
    let per_group = |size: &Dim| size.floor_div(groups);
    let (data, fusion) = (unwidened(gpu, c), fused(c));
    let mut gemm = Gemm {
        batches: element_count(&outer[..batch_axes]),
        groups,
        rows: element_count(&outer[batch_axes..]),
        columns: per_group(last),
        taps,
        channels: per_group(&c.shape(0)[c.shape(0).len() - 1]),
        element: c.element(),
        has_data_quads: false,
        storage: Storage::Plain,
        pick: None,
        method: Method::Direct,
        epilogue: fusion.epilogue.clone(),
    };
    let is_narrow = groups > 1 && gemm.columns.as_usize().is_some_and(|n| n < LEAST_COLUMNS);
    let mut weights = vec![c.input(1)];
    if [F32, I32].contains(&gemm.element) && !is_narrow {
        (gemm.storage, weights) = Storage::choose(&gemm, gpu, c)?;
        gemm.has_data_quads = gemm.channels.exact_div(&QUAD.into()).is_some();
        let is_half = graph.ty(data).element == F16 && gemm.storage == Storage::Floats(F16);
        gemm.method = gemm.tiled(gpu.family, is_half, node.source.schedule(Processor::Gpu));
    }
    let is_of_weights = matches!(node.op, Op::QuantisedMatMul { .. });
    let picked = match node.op {
        Op::MatMul if batch_axes == 0 => {
            c.picked(data).filter(|own| graph.constant(own.stack).is_some())
        }
        _ => is_of_weights.then(|| c.quantised_weights().1).flatten(),
    };
    let data = picked.filter(|_| !is_of_weights).map_or(data, |picked| picked.stack);
    let mut inputs = Vec::from_iter([Input::Value(data)].into_iter().chain(weights));
    gemm.pick =
        picked.map(|picked| Pick { is_of_weights, input: inputs.len(), count: picked.count });
    inputs.extend(picked.map(|picked| Input::Value(picked.index)));
    Ok(c.choose(fusion, Code::scalar(gemm), inputs))
}

/// The data, before any conversion from `f16`.
fn unwidened(gpu: &Gpu, c: &Candidate) -> knok_run_ir::ValueId {
    match c.graph.definition(c.node.operands[0]) {
        Some((Op::Convert(F32), &[x]))
            if c.graph.ty(x).element == F16 && !gpu.emulation.bits_16 && !c.is_fused(x) =>
        {
            x
        }
        _ => c.node.operands[0],
    }
}

impl Gemm {
    fn depth(&self) -> Dim {
        self.taps.count() * &self.channels
    }

    fn matrices(&self) -> Dim {
        &self.batches * self.groups
    }

    /// With the largest tile that gives enough workgroups, and is not half empty.
    fn tiled(&self, family: &Family, is_half: bool, hint: Schedule) -> Method {
        let least = |size: &Dim| estimate_with(size, 1);
        let [rows, columns] = [&self.rows, &self.columns]
            .map(|size| size.as_usize().unwrap_or_else(|| least(size).max(TYPICAL_ROWS)));
        let suits = |tile: &&Tile| {
            let [height, width] = tile.sides();
            let tiles = rows.div_ceil(height).saturating_mul(columns.div_ceil(width));
            let workgroups = tiles.saturating_mul(least(&self.matrices()));
            workgroups >= family.wanted_workgroups && rows > height / 2 && columns > width / 2
        };
        let uses_tensor_cores = family.has_tensor_cores && is_half && hint.tile.is_none();
        let tile = match hint.tile {
            Some(accumulators) => Tile { threads: HINTED_THREADS, accumulators },
            None if uses_tensor_cores => cores::TILE,
            None => {
                *family.tiles.iter().find(suits).unwrap_or(&family.tiles[family.tiles.len() - 1])
            }
        };
        let may_be_gemv = least(&self.rows) == 1 && self.taps.count().is(1) || self.rows.is(1);
        Method::Tiled { tile, uses_tensor_cores, may_be_gemv }
    }

    fn gemv_team(tile: Tile) -> Team {
        Team { threads: tile.thread_count(), lanes: GEMV_LANES, lanes_are_neighbours: true }
    }

    /// Each column is read once, by lanes that take neighbouring units of it.
    fn gemv<'c>(&self, operands: &Operands<'_, 'c>, team: Team, workgroup: Index<'c>) {
        let (e, unit) = (workgroup.e, self.storage.unit());
        let (member, row) = (team.member(e, self.element), operands.row(e.index(0)));
        let column = member.row_among(workgroup, &self.columns);
        let zero = e.splat(0.0, self.element, 1);
        let total = member.reduce(
            &self.depth().ceil_div(unit),
            zero,
            |a, b| a + b,
            |number| {
                let data = (0..unit)
                    .step_by(QUAD)
                    .flat_map(|at| operands.data_quad(&row, number * unit + at));
                let pairs = data.zip(operands.weights(column, number * unit));
                pairs.fold(zero, |sum, (x, weight)| {
                    x.convert(self.element).mul_add(weight.convert(self.element), sum)
                })
            },
        );
        e.branch(member.lane.is_below(1), || operands.store(e.index(0), column, total), || ());
    }

    fn direct<'c>(&self, frame: &Frame<'c>, [row, column]: [Index<'c>; 2]) {
        let (e, matrix) = (frame.e, row / &self.rows * self.groups + column / &self.columns);
        let operands = Operands::new(self, frame, matrix);
        let (row, column) = (row % &self.rows, column % &self.columns);
        let source = operands.row(row);
        let step = |sum: Number<'c>, k| {
            let [x, weight] =
                [operands.data(&source, k, None), operands.plain_weight(column, k, None)];
            x.convert(self.element).mul_add(weight, sum)
        };
        operands.store(
            row,
            column,
            accumulate(e, &self.depth(), e.splat(0.0, self.element, 1), step),
        );
    }
}

impl ScalarKernel for Gemm {
    fn name(&self) -> &'static str {
        match self.method {
            Method::Direct if self.groups > 1 && self.channels.is(1) => "depthwise",
            _ => "gemm",
        }
    }

    fn items(&self) -> [Dim; 2] {
        let Method::Tiled { tile, may_be_gemv, .. } = self.method else {
            return [&self.batches * &self.rows, &self.columns * self.groups];
        };
        let [height, width] = tile.sides();
        let tiles = self.rows.ceil_div(height) * self.columns.ceil_div(width);
        if !may_be_gemv {
            return [self.matrices(), tiles];
        }
        let (teams, is_gemv) = (
            self.columns.ceil_div(Self::gemv_team(tile).rows()),
            self.rows.minimum(1) * 2 - self.rows.minimum(2),
        );
        [self.matrices(), tiles.maximum(teams * is_gemv)]
    }

    fn team(&self) -> Option<usize> {
        let Method::Tiled { tile, .. } = self.method else { return None };
        Some(tile.thread_count())
    }

    fn loop_steps(&self) -> Option<Dim> {
        Some(self.depth().ceil_div(if self.team().is_some() { QUAD } else { 1 }))
    }

    fn quad_inputs(&self) -> Vec<usize> {
        let inputs = [self.has_data_quads, matches!(self.storage, Storage::Floats(_))];
        (0..inputs.len()).filter(|&position| inputs[position]).collect()
    }

    fn schedule(&self) -> Option<Schedule> {
        let Method::Tiled { tile, uses_tensor_cores: false, .. } = self.method else { return None };
        Some(Schedule { algorithm: None, tile: Some(tile.accumulators) })
    }

    fn traffic(&self) -> Option<String> {
        let Method::Tiled { tile, uses_tensor_cores, may_be_gemv } = self.method else {
            return None;
        };
        let [height, width] = tile.sides();
        let notes = [
            (!self.rows.is(1))
                .then(|| format!("{} multiply-adds per load", height * width / (height + width))),
            uses_tensor_cores.then(|| "tensor cores".to_owned()),
            self.pick.map(|pick| format!("reads one of {} matrices in place", pick.count)),
            may_be_gemv.then(|| format!("one row reads {}-bit weights once", self.storage.bits())),
        ];
        Some(Vec::from_iter(notes.into_iter().flatten()).join(", "))
    }

    fn emit<'c>(&self, buffers: &[Memory<'c>], item: [Index<'c>; 2]) {
        let (frame, [matrix, workgroup]) = (&Frame::scalar(buffers), item);
        let Method::Tiled { tile, uses_tensor_cores, may_be_gemv } = self.method else {
            return self.direct(frame, item);
        };
        let (e, operands) = (frame.e, Operands::new(self, frame, matrix));
        let tiled = || {
            let block = tiled::Block::new(&operands, tile, workgroup);
            if uses_tensor_cores { cores::multiply(&block) } else { block.multiply() }
        };
        match may_be_gemv {
            true => e.by_count(
                e.index(&self.rows),
                1,
                || self.gemv(&operands, Self::gemv_team(tile), workgroup),
                tiled,
            ),
            false => tiled(),
        }
    }
}
