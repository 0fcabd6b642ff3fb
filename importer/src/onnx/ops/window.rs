//! The attributes that convolutions and pools share, and the places that their windows cover.

use knok_run_ir::expr::{Expr, iota, v};
use knok_run_ir::{Dim, ValueId, Window, WindowAxis, element_count, row_major_strides};

use crate::onnx::Result;
use crate::onnx::node::Node;

/// A list attribute of `length` entries.
pub fn list(n: &mut Node, name: &str, default: usize, length: usize) -> Result<Vec<usize>> {
    let values = n.counts(name)?.filter(|values| !values.is_empty());
    let in_range = |value: &usize| (default..=knok_run_ir::MAX_MEASURED as usize).contains(value);
    match values.unwrap_or_else(|| vec![default; length]) {
        values if values.len() != length => {
            Err(n.error(format!("{name:?} is {values:?}, but needs {length} entries")))
        }
        values if !values.iter().all(in_range) => {
            Err(n.error(format!("{name:?} is {values:?}, which is out of range")))
        }
        values => Ok(values),
    }
}

pub fn auto_pad(n: &mut Node) -> Result<&'static str> {
    n.choice("auto_pad", &["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"])
}

/// A window of `sizes` with the node's strides, dilations and explicit padding.
pub fn declared_axes(n: &mut Node, sizes: Vec<Dim>) -> Result<Vec<WindowAxis>> {
    let rank = sizes.len();
    let (strides, dilations) = (list(n, "strides", 1, rank)?, list(n, "dilations", 1, rank)?);
    let pads = list(n, "pads", 0, 2 * rank)?;
    let axis = |(i, size): (usize, Dim)| {
        let (before, after) = (pads[i].into(), pads[rank + i].into());
        WindowAxis { size, stride: strides[i], dilation: dilations[i], before, after }
    };
    Ok(sizes.into_iter().enumerate().map(axis).collect())
}

/// [`declared_axes`] over the image `x`, with `auto_pad` applied.
pub fn window_axes(n: &mut Node, x: ValueId, sizes: Vec<Dim>) -> Result<Vec<WindowAxis>> {
    let (shape, rank) = (n.shape(x), sizes.len());
    let (axes, mode) = (declared_axes(n, sizes)?, auto_pad(n)?);
    n.ensure(
        shape.len() == rank + 2,
        &format!("a window of {rank} axes needs an input of {}", rank + 2),
    )?;
    let padded = |(axis, size): (WindowAxis, &Dim)| {
        // Spelled so that the padded size of a symbolic input simplifies to the reach.
        let total = axis.reach(size.ceil_div(axis.stride)) - size;
        let may_be_negative = !Dim::from(axis.stride).always_at_most(&axis.extent());
        match mode {
            "VALID" => with_padding(axis, 0.into(), true),
            "SAME_UPPER" | "SAME_LOWER" => with_padding(
                axis,
                if may_be_negative { total.maximum(0) } else { total },
                mode == "SAME_UPPER",
            ),
            _ => axis,
        }
    };
    Ok(axes.into_iter().zip(&shape[2..]).map(padded).collect())
}

/// Splits `total` between the two ends. An odd one goes after if `upper`.
pub fn with_padding(axis: WindowAxis, total: Dim, upper: bool) -> WindowAxis {
    let (less, more) = (total.floor_div(2), &total - total.floor_div(2));
    let (before, after) = if upper { (less, more) } else { (more, less) };
    WindowAxis { before, after, ..axis }
}

pub fn window(axes: &[WindowAxis]) -> Window {
    Window::new()
        .strides(axes.iter().map(|axis| axis.stride).collect::<Vec<_>>())
        .dilations(axes.iter().map(|axis| axis.dilation).collect::<Vec<_>>())
        .padding(axes.iter().map(|axis| (&axis.before, &axis.after)))
}

/// For each axis, the coordinate in an image of `spatial` sizes, as `[taps, windows]`.
pub fn tap_coordinates(n: &mut Node, axes: &[WindowAxis], spatial: &[Dim]) -> Result<Vec<ValueId>> {
    let sizes: Vec<Dim> = axes.iter().map(|axis| axis.size.clone()).collect();
    let counts: Vec<Dim> =
        axes.iter().zip(spatial).map(|(axis, size)| axis.positions(size)).collect();
    let [taps, windows] = [&sizes, &counts].map(|shape| {
        n.make(iota(element_count(shape))).map(|all| super::search::coordinates(all, shape))
    });
    let along = |((tap, window), axis): ((Expr, Expr), &WindowAxis)| {
        n.make((tap * axis.dilation).insert_axis(1) + window * axis.stride - &axis.before)
    };
    taps?.into_iter().zip(windows?).zip(axes).map(along).collect()
}

/// The row-major positions of `coordinates`, and one past the last for those in the padding.
pub fn positions_or_spare(coordinates: &[ValueId], spatial: &[Dim]) -> Expr {
    let (mut inside, mut flat) = (v(true), v(0));
    for ((&place, size), stride) in coordinates.iter().zip(spatial).zip(row_major_strides(spatial))
    {
        inside = inside & v(place).greater_or_equal(0) & v(place).less(size);
        flat = flat + v(place) * stride;
    }
    inside.select(flat, element_count(spatial))
}
