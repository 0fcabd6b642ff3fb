//! Restates the `f32` convolutions that would leave most of a vector idle, or miss a faster kernel.

use knok_run_ir::expr::v;
use knok_run_ir::{Dim, ElementType, GraphBuilder, Layout, Op, Result, ValueId, WindowAxis};
use knok_run_runtime::CpuTarget;

use crate::passes::quantised::dequantisation;

/// With more output channels for each input, a GEMM fills enough of a vector.
const MOST_MULTIPLIER: usize = 8;

/// With more output channels or fewer input channels, adding up the taps costs what it saves.
const FEW_OUTPUTS: usize = 4;
const LEAST_INPUTS: usize = 8;

/// Bounds the terms of that sum.
const MOST_TAPS: usize = 16;

/// Channels are last.
struct Conv<'a> {
    x: ValueId,
    weights: ValueId,
    shape: Vec<Dim>,
    window: &'a [WindowAxis],
    groups: usize,
    /// Those of one group.
    inputs: usize,
    outputs: usize,
}

pub(super) fn rule(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
    cpu: &CpuTarget,
) -> Result<Option<ValueId>> {
    let (Op::Conv { window, groups, layout: Layout::ChannelsLast }, &[x, weights]) = (op, operands)
    else {
        return Ok(None);
    };
    let (ty, filters) = (b.ty(x)?.clone(), &b.ty(weights)?.shape);
    let (outputs, _, inputs) = Layout::ChannelsLast.split_weights(filters);
    let (ElementType::F32, Some(inputs), Some(outputs)) =
        (ty.element, inputs.as_usize(), outputs.as_usize())
    else {
        return Ok(None);
    };
    let conv = Conv { x, weights, shape: ty.shape, window, groups: *groups, inputs, outputs };
    if conv.groups > 1 && inputs == 1 && (2..=MOST_MULTIPLIER).contains(&(outputs / conv.groups)) {
        return conv.of_repeated_channels(b).map(Some);
    }
    // Quantised weights are left for the integer kernels to match.
    if conv.groups > 1 || dequantisation(b.graph(), weights).is_some() {
        return Ok(None);
    }
    match conv.last_taps_to_split(cpu) {
        Some(taps) => conv.as_shifted_sum(b, taps).map(Some),
        None if conv.is_frame_by_frame() => conv.of_frames(b).map(Some),
        None => Ok(None),
    }
}

fn conv(
    b: &mut GraphBuilder,
    operands: [ValueId; 2],
    window: &[WindowAxis],
    groups: usize,
) -> Result<ValueId> {
    b.op(Op::Conv { window: window.to_vec(), groups, layout: Layout::ChannelsLast }, &operands)
}

impl Conv<'_> {
    /// A depthwise convolution with a depth multiplier, as a plain one.
    fn of_repeated_channels(&self, b: &mut GraphBuilder) -> Result<ValueId> {
        let copies = self.shape.iter().cloned().chain([(self.outputs / self.groups).into()]);
        let joined = self.shape[..=self.window.len()].iter().cloned().chain([self.outputs.into()]);
        let repeated = v(self.x).insert_axis(-1).broadcast(copies).reshape(joined).build(b)?;
        conv(b, [repeated, self.weights], self.window, self.outputs)
    }

    /// The taps along the last axis, if the output channels are so few that those should fill the vectors.
    fn last_taps_to_split(&self, cpu: &CpuTarget) -> Option<usize> {
        let taps = self.window.last().filter(|axis| axis.stride == 1)?.size.as_usize()?;
        let pays = (1..=FEW_OUTPUTS.min(cpu.lanes / 2)).contains(&self.outputs)
            && (2..=MOST_TAPS).contains(&taps)
            && self.inputs >= LEAST_INPUTS.max(taps * self.outputs / 2);
        pays.then_some(taps)
    }

    /// kn2row: each of the last axis' `taps` gets output channels of its own, which are shifted and added.
    fn as_shifted_sum(&self, b: &mut GraphBuilder, taps: usize) -> Result<ValueId> {
        let (last, mut window) = (self.window.len() - 1, self.window.to_vec());
        let mut filters = b.ty(self.weights)?.shape.clone();
        (filters[last], filters[last + 2]) = (1.into(), (taps * self.outputs).into());
        (window[last].size, window[last].dilation) = (1.into(), 1);
        let weights = v(self.weights).move_axis(last, -2).reshape(filters).build(b)?;
        let terms = conv(b, [self.x, weights], &window, 1)?;
        // In planes, the sum is vectorised along the pixels.
        let (planes, axis) = (v(terms).move_axis(-1, 1).build(b)?, &self.window[last]);
        let term = |tap: usize| {
            let own = v(planes).slice(1, tap * self.outputs, self.outputs);
            own.slice(-1, tap * axis.dilation, axis.positions(&self.shape[last + 1]))
        };
        (1..taps).fold(term(0), |sum, tap| sum + term(tap)).move_axis(1, -1).build(b)
    }

    /// Whether it is a 1x3x3 convolution of a video, which as one of images may take Winograd's method.
    fn is_frame_by_frame(&self) -> bool {
        let [time, image @ ..] = self.window else { return false };
        time.size.is(1)
            && time.stride == 1
            && !time.is_padded()
            && image.len() == 2
            && image.iter().all(|axis| axis.size.is(3))
    }

    fn of_frames(&self, b: &mut GraphBuilder) -> Result<ValueId> {
        let (clips, image) = self.shape.split_at(2);
        let frames = b.reshape(self.x, [&[&clips[0] * &clips[1]], image].concat())?;
        let weights = v(self.weights).remove_axis(0).build(b)?;
        let y = conv(b, [frames, weights], &self.window[1..], 1)?;
        let shape = [clips, &b.ty(y)?.shape[1..]].concat();
        b.reshape(y, shape)
    }
}
