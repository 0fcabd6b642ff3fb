//! Convolutions.

use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{Dim, Layout, Op, WindowAxis};

use super::convert;
use super::linear::{bilinear, factors};
use super::shape::dilated;
use super::window::{Movement, without_cropping};
use crate::stablehlo::Result;
use crate::stablehlo::node::{Node, Outputs, are_axes, give, sorting_order};

/// The axes of one tensor in the order of the IR's channels-first layout.
fn order(n: &mut Node, owner: &str, roles: [&str; 2], rank: usize) -> Result<Vec<usize>> {
    let [first, second] = roles.map(|role| n.count(&format!("{owner}_{role}_dimension"), Some(0)));
    let axes =
        [vec![first?, second?], n.axes(&format!("{owner}_spatial_dimensions"), rank)?].concat();
    n.ensure(
        axes.len() == rank && are_axes(&axes, rank),
        &format!("its dimension numbers do not fit its {owner}"),
    )?;
    Ok(axes)
}

/// Transposes put the operands channels first, and the compiler cancels those that it does not need.
pub fn convolution(n: &mut Node) -> Outputs {
    let arrays = n.arrays()?;
    let is_dynamic = n.op.name == "stablehlo.dynamic_conv";
    n.ensure(arrays.len() == 2 + usize::from(is_dynamic), "it has the wrong number of operands")?;
    let ([x, weights], result) = factors(n, arrays[0], arrays[1])?;
    let rank = n.shape(x).len();
    let input_order = order(n, "input", ["batch", "feature"], rank)?;
    let kernel_order =
        order(n, "kernel", ["output_feature", "input_feature"], n.shape(weights).len())?;
    let output_order = order(n, "output", ["batch", "feature"], rank)?;
    n.ensure(kernel_order.len() == rank, "its operands must have one rank")?;
    let spatial = rank - 2;
    let reversed = n.integers("window_reversal", spatial, Some(0))?;
    let weights = n.each(weights, |part| {
        let axes = (2..rank).filter(|axis| reversed[axis - 2] != 0);
        axes.fold(v(part).transpose(kernel_order.clone()), |x, axis| x.reversed(axis))
    })?;
    let mut x = n.each(x, |part| v(part).transpose(input_order.clone()))?;

    let (feature_groups, batch_groups) =
        (n.count("feature_group_count", Some(1))?, n.count("batch_group_count", Some(1))?);
    n.ensure(
        feature_groups.min(batch_groups) == 1,
        "one of its group counts must be one, and the other positive",
    )?;
    if batch_groups > 1 {
        // Each part of the batch becomes a group of channels.
        let mut shape = n.shape(x);
        shape[0] = shape[0].floor_div(batch_groups);
        let split = [&[batch_groups.into()], &shape[..]].concat();
        shape[1] = &shape[1] * batch_groups;
        x = n.each(x, |part| v(part).reshape(&split).move_axis(0, 1).reshape(&shape))?;
    }

    let stated = n.dims("padding", 2 * spatial, Some(0))?;
    let framed = |idle: i64, count: usize, own: Vec<Dim>| [vec![idle.into(); count], own].concat();
    let movement = Movement {
        sizes: framed(1, 2, n.shape(weights).split_off(2)),
        strides: framed(1, 2, n.dims("window_strides", spatial, Some(1))?),
        dilations: framed(1, 2, n.dims("rhs_dilation", spatial, Some(1))?),
        padding: framed(0, 4, if is_dynamic { n.sizes(arrays[2], 2 * spatial)? } else { stated }),
    };
    let (gaps, element) = (framed(1, 2, n.dims("lhs_dilation", spatial, Some(1))?), n.element(x));
    let zero = n.each(x, |_| v(0).convert(element))?;
    let x = dilated(n, x, zero, &n.steps("a dilation", &gaps)?)?;
    let (x, window) = without_cropping(n, x, zero, &movement.axes(n)?)?;

    let conv = |window: &[WindowAxis], operands| {
        let groups = feature_groups.max(batch_groups);
        Expr::node(
            Op::Conv { window: window.to_vec(), groups, layout: Layout::ChannelsFirst },
            operands,
        )
    };
    let sums = bilinear(n, x, weights, |x, weights| match spatial {
        0 => conv(&window[1..], [x, weights].map(|x| v(x).insert_axis(-1))).pick(-1, 0),
        _ => conv(&window[2..], [x, weights].map(v)),
    })?;
    let sums = n.each(sums, |part| v(part).transpose(sorting_order(&output_order)))?;
    give([convert(n, sums, result)?])
}
