//! Convolutions of one or two axes by Winograd's method, with a stride of one or two.
//!
//! The result is cut into patches. At each point of the transform, the patches times the
//! transformed weights are one GEMM. A block of patches goes through the transform, the
//! GEMMs and the inverse transform without leaving the stack. With few patches, `taps` fuses the
//! transform of the weights into those GEMMs.
//!
//! Its rounding error is kept from showing in three ways: `weights` and `readers` rule out layers when
//! they are compiled, and `finish` recomputes pixels during the call.

mod block;
mod by_size;
mod choice;
mod finish;
mod image;
mod polynomial;
mod readers;
mod taps;
mod transform;
mod weights;

use knok_run_ir::schedule::{Algorithm, Processor, Schedule};
use knok_run_ir::{Dim, ElementType, Op, Tensor, TensorType};
use knok_run_runtime::bundle::Panels;

use super::gemm::{Pack, Weights, floats, is_finite, of_floats};
use super::schedule::PRODUCTS_PER_ELEMENT;
use super::tile::Tile;
use super::{Cpu, Selected, subnormals};
use crate::kernel::{Epilogue, Frame, Input, Place, VectorKernel};
use crate::mlir::{Emitter, Index};
use crate::plan::{Candidate, Miss, Selection};
use by_size::BySize;
use image::Image;
use readers::sensitive_values;
use transform::Transform;

/// How the weights are stored.
#[derive(Clone, Copy, Debug)]
enum WeightForm {
    /// Beside the weights as they were, which are in panels of this width, or else in rows.
    Transformed { plain_width: Option<usize> },
    /// Untransformed, in panels of one vector. A tile transforms them for so many `points`.
    Taps { points: usize },
}

impl WeightForm {
    /// What the patches of a block are a multiple of.
    fn patches_together(self) -> usize {
        match self {
            Self::Transformed { .. } => 1,
            Self::Taps { .. } => taps::PATCHES,
        }
    }
}

#[derive(Clone, Debug)]
struct Winograd {
    image: Image,
    outputs: Dim,
    /// Down and across.
    transforms: [Transform; 2],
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
    let (hint, outputs) = (node.source.schedule(Processor::Cpu), weights.shape()[window.len() + 1]);
    let is_safe = || {
        !cpu.sensitive.get_or_init(|| sensitive_values(graph)).contains(&node.results[0])
            && weights::are_generic(weights)
    };
    let kernel = choice::fastest(c.shape(0), window, outputs, hint, cpu.target)
        .filter(|_| (hint.algorithm.is_some() || is_safe()) && is_finite(weights))
        .ok_or(Miss::NotApplicable)?;

    let (fusion, flushes_subnormals) = subnormals::fuse(c);
    let kernel = Winograd { epilogue: fusion.epilogue.clone(), ..kernel };
    let (sources, mut inputs) = (&node.operands[1..], vec![c.input(0)]);
    if let WeightForm::Taps { .. } = kernel.form {
        let taps = Weights::floats(graph, sources[0]);
        inputs.push(taps.packed_input(graph, sources, kernel.packing()));
        return Ok(Selected { kernel, fusion, inputs, flushes_subnormals }.choice(c));
    }
    let (form, transformer) = ((kernel.transformed_type(), None), kernel.clone());
    let (recipe, transform) =
        (format!("{:?}", kernel.transforms), move || transformer.transform(weights));
    inputs.push(Input::prepacked(graph, sources, &recipe, form, transform));
    // Pixels whose range is too wide are recomputed from the next input.
    let least_pixels = kernel.least_pixels().filter(|_| hint.algorithm.is_none());
    let direct = least_pixels.and_then(|_| of_floats(cpu, c).ok());
    let direct = direct.filter(|own| matches!(own.inputs[0], Input::Value(_)));
    let Some((least_pixels, direct)) = least_pixels.zip(direct) else {
        let form = (weights.ty(), Some(Winograd::layout(weights)));
        inputs.push(Input::prepacked(graph, sources, "", form, || weights.clone()));
        return Ok(Selected { kernel, fusion, inputs, flushes_subnormals }.choice(c));
    };
    inputs.extend(direct.inputs.into_iter().skip(1));
    let form = WeightForm::Transformed { plain_width: Some(direct.kernel.packing().width) };
    let winograd = Winograd { form, ..kernel };
    let kernel = BySize { winograd, direct: direct.kernel, least_pixels: least_pixels.into() };
    Ok(Selected { kernel, fusion, inputs, flushes_subnormals }.choice(c))
}

