//! 3x3 convolutions with a stride of one, by Winograd's method.
//!
//! The result is cut into square patches. At each point of the transform, the patches times the
//! transformed weights are one GEMM. A block of patches goes through the transform, the
//! GEMMs and the inverse transform without leaving the stack. With few patches, `taps` fuses the
//! transform of the weights into those GEMMs.
//!
//! Its rounding error is kept from showing in three ways: `weights` and `readers` rule out layers when
//! they are compiled, and `finish` recomputes pixels during the call.

mod block;
mod finish;
mod readers;
mod taps;
mod transform;
mod weights;

use knok_run_ir::schedule::{Processor, Schedule};
use knok_run_ir::{Dim, ElementType, Op, Tensor, TensorType, WindowAxis};
use knok_run_runtime::CpuTarget;
use knok_run_runtime::bundle::Panels;

use super::gemm::{Pack, Weights, floats, is_finite};
use super::schedule::{self, PRODUCTS_PER_ELEMENT, TYPICAL_PICTURE, USUAL_TILES, estimate};
use super::tile::Tile;
use super::{Cpu, subnormals};
use crate::kernel::{Code, Epilogue, Frame, Input, Place, VectorKernel};
use crate::mlir::{Emitter, Index};
use crate::plan::{Candidate, Miss, Selection};
use readers::sensitive_values;
use transform::Transform;

const TAPS: usize = 3;

/// With fewer channels in or out, the transforms cost more than they save.
const LEAST_CHANNELS: usize = 16;

/// Transformed weights that stay in the second-level cache.
const CACHED_WEIGHTS: usize = 160 << 10;

/// The transformed data of a block: beside cached weights, and where they stream past it once.
const SMALL_BLOCK_ELEMENTS: usize = 48 << 10;
const LARGE_BLOCK_ELEMENTS: usize = 240 << 10;
const MOST_BLOCK_PATCHES: usize = 56;

/// A core does this many multiply-adds while one weight comes from memory.
const PRODUCTS_PER_WEIGHT: f64 = 36.0;

/// How the weights are stored.
#[derive(Clone, Copy, Debug)]
enum WeightForm {
    Transformed,
    /// Untransformed, in panels of one vector. A tile transforms them for so many `points`.
    Taps {
        points: usize,
    },
}

impl WeightForm {
    /// What the patches of a block are a multiple of.
    fn patches_together(self) -> usize {
        match self {
            Self::Transformed => 1,
            Self::Taps { .. } => taps::PATCHES,
        }
    }
}

#[derive(Clone, Debug)]
struct Winograd {
    /// Batch, height, width and channels of the input.
    shape: Vec<Dim>,
    window: Vec<WindowAxis>,
    inputs: usize,
    outputs: Dim,
    transform: Transform,
    form: WeightForm,
    tile: Tile,
    /// The most patches that share one reading of the weights.
    block_patches: usize,
    /// The tiles of a block that its prefetches are spaced for.
    usual_tiles: usize,
    epilogue: Epilogue,
}

pub(super) fn select<'g>(cpu: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let (graph, node) = (c.graph, c.node);
    let Op::Conv { window, groups: 1, .. } = &node.op else { return Err(Miss::NotApplicable) };
    let is_allowed = cpu.allows_winograd && c.require_f32("Winograd").is_ok();
    let weights =
        graph.constant(node.operands[1]).filter(|_| is_allowed).ok_or(Miss::NotApplicable)?;
    let is_sensitive =
        || cpu.sensitive.get_or_init(|| sensitive_values(graph)).contains(&node.results[0]);
    let hint = node.source.schedule(Processor::Cpu);
    let kernel = Winograd::new(c.shape(0), weights, window, is_sensitive, hint, cpu.target)
        .ok_or(Miss::NotApplicable)?;

    let (fusion, flushes_subnormals) = subnormals::fuse(c);
    let kernel = Winograd { epilogue: fusion.epilogue.clone(), ..kernel };
    let (sources, mut inputs) = (&node.operands[1..], vec![c.input(0)]);
    match kernel.form {
        WeightForm::Transformed => {
            let (form, transformer) = ((kernel.transformed_type(), None), kernel.clone());
            let transform = move || transformer.transform(weights);
            inputs.push(Input::prepacked(graph, sources, "winograd", form, transform));
            // Pixels whose range is too wide are recomputed from these.
            let form = (weights.ty(), Some(Winograd::layout(weights)));
            inputs.push(Input::prepacked(graph, sources, "", form, || weights.clone()));
        }
        WeightForm::Taps { .. } => {
            let taps = Weights::floats(graph, sources[0]);
            inputs.push(taps.packed_input(graph, sources, kernel.packing()))
        }
    }
    Ok(c.choose(fusion, Code::Vector { kernel: Box::new(kernel), flushes_subnormals }, inputs))
}

