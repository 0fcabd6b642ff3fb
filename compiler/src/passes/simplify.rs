//! Constant folding, and the removal of operations that do nothing or could do less.

use std::collections::HashSet;

use knok_run_ir::eval::apply;
use knok_run_ir::rewrite::rewrite;
use knok_run_ir::{
    BinaryOp, Dim, Graph, GraphBuilder, Limit, Op, Reduction, Result, SliceAxis, Tensor,
    TensorType, ValueId,
};

use super::pattern::either_way;

/// A fold may grow its operands up to this many elements. Beyond that it only replaces them.
const FREELY_FOLDED_ELEMENTS: usize = 1 << 16;

/// The weights of a transposed convolution are padded to whole strides, and must stay constant to be prepacked.
/// Each axis has a `Pad` of its own, which less than doubles it.
const PADDED_GROWTH: usize = 2;

/// The evaluator is slow, so GEMMs and pools above this many steps are left to the device.
const MAX_FOLDED_STEPS: usize = 1 << 22;

/// Longer concatenations are made of groups. Densely connected layers then share those.
const JOINED_TOGETHER: usize = 8;

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    rewrite(graph, &mut |b, op, operands| build(b, op.clone(), operands).map(Some))
}

/// Adds an operation in its simplest form.
pub(super) fn build(b: &mut GraphBuilder, op: Op, operands: &[ValueId]) -> Result<ValueId> {
    let plain = b.op(op.clone(), operands)?;
    let ty = b.graph().ty(plain).clone();
    if matches!(op, Op::Constant(_) | Op::Complex) {
        return Ok(plain);
    }
    if let Some(value) = without_empty(b, &op, operands, &ty)? {
        return Ok(value);
    }
    if let Some(value) = shortcut(b, &op, operands, &ty)? {
        return Ok(value);
    }
    Ok(fold(b.graph(), &op, operands, &ty).map_or(plain, |tensor| b.constant(tensor)))
}

fn filled(b: &mut GraphBuilder, ty: &TensorType, value: f64) -> Result<ValueId> {
    let scalar = b.constant(Tensor::from_floats(ty.element, &[], [value])?);
    b.broadcast(scalar, &ty.shape)
}

/// Afterwards, no operation that computes anything reads or writes a tensor with no elements.
fn without_empty(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
    ty: &TensorType,
) -> Result<Option<ValueId>> {
    if ty.is_empty() {
        return filled(b, ty, 0.0).map(Some);
    }
    let present: Vec<_> =
        operands.iter().copied().filter(|&v| !b.graph().ty(v).is_empty()).collect();
    if present.len() == operands.len() {
        return Ok(None);
    }
    match op {
        Op::Concat { .. } if !present.is_empty() => build(b, op.clone(), &present),
        Op::Pad(_) => build(b, Op::Broadcast(ty.shape.clone()), &present),
        Op::Scatter(_) => Ok(operands[0]),
        Op::Reduce { reduction: Reduction::Mean, .. } => filled(b, ty, f64::NAN),
        Op::Reduce { reduction, .. } | Op::Pool { reduction, .. } => {
            filled(b, ty, reduction.identity(ty.element))
        }
        // The `expand` pass takes it apart first.
        Op::Interpolate(reduction) => filled(b, ty, reduction.identity(ty.element)),
        Op::Attention { .. } | Op::Suppress { .. } => return Ok(None),
        _ => filled(b, ty, 0.0),
    }
    .map(Some)
}

fn long_axes(ty: &TensorType) -> impl Iterator<Item = &Dim> {
    ty.shape.iter().filter(|size| !size.is(1))
}

