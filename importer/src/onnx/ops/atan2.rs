//! `Where`, and the `atan2` that PyTorch exports with it.
//!
//! ONNX has no such operator, so the exporters write
//! `Where(x < 0, Where(y > 0, a + pi, a - pi), a)` with `a = Atan(y / x)`. That is NaN at the origin,
//! where a silent bin of an STFT lies, and off by pi where `x` is a negative zero.

use std::f64::consts::PI;

use knok_run_ir::{BinaryOp, Comparison, Graph, Op, UnaryOp, ValueId};

use super::elementwise;
use crate::onnx::node::{Node, Outputs};
use crate::trigonometry::atan2;

/// It allows for pi as a `bf16`.
const PI_TOLERANCE: f64 = 1e-3;

pub fn select(n: &mut Node) -> Outputs {
    let plain = elementwise::select(n)?[0];
    let Some([y, x]) = operands(n.b.graph(), plain) else { return Ok(vec![plain]) };
    let (ty, y, x) = (n.ty(plain), n.widened(y)?, n.widened(x)?);
    n.give(atan2(y, x).convert(ty.element).broadcast(ty.shape))
}

/// `y` and `x`, if `value` has that form.
fn operands(graph: &Graph, value: ValueId) -> Option<[ValueId; 2]> {
    let [is_left, turned, angle] = operands_of(graph, value, &Op::Select)?;
    let [slope] = operands_of(graph, angle, &Op::Unary(UnaryOp::Atan))?;
    let [y, x] = operands_of(graph, slope, &Op::Binary(BinaryOp::Div))?;
    let [is_upper, upper, lower] = operands_of(graph, turned, &Op::Select)?;

    let is_same = |a, b| source(graph, a) == source(graph, b);
    let compares = |condition, comparison, side| {
        operands_of(graph, condition, &Op::Compare(comparison))
            .is_some_and(|[own, zero]| is_same(own, side) && number(graph, zero) == Some(0.0))
    };
    let adds = |sum, term: f64| {
        [(BinaryOp::Add, term), (BinaryOp::Sub, -term)].into_iter().any(|(op, term)| {
            let is_term =
                |own| number(graph, own).is_some_and(|own| (own - term).abs() < PI_TOLERANCE);
            operands_of(graph, sum, &Op::Binary(op)).is_some_and(|[a, b]| {
                (is_same(a, angle) && is_term(b))
                    || (op == BinaryOp::Add && is_same(b, angle) && is_term(a))
            })
        })
    };
    let is_atan2 = compares(is_left, Comparison::Less, x)
        && [Comparison::Greater, Comparison::GreaterOrEqual]
            .iter()
            .any(|&own| compares(is_upper, own, y))
        && adds(upper, PI)
        && adds(lower, -PI);
    (is_atan2 && graph.ty(y).element.is_float()).then_some([y, x])
}

/// What `value` is a copy of. Tools that convert a model to `f16` put casts between its nodes.
fn source(graph: &Graph, mut value: ValueId) -> ValueId {
    let is_float =
        |value| graph.ty(value).element.is_float() && !graph.ty(value).element.is_narrow();
    loop {
        match graph.definition(value) {
            Some((Op::Broadcast(_), &[inner])) => value = inner,
            Some((Op::Convert(_), &[inner])) if is_float(value) && is_float(inner) => value = inner,
            _ => return value,
        }
    }
}

fn number(graph: &Graph, value: ValueId) -> Option<f64> {
    graph.splat(source(graph, value))
}

fn operands_of<const N: usize>(graph: &Graph, value: ValueId, op: &Op) -> Option<[ValueId; N]> {
    let (_, operands) = graph.definition(source(graph, value)).filter(|(own, _)| *own == op)?;
    operands.try_into().ok()
}
