//! Recognises `softmax(q * keys + mask) * v`, with constant scales on `q`, the keys or the scores.
//!
//! Exporters also hide scores with a select, and put zeros in place of a softmax that is NaN.

use knok_run_ir::{
    AttentionGuard, BinaryOp, Comparison, Dim, Graph, GraphBuilder, Op, Result, ValueId,
};

use super::pattern::{either_way, scaled};

/// Bounds the search, and the sums and selects that are moved onto the mask.
const MAX_MASKS: usize = 3;

struct Scores {
    q: ValueId,
    /// `[batch.., depth, keys]`.
    keys: ValueId,
    /// In the order in which they apply.
    masks: Vec<Mask>,
    scale: f64,
}

enum Mask {
    Add(ValueId),
    /// `filler` replaces the scores whose flag is not `kept`.
    Fill {
        flags: ValueId,
        kept: bool,
        filler: ValueId,
    },
}

pub(super) fn recognise(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
) -> Result<Option<ValueId>> {
    let (Op::MatMul, &[weights, v]) = (op, operands) else { return Ok(None) };
    let graph = b.graph();
    let (rank, unguarded) = (graph.ty(weights).rank(), without_nan_guard(graph, weights));
    let shape = graph.ty(weights).shape.clone();
    let scores = match graph.definition(graph.before_reshape(unguarded.unwrap_or(weights))) {
        Some((Op::Softmax { axis }, &[scores]))
            if graph.ty(scores).shape[*axis..] == shape[rank - 1..] =>
        {
            masked(graph, scores, MAX_MASKS)
        }
        _ => None,
    };
    // A matrix that all batches share is a layer's weight, and better served by the matmul kernel.
    let batch = &shape[..rank.saturating_sub(2)];
    let is_of_one_head =
        |value| batch.iter().all(|size| size.is(1)) && graph.constant(value).is_none();
    let scores = scores.filter(|scores| {
        [scores.keys, v]
            .iter()
            .all(|&value| graph.ty(value).rank() == rank || is_of_one_head(value))
            && graph.ty(scores.q).shape[..rank - 1] == shape[..rank - 1]
    });
    let Some(Scores { q, keys, masks, scale }) = scores else { return Ok(None) };
    let [keys, v] = [keys, v].map(|x| match &b.ty(x)?.shape[..] {
        matrix @ [_, _] => b.reshape(x, [batch, matrix].concat()),
        _ => Ok(x),
    });
    let mut operands = vec![q, b.transpose_matrices(keys?)?, v?];
    for mask in combined(b, q, &shape, masks)?.into_iter().flatten() {
        operands.push(b.broadcast(mask, &shape)?);
    }
    let guard = unguarded.map_or(AttentionGuard::None, |_| AttentionGuard::NanWeights);
    b.op(Op::Attention { scale, guard }, &operands).map(Some)
}

/// The attention's mask and flags. Both are made from what the masks were before their broadcasts.
fn combined(
    b: &mut GraphBuilder,
    q: ValueId,
    shape: &[Dim],
    masks: Vec<Mask>,
) -> Result<[Option<ValueId>; 2]> {
    let small = |b: &mut GraphBuilder, x: ValueId| {
        b.reshape(x, shape).map(|x| b.graph().before_broadcast(x))
    };
    let (mut sum, mut visible) = (None, None);
    for mask in masks {
        match mask {
            Mask::Add(term) => {
                let term = small(b, term)?;
                sum = Some(sum.map_or(Ok(term), |sum| b.add(sum, term))?);
            }
            Mask::Fill { flags, kept, filler } => {
                let (flags, filler) = (small(b, flags)?, small(b, filler)?);
                let flags = if kept { flags } else { b.not(flags)? };
                let so_far = sum.map_or_else(|| b.scalar_like(q, 0.0), Ok)?;
                sum = Some(b.select(flags, so_far, filler)?);
                visible = Some(visible.map_or(Ok(flags), |visible| b.and(visible, flags))?);
            }
        }
    }
    Ok([sum, visible])
}

/// The `x` of `select(x != x, 0, x)`.
fn without_nan_guard(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let (Op::Select, &[is_nan, zero, x]) = graph.definition(value)? else { return None };
    let (Op::Compare(Comparison::NotEqual), compared) = graph.definition(is_nan)? else {
        return None;
    };
    (compared == [x, x] && graph.splat(zero) == Some(0.0)).then_some(x)
}

fn masked(graph: &Graph, value: ValueId, most_masks: usize) -> Option<Scores> {
    let under = |scores, mask| {
        let mut scores = masked(graph, scores, most_masks.checked_sub(1)?)?;
        scores.masks.push(mask);
        Some(scores)
    };
    match graph.definition(value)? {
        (Op::Select, &[flags, a, b]) => under(a, Mask::Fill { flags, kept: true, filler: b })
            .or_else(|| under(b, Mask::Fill { flags, kept: false, filler: a })),
        (Op::Binary(BinaryOp::Add), &[a, b]) => {
            either_way((a, b), |scores, mask| under(scores, Mask::Add(mask)))
        }
        // Heads that are part of the batch get an axis of their own for the mask.
        (Op::Reshape(_), &[scores]) => masked(graph, scores, most_masks),
        _ => product(graph, value),
    }
}

fn product(graph: &Graph, value: ValueId) -> Option<Scores> {
    let (value, scale) = scaled(graph, value);
    let (Op::MatMul, &[q, keys]) = graph.definition(graph.before_reshape(value))? else {
        return None;
    };
    let ((q, q_scale), (keys, key_scale)) = (scaled(graph, q), scaled(graph, keys));
    Some(Scores { q, keys, masks: Vec::new(), scale: scale * q_scale * key_scale })
}
