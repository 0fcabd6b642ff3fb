//! The faults that a node's data may hold, and so must be checked for.

use knok_run_ir::{BinaryOp, Dim, ElementType, Graph, Node, Op, ValueId};
use knok_run_runtime::Hazard;

/// Bounds the search through the arithmetic that gives an index.
const MOST_DEPTH: usize = 12;

/// What can go wrong with the second operand of `node`, unless that is known to be fine.
pub(crate) fn hazard(graph: &Graph, node: &Node) -> Option<Hazard> {
    let source = graph.before_broadcast(*node.operands.get(1)?);
    let always = |fine: &dyn Fn(i128) -> bool| {
        graph.constant(source).is_some_and(|tensor| tensor.to_integers().into_iter().all(fine))
    };
    let index = |axis: usize| {
        let size = graph.ty(node.operands[0]).shape[axis].clone();
        let limit = i128::from(size.as_constant().unwrap_or(0));
        let is_inside =
            always(&|index| (-limit..limit).contains(&index)) || is_in_range(graph, source, &size);
        (!is_inside).then_some(Hazard::Index { size })
    };
    match node.op {
        Op::Gather { axis } => index(axis),
        Op::Scatter(_) => index(0),
        Op::Guard => Some(Hazard::Overflow),
        Op::Binary(BinaryOp::Div | BinaryOp::Rem) if graph.ty(source).element.is_integer() => {
            (!always(&|divisor| divisor != 0)).then_some(Hazard::ZeroDivisor)
        }
        _ => None,
    }
}

/// Whether `indices` are known to be from zero to below `size`.
pub(crate) fn is_in_range(graph: &Graph, indices: ValueId, size: &Dim) -> bool {
    is_clamped(graph, indices, size)
        || greatest(graph, indices, MOST_DEPTH).is_some_and(|most| (most + 1).always_at_most(size))
}

/// Whether `indices` are `max(min(x, last), 0)`, for a `last` below `size`.
fn is_clamped(graph: &Graph, indices: ValueId, size: &Dim) -> bool {
    let definition = |mut value: ValueId| loop {
        match graph.definition(value)? {
            (op, &[operand]) if op.is_view() => value = operand,
            other => return Some(other),
        }
    };
    let Some((Op::Binary(BinaryOp::Max), &[inner, first])) = definition(indices) else {
        return false;
    };
    let Some((Op::Binary(BinaryOp::Min), &[_, last])) = definition(inner) else { return false };
    let last = match definition(last) {
        Some((Op::Size(last), _)) => Some(last.clone()),
        _ => graph.splat(last).map(|last| Dim::from(last as i64)),
    };
    graph.splat(first) == Some(0.0) && last.is_some_and(|last| (last + 1).always_at_most(size))
}

/// A bound for the elements of `value`, if they are `i64` that are known not to be negative.
fn greatest(graph: &Graph, value: ValueId, depth: usize) -> Option<Dim> {
    let (op, operands) =
        graph.definition(value).filter(|_| graph.ty(value).element == ElementType::I64)?;
    let of = |position: usize| greatest(graph, operands[position], depth.checked_sub(1)?);
    let bound = match op {
        Op::Constant(tensor) => {
            let elements = tensor.to_integers();
            Dim::from(*elements.iter().max().filter(|_| elements.iter().all(|&x| x >= 0))? as i64)
        }
        Op::Size(size) if Dim::from(0).always_at_most(size) => size.clone(),
        Op::Iota { ty, axis } => &ty.shape[*axis] - 1,
        Op::Sort { .. } => graph.ty(operands[0]).shape.last()? - 1,
        Op::Binary(BinaryOp::Add) => of(0)? + of(1)?,
        Op::Binary(BinaryOp::Mul) => of(0)? * of(1)?,
        _ if op.is_view() || matches!(op, Op::Gather { .. }) => of(0)?,
        _ => return None,
    };
    (!bound.overflowed()).then_some(bound)
}
