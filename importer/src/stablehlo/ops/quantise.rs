//! Quantised tensors. They are computed as the floats that they stand for, and rounded to their
//! codes after each operation, which is how the specification defines them.

use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{ElementType, GraphBuilder, Op, Result, Tensor, ValueId};

use crate::stablehlo::syntax::Quantisation;

/// The scales as `element`, and the zero points, shaped to broadcast with `x`.
fn parameters(
    b: &mut GraphBuilder,
    x: ValueId,
    codes: &Quantisation,
    element: ElementType,
) -> Result<[ValueId; 2]> {
    let rank = b.ty(x)?.rank();
    let mut shaped = |element, values: &[f64]| {
        let values = v(Tensor::from_floats(element, &[values.len()], values.iter().copied())?);
        match codes.axis {
            Some(axis) if axis < rank => values.along(axis, rank).build(b),
            _ => values.scalar().build(b),
        }
    };
    Ok([shaped(element, &codes.scales)?, shaped(codes.storage, &codes.zeros)?])
}

pub fn to_codes(b: &mut GraphBuilder, x: ValueId, codes: &Quantisation) -> Result<ValueId> {
    let element = b.ty(x)?.element.accumulator();
    let ([scales, zeros], (low, high)) = (parameters(b, x, codes, element)?, codes.range);
    let operands = [v(x).convert(element), v(scales), v(zeros)];
    let saturated = Expr::elementwise(Op::Quantize { rounds_last: true }, operands);
    if codes.range == codes.storage.integer_range() {
        return saturated.build(b);
    }
    let wide = if codes.storage.is_narrow() { ElementType::I32 } else { codes.storage };
    saturated.convert(wide).maximum(low as f64).minimum(high as f64).convert(codes.storage).build(b)
}

pub fn to_numbers(
    b: &mut GraphBuilder,
    x: ValueId,
    codes: &Quantisation,
    element: ElementType,
) -> Result<ValueId> {
    let [scales, zeros] = parameters(b, x, codes, element.accumulator())?;
    v(x).dequantize(scales, zeros).convert(element).build(b)
}
