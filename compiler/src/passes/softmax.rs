//! Recognises softmax as `exp(x - max(x))` over its sum, and the logarithm of that sum in a
//! log-softmax, which as written rounds a small loss to zero.

use knok_run_ir::expr::v;
use knok_run_ir::{BinaryOp, Graph, GraphBuilder, Op, Reduction, Result, UnaryOp, ValueId};

use super::pattern::{binary, reduced, spread_over, unary};

pub(super) fn recognise(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
) -> Result<Option<ValueId>> {
    let graph = b.graph();
    match (op, operands) {
        (Op::Binary(BinaryOp::Div), &[powers, total])
            if let Some(Powers { x, shifted, axes: &[axis] }) =
                Powers::under(graph, graph.before_broadcast(total))
                && unary(graph, powers, UnaryOp::Exp) == Some(shifted)
                && spread_over(graph, total, &[axis]).is_some() =>
        {
            b.op(Op::Softmax { axis }, &[x]).map(Some)
        }
        (Op::Unary(UnaryOp::Log), &[total])
            if let Some(Powers { shifted, axes, .. }) = Powers::under(graph, total) =>
        {
            let axes: Vec<isize> = axes.iter().map(|&axis| axis as isize).collect();
            let element = b.ty(shifted)?.element;
            let wide = b.convert(shifted, element.accumulator())?;
            let logarithm = v(wide).log_sum_exp_of_shifted(axes).build(b)?;
            b.convert(logarithm, element).map(Some)
        }
        _ => Ok(None),
    }
}

/// `sum(exp(x - max(x)))`, with both reductions over `axes`.
struct Powers<'g> {
    x: ValueId,
    shifted: ValueId,
    axes: &'g [usize],
}

impl<'g> Powers<'g> {
    fn under(graph: &'g Graph, total: ValueId) -> Option<Self> {
        let (powers, axes) = reduced(graph, total, Reduction::Sum)?;
        let shifted = unary(graph, powers, UnaryOp::Exp)?;
        let (x, greatest) = binary(graph, shifted, BinaryOp::Sub)?;
        let greatest = spread_over(graph, greatest, axes)?;
        (reduced(graph, greatest, Reduction::Max)? == (x, axes)).then_some(Self {
            x,
            shifted,
            axes,
        })
    }
}
