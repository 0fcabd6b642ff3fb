//! Computes a matmul or convolution of dequantised data and weights on their 8-bit codes.
//!
//! `(q - zero) * s` times `(w - zeros) * t` is the exact integer product, scaled by `s * t`. The bias and
//! the next `quantize` then fuse into its epilogue, so bytes pass between layers.

use knok_run_ir::ElementType::{F32, I8, I32, U8};
use knok_run_ir::{BinaryOp, Graph, GraphBuilder, Op, Result, ValueId};

use super::simplify::build;

/// The sum of more products of two 9-bit numbers may not fit an `i32`.
const MOST_PRODUCTS: usize = 1 << 15;

pub(super) fn applies(graph: &Graph) -> bool {
    graph.walk(graph.body()).iter().any(|node| node.op == Op::Dequantize)
}

/// The same operation on `i32` operands, which `integers` goes on with, and the scale of its result.
pub(super) fn on_codes(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
) -> Result<Option<([ValueId; 2], ValueId)>> {
    let (Op::MatMul | Op::Conv { .. }, &[data, weights]) = (op, operands) else { return Ok(None) };
    let (ty, graph) = (b.ty(weights)?.clone(), b.graph());
    let Some((columns, rest)) = ty.shape.split_last() else { return Ok(None) };
    let is_short = knok_run_ir::element_count(rest).as_usize().is_some_and(|n| n <= MOST_PRODUCTS);
    let is_one_matrix = *op != Op::MatMul || ty.rank() == 2;
    let source = |value| {
        dequantisation(graph, value).filter(|own| [U8, I8].contains(&graph.ty(own[0]).element))
    };
    let sources = source(data).zip(source(weights));
    let Some((own, others)) = sources.filter(|_| ty.element == F32 && is_short && is_one_matrix)
    else {
        return Ok(None);
    };
    let small = |value: ValueId| graph.before_broadcast(value);
    let is_per_tensor = own[1..].iter().all(|&value| graph.ty(small(value)).count().is(1));
    if !is_per_tensor || others.iter().any(|&value| graph.constant(small(value)).is_none()) {
        return Ok(None);
    }
    let (data_scale, data_zero) = (small(own[1]), small(own[2]));

    let scales = viewed(b, weights, others[1])?;
    let scales = b.graph().before_broadcast(scales);
    let scale_type = b.ty(scales)?.clone();
    let is_per_column = scale_type.shape.last() == Some(columns) && scale_type.count() == *columns;
    if !scale_type.count().is(1) && !is_per_column {
        return Ok(None);
    }
    let [codes, zeros] = [others[0], others[2]].map(|x| build(b, Op::Convert(I32), &[x]));
    let steps = build(b, Op::Binary(BinaryOp::Sub), &[codes?, zeros?])?;
    let steps = viewed(b, weights, steps)?;
    if b.graph().constant(steps).is_none() {
        return Ok(None);
    }
    let codes = viewed(b, data, own[0])?;
    let (one, zero) = (b.scalar_like(steps, 1.0)?, b.reshape(data_zero, [0; 0])?);
    let data = b.elementwise(Op::Dequantize, &[codes, one, zero])?;
    let (data_scale, scales) =
        (b.reshape(data_scale, [0; 0])?, b.reshape(scales, [scale_type.count()])?);
    Ok(Some(([data, steps], b.mul(data_scale, scales)?)))
}

/// The codes, scale and zero point of the `dequantize` of which `value` is a rearrangement.
pub(super) fn dequantisation(graph: &Graph, value: ValueId) -> Option<[ValueId; 3]> {
    match graph.definition(value)? {
        (Op::Transpose(_) | Op::Reshape(_), &[x]) => dequantisation(graph, x),
        (Op::Dequantize, &[codes, scale, zero]) => Some([codes, scale, zero]),
        _ => None,
    }
}

/// `operand` of that `dequantize`, rearranged as `value` is.
fn viewed(b: &mut GraphBuilder, value: ValueId, operand: ValueId) -> Result<ValueId> {
    match b.graph().definition(value) {
        Some((op @ (Op::Transpose(_) | Op::Reshape(_)), &[x])) => {
            let op = op.clone();
            let inner = viewed(b, x, operand)?;
            build(b, op, &[inner])
        }
        _ => Ok(operand),
    }
}
