//! Linear quantisation, and the products of quantised numbers.

use knok_run_ir::ElementType::{self, F32, I32, U8};
use knok_run_ir::{Reduction, ValueId};

use super::cast::narrow_float;
use super::conv::convolve;
use crate::formula::{Formula, iota, v};
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

/// Which elements of `x` share a scale and zero point.
struct Granularity {
    x: ValueId,
    axis: isize,
    block: Option<usize>,
}

impl Granularity {
    fn read(n: &mut Node, x: ValueId) -> Result<Self> {
        Ok(Self { x, axis: n.axis(1)?, block: n.nonzero("block_size")? })
    }

    /// A scale or zero point, as `element` and so that it broadcasts to `x`.
    fn spread(&self, n: &mut Node, parameter: ValueId, element: ElementType) -> Result<Formula> {
        let (own, shape) = (n.ty(parameter), n.shape(self.x));
        let parameter = v(parameter).to(element);
        if own.count().is(1) {
            return Ok(parameter.scalar());
        }
        let axis = if shape.len() == 1 { 0 } else { n.b.axis(self.x, self.axis)? };
        Ok(match self.block {
            Some(block) => parameter.gather(iota(&shape[axis]) / block, axis),
            None => parameter.reshape([&shape[axis]]).along(axis, shape.len()),
        })
    }
}

/// Rounds `steps`, adds the zero point, and saturates to `to`.
fn to_integers(steps: Formula, zero: Formula, to: ElementType) -> Formula {
    (steps.round() + zero).to(to)
}

pub fn quantize(n: &mut Node) -> Outputs {
    let (x, scale, zero, saturate) =
        (n.input(0)?, n.input(1)?, n.optional_input(2), n.flag("saturate", true)?);
    let to = n.element_type("output_dtype")?.or(zero.map(|zero| n.element(zero))).unwrap_or(U8);
    let usual = Some(n.element(scale)).filter(|element| element.is_float() && !element.is_narrow());
    let (precision, granularity) =
        (n.element_type("precision")?.or(usual).unwrap_or(F32), Granularity::read(n, x)?);
    let wide = precision.accumulator();
    let steps = (v(x).to(precision) / granularity.spread(n, scale, precision)?).to(wide);
    let zero = zero.map_or(Ok(v(0)), |zero| granularity.spread(n, zero, wide))?;
    n.give(if to.is_float() {
        narrow_float(steps + zero, to, saturate)
    } else {
        to_integers(steps, zero, to)
    })
}

pub fn dequantize(n: &mut Node) -> Outputs {
    let (x, scale) = (n.input(0)?, n.input(1)?);
    let usual = Some(n.element(scale)).filter(|element| !element.is_narrow());
    let (to, granularity) =
        (n.element_type("output_dtype")?.or(usual).unwrap_or(F32), Granularity::read(n, x)?);
    let mut steps = v(x).to(F32);
    if let Some(zero) = n.optional_input(2) {
        steps = steps - granularity.spread(n, zero, F32)?;
    }
    let values = steps * granularity.spread(n, scale, F32)?;
    n.give(values.to(to))
}

pub fn dynamic_quantize(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    let extreme = |reduction| v(x).flat().reduce(reduction, [0], false);
    let low = n.make(extreme(Reduction::Min).at_most(0))?;
    let range = extreme(Reduction::Max).at_least(0) - low;
    let scale = n.make(range.with(|range| v(range).equals(0).choose(1, v(range) / 255)))?;
    let zero = n.make((-v(low) / scale).round().to(U8))?;
    Ok(vec![n.make(to_integers(v(x) / scale, v(zero).to(F32), U8))?, scale, zero])
}

/// A parameter for the rows of a matrix.
fn by_row(n: &Node, parameter: ValueId) -> Formula {
    if n.ty(parameter).rank() == 1 && !n.ty(parameter).count().is(1) {
        v(parameter).insert_axis(1)
    } else {
        by_column(n, parameter)
    }
}

fn by_column(n: &Node, parameter: ValueId) -> Formula {
    if n.ty(parameter).count().is(1) { v(parameter).scalar() } else { v(parameter) }
}

/// The input at `position` without the zero point at `zero`, which `shaped` lets broadcast.
fn centred(
    n: &mut Node,
    [position, zero]: [usize; 2],
    shaped: &dyn Fn(&Node, ValueId) -> Formula,
) -> Result<ValueId> {
    let (x, zero) = (n.input(position)?, n.optional_input(zero));
    let wide = if n.element(x).is_float() { F32 } else { I32 };
    n.make(zero.into_iter().fold(v(x).to(wide), |x, zero| x - shaped(n, zero).to(wide)))
}

fn integer_product(n: &mut Node, left: [usize; 2], right: [usize; 2]) -> Result<Formula> {
    Ok(v(centred(n, left, &by_row)?).matmul(centred(n, right, &by_column)?))
}

fn integer_convolution(
    n: &mut Node,
    data: [usize; 2],
    weights: [usize; 2],
    bias: Option<ValueId>,
) -> Result<ValueId> {
    let x = centred(n, data, &by_column)?;
    let weights = centred(n, weights, &|n, zero| v(zero).flat().along(0, n.ty(x).rank()))?;
    convolve(n, x, weights, bias)
}

/// Quantises sums whose unit is the product of two scales, by the inputs 6 and 7.
fn requantize(n: &mut Node, sums: Formula, [first, second]: [Formula; 2]) -> Outputs {
    let (scale, zero) = (n.input(6)?, n.input(7)?);
    let steps = sums.to(F32) * (first.to(F32) * second.to(F32) / by_row(n, scale).to(F32));
    let (offset, to) = (by_row(n, zero).to(F32), n.element(zero));
    n.give(if to.is_float() {
        narrow_float(steps + offset, to, true)
    } else {
        to_integers(steps, offset, to)
    })
}

pub fn matmul_integer(n: &mut Node) -> Outputs {
    integer_product(n, [0, 2], [1, 3]).and_then(|sums| n.give(sums))
}

pub fn qlinear_matmul(n: &mut Node) -> Outputs {
    let (sums, left, right) = (integer_product(n, [0, 2], [3, 5])?, n.input(1)?, n.input(4)?);
    requantize(n, sums, [by_row(n, left), by_column(n, right)])
}

pub fn conv_integer(n: &mut Node) -> Outputs {
    Ok(vec![integer_convolution(n, [0, 2], [1, 3], None)?])
}

pub fn qlinear_conv(n: &mut Node) -> Outputs {
    let (data_scale, weight_scale, bias) = (n.input(1)?, n.input(4)?, n.optional_input(8));
    let sums = integer_convolution(n, [0, 2], [3, 5], bias)?;
    requantize(
        n,
        v(sums),
        [v(data_scale).scalar(), v(weight_scale).flat().along(1, n.ty(sums).rank())],
    )
}
