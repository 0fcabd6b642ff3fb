//! A depthwise convolution and the 1x1 one that reads it, in one kernel.
//!
//! That is a whole separable convolution, or with an expansion before it a whole inverted-residual block.
//! The tensor between the two exists only as a band of pixels, on the stack. The inputs are those of the
//! first kernel, and then those of the GEMM but for its data.

use knok_run_ir::schedule::{Algorithm, Processor, Schedule};
use knok_run_ir::{Dim, Node, Op, element_count};

use super::gemm::{Gemm, of_floats};
use super::schedule::{TYPICAL_PICTURE, estimate_with};
use super::{Cpu, Selected};
use crate::kernel::{Frame, Input, Place, Range, VectorKernel};
use crate::mlir::{Emitter, Index};
use crate::plan::{Candidate, Choice, Fusion};

/// The scratch of a band. It stays in the second-level cache.
const BAND_ELEMENTS: usize = 64 << 10;

/// A smaller tensor between the kernels stays in that cache anyway.
const LEAST_ELEMENTS: usize = 128 << 10;

/// Gets the pixels of a band, and what computes them into the output of a frame.
pub(super) type EachBand<'a, 'c> = &'a dyn Fn(Range<'c>, &dyn Fn(&Frame<'c>));

/// A kernel that can compute all channels of some pixels at a time.
pub(super) trait Banded: VectorKernel + Clone + 'static {
    /// Whether bands of at most `pixels` waste little.
    fn has_bands_of(&self, pixels: usize) -> bool;

    /// Whether all that it fuses may run in flush-to-zero mode.
    fn may_flush(&self) -> bool;

    /// Covers this workgroup's part of the result in such bands.
    fn each_band<'c>(&self, frame: &Frame<'c>, pixels: usize, body: EachBand<'_, 'c>);
}

#[derive(Clone, Debug)]
struct Projection<K> {
    first: K,
    first_inputs: usize,
    channels: usize,
    gemm: Gemm,
}

/// `first`, with the 1x1 convolution that reads it if that is likely to be faster.
pub(super) fn choose<'g, K: Banded>(
    cpu: &Cpu,
    c: &Candidate<'_, 'g>,
    first: Selected<'g, K>,
) -> Choice<'g> {
    let Some((second, channels)) = reader(cpu, c, &first) else { return first.choice(c) };
    let mut inputs = first.inputs;
    inputs.extend(Input::values(&first.fusion.side_inputs));
    let kernel = Projection {
        first: first.kernel,
        first_inputs: inputs.len(),
        channels,
        gemm: second.kernel,
    };
    inputs.extend(second.inputs.into_iter().skip(1));
    let members = [&first.fusion.members[..], &second.fusion.members].concat();
    let flushes_subnormals = first.flushes_subnormals || second.flushes_subnormals;
    Selected { kernel, fusion: Fusion { members, ..second.fusion }, inputs, flushes_subnormals }
        .choice(c)
}

/// Whether `node` is a plain 1x1 convolution, which no schedule keeps in a kernel of its own.
pub(super) fn is_fusable_pointwise(node: &Node) -> bool {
    let Op::Conv { window, groups: 1, .. } = &node.op else { return false };
    window.iter().all(|axis| axis.size.is(1) && axis.stride == 1 && !axis.is_padded())
        && node.source.schedule(Processor::Cpu).algorithm != Some(Algorithm::Direct)
}

/// That convolution, and the channels that it reads.
fn reader<'g>(
    cpu: &Cpu,
    c: &Candidate<'_, 'g>,
    first: &Selected<'g, impl Banded>,
) -> Option<(Selected<'g, Gemm>, usize)> {
    let (graph, between) = (c.graph, first.fusion.result);
    let (next, ty) = (c.only_reader(between)?, graph.ty(between));
    let (channels, sizes) = (ty.shape.last()?.as_usize()?, &ty.shape[1..]);
    let fits = is_fusable_pointwise(next.node)
        && ty == graph.ty(c.node.results[0])
        && graph.constant(next.node.operands[1]).is_some()
        && estimate_with(&element_count(sizes), TYPICAL_PICTURE) >= LEAST_ELEMENTS
        && first.kernel.has_bands_of(BAND_ELEMENTS / channels.max(1));
    let second = fits.then(|| of_floats(cpu, &next).ok())??;
    let may_flush = first.kernel.may_flush() && second.fusion.epilogue.is_bias_and_clamp();
    let flushes = first.flushes_subnormals || second.flushes_subnormals;
    let are_stored = !second.fusion.side_inputs.iter().any(|&x| c.is_fused(x));
    (second.kernel.caches_weights() && are_stored && (may_flush || !flushes))
        .then_some((second, channels))
}

impl<K: Banded> VectorKernel for Projection<K> {
    fn name(&self) -> &'static str {
        if self.first.schedule().is_some() { "inverted_residual" } else { "separable" }
    }

    fn needs_much_stack(&self) -> bool {
        true
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        self.first.cost(e) + self.gemm.cost(e)
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        self.first.generalise(open);
        self.gemm.generalise(open);
    }

    fn place(&mut self) -> Option<&mut Place> {
        self.gemm.place()
    }

    fn schedule(&self) -> Option<Schedule> {
        let fused = |own| Schedule { algorithm: Some(Algorithm::Fused), ..own };
        self.first.schedule().or(self.gemm.schedule().map(fused))
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (scratch, (own, rest)) =
            (frame.scratch(BAND_ELEMENTS), frame.inputs.split_at(self.first_inputs));
        self.first.each_band(frame, BAND_ELEMENTS / self.channels, &|pixels, compute| {
            let band = scratch.starting_at(pixels.0 * self.channels);
            compute(&Frame { inputs: own.to_vec(), output: band, ..*frame });
            self.gemm.emit_rows(&Frame { inputs: [&[band], rest].concat(), ..*frame }, pixels);
        });
    }
}
