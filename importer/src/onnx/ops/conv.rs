//! Convolutions.

use knok_run_ir::expr::{concat, iota, v, zeros};
use knok_run_ir::{BinaryOp, Dim, ValueId, Window, WindowAxis, element_count};

use super::sample::{Taps, sample};
use super::window::{declared_axes, positions_or_spare, tap_coordinates, window, window_axes};
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

/// `Col2Im` scatters a block with a longer side.
const MOST_SHIFTS: usize = 8;

/// The sizes of the window, which the weights tell.
pub fn kernel_sizes(n: &mut Node, weights: ValueId) -> Result<Vec<Dim>> {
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
pub fn with_bias(n: &mut Node, result: ValueId, position: usize) -> Result<ValueId> {
    let Some(bias) = n.optional_input(position) else { return Ok(result) };
    let (bias, element) = (n.b.per_channel(bias, result)?, n.element(result));
    n.make(v(result) + v(bias).convert(element))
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
        Taps::linear(n, v(offsets).pick(2, i) + v(places[i]).convert(element))?
            .zero_outside(n, size)
    };
    let around = spatial.iter().enumerate().map(along).collect::<Result<Vec<_>>>()?;
    let mut values = sample(n, split, iota(&images).along(0, 3), &around)?;
    if let Some(mask) = mask {
        values =
            values * v(mask).convert(element).reshape([&images, &taps, &windows]).insert_axis(-1);
    }
    let (outputs, depth) = (n.image(weights)?.0, channels.floor_div(groups) * taps);
    let columns = values.move_axis(-1, 1).reshape([&batch, &groups.into(), &depth, &windows]);
    let products =
        v(weights).reshape([groups.into(), outputs.floor_div(groups), depth]).matmul(columns);
    let counts = axes.iter().zip(&spatial).map(|(axis, size)| axis.positions(size));
    let result = n.make(products.reshape([batch, outputs].into_iter().chain(counts)))?;
    let result = with_bias(n, result, 3)?;
    n.give_like_input([result])
}

/// `Col2Im` with strides of one: along each axis in turn, a sum of shifted slices. `taps` is the block.
fn shifted_sums(
    n: &mut Node,
    columns: ValueId,
    (axes, taps): (&[WindowAxis], &[usize]),
    spatial: &[Dim],
) -> Result<ValueId> {
    let [batch, depth, _] = n.dims(columns)?;
    let block = Vec::from_iter(axes.iter().map(|axis| axis.size.clone()));
    let windows = axes.iter().zip(spatial).map(|(axis, size)| axis.positions(size));
    let channels = depth.floor_div(element_count(&block));
    let shape = Vec::from_iter([batch, channels].into_iter().chain(block).chain(windows));
    // As the taps' axes go one by one, each window's comes to the same place.
    let (mut sums, place) = (n.make(v(columns).reshape(shape))?, 1 + axes.len());
    for ((axis, size), &taps) in axes.iter().zip(spatial).zip(taps) {
        let shifted = |tap: usize| {
            let mut padding = vec![(Dim::from(0), Dim::from(0)); n.ty(sums).rank() - 1];
            let [before, after] = [tap, taps - 1 - tap].map(|own| Dim::from(own) * axis.dilation);
            padding[place] = (before, after);
            v(sums).pick(2, tap).pad(padding, 0)
        };
        let padded = (1..taps).map(shifted).fold(shifted(0), |sum, next| sum + next);
        sums = n.make(padded.slice(place, &axis.before, size))?;
    }
    Ok(sums)
}

pub fn col2im(n: &mut Node) -> Outputs {
    let (x, spatial, block) = (n.input(0)?, n.input(1)?, n.input(2)?);
    let (spatial, block) = (n.sizes("its image", spatial)?, n.sizes("its block", block)?);
    n.ensure(
        spatial.len() == block.len() && !block.is_empty(),
        "the block does not fit the image",
    )?;
    let ([batch, depth, _], axes) = (n.dims(x)?, declared_axes(n, block)?);
    let few_taps = |axis: &WindowAxis| {
        axis.size.as_usize().filter(|taps| axis.stride == 1 && (1..=MOST_SHIFTS).contains(taps))
    };
    if let Some(taps) = axes.iter().map(few_taps).collect::<Option<Vec<_>>>() {
        return Ok(vec![shifted_sums(n, x, (&axes, &taps), &spatial)?]);
    }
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

/// ONNX Runtime's form, which may have its channels last.
pub fn causal_conv_in_any_layout(n: &mut Node) -> Outputs {
    for name in [
        "state_update_capacity",
        "state_window",
        "state_length",
        "input_channel_offset",
        "input_channels",
    ] {
        n.require_unset(name)?;
    }
    if n.positive("ndim", Some(1))? != 1
        || n.int("state_channels_last")?.is_some_and(|layout| layout != -1)
    {
        n.refuse("only one spatial axis, with a state in the input's layout, is supported")?;
    }
    if !n.flag("channels_last", false)? {
        return causal_conv(n);
    }
    let (mut inputs, shape) =
        ([0, 1, 2, 3].map(|position| n.optional_input(position)), n.input(0).map(|x| n.shape(x))?);
    for x in inputs.iter_mut().step_by(3).flatten() {
        let (batch, length, channels) = n.image(*x)?;
        *x = n.make(v(*x).reshape([batch, length, element_count(&channels)]).t())?;
    }
    let restored = |x: ValueId, n: &mut Node| {
        n.make(v(x).t().reshape([&shape[0], &n.shape(x)[2]].into_iter().chain(&shape[2..])))
    };
    n.as_if(&inputs, causal_conv)?.into_iter().map(|x| restored(x, n)).collect()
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