impl Winograd {
    /// The height and width of a patch of the result.
    fn patch(&self) -> [usize; 2] {
        self.transforms.each_ref().map(|own| own.results)
    }

    /// The GEMMs of a panel.
    fn points(&self) -> usize {
        self.transforms.iter().map(Transform::points).product()
    }

    /// The different right-hand sides among them.
    fn matrices(&self) -> usize {
        self.transforms.iter().map(Transform::weights).product()
    }

    fn patch_count<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        self.image.patch_count(e, self.patch())
    }

    fn panels(&self) -> Dim {
        self.outputs.ceil_div(self.tile.width())
    }

    /// The last panel is filled up with zeros.
    fn transformed_type(&self) -> TensorType {
        let panel = [self.matrices(), self.image.channels, self.tile.width()].map(Dim::from);
        TensorType::new(ElementType::F32, [self.panels()].into_iter().chain(panel))
    }

    fn transform(&self, weights: &Tensor) -> Tensor {
        let ([down, across], width) =
            (self.transforms.each_ref().map(Transform::of_taps), self.tile.width());
        let outputs = weights.shape()[weights.shape().len() - 1];
        let (taps, matrix) = (Vec::from_iter(floats(weights)), self.image.channels * outputs);
        let at_point = |factors: &[f64], first: usize, count: usize| {
            let mut sums = vec![0.0; width];
            for (matrix, &factor) in taps.chunks(matrix).zip(factors).filter(|own| *own.1 != 0.0) {
                for (sum, &weight) in sums.iter_mut().zip(&matrix[first..first + count]) {
                    *sum += factor * f64::from(weight);
                }
            }
            sums.into_iter().map(|sum| sum as f32)
        };
        let shape = self.transformed_type().static_shape().unwrap_or_default();
        let mut transformed = Vec::with_capacity(shape.iter().product());
        for column in (0..outputs).step_by(width) {
            for (down, across) in down.iter().flat_map(|a| across.iter().map(move |b| (a, b))) {
                let factors =
                    Vec::from_iter(down.iter().flat_map(|a| across.iter().map(move |b| a * b)));
                for row in (0..matrix).step_by(outputs) {
                    let count = width.min(outputs - column);
                    transformed.extend(at_point(&factors, row + column, count));
                }
            }
        }
        Tensor::new(shape, transformed).expect("weights are far below the limit")
    }

    fn packing(&self) -> Pack {
        let (depth, columns) =
            ((taps::TAPS.pow(2) * self.image.channels).into(), self.outputs.clone());
        let (width, element) = (self.tile.lanes, ElementType::F32);
        Pack { batches: 1.into(), depth, groups: 1, columns, width, element }
    }

    /// The weights as they are, described as a single panel.
    fn layout(weights: &Tensor) -> Panels {
        let columns = weights.shape()[weights.shape().len() - 1];
        let ty = TensorType::new(ElementType::F32, [1, 1, 1, weights.len() / columns, columns]);
        Panels { ty, columns }
    }
}

impl VectorKernel for Winograd {
    fn name(&self) -> &'static str {
        match self.form {
            WeightForm::Transformed { .. } => "winograd",
            WeightForm::Taps { .. } => "winograd_fused",
        }
    }

    fn needs_much_stack(&self) -> bool {
        true
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        let weights = e.index(&self.outputs) * (self.points() * self.image.channels);
        self.patch_count(e).max(PRODUCTS_PER_ELEMENT) * (weights / PRODUCTS_PER_ELEMENT)
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        self.epilogue.place.generalise(open);
        self.image.shape.iter_mut().for_each(&mut *open);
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
        let side = self.patch().into_iter().max();
        let algorithm = Algorithm::WINOGRAD.into_iter().find(|own| own.patch_side() == side)?;
        Some(self.tile.schedule(algorithm))
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        block::emit(self, frame);
    }
}
