//! Reductions.

use knok_run_ir::{ElementType, Reduction, ValueId};

use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

/// `axes_input_since` is the opset in which the operator's `axes` became an input.
pub fn plain(n: &mut Node, reduction: Reduction, axes_input_since: i64) -> Outputs {
    let x = n.input(0)?;
    let element = n.ty(x).element;
    let fractional = reduction == Reduction::Mean && !element.is_float();
    let x = if fractional { n.b.convert(x, ElementType::F64)? } else { x };
    let result = reduce(n, x, reduction, axes_input_since)?;
    Ok(vec![n.b.convert(result, element)?])
}

pub fn l2(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    let element = n.ty(x).element;
    let x =
        n.b.convert(x, if element.is_float() { element.accumulator() } else { ElementType::F64 })?;
    let squares = n.b.mul(x, x)?;
    let sum = reduce(n, squares, Reduction::Sum, 18)?;
    let norm = n.b.sqrt(sum)?;
    Ok(vec![n.b.convert(norm, element)?])
}

pub fn global_pool(n: &mut Node, reduction: Reduction) -> Outputs {
    let x = n.input(0)?;
    let spatial: Vec<isize> = (2..n.ty(x).rank() as isize).collect();
    Ok(vec![n.b.reduce(reduction, x, &spatial, true)?])
}

fn reduce(
    n: &mut Node,
    x: ValueId,
    reduction: Reduction,
    axes_input_since: i64,
) -> Result<ValueId> {
    let keep_axes = n.flag("keepdims", true)?;
    let empty_means_none = n.opset >= axes_input_since && n.flag("noop_with_empty_axes", false)?;
    let mut axes = n.moved_ints("axes", axes_input_since, 1)?.unwrap_or_default();
    if axes.is_empty() && !empty_means_none {
        axes.extend(0..n.ty(x).rank() as isize);
    }
    Ok(n.b.reduce(reduction, x, &axes, keep_axes)?)
}
