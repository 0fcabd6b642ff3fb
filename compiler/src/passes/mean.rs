//! Recognises a sum that is divided by the count of its terms.

use knok_run_ir::{BinaryOp, Dim, Graph, GraphBuilder, Op, Reduction, Result, ValueId};

use super::pattern::reduced;

pub(super) fn recognise(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
) -> Result<Option<ValueId>> {
    let graph = b.graph();
    let (Op::Binary(BinaryOp::Div), &[total, divisor]) = (op, operands) else { return Ok(None) };
    let Some((x, axes)) = reduced(graph, total, Reduction::Sum) else { return Ok(None) };
    let (ty, axes) = (graph.ty(x), axes.to_vec());
    let count = axes.iter().fold(Dim::from(1), |count, &axis| count * &ty.shape[axis]);
    if !ty.element.is_float() || !is_count(graph, divisor, &count) {
        return Ok(None);
    }
    b.op(Op::Reduce { reduction: Reduction::Mean, axes }, &[x]).map(Some)
}

fn is_count(graph: &Graph, value: ValueId, count: &Dim) -> bool {
    match graph.definition(value) {
        Some((Op::Size(size), _)) => size == count,
        Some((Op::Broadcast(_) | Op::Reshape(_), &[inner])) => is_count(graph, inner, count),
        Some((Op::Convert(to), &[inner])) if to.bits() >= 32 => is_count(graph, inner, count),
        _ => graph
            .splat(value)
            .is_some_and(|number| count.as_constant().map(|count| count as f64) == Some(number)),
    }
}
