//! Linear quantisation, and quantised matmuls and convolutions.

use knok_run_ir::ElementType::{self, F32, I32, U8};
use knok_run_ir::expr::{Expr, iota, v};
use knok_run_ir::{Reduction, ValueId};

use super::cast::narrow_float;
use super::conv::convolve;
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
    fn spread(&self, n: &mut Node, parameter: ValueId, element: ElementType) -> Result<Expr> {
        let (own, shape) = (n.ty(parameter), n.shape(self.x));
        let parameter = v(parameter).convert(element);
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

/// The codes of `x`, in the type `to` of the zero point. The 8-bit floats are not rounded to integers.
fn to_codes(
    x: Expr,
    [scale, zero]: [Expr; 2],
    [wide, to]: [ElementType; 2],
    saturate: bool,
) -> Expr {
    match to.is_float() {
        true => narrow_float((x / scale).convert(wide) + zero.convert(wide), to, saturate),
        false => x.quantize(scale, zero),
    }
}

pub fn quantize(n: &mut Node) -> Outputs {
    let (x, scale, zero, saturate) =
        (n.input(0)?, n.input(1)?, n.optional_input(2), n.flag("saturate", true)?);
    let to = n.element_type("output_dtype")?.or(zero.map(|zero| n.element(zero))).unwrap_or(U8);
    let usual = Some(n.element(scale)).filter(|element| element.is_float() && !element.is_narrow());
    let (precision, granularity) =
        (n.element_type("precision")?.or(usual).unwrap_or(F32), Granularity::read(n, x)?);
    n.ensure(
        zero.is_none_or(|zero| n.element(zero) == to),
        "the zero point must have the output's type",
    )?;
    let zero = zero.map_or(Ok(v(0).convert(to)), |zero| granularity.spread(n, zero, to))?;
    let parameters = [granularity.spread(n, scale, precision)?, zero];
    n.give(to_codes(v(x).convert(precision), parameters, [precision.accumulator(), to], saturate))
}

pub fn dequantize(n: &mut Node) -> Outputs {
    let (x, scale) = (n.input(0)?, n.input(1)?);
    let usual = Some(n.element(scale)).filter(|element| !element.is_narrow());
    let (to, granularity) =
        (n.element_type("output_dtype")?.or(usual).unwrap_or(F32), Granularity::read(n, x)?);
    let zero = n.optional_input(2).map(|zero| granularity.spread(n, zero, n.element(zero)));
    let values = v(x).dequantize(granularity.spread(n, scale, F32)?, zero.unwrap_or(Ok(v(0)))?);
    n.give(values.convert(to))
}

/// Integer codes, with what they stand for.
#[derive(Clone, Copy)]
pub struct Quantised {
    pub codes: ValueId,
    pub scale: ValueId,
    pub zero: Option<ValueId>,
}

impl Quantised {
    /// Bytes that span the range of `x` and zero.
    pub fn by_range(n: &mut Node, x: ValueId) -> Result<Self> {
        let extreme = |reduction| v(x).flat().reduce(reduction, [0], false);
        let low = n.make(extreme(Reduction::Min).minimum(0))?;
        let range = extreme(Reduction::Max).maximum(0) - low;
        let scale = n.make(range.with(|range| v(range).equal(0).select(1, v(range) / 255)))?;
        let zero = n.make((-v(low) / scale).round().convert(U8))?;
        Ok(Self { codes: n.make(v(x).quantize(scale, zero))?, scale, zero: Some(zero) })
    }

    /// The matmul in `f32`, by way of integer accumulators.
    pub fn times(self, n: &mut Node, other: Self) -> Result<Expr> {
        let sums = n
            .as_if(&[Some(self.codes), Some(other.codes), self.zero, other.zero], matmul_integer)?
            [0];
        let [left, right] = [self, other].map(|own| by_column(n, own.scale).convert(F32));
        Ok(v(sums).convert(F32) * (left * right))
    }
}

pub fn dynamic_quantize(n: &mut Node) -> Outputs {
    let Quantised { codes, scale, zero } = n.input(0).and_then(|x| Quantised::by_range(n, x))?;
    Ok([codes, scale].into_iter().chain(zero).collect())
}

/// A parameter for the rows of a matrix.
fn by_row(n: &Node, parameter: ValueId) -> Expr {
    if n.ty(parameter).rank() == 1 && !n.ty(parameter).count().is(1) {
        v(parameter).insert_axis(1)
    } else {
        by_column(n, parameter)
    }
}

fn by_column(n: &Node, parameter: ValueId) -> Expr {
    if n.ty(parameter).count().is(1) { v(parameter).scalar() } else { v(parameter) }
}

/// The input at `position` without the zero point at `zero`, which `shaped` lets broadcast.
fn centred(
    n: &mut Node,
    [position, zero]: [usize; 2],
    shaped: &dyn Fn(&Node, ValueId) -> Expr,
) -> Result<ValueId> {
    let (x, zero) = (n.input(position)?, n.optional_input(zero));
    let wide = if n.element(x).is_float() { F32 } else { I32 };
    n.make(v(x).dequantize(v(1).convert(wide), zero.map_or(v(0), |zero| shaped(n, zero))))
}

fn integer_product(n: &mut Node, left: [usize; 2], right: [usize; 2]) -> Result<Expr> {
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

/// Requantises accumulators whose scale is the product of two, by the inputs 6 and 7.
fn requantize(n: &mut Node, sums: Expr, [first, second]: [Expr; 2]) -> Outputs {
    let (scale, zero) = (n.input(6)?, n.input(7)?);
    // One multiplier, as in ONNX Runtime. A separate division would round differently.
    let steps = sums
        .dequantize(first.convert(F32) * second.convert(F32) / by_row(n, scale).convert(F32), 0);
    let codes = to_codes(steps, [v(1), by_row(n, zero)], [F32, n.element(zero)], true);
    n.give(codes)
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
