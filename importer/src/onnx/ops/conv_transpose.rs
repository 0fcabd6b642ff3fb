//! `ConvTranspose`, as plain convolutions whose results are interleaved.
//!
//! Along an axis, taps that are a period apart land on the same positions modulo the stride, and form
//! one phase. Each phase is a set of output channels of a convolution with a stride of one. Phases are
//! grouped by their number of taps, so no zero is ever inserted into the data or the weights: it would
//! cost time, and spread a NaN outside its window.

use knok_run_ir::expr::{Expr, concat, v};
use knok_run_ir::{Dim, GraphBuilder, Reduction, ValueId, Window, WindowAxis, element_count};

use super::conv::{kernel_sizes, with_bias};
use super::parts::surround;
use super::window::{auto_pad, declared_axes, list, with_padding};
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

/// Each axis may double the number of convolutions.
const MAX_AXES: usize = 6;

/// How the taps of one axis are dealt out. Tap `t` belongs to phase `t % count`.
#[derive(Clone)]
struct Phases {
    axis: WindowAxis,
    count: Dim,
    /// The distance between the inputs that the taps of one phase read.
    dilation: usize,
    /// Those with the most taps come first.
    groups: Vec<Group>,
}

/// Neighbouring phases with equally many taps.
#[derive(Clone)]
struct Group {
    first: usize,
    phases: Dim,
    taps: usize,
}

impl Phases {
    /// A phase for each tap. It needs no padding, which an infinite weight would turn into NaN.
    fn single_taps(axis: &WindowAxis) -> Self {
        let groups = vec![Group { first: 0, phases: axis.size.clone(), taps: 1 }];
        Self { axis: axis.clone(), count: axis.size.clone(), dilation: 1, groups }
    }

    fn fewest(axis: &WindowAxis) -> Self {
        let common = greatest_common_divisor(axis.stride, axis.dilation);
        let period = axis.stride / common;
        let Some(size) = axis.size.as_usize().filter(|&size| size > period) else {
            return Self::single_taps(axis);
        };
        let (taps, longer) = (size / period, size % period);
        let mut groups = vec![
            Group { first: 0, phases: longer.into(), taps: taps + 1 },
            Group { first: longer, phases: (period - longer).into(), taps },
        ];
        groups.retain(|group| !group.phases.is(0));
        Self { axis: axis.clone(), count: period.into(), dilation: axis.dilation / common, groups }
    }

    fn most_taps(&self) -> usize {
        self.groups[0].taps
    }

