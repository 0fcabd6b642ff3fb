//! Small matchers for the passes that recognise decomposed layers.

use knok_run_ir::{BinaryOp, Graph, Op, Reduction, UnaryOp, ValueId};

/// Bounds the search through products and sums, which may share operands.
const MAX_DEPTH: usize = 6;

pub(super) fn binary(
    graph: &Graph,
    value: ValueId,
    wanted: BinaryOp,
) -> Option<(ValueId, ValueId)> {
    match graph.definition(value)? {
        (Op::Binary(op), &[a, b]) if *op == wanted => Some((a, b)),
        _ => None,
    }
}

pub(super) fn unary(graph: &Graph, value: ValueId, wanted: UnaryOp) -> Option<ValueId> {
    match graph.definition(value)? {
        (Op::Unary(op), &[x]) if *op == wanted => Some(x),
        _ => None,
    }
}

/// The operand and the axes of a reduction, in any shape.
pub(super) fn reduced(
    graph: &Graph,
    value: ValueId,
    wanted: Reduction,
) -> Option<(ValueId, &[usize])> {
    match graph.definition(graph.before_reshape(value))? {
        (Op::Reduce { reduction, axes }, &[x]) if *reduction == wanted => Some((x, axes)),
        _ => None,
    }
}

/// What `value` is a broadcast of, before any reshape, if that repeats it along just `axes`.
pub(super) fn spread_over(graph: &Graph, value: ValueId, axes: &[usize]) -> Option<ValueId> {
    let source = graph.before_broadcast(value);
    let mut own = graph.ty(source).shape.iter().rev();
    let is_aligned = graph.ty(value).shape.iter().enumerate().rev().all(|(axis, size)| {
        let own = own.next().cloned().unwrap_or(1.into());
        if axes.contains(&axis) { own.is(1) } else { own == *size }
    });
    is_aligned.then(|| graph.before_reshape(source))
}

/// Tries `matches` on both orders of a pair.
pub(super) fn either_way<T>(
    (a, b): (ValueId, ValueId),
    matches: impl Fn(ValueId, ValueId) -> Option<T>,
) -> Option<T> {
    matches(a, b).or_else(|| matches(b, a))
}

/// `value` as something times a constant: peels off multiplications and divisions by constants.
pub(super) fn scaled(graph: &Graph, mut value: ValueId) -> (ValueId, f64) {
    let mut scale = 1.0;
    for _ in 0..MAX_DEPTH {
        let product = binary(graph, value, BinaryOp::Mul)
            .and_then(|pair| either_way(pair, |x, factor| Some((x, graph.splat(factor)?))));
        let quotient =
            binary(graph, value, BinaryOp::Div).and_then(|(x, d)| Some((x, 1.0 / graph.splat(d)?)));
        match product.or(quotient) {
            Some((inner, factor)) if factor.is_normal() => (value, scale) = (inner, scale * factor),
            _ => break,
        }
    }
    (value, scale)
}

/// The coefficients of `value` as a polynomial in `x` of degree three or less, lowest first.
pub(super) fn cubic(graph: &Graph, value: ValueId, x: ValueId) -> Option<[f64; 4]> {
    cubic_within(graph, value, x, MAX_DEPTH)
}

fn cubic_within(graph: &Graph, value: ValueId, x: ValueId, depth: usize) -> Option<[f64; 4]> {
    if value == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if let Some(constant) = graph.splat(value) {
        return Some([constant, 0.0, 0.0, 0.0]);
    }
    if let Some(operand) = unary(graph, value, UnaryOp::Neg) {
        return Some(cubic_within(graph, operand, x, depth.checked_sub(1)?)?.map(|term| -term));
    }
    let (Op::Binary(op), &[a, b]) = graph.definition(value)? else { return None };
    let [a, b] = [a, b].map(|operand| cubic_within(graph, operand, x, depth.checked_sub(1)?));
    let (a, b) = (a?, b?);
    let degree = |terms: &[f64; 4]| terms.iter().rposition(|&term| term != 0.0).unwrap_or(0);
    match op {
        BinaryOp::Add => Some(std::array::from_fn(|i| a[i] + b[i])),
        BinaryOp::Mul if degree(&a) + degree(&b) <= 3 => {
            Some(std::array::from_fn(|i| (0..=i).map(|j| a[j] * b[i - j]).sum()))
        }
        BinaryOp::Div if degree(&b) == 0 => Some(a.map(|term| term / b[0])),
        _ => None,
    }
}
