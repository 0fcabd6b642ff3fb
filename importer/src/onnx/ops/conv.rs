//! Convolutions.

use knok_run_ir::{BinaryOp, Dim, ValueId, Window, WindowAxis, element_count};

use super::parts::surround;
use super::sample::{Taps, sample};
use super::window::{
    auto_pad, declared_axes, list, positions_or_spare, tap_coordinates, window, window_axes,
    with_padding,
};
use crate::formula::{Formula, concat, iota, v, zeros};
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

/// The sizes of the window, which the weights tell.
fn kernel_sizes(n: &mut Node, weights: ValueId) -> Result<Vec<Dim>> {
    let sizes = n.image(weights)?.2;
    for (declared, size) in n.counts("kernel_shape")?.unwrap_or_default().into_iter().zip(&sizes) {
        n.b.assume(&declared.into(), size, true)?;
    }
    Ok(sizes)
}

pub fn convolve(
    n: &mut Node,
    x: ValueId,
    weights: ValueId,
    bias: Option<ValueId>,
) -> Result<ValueId> {
    let (sizes, groups) = (kernel_sizes(n, weights)?, n.positive("group", Some(1))?);
    let axes = window_axes(n, x, sizes)?;
    Ok(n.b.conv(x, weights, bias, &window(&axes), groups)?)
}

pub fn conv(n: &mut Node) -> Outputs {
    let (x, weights, bias) = (n.input(0)?, n.input(1)?, n.optional_input(2));
    Ok(vec![convolve(n, x, weights, bias)?])
}

/// Adds the optional bias at input `position`.
fn with_bias(n: &mut Node, result: ValueId, position: usize) -> Outputs {
    let bias = n.optional_input(position).map(|bias| n.b.per_channel(bias, result)).transpose()?;
    n.give(bias.into_iter().fold(v(result), |result, bias| result + bias))
}

/// Each remainder of a position by the stride takes its own taps. So this is one plain convolution
/// with a channel for each remainder, and no work is spent on inserted zeros.
pub fn conv_transpose(n: &mut Node) -> Outputs {
    let (x, weights, groups) = (n.input(0)?, n.input(1)?, n.positive("group", Some(1))?);
    let (sizes, (batch, _, spatial)) = (kernel_sizes(n, weights)?, n.image(x)?);
    n.ensure(spatial.len() == sizes.len(), "the weights do not fit the input")?;
    let (axes, rank) = (declared_axes(n, sizes)?, spatial.len());
    let taps: Vec<Dim> = axes.iter().map(|axis| axis.extent().ceil_div(axis.stride)).collect();
    let weights = weights_by_remainder(n, weights, &axes, groups)?;
    let full = Window::new().padding(taps.iter().map(|taps| (taps - 1, taps - 1)));
    let phases = n.b.conv(x, weights, None, &full, groups)?;

    let strides: Vec<Dim> = axes.iter().map(|axis| axis.stride.into()).collect();
    let (_, depth, counts) = n.image(phases)?;
    let leading = [batch, depth.floor_div(element_count(&strides))];
    let lengths: Vec<Dim> =
        counts.iter().zip(&strides).map(|(count, stride)| count * stride).collect();
    let interleaved = [0, 1].into_iter().chain((0..rank).flat_map(|i| [2 + rank + i, 2 + i]));
    let whole =
        v(phases).reshape([&leading[..], &strides, &counts].concat()).transpose(interleaved);
    let whole = n.make(whole.reshape([&leading[..], &lengths].concat()))?;

    let mut margins = vec![(Dim::from(0), Dim::from(0)); 2];
    for ((before, size), length) in kept_ranges(n, axes, &spatial)?.into_iter().zip(lengths) {
        margins.push((-before.clone(), before + size - length));
    }
    let zero = n.b.scalar_like(x, 0.0)?;
    let result = surround(n, whole, &margins, zero)?;
    with_bias(n, result, 2)
}

/// Turns `[in, out / groups, taps..]` into `[out * remainders, in / groups, taps / stride..]`.
fn weights_by_remainder(
    n: &mut Node,
    weights: ValueId,
    axes: &[WindowAxis],
    groups: usize,
) -> Result<ValueId> {
    let ((inputs, outputs, _), rank) = (n.image(weights)?, axes.len());
    let (mut spread, mut shape) = (v(weights), n.shape(weights));
    let mut split = vec![groups.into(), inputs.floor_div(groups), outputs.clone()];
    for (i, axis) in axes.iter().enumerate() {
        let taps = axis.extent().ceil_div(axis.stride);
        shape[2 + i] = &axis.size * axis.dilation;
        let dilated =
            spread.insert_axis(3 + i).padded(3 + i, 0, axis.dilation - 1, 0).reshape(&shape);
        spread = dilated.padded(2 + i, 0, &taps * axis.stride - &shape[2 + i], 0);
        shape[2 + i] = &taps * axis.stride;
        split.extend([taps, axis.stride.into()]);
    }
    let (taps, remainders) = ((0..rank).map(|i| 3 + 2 * i), (0..rank).map(|i| 4 + 2 * i));
    let flipped = taps.clone().fold(spread.reshape(&split), Formula::reversed);
    let channels = remainders.clone().fold(outputs * groups, |count, axis| count * &split[axis]);
    let merged = [channels, split[1].clone()]
        .into_iter()
        .chain(taps.clone().map(|axis| split[axis].clone()));
    n.make(
        flipped
            .transpose([0, 2].into_iter().chain(remainders).chain([1]).chain(taps))
            .reshape(merged),
    )
}

