//! Recognises GELU, as `x / 2 * (1 + erf(x / sqrt(2)))`, with `erfc` or in its `tanh` form, in any
//! order of factors.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use knok_run_ir::{BinaryOp, ElementType, Graph, GraphBuilder, Op, Result, UnaryOp, ValueId};

use super::pattern::{binary, cubic, either_way, scaled, unary};

/// Exporters round the constants to `f32`, or spell them with seven digits.
const TOLERANCE: f64 = 1e-6;

pub(super) fn recognise(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
) -> Result<Option<ValueId>> {
    if !matches!(op, Op::Binary(BinaryOp::Mul | BinaryOp::Div)) {
        return Ok(None);
    }
    let value = b.op(op.clone(), operands)?;
    match find(b.graph(), value) {
        Some((form, x)) => b.op(Op::Unary(form), &[x]).map(Some),
        None => Ok(Some(value)),
    }
}

fn find(graph: &Graph, value: ValueId) -> Option<(UnaryOp, ValueId)> {
    // In `f64`, constants that are merely close are another function.
    if graph.ty(value).element != ElementType::F32 {
        return None;
    }
    let (product, outer_scale) = scaled(graph, value);
    either_way(binary(graph, product, BinaryOp::Mul)?, |linear, gate| {
        let (gate, gate_scale) = scaled(graph, gate);
        let (form, argument, expected) = gate_form(graph, gate)?;
        // The input may itself be a product with a constant, so each depth is a candidate.
        let halved =
            binary(graph, linear, BinaryOp::Mul).or_else(|| binary(graph, linear, BinaryOp::Div));
        let mut candidates =
            [linear].into_iter().chain(halved.into_iter().flat_map(|(a, b)| [a, b]));
        let half = [0.0, 0.5 / (outer_scale * gate_scale), 0.0, 0.0];
        let x = candidates.find(|&x| {
            is_close(cubic(graph, linear, x), half) && is_close(cubic(graph, argument, x), expected)
        })?;
        Some((form, x))
    })
}

/// Which GELU has `gate` as its second factor, the argument there, and what polynomial that must be.
fn gate_form(graph: &Graph, gate: ValueId) -> Option<(UnaryOp, ValueId, [f64; 4])> {
    if let Some(argument) = unary(graph, gate, UnaryOp::Erfc) {
        return Some((UnaryOp::Gelu, argument, [0.0, -FRAC_1_SQRT_2, 0.0, 0.0]));
    }
    let curve = either_way(binary(graph, gate, BinaryOp::Add)?, |curve, one| {
        (graph.splat(one)? == 1.0).then_some(curve)
    })?;
    let slope = FRAC_2_PI.sqrt();
    Some(match unary(graph, curve, UnaryOp::Erf) {
        Some(argument) => (UnaryOp::Gelu, argument, [0.0, FRAC_1_SQRT_2, 0.0, 0.0]),
        None => (
            UnaryOp::GeluTanh,
            unary(graph, curve, UnaryOp::Tanh)?,
            [0.0, slope, 0.0, slope * 0.044715],
        ),
    })
}

fn is_close(found: Option<[f64; 4]>, expected: [f64; 4]) -> bool {
    found.is_some_and(|found| {
        found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= TOLERANCE * b.abs())
    })
}
