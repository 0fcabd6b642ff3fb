//! Recognises `convert(codes) - zero` before an integer matmul or convolution as a `dequantize`.
//!
//! StableHLO modules and hand-written graphs spell quantised GEMMs in this way.

use knok_run_ir::ElementType::{I8, I16, I32, U8};
use knok_run_ir::{BinaryOp, GraphBuilder, Op, Result, ValueId};

use super::pattern::binary;
use crate::cpu::integers;

pub(super) fn recognise(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
) -> Result<Option<ValueId>> {
    let (Op::MatMul | Op::Conv { .. }, &[data, weights]) = (op, operands) else { return Ok(None) };
    if b.ty(data)?.element != I32 {
        return Ok(None);
    }
    dequantized(b, data)?.map(|data| b.op(op.clone(), &[data, weights])).transpose()
}

fn dequantized(b: &mut GraphBuilder, value: ValueId) -> Result<Option<ValueId>> {
    let graph = b.graph();
    if let Some((Op::Transpose(order), &[x])) = graph.definition(value) {
        let order = order.clone();
        return dequantized(b, x)?.map(|x| b.transpose(x, &order)).transpose();
    }
    let before_widening = |value: ValueId| match graph.definition(value)? {
        (Op::Convert(_), &[x]) if [U8, I8, I16].contains(&graph.ty(x).element) => Some(x),
        _ => None,
    };
    let difference = binary(graph, value, BinaryOp::Sub);
    let Some(codes) = before_widening(difference.map_or(value, |(x, _)| x)) else {
        return Ok(None);
    };
    let (element, zero) =
        (graph.ty(codes).element, difference.map(|(_, x)| graph.before_broadcast(x)));
    let (low, high) = element.integer_range();
    let is_a_code = |zero| integers(zero).all(|zero| (low..=high).contains(&zero.into()));
    let zero = match (zero, zero.and_then(before_widening)) {
        (None, _) => b.scalar_like(codes, 0.0)?,
        (_, Some(code)) if graph.ty(code).element == element => code,
        (Some(zero), _) if graph.constant(zero).is_some_and(is_a_code) => {
            b.convert(zero, element)?
        }
        _ => return Ok(None),
    };
    let one = b.scalar_like(value, 1.0)?;
    b.elementwise(Op::Dequantize, &[codes, one, zero]).map(Some)
}