fn shortcut(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
    ty: &TensorType,
) -> Result<Option<ValueId>> {
    if op.is_elementwise() {
        return elementwise(b, op, operands, ty);
    }
    let Some(&x) = operands.first() else { return Ok(None) };
    let graph = b.graph();
    let (source, unchanged) = (graph.before_broadcast(x), graph.ty(x) == ty);
    let uniform = graph.ty(source).count().is(1) && source != x;
    let only_ones_differ = long_axes(graph.ty(x)).eq(long_axes(ty));
    let inner = graph.definition(x).map(|(op, operands)| (op.clone(), operands.first().copied()));
    match (op, inner) {
        (Op::Reshape(_) | Op::Broadcast(_) | Op::Pad(_), _) if unchanged => Ok(x),
        (Op::Broadcast(_), _) if only_ones_differ => build(b, Op::Reshape(ty.shape.clone()), &[x]),
        (Op::Concat { .. }, _) if operands.len() == 1 => Ok(x),
        (Op::Concat { .. }, _) if operands.len() > JOINED_TOGETHER => {
            let (groups, rest) = operands.as_chunks::<JOINED_TOGETHER>();
            let groups = groups
                .iter()
                .map(|group| build(b, op.clone(), group))
                .collect::<Result<Vec<_>>>()?;
            build(b, op.clone(), &[&groups, rest].concat())
        }
        (Op::Slice(axes), _) if unchanged && axes.iter().all(|axis| axis.step == 1) => Ok(x),
        (Op::Reshape(_) | Op::Slice(_), _) if uniform => {
            let scalar = build(b, Op::Reshape(Vec::new()), &[source])?;
            build(b, Op::Broadcast(ty.shape.clone()), &[scalar])
        }
        (Op::Gather { axis }, Some((Op::Constant(_), _))) => {
            return gathered_before_slice(b, *axis, x, operands[1]);
        }
        (Op::Reduce { .. }, _) if only_ones_differ => build(b, Op::Reshape(ty.shape.clone()), &[x]),
        (Op::Reshape(_), Some((Op::Broadcast(_), _))) if only_ones_differ => {
            let (whole, small) = (&graph.ty(x).shape, &graph.ty(source).shape);
            let padded =
                std::iter::repeat_n(Dim::from(1), whole.len() - small.len()).chain(small.clone());
            let mut own = padded.zip(whole).filter(|(_, size)| !size.is(1)).map(|(own, _)| own);
            let shape = ty
                .shape
                .iter()
                .map(|size| if size.is(1) { None } else { own.next() }.unwrap_or(1.into()));
            let source = build(b, Op::Reshape(shape.collect()), &[source])?;
            build(b, Op::Broadcast(ty.shape.clone()), &[source])
        }
        (Op::Reshape(_), Some((Op::Reshape(_), Some(first))))
        | (Op::Broadcast(_), Some((Op::Broadcast(_), Some(first)))) => {
            build(b, op.clone(), &[first])
        }
        (Op::Transpose(second), Some((Op::Transpose(first), Some(operand)))) => {
            build(b, Op::Transpose(second.iter().map(|&axis| first[axis]).collect()), &[operand])
        }
        (Op::Transpose(_), Some((Op::Broadcast(_), _))) => {
            let mut shape = vec![Dim::from(1); ty.rank() - graph.ty(source).rank()];
            shape.extend(graph.ty(source).shape.clone());
            let source = build(b, Op::Reshape(shape), &[source])?;
            let source = build(b, op.clone(), &[source])?;
            build(b, Op::Broadcast(ty.shape.clone()), &[source])
        }
        (Op::Transpose(axes), _)
            if axes.iter().filter(|&&axis| !graph.ty(x).shape[axis].is(1)).is_sorted() =>
        {
            build(b, Op::Reshape(ty.shape.clone()), &[x])
        }
        _ => return Ok(None),
    }
    .map(Some)
}

/// A constant `table` at a slice of constant indices, as position embeddings are, is a slice of a constant.
fn gathered_before_slice(
    b: &mut GraphBuilder,
    axis: usize,
    table: ValueId,
    indices: ValueId,
) -> Result<Option<ValueId>> {
    let Some((Op::Slice(cuts), &[all])) = b.graph().definition(indices) else { return Ok(None) };
    let (cuts, shape) = (cuts.clone(), b.graph().ty(table).shape.clone());
    if b.graph().constant(all).is_none() {
        return Ok(None);
    }
    let gathered = build(b, Op::Gather { axis }, &[table, all])?;
    if b.graph().constant(gathered).is_none() {
        return Ok(None);
    }
    let whole = |sizes: &[Dim]| Vec::from_iter(sizes.iter().map(SliceAxis::whole));
    let cuts = [whole(&shape[..axis]), cuts, whole(&shape[axis + 1..])].concat();
    build(b, Op::Slice(cuts), &[gathered]).map(Some)
}