    /// Merges the axes `at` and `at + 1` of `x`, a position `n` and a phase `p`, into the place
    /// `n * stride + p * dilation`.
    fn interleave(
        &self,
        b: &mut GraphBuilder,
        x: ValueId,
        at: usize,
    ) -> knok_run_ir::Result<ValueId> {
        let (WindowAxis { stride, dilation, .. }, count) = (self.axis.clone(), &self.count);
        let shape = b.ty(x)?.shape.clone();
        let shaped = |middle: &[&Dim]| {
            let middle = middle.iter().copied();
            Vec::from_iter(shape[..at].iter().chain(middle).chain(&shape[at + 2..]).cloned())
        };
        let length = &shape[at] * stride;
        if count.is(1) || (dilation == 1 && count.always_at_most(&stride.into())) {
            let filled = v(x).padded(at + 1, 0, Dim::from(stride) - count, 0);
            return filled.reshape(shaped(&[&length])).build(b);
        }
        // Read as rows that are shorter by `dilation`, each phase lies that much further to the right.
        let rows = v(x).move_axis(at + 1, at).insert_axis(at + 2).padded(at + 2, 0, stride - 1, 0);
        let rows = rows.reshape(shaped(&[count, &length])).padded(at + 1, 0, count * dilation, 0);
        let width = &length + (count - 1) * dilation;
        let flat =
            rows.reshape(shaped(&[&(count * &(&width + dilation))])).slice(at, 0, count * &width);
        flat.reshape(shaped(&[count, &width])).sum([at]).build(b)
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// The operands of a transposed convolution, and the part of its full result that is kept.
struct Layer {
    x: ValueId,
    /// `[in, out / groups, taps..]`
    weights: ValueId,
    groups: usize,
    /// For each axis, where the result starts and how long it is.
    kept: Vec<(Dim, Dim)>,
}

pub fn conv_transpose(n: &mut Node) -> Outputs {
    let (x, stored, groups) = (n.wide_input(0)?, n.input(1)?, n.positive("group", Some(1))?);
    let (sizes, (_, _, spatial)) = (kernel_sizes(n, stored)?, n.image(x)?);
    n.ensure(spatial.len() == sizes.len(), "the weights do not fit the input")?;
    n.ensure(spatial.len() <= MAX_AXES, &format!("it has more than {MAX_AXES} spatial axes"))?;
    let (axes, weights) = (declared_axes(n, sizes)?, n.widened(stored)?);
    let layer = Layer { x, weights, groups, kept: kept_ranges(n, &axes, &spatial)? };
    let [fast, safe] =
        [Phases::fewest, Phases::single_taps].map(|deal| Vec::from_iter(axes.iter().map(deal)));
    let is_finite = match n.b.graph().constant(stored) {
        _ if fast.iter().all(|phases| phases.most_taps() == 1) => Some(true),
        constant => {
            constant.map(|weights| weights.to_floats().iter().all(|weight| weight.is_finite()))
        }
    };
    let result = match is_finite {
        Some(is_finite) => layer.build(n.b, if is_finite { &fast } else { &safe })?,
        None => {
            let largest = v(weights).abs().flat().reduce(Reduction::Max, [0], false);
            let is_finite = n.make(largest.less(f64::INFINITY))?;
            let branch = |b: &mut GraphBuilder, phases| Ok(vec![layer.build(b, phases)?]);
            n.b.if_else(is_finite, |b| branch(b, &fast), |b| branch(b, &safe))?[0]
        }
    };
    let result = with_bias(n, result, 2)?;
    n.give_like_input([result])
}

impl Layer {
    fn build(&self, b: &mut GraphBuilder, axes: &[Phases]) -> knok_run_ir::Result<ValueId> {
        let rank = axes.len();
        let (mut weights, mut shape) = (v(self.weights), b.ty(self.weights)?.shape[..2].to_vec());
        let channels = &shape[1] * self.groups;
        for (i, phases) in axes.iter().enumerate() {
            let missing = &phases.count * phases.most_taps() - &phases.axis.size;
            weights = weights.padded(2 + i, 0, missing, 0);
            shape.extend([phases.most_taps().into(), phases.count.clone()]);
        }
        let weights = weights.reshape(shape).build(b)?;
        let phases = self.joined(b, weights, axes, &[])?;

        // From `[batch, positions.., groups, phases.., channels]`, with the channels staying last.
        let pairs = (0..rank).flat_map(|i| [1 + i, 2 + rank + i]);
        let paired =
            v(phases).transpose([0].into_iter().chain(pairs).chain([1 + rank, 2 + 2 * rank]));
        let paired = paired.build(b)?;
        let shape = [&b.ty(paired)?.shape[..=2 * rank], &[channels]].concat();
        let mut whole = b.reshape(paired, shape)?;
        let mut margins = vec![(Dim::from(0), Dim::from(0)); rank + 2];
        for (i, (phases, (start, size))) in axes.iter().zip(&self.kept).enumerate() {
            whole = phases.interleave(b, whole, 1 + i)?;
            margins[1 + i] = (-start.clone(), start + size - &b.ty(whole)?.shape[1 + i]);
        }
        let zero = b.scalar_like(whole, 0.0)?;
        let kept = surround(b, whole, &margins, zero)?;
        v(kept).move_axis(-1, 1).build(b)
    }

    /// All phases of the axes past those whose group is `chosen`.
    fn joined(
        &self,
        b: &mut GraphBuilder,
        weights: ValueId,
        axes: &[Phases],
        chosen: &[&Group],
    ) -> knok_run_ir::Result<ValueId> {
        let Some(next) = axes.get(chosen.len()) else {
            return self.convolved(b, weights, axes, chosen);
        };
        let part = |group| self.joined(b, weights, axes, &[chosen, &[group]].concat());
        let parts = next.groups.iter().map(part).collect::<knok_run_ir::Result<Vec<_>>>()?;
        concat(parts, 2 + axes.len() + chosen.len()).build(b)
    }

    /// One group of phases of each axis, as `[batch, positions.., groups, phases.., channels]`.
    /// `weights` are `[in, out / groups, (taps, phases)..]`.
    fn convolved(
        &self,
        b: &mut GraphBuilder,
        weights: ValueId,
        axes: &[Phases],
        chosen: &[&Group],
    ) -> knok_run_ir::Result<ValueId> {
        let (rank, shape) = (axes.len(), b.ty(weights)?.shape.clone());
        let (inputs, outputs) = (shape[0].floor_div(self.groups), shape[1].clone());
        let mut split = vec![self.groups.into(), inputs.clone(), outputs.clone()];
        let mut kernel: Expr = v(weights);
        for (i, group) in chosen.iter().enumerate() {
            kernel = kernel.strided(2 + 2 * i, group.taps - 1, group.taps, -1);
            kernel = kernel.slice(3 + 2 * i, group.first, &group.phases);
            split.extend([group.taps.into(), group.phases.clone()]);
        }
        let phases = chosen.iter().map(|group| group.phases.clone());
        let channels =
            Vec::from_iter([self.groups.into()].into_iter().chain(phases).chain([outputs]));
        let taps = chosen.iter().map(|group| Dim::from(group.taps));
        let [tap_axes, phase_axes] = [3, 4].map(|first| (0..rank).map(move |i| first + 2 * i));
        let order = [0].into_iter().chain(phase_axes).chain([2, 1]).chain(tap_axes);
        let kernel = kernel.reshape(split).transpose(order);
        let kernel =
            kernel.reshape([element_count(&channels), inputs].into_iter().chain(taps)).build(b)?;

        let padding = axes.iter().zip(chosen).map(|(axis, group)| {
            ((group.taps - 1) * axis.dilation, (axis.most_taps() - 1) * axis.dilation)
        });
        let dilations = Vec::from_iter(axes.iter().map(|axis| axis.dilation));
        let window = Window::new().dilations(dilations).padding(padding);
        let sums = b.conv(self.x, kernel, None, &window, self.groups)?;
        let sums = v(sums).move_axis(1, -1).build(b)?;
        b.reshape(sums, [&b.ty(sums)?.shape[..=rank], &channels].concat())
    }
}

/// For each axis of a transposed convolution, where its result starts and how long it is.
fn kept_ranges(n: &mut Node, axes: &[WindowAxis], spatial: &[Dim]) -> Result<Vec<(Dim, Dim)>> {
    let (extra, mode) = (list(n, "output_padding", 0, axes.len())?, auto_pad(n)?);
    let wanted = n.counts("output_shape")?.unwrap_or_default();
    n.ensure(
        [0, axes.len(), axes.len() + 2].contains(&wanted.len()),
        "the output_shape does not fit the input",
    )?;
    let wanted = &wanted[wanted.len().saturating_sub(axes.len())..];
    let range = |(i, axis): (usize, WindowAxis)| {
        let full = axis.reach(spatial[i].clone()) + extra[i];
        let size = match (wanted.get(i), mode) {
            (Some(&size), _) => Dim::from(size),
            (None, "SAME_UPPER" | "SAME_LOWER") => &spatial[i] * axis.stride,
            (None, "VALID") => return (0.into(), full),
            (None, _) => return (axis.before.clone(), full - axis.before - axis.after),
        };
        (with_padding(axis, (full - &size).maximum(0), mode == "SAME_UPPER").before, size)
    };
    Ok(axes.iter().cloned().enumerate().map(range).collect())
}
