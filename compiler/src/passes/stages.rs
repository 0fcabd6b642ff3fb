//! Takes long reductions in two stages, since on a GPU each result is the work of at most one workgroup.

use knok_run_ir::{Dim, GraphBuilder, Op, Reduction, Result, ValueId, element_count};

/// The partial results of the first stage.
const SHARES: usize = 256;

const LONGEST_FOR_A_THREAD: usize = 4096;
const LONGEST_FOR_A_WORKGROUP: usize = 1 << 16;

pub(super) fn rule(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
    has_kernels: bool,
) -> Result<Option<ValueId>> {
    let (Op::Reduce { reduction, axes }, &[x]) = (op, operands) else { return Ok(None) };
    let ty = b.ty(x)?.clone();
    let kept: Vec<usize> = (0..ty.rank()).filter(|axis| !axes.contains(axis)).collect();
    let count = |axes: &[usize]| {
        element_count(&axes.iter().map(|&a| ty.shape[a].clone()).collect::<Vec<_>>())
    };
    let (results, length) = (count(&kept), count(axes));
    let are_few = results.as_usize().is_some_and(|results| results < SHARES);
    let longest = if has_kernels { LONGEST_FOR_A_WORKGROUP } else { LONGEST_FOR_A_THREAD };
    if !length.as_usize().map_or(are_few, |length| length > longest) {
        return Ok(None);
    }

    let rows = b.transpose(x, &[&kept[..], axes].concat())?;
    let rows = b.reshape(rows, [&results, &length])?;
    let rounds = length.ceil_div(SHARES);
    let identity = b.scalar_like(x, reduction.identity(ty.element))?;
    let padding = vec![Default::default(), (Dim::from(0), (&rounds * SHARES - &length).maximum(0))];
    let padded = b.op(Op::Pad(padding), &[rows, identity])?;
    let dealt = b.reshape(padded, [results, rounds, SHARES.into()])?;
    let each = if *reduction == Reduction::Mean { Reduction::Sum } else { *reduction };
    let shares = b.reduce(each, dealt, &[1], false)?;
    let total = b.reduce(each, shares, &[1], false)?;
    if each == *reduction {
        return Ok(Some(total));
    }
    let length = b.size(length)?;
    let length = b.convert(length, ty.element)?;
    b.div(total, length).map(Some)
}
