//! Makes operations that sum 16-bit floats do so in `f32`.

use knok_run_ir::{GraphBuilder, Op, Result, ValueId};

pub(super) fn rule(b: &mut GraphBuilder, op: &Op, operands: &[ValueId]) -> Result<Option<ValueId>> {
    use Op::{Attention, Conv, Cumulate, LayerNorm, MatMul, Pool, Reduce, RmsNorm, Softmax};
    if !matches!(
        op,
        Reduce { .. }
            | Pool { .. }
            | Cumulate { .. }
            | MatMul
            | Conv { .. }
            | Softmax { .. }
            | LayerNorm { .. }
            | RmsNorm { .. }
            | Attention { .. }
    ) {
        return Ok(None);
    }
    let element = b.ty(operands[0])?.element;
    let wide = operands
        .iter()
        .map(|&value| b.convert(value, b.ty(value)?.element.accumulator()))
        .collect::<Result<Vec<_>>>()?;
    let result = b.op(op.clone(), &wide)?;
    b.convert(result, element).map(Some)
}
