//! Recognises the `log(sum(exp(x - max(x))))` of a log-softmax, which as written rounds a small
//! loss to zero.

use knok_run_ir::composite::log_of_sum_of_exp;
use knok_run_ir::{BinaryOp, Graph, GraphBuilder, Op, Reduction, Result, UnaryOp, ValueId};

use super::pattern::{binary, unary};

pub(super) fn recognise(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
) -> Result<Option<ValueId>> {
    let found = (*op == Op::Unary(UnaryOp::Log)).then(|| shifted(b.graph(), operands[0]));
    let Some((shifted, axes)) = found.flatten() else { return Ok(None) };
    let element = b.ty(shifted)?.element;
    let wide = b.convert(shifted, element.accumulator())?;
    let logarithm = log_of_sum_of_exp(b, wide, &axes)?;
    b.convert(logarithm, element).map(Some)
}

/// The `x - max(x)` under `sum`, and the axes of both reductions.
fn shifted(graph: &Graph, sum: ValueId) -> Option<(ValueId, Vec<isize>)> {
    let (powers, axes) = reduced(graph, sum, Reduction::Sum)?;
    let shifted = unary(graph, powers, UnaryOp::Exp)?;
    let (x, greatest) = binary(graph, shifted, BinaryOp::Sub)?;
    let greatest = graph.before_broadcast(greatest);
    let mut kept = graph.ty(x).shape.clone();
    axes.iter().for_each(|&axis| kept[axis] = 1.into());
    let aligned = graph.ty(greatest).shape == kept;
    (aligned && reduced(graph, greatest, Reduction::Max)? == (x, axes))
        .then(|| (shifted, axes.iter().map(|&axis| axis as isize).collect()))
}

fn reduced(graph: &Graph, value: ValueId, wanted: Reduction) -> Option<(ValueId, &[usize])> {
    match graph.definition(value)? {
        (Op::Reshape(_), &[inner]) => reduced(graph, inner, wanted),
        (Op::Reduce { reduction, axes }, &[x]) if *reduction == wanted => Some((x, axes)),
        _ => None,
    }
}
