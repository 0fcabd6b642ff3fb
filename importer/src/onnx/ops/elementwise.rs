//! Arithmetic, comparison and logic.

use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{BinaryOp, Comparison, ElementType, Op, UnaryOp, ValueId};

use super::broadcast;
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

fn apply(n: &mut Node, op: Op, arity: usize) -> Outputs {
    let operands = broadcast::operands(n, arity)?;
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
    let inputs = broadcast::operands(n, n.proto.input.len().max(1))?;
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

/// The input as floats that are wide enough to compute in.
pub fn float_input(n: &mut Node) -> Result<ValueId> {
    let x = n.input(0)?;
    let element = n.element(x);
    n.make(v(x).convert(if element.is_float() { element.accumulator() } else { ElementType::F64 }))
}

/// Applies `function` to the input, and rounds to its type once.
pub fn of_floats(n: &mut Node, function: impl FnOnce(ValueId) -> Expr) -> Outputs {
    let x = float_input(n)?;
    n.give_like_input([function(x)])
}

pub fn is_nan(n: &mut Node) -> Outputs {
    let x = n.wide_input(0)?;
    n.give(v(x).is_nan())
}

pub fn is_inf(n: &mut Node) -> Outputs {
    let x = n.wide_input(0)?;
    let (negative, positive) = (n.flag("detect_negative", true)?, n.flag("detect_positive", true)?);
    n.give(v(x).equal(f64::NEG_INFINITY) & negative | v(x).equal(f64::INFINITY) & positive)
}

pub fn bit_shift(n: &mut Node) -> Outputs {
    match n.text("direction")?.as_str() {
        "LEFT" => binary(n, BinaryOp::ShiftLeft),
        "RIGHT" => binary(n, BinaryOp::ShiftRight),
        other => Err(n.error(format!("there is no direction {other:?}"))),
    }
}

pub fn modulo(n: &mut Node) -> Outputs {
    let (a, b) = broadcast::operands(n, 2).map(|pair| (pair[0], pair[1]))?;
    let truncated = n.flag("fmod", false)?;
    n.give(if truncated { v(a) % b } else { floored_remainder(a, b) })
}

/// The remainder that has the sign of the divisor.
pub fn floored_remainder(a: impl Into<Expr>, b: ValueId) -> Expr {
    (v(a) % b).with(move |rest| {
        let wrong_sign = v(rest).less(0) ^ v(b).less(0);
        let signed_zero = v(b).sign() * v(0);
        v(rest).equal(0).select(signed_zero, wrong_sign.select(v(rest) + b, rest))
    })
}

/// The exponent may have another type than the base, whose type the result has.
pub fn pow(n: &mut Node) -> Outputs {
    let (base, exponent) = broadcast::operands(n, 2).map(|pair| (pair[0], pair[1]))?;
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