impl Winograd {
    /// The kernel for a convolution of one group, if a schedule asks for it, or if it is likely to be
    /// the fastest and its rounding error cannot show.
    fn new(
        shape: &[Dim],
        weights: &Tensor,
        window: &[WindowAxis],
        has_sensitive_readers: impl Fn() -> bool,
        hint: Schedule,
        cpu: &CpuTarget,
    ) -> Option<Self> {
        let &[TAPS, TAPS, inputs, outputs] = weights.shape() else { return None };
        let is_plain = window.iter().all(|axis| axis.stride == 1 && axis.dilation == 1);
        let is_hinted = hint.algorithm.is_some();
        if !is_plain || (!is_hinted && inputs.min(outputs) < LEAST_CHANNELS) {
            return None;
        }
        let tile = schedule::tile(&Dim::symbol("any"), &outputs.into(), hint, cpu);
        let candidate = |(transform, form): (Transform, WeightForm)| {
            let points = transform.points().pow(2);
            let is_cached = points * inputs * outputs <= CACHED_WEIGHTS;
            let room = if is_cached { SMALL_BLOCK_ELEMENTS } else { LARGE_BLOCK_ELEMENTS };
            let patches =
                (room / (points * inputs.next_multiple_of(cpu.lanes))).min(MOST_BLOCK_PATCHES);
            let (least, unit) = match form {
                WeightForm::Transformed => (tile.rows, if is_cached { tile.rows } else { 1 }),
                // Weights that stay cached cost less to fetch than to transform.
                WeightForm::Taps { .. } if is_cached => return None,
                WeightForm::Taps { .. } => (taps::PATCHES, taps::PATCHES),
            };
            let block_patches = patches / unit * unit;
            let (shape, window, epilogue) = (shape.to_vec(), window.to_vec(), Epilogue::default());
            let mut kernel = Self {
                shape,
                window,
                inputs,
                outputs: outputs.into(),
                transform,
                form,
                tile,
                block_patches,
                usual_tiles: 0,
                epilogue,
            };
            let usual_rows =
                (kernel.typical_count(transform.results()) as usize).min(block_patches);
            kernel.usual_tiles = usual_rows.div_ceil(tile.rows).min(USUAL_TILES);
            (block_patches >= least).then(|| (kernel.time(is_cached), kernel))
        };
        let is_allowed =
            |(own, _): &(Transform, _)| hint.algorithm.is_none_or(|hint| hint == own.algorithm());
        let stored = Transform::ALL.map(|own| (own, WeightForm::Transformed));
        let fused = (Transform::FUSED, WeightForm::Taps { points: taps::points_together(cpu) });
        let candidates = stored.into_iter().chain([fused]).filter(is_allowed).filter_map(candidate);
        let (time, kernel) = candidates.min_by(|a, b| a.0.total_cmp(&b.0))?;
        let taps = (TAPS * TAPS) as f64;
        let direct = overlapped(taps * kernel.typical_count(1), taps * PRODUCTS_PER_WEIGHT);
        let is_safe = || !has_sensitive_readers() && weights::are_generic(weights);
        ((is_hinted || (time < direct && is_safe())) && is_finite(weights)).then_some(kernel)
    }

    /// The height and width of the result.
    fn sides(&self) -> [Dim; 2] {
        [0, 1].map(|axis| self.window[axis].positions(&self.shape[axis + 1]))
    }

    /// The batch, and the patches of `side` pixels that cover the height and the width.
    fn patches(&self, side: usize) -> [Dim; 3] {
        let [down, across] = self.sides().map(|size| size.ceil_div(side));
        [self.shape[0].clone(), down, across]
    }

