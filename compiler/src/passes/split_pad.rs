//! Pads many axes in turns, since the pointwise kernel has two more pieces for each.

use knok_run_ir::{GraphBuilder, Op, Result, ValueId};

use crate::pointwise::MAX_PIECES;

pub(super) fn rule(b: &mut GraphBuilder, op: &Op, operands: &[ValueId]) -> Result<Option<ValueId>> {
    const MOST_AXES: usize = (MAX_PIECES - 1) / 2;
    let (Op::Pad(padding), &[x, filler]) = (op, operands) else { return Ok(None) };
    let padded =
        Vec::from_iter((0..padding.len()).filter(|&axis| padding[axis] != Default::default()));
    if padded.len() <= MOST_AXES {
        return Ok(None);
    }
    let pad = |x, axes: &[usize]| {
        let mut part = vec![Default::default(); padding.len()];
        axes.iter().for_each(|&axis| part[axis] = padding[axis].clone());
        b.op(Op::Pad(part), &[x, filler])
    };
    padded.chunks(MOST_AXES).try_fold(x, pad).map(Some)
}
