//! Drops the taps of a convolution that only ever meet padding, as under a large dilation.

use knok_run_ir::{ElementType, Graph, GraphBuilder, Op, Result, ValueId, WindowAxis};

use crate::cpu::is_finite;

pub(super) fn rule(b: &mut GraphBuilder, op: &Op, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let (Op::Conv { window, groups, layout }, &[x, mut weights]) = (op, operands) else {
        return Ok(None);
    };
    let (_, sizes, _) = layout.split(&b.graph().ty(x).shape);
    let kept = window.iter().zip(sizes).map(|(axis, size)| {
        size.as_usize().and_then(|size| trimmed(axis, size)).unwrap_or((0, axis.clone()))
    });
    let (firsts, trimmed): (Vec<_>, Vec<_>) = kept.unzip();
    if trimmed == *window || !are_finite(b.graph(), weights) {
        return Ok(None);
    }
    let axes = Vec::from_iter(0..window.len() as isize + 2);
    for ((&axis, first), own) in layout.split_weights(&axes).1.iter().zip(firsts).zip(&trimmed) {
        weights = b.slice(weights, axis, first, &own.size, 1)?;
    }
    b.op(Op::Conv { window: trimmed, groups: *groups, layout: *layout }, &[x, weights]).map(Some)
}

/// Zero times an infinite weight is not zero.
fn are_finite(graph: &Graph, weights: ValueId) -> bool {
    let floats = |x| graph.constant(x).filter(|tensor| tensor.element_type() == ElementType::F32);
    match graph.definition(weights) {
        Some((Op::Dequantize, &[codes, scale, _])) => {
            // No difference of two integers overflows when it is scaled by this.
            let is_small = |scale: &f64| scale.abs() < 2_f64.powi(60);
            let scales = floats(graph.before_broadcast(scale));
            graph.ty(codes).element.is_integer()
                && scales.is_some_and(|scales| scales.to_floats().iter().all(is_small))
        }
        _ => floats(weights).is_some_and(is_finite),
    }
}

/// The first tap that is kept, and the window of those that are.
fn trimmed(axis: &WindowAxis, size: usize) -> Option<(usize, WindowAxis)> {
    let (taps, before, after) =
        (axis.size.as_usize()?, axis.before.as_usize()?, axis.after.as_usize()?);
    let travel = axis.positions(&size.into()).as_usize()?.checked_sub(1)? * axis.stride;
    let leading =
        (before.saturating_sub(travel).div_ceil(axis.dilation)).min(before / axis.dilation);
    let trailing =
        taps.saturating_sub((before + size).div_ceil(axis.dilation)).min(after / axis.dilation);
    let size = taps.checked_sub(leading + trailing).filter(|&taps| taps > 0)?.into();
    let [before, after] =
        [before - leading * axis.dilation, after - trailing * axis.dilation].map(Into::into);
    Some((leading, WindowAxis { size, before, after, ..*axis }))
}