fn elementwise(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
    ty: &TensorType,
) -> Result<Option<ValueId>> {
    // Computing before a broadcast is less work, and keeps constants small enough to fold.
    let sources: Vec<_> = operands.iter().map(|&value| b.graph().before_broadcast(value)).collect();
    let shape = sources
        .iter()
        .try_fold(Vec::new(), |shape, &v| b.common_shape(&shape, &b.graph().ty(v).shape));
    if let Some(shape) = shape.ok().filter(|shape| *shape != ty.shape) {
        let small = sources
            .iter()
            .map(|&source| b.broadcast(source, &shape))
            .collect::<Result<Vec<_>>>()?;
        let result = build(b, op.clone(), &small)?;
        return build(b, Op::Broadcast(ty.shape.clone()), &[result]).map(Some);
    }
    if let Some(value) = unchanged_operand(b.graph(), op, operands) {
        return Ok(Some(value));
    }
    let multiply =
        |b: &mut GraphBuilder, left| build(b, Op::Binary(BinaryOp::Mul), &[left, operands[0]]);
    match (op, operands.get(1).and_then(|&value| b.graph().splat(value))) {
        (Op::Convert(_), _) if b.graph().ty(operands[0]) == ty => Ok(operands[0]),
        (Op::Binary(BinaryOp::Pow), Some(2.0)) => multiply(b, operands[0]),
        (Op::Binary(BinaryOp::Pow), Some(3.0)) => {
            multiply(b, operands[0]).and_then(|square| multiply(b, square))
        }
        _ => return Ok(None),
    }
    .map(Some)
}

/// The operand that the result always equals.
fn unchanged_operand(graph: &Graph, op: &Op, operands: &[ValueId]) -> Option<ValueId> {
    let beside = |bound: f64| {
        either_way((operands[0], operands[1]), |x, other| {
            (graph.splat(other)? == bound).then_some(x)
        })
    };
    match op {
        Op::Select => Some(operands[if graph.splat(operands[0])? == 0.0 { 2 } else { 1 }]),
        Op::Binary(BinaryOp::Max) => beside(f64::NEG_INFINITY),
        Op::Binary(BinaryOp::Min) => beside(f64::INFINITY),
        Op::Binary(BinaryOp::Sub) => {
            (graph.splat(operands[1])?.to_bits() == 0).then_some(operands[0])
        }
        _ => None,
    }
}

/// The result, if the operands are constant and computing it now is cheap enough.
///
/// A node that fails to evaluate stays: it may be in a branch that never runs.
fn fold(graph: &Graph, op: &Op, operands: &[ValueId], ty: &TensorType) -> Option<Tensor> {
    // Quantised weights stay codes until `expand_qdq`, so that passes can match them.
    let is_quantised = *op == Op::Dequantize && ty.element.is_float() && !ty.count().is(1);
    if matches!(op, Op::Broadcast(_)) || is_quantised {
        return None;
    }
    let count = |ty: &TensorType| ty.count().as_usize();
    let sources: HashSet<_> = operands.iter().map(|&value| graph.before_broadcast(value)).collect();
    let stored: usize =
        sources.iter().map(|&v| graph.constant(v).map(Tensor::len)).sum::<Option<_>>()?;
    let types = operands.iter().map(|&value| graph.ty(value)).chain([ty]);
    let largest = types.map(count).collect::<Option<Vec<_>>>()?.into_iter().max()?;
    let steps = match op {
        Op::MatMul | Op::QuantisedMatMul { .. } => {
            count(ty)?.saturating_mul(graph.ty(operands[0]).shape.last()?.as_usize()?)
        }
        Op::Forest { .. } | Op::Suppress { .. } | Op::Interpolate(_) => return None,
        Op::Pool { .. } => count(ty)?.saturating_mul(op.taps()),
        Op::Conv { .. } | Op::IntegerGemm { .. } | Op::Attention { .. } => {
            count(ty)?.saturating_mul(count(graph.ty(operands[1]))?)
        }
        _ => 0,
    };
    let growth = if matches!(op, Op::Pad(_)) { PADDED_GROWTH } else { 1 };
    let allowed =
        stored.saturating_mul(growth).max(FREELY_FOLDED_ELEMENTS).min(Limit::FoldedElements.get());
    if largest > allowed || steps > MAX_FOLDED_STEPS {
        return None;
    }
    let whole = |&value: &ValueId| match graph.definition(value)? {
        (Op::Constant(tensor), _) => Some(tensor.clone()),
        (broadcast, operands) => apply(broadcast, &[graph.constant(operands[0])?.clone()]).ok(),
    };
    apply(op, &operands.iter().map(whole).collect::<Option<Vec<_>>>()?).ok()
}
