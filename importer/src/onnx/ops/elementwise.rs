//! Arithmetic, comparison, logic and casts.

use knok_run_ir::{BinaryOp, Comparison, ElementType, Op, UnaryOp, ValueId};

use crate::onnx::node::{Node, Outputs};
use crate::onnx::{Result, tensor};

fn apply(n: &mut Node, op: Op, arity: usize) -> Outputs {
    let operands = (0..arity).map(|position| n.input(position)).collect::<Result<Vec<_>>>()?;
    Ok(vec![n.b.elementwise(op, &operands)?])
}

pub fn unary(n: &mut Node, op: UnaryOp) -> Outputs {
    apply(n, Op::Unary(op), 1)
}

pub fn binary(n: &mut Node, op: BinaryOp) -> Outputs {
    apply(n, Op::Binary(op), 2)
}

pub fn compare(n: &mut Node, comparison: Comparison) -> Outputs {
    apply(n, Op::Compare(comparison), 2)
}

pub fn select(n: &mut Node) -> Outputs {
    apply(n, Op::Select, 3)
}

pub fn variadic(n: &mut Node, op: BinaryOp) -> Outputs {
    let inputs = n.inputs()?;
    let combine = |a, &b| n.b.elementwise(Op::Binary(op), &[a, b]);
    Ok(vec![inputs[1..].iter().try_fold(inputs[0], combine)?])
}

pub fn mean(n: &mut Node) -> Outputs {
    let sum = variadic(n, BinaryOp::Add)?[0];
    let count = n.b.scalar_like(sum, n.proto.input.len() as f64)?;
    Ok(vec![n.b.div(sum, count)?])
}

pub fn reciprocal(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    let one = n.b.scalar_like(x, 1.0)?;
    Ok(vec![n.b.div(one, x)?])
}

pub fn is_nan(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    Ok(vec![n.b.not_equal(x, x)?])
}

pub fn modulo(n: &mut Node) -> Outputs {
    let (a, b) = (n.input(0)?, n.input(1)?);
    let remainder = n.b.rem(a, b)?;
    if n.flag("fmod", false)? {
        return Ok(vec![remainder]);
    }
    // Without `fmod` the result has the sign of the divisor.
    let zero = n.b.scalar_like(a, 0.0)?;
    let (negative, negative_divisor) = (n.b.less(remainder, zero)?, n.b.less(b, zero)?);
    let (differs, nonzero) =
        (n.b.xor(negative, negative_divisor)?, n.b.not_equal(remainder, zero)?);
    let (wrong_sign, shifted) = (n.b.and(differs, nonzero)?, n.b.add(remainder, b)?);
    Ok(vec![n.b.select(wrong_sign, shifted, remainder)?])
}

/// The exponent may have another type than the base, whose type the result has.
pub fn pow(n: &mut Node) -> Outputs {
    let (base, exponent) = (n.input(0)?, n.input(1)?);
    let (element, other) = (n.ty(base).element, n.ty(exponent).element);
    let common = match (element.is_float(), other.is_float()) {
        _ if element == other => element,
        (true, _) => element.accumulator(),
        (false, true) => ElementType::F64,
        (false, false) => ElementType::I64,
    };
    let (base, exponent) = (n.b.convert(base, common)?, n.b.convert(exponent, common)?);
    let mut power = n.b.pow(base, exponent)?;
    if common.is_float() && !element.is_float() {
        power = snap_to_integer(n, power)?;
    }
    Ok(vec![n.b.convert(power, element)?])
}

/// A power that falls a rounding error short of an integer must not be truncated to the one below.
fn snap_to_integer(n: &mut Node, x: ValueId) -> Result<ValueId> {
    let nearest = n.b.round(x)?;
    let (error, tolerance) = (n.b.sub(x, nearest)?, n.b.scalar_like(x, 1e-13)?);
    let relative = n.b.div(error, x)?;
    let relative = n.b.abs(relative)?;
    let close = n.b.less(relative, tolerance)?;
    Ok(n.b.select(close, nearest, x)?)
}

pub fn cast(n: &mut Node) -> Outputs {
    let code = n.int("to")?;
    let element =
        tensor::element_type(n.required("to", code)?).map_err(|reason| n.error(reason))?;
    convert(n, element)
}

pub fn cast_like(n: &mut Node) -> Outputs {
    let like = n.input(1)?;
    convert(n, n.ty(like).element)
}

fn convert(n: &mut Node, element: ElementType) -> Outputs {
    // Both concern only the float8 types, which are refused.
    n.ignore("saturate");
    n.ignore("round_mode");
    let x = n.input(0)?;
    Ok(vec![n.b.convert(x, element)?])
}
