//! Restates reductions, pools and convolutions in the shapes that the CPU's kernels vectorise.

mod convolution;

use knok_run_ir::ElementType::F32;
use knok_run_ir::expr::v;
use knok_run_ir::{
    Dim, GraphBuilder, Layout, Op, Reduction, Result, ValueId, WindowAxis, element_count,
};
use knok_run_runtime::CpuTarget;

use crate::cpu::estimate_with;

/// One thread reduces fewer elements as soon as several do.
const LEAST_SHARED: usize = 64 << 10;
const LEAST_PARTS: usize = 2;
const MOST_PARTS: usize = 64;

/// With fewer channels, a pool leaves most of a vector idle.
const LEAST_CHANNELS: usize = 4;

pub(super) fn rule(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
    cpu: &CpuTarget,
) -> Result<Option<ValueId>> {
    let &[x] = operands else { return convolution::rule(b, op, operands, cpu) };
    let (ty, element) = (b.ty(x)?.clone(), b.ty(x)?.element);
    match op {
        Op::Reduce { reduction, axes } if element.is_float() || *reduction != Reduction::Mean => {
            let runs = Vec::from_iter(axes.chunk_by(|a, b| a + 1 == *b));
            let reduce = |x, run: &&[usize]| {
                b.op(Op::Reduce { reduction: *reduction, axes: run.to_vec() }, &[x])
            };
            match runs.len() {
                1 if axes.len() == ty.rank() => in_parts(b, x, *reduction),
                0 | 1 => Ok(None),
                _ => runs.iter().rev().try_fold(x, reduce).map(Some),
            }
        }
        // `f32` holds these exactly, and its infinities saturate to their identities.
        Op::Pool { reduction: Reduction::Max | Reduction::Min, .. }
            if element.is_integer() && element.bits() <= 16 =>
        {
            let wide = b.convert(x, F32)?;
            let pooled =
                rule(b, op, &[wide], cpu)?.map_or_else(|| b.op(op.clone(), &[wide]), Ok)?;
            b.convert(pooled, element).map(Some)
        }
        Op::Pool { reduction, window, .. }
            if window.len() > 1
                && element == F32
                && ty.shape[window.len() + 1].as_usize().is_some_and(|n| n < LEAST_CHANNELS) =>
        {
            window
                .iter()
                .try_fold(x, |x, axis| pool_first_axis(b, x, *reduction, axis))
                .and_then(|x| v(x).move_axis(1, -1).build(b))
                .map(Some)
        }
        _ => Ok(None),
    }
}

/// Reduces all of a large tensor in equal parts, which threads can share.
fn in_parts(b: &mut GraphBuilder, x: ValueId, reduction: Reduction) -> Result<Option<ValueId>> {
    let count = b.ty(x)?.count();
    let parts = (LEAST_PARTS..=MOST_PARTS)
        .rev()
        .find_map(|parts| Some([parts.into(), count.exact_div(&parts.into())?]));
    let Some(shape) = parts.filter(|_| estimate_with(&count, 1) >= LEAST_SHARED) else {
        return Ok(None);
    };
    let rows = b.reshape(x, shape)?;
    let totals = b.op(Op::Reduce { reduction, axes: vec![1] }, &[rows])?;
    b.op(Op::Reduce { reduction, axes: vec![0] }, &[totals]).map(Some)
}

/// Pools axis 1 with all later axes as its channels, and moves it to the end.
fn pool_first_axis(
    b: &mut GraphBuilder,
    x: ValueId,
    reduction: Reduction,
    axis: &WindowAxis,
) -> Result<ValueId> {
    let mut shape: Vec<Dim> = b.ty(x)?.shape.clone();
    let lines = b.reshape(x, [&shape[0], &shape[1], &element_count(&shape[2..])])?;
    let pool = Op::Pool { reduction, window: vec![axis.clone()], layout: Layout::ChannelsLast };
    let pooled = b.op(pool, &[lines])?;
    shape[1] = b.ty(pooled)?.shape[1].clone();
    v(pooled).reshape(shape).move_axis(1, -1).build(b)
}