/// For each axis of a transposed convolution, where its result starts and how long it is.
fn kept_ranges(n: &mut Node, axes: Vec<WindowAxis>, spatial: &[Dim]) -> Result<Vec<(Dim, Dim)>> {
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
    Ok(axes.into_iter().enumerate().map(range).collect())
}

pub fn deform_conv(n: &mut Node) -> Outputs {
    let (x, weights, offsets, mask) =
        (n.wide_input(0)?, n.wide_input(1)?, n.wide_input(2)?, n.optional_input(4));
    let (groups, offset_groups) =
        (n.positive("group", Some(1))?, n.positive("offset_group", Some(1))?);
    let (sizes, (batch, channels, spatial)) = (kernel_sizes(n, weights)?, n.image(x)?);
    let (axes, element) = (window_axes(n, x, sizes)?, n.element(x));
    n.ensure(!axes.is_empty(), "the input has no spatial axes")?;
    let places = tap_coordinates(n, &axes, &spatial)?;
    let ([taps, windows], images) = (n.dims(places[0])?, &batch * offset_groups);

    // Each group of channels that shares its offsets is an image of its own.
    let split = n.make(v(x).reshape(
        [vec![images.clone(), channels.floor_div(offset_groups)], spatial.clone()].concat(),
    ))?;
    let offsets = n.make(v(offsets).reshape([&images, &taps, &axes.len().into(), &windows]))?;
    let along = |(i, size): (usize, &Dim)| {
        Taps::linear(n, v(offsets).pick(2, i) + v(places[i]).to(element))?.zero_outside(n, size)
    };
    let around = spatial.iter().enumerate().map(along).collect::<Result<Vec<_>>>()?;
    let mut values = sample(n, split, iota(&images).along(0, 3), &around)?;
    if let Some(mask) = mask {
        values = values * v(mask).to(element).reshape([&images, &taps, &windows]).insert_axis(-1);
    }
    let (outputs, depth) = (n.image(weights)?.0, channels.floor_div(groups) * taps);
    let columns = values.move_axis(-1, 1).reshape([&batch, &groups.into(), &depth, &windows]);
    let products =
        v(weights).reshape([groups.into(), outputs.floor_div(groups), depth]).matmul(columns);
    let counts = axes.iter().zip(&spatial).map(|(axis, size)| axis.positions(size));
    let result =
        n.give_like_input([products.reshape([batch, outputs].into_iter().chain(counts))])?[0];
    with_bias(n, result, 3)
}

pub fn col2im(n: &mut Node) -> Outputs {
    let (x, spatial, block) = (n.input(0)?, n.input(1)?, n.input(2)?);
    let (spatial, block) = (n.sizes("its image", spatial)?, n.sizes("its block", block)?);
    n.ensure(
        spatial.len() == block.len() && !block.is_empty(),
        "the block does not fit the image",
    )?;
    let ([batch, depth, _], axes) = (n.dims(x)?, declared_axes(n, block)?);
    let places = tap_coordinates(n, &axes, &spatial)?;
    let ([taps, windows], pixels) = (n.dims(places[0])?, element_count(&spatial));
    let channels = depth.floor_div(&taps);
    let updates = v(x).reshape([&batch * &channels, taps, windows]).move_axis(0, -1);
    let sums = zeros(n.element(x), [&pixels + 1, &batch * &channels]);
    let sums = sums.scatter(Some(BinaryOp::Add), positions_or_spare(&places, &spatial), updates);
    n.give(
        sums.slice(0, 0, pixels)
            .transpose([1, 0])
            .reshape([vec![batch, channels], spatial].concat()),
    )
}

pub fn causal_conv(n: &mut Node) -> Outputs {
    let (x, weights, bias, dilation) =
        (n.input(0)?, n.input(1)?, n.optional_input(2), n.positive("dilation", Some(1))?);
    let ([batch, channels, length], [_, _, size]) = (n.dims(x)?, n.dims(weights)?);
    let (history, groups) = ((size - 1) * dilation, n.fixed("its channels", &channels)?);
    let past = n.optional_input(3).map_or(zeros(n.element(x), [&batch, &channels, &history]), v);
    let whole = n.make(concat([past.reshape([&batch, &channels, &history]), v(x)], 2))?;
    let mut result = x;
    if !length.is(0) {
        let [data, weights] = [whole, weights].map(|value| n.widened(value));
        let bias = bias.map(|bias| n.widened(bias)).transpose()?;
        result = n.b.conv(data?, weights?, bias, &Window::new().dilations([dilation]), groups)?;
    }
    let gated = n.choice("activation", &["none", "silu", "swish"])? != "none";
    let result = if gated { v(result).sigmoid() * result } else { v(result) };
    n.give_like_input([result, v(whole).slice(2, length, history)])
}