    fn patch_count<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        self.patches(self.transform.results()).iter().fold(e.index(1), |count, size| count * size)
    }

    fn typical_count(&self, side: usize) -> f64 {
        let [batch, sides @ ..] = self.patches(side);
        let sides = sides.map(|size| schedule::estimate_with(&size, TYPICAL_PICTURE) as f64);
        schedule::estimate_with(&batch, 1) as f64 * sides[0] * sides[1]
    }

    /// In multiply-adds, for each pair of an input and an output channel.
    fn time(&self, is_cached: bool) -> f64 {
        /// The multiply-adds that transforming one element takes as long as.
        const TRANSFORM: f64 = 10.0;
        /// Those that loading and transforming the taps of one tile takes as long as.
        const TILE_OF_TAPS: f64 = 20.0;
        let patches = self.typical_count(self.transform.results());
        let blocks = if is_cached { 1.0 } else { (patches / self.block_patches as f64).ceil() };
        let transforms =
            TRANSFORM / self.inputs as f64 + TRANSFORM / estimate(&self.outputs) as f64;
        let points = self.transform.points().pow(2) as f64;
        let (rows, weights) = match self.form {
            WeightForm::Transformed => (patches.max(self.tile.rows as f64), points),
            WeightForm::Taps { points } => {
                let tiles = (patches / taps::PATCHES as f64).ceil();
                (
                    tiles * (taps::PATCHES as f64 + TILE_OF_TAPS / points as f64),
                    (TAPS * TAPS) as f64,
                )
            }
        };
        overlapped(points * rows * (1.0 + transforms), weights * blocks * PRODUCTS_PER_WEIGHT)
    }

    fn panels(&self) -> Dim {
        self.outputs.ceil_div(self.tile.width())
    }

    /// The last panel is filled up with zeros.
    fn transformed_type(&self) -> TensorType {
        let points = self.transform.points().pow(2);
        let panel = [points, self.inputs, self.tile.width()].map(Dim::from);
        TensorType::new(ElementType::F32, [self.panels()].into_iter().chain(panel))
    }

    fn transform(&self, weights: &Tensor) -> Tensor {
        let (factors, width) = (self.transform.of_taps(), self.tile.width());
        let outputs = weights.shape()[3];
        let (taps, matrix) = (Vec::from_iter(floats(weights)), self.inputs * outputs);
        let at_point = |down: &[f64; 3], across: &[f64; 3], first: usize, count: usize| {
            let mut sums = vec![0.0; width];
            for (tap, matrix) in taps.chunks(matrix).enumerate() {
                let factor = down[tap / TAPS] * across[tap % TAPS];
                for (sum, &weight) in sums.iter_mut().zip(&matrix[first..first + count]) {
                    *sum += factor * f64::from(weight);
                }
            }
            sums.into_iter().map(|sum| sum as f32)
        };
        let shape = self.transformed_type().static_shape().unwrap_or_default();
        let mut transformed = Vec::with_capacity(shape.iter().product());
        for column in (0..outputs).step_by(width) {
            for (down, across) in factors.iter().flat_map(|a| factors.iter().map(move |b| (a, b))) {
                for row in (0..matrix).step_by(outputs) {
                    let count = width.min(outputs - column);
                    transformed.extend(at_point(down, across, row + column, count));
                }
            }
        }
        Tensor::new(shape, transformed).expect("weights are far below the limit")
    }

    fn packing(&self) -> Pack {
        let (depth, columns) = ((TAPS * TAPS * self.inputs).into(), self.outputs.clone());
        let (width, element) = (self.tile.lanes, ElementType::F32);
        Pack { batches: 1.into(), depth, groups: 1, columns, width, element }
    }

    /// The weights as they are, described as a single panel.
    fn layout(weights: &Tensor) -> Panels {
        let columns = weights.shape()[3];
        let ty = TensorType::new(ElementType::F32, [1, 1, 1, weights.len() / columns, columns]);
        Panels { ty, columns }
    }
}

/// The time of arithmetic during which weights are fetched. The two never overlap fully.
fn overlapped(arithmetic: f64, fetching: f64) -> f64 {
    arithmetic.max(fetching) + arithmetic.min(fetching) / 4.0
}

impl VectorKernel for Winograd {
    fn name(&self) -> &'static str {
        match self.form {
            WeightForm::Transformed => "winograd",
            WeightForm::Taps { .. } => "winograd_fused",
        }
    }

    fn needs_much_stack(&self) -> bool {
        true
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        let weights = e.index(&self.outputs) * (self.transform.points().pow(2) * self.inputs);
        self.patch_count(e).max(PRODUCTS_PER_ELEMENT) * (weights / PRODUCTS_PER_ELEMENT)
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        self.epilogue.place.generalise(open);
        self.shape[..3].iter_mut().for_each(&mut *open);
        // Whole panels need no mask.
        if let Some(mut panels) = self.outputs.exact_div(&self.tile.width().into()) {
            open(&mut panels);
            self.outputs = panels * self.tile.width();
        }
    }

    fn place(&mut self) -> Option<&mut Place> {
        Some(&mut self.epilogue.place)
    }

    fn schedule(&self) -> Option<Schedule> {
        Some(self.tile.schedule(self.transform.algorithm()))
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        block::emit(self, frame);
    }
}
