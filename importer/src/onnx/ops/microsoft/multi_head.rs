//! `Attention` and `MultiHeadAttention`, which share their masks.

use knok_run_ir::ElementType::I64;
use knok_run_ir::expr::{Expr, concat, iota, stack, v};
use knok_run_ir::{Dim, ValueId};

use super::is_one;
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};
use crate::onnx::ops::attention::{Attention, after_past, join_heads, split_heads};
use crate::onnx::ops::parts::cut;

/// Which keys the padding mask leaves visible, if it can hide any.
fn unpadded(n: &mut Node, mask: ValueId, batch: &Dim, keys: &Dim) -> Result<Option<Expr>> {
    Ok(Some(match &n.shape(mask)[..] {
        // The ends come first. After them may follow the starts, or offsets that only GPUs use.
        [size] => {
            let misfit = (size - batch) * (size - batch * 2) * (size - batch * 3 - 2);
            n.b.assume(&misfit, &0.into(), true).map_err(|_| {
                n.error("a 1-D mask must have batch, 2 * batch or 3 * batch + 2 elements")
            })?;
            let column = |first: Dim| v(mask).slice(0, first, batch).convert(I64).along(0, 4);
            let starts = v(size).equal(batch * 2).select(column((size - batch).minimum(batch)), 0);
            iota(keys).less(column(0.into())) & iota(keys).greater_or_equal(starts)
        }
        [_, columns] if columns.is(1) && !keys.is(1) => return Ok(None),
        [_, _] => v(mask).greater(0).insert_axis(1).insert_axis(1),
        [_, _, _] => v(mask).greater(0).insert_axis(1),
        _ => return Err(n.error("a mask of that rank is not supported").unsupported()),
    }))
}

/// Applies the padding mask and the bias at these input positions, and `unidirectional`.
fn masked_attention(
    n: &mut Node,
    operands: [ValueId; 3],
    past: Dim,
    [mask, bias]: [usize; 2],
) -> Result<(Expr, Attention)> {
    let mut attention = Attention::new(n, operands)?;
    attention.hidden_score = None;
    let ([batch, _, queries, _], [_, _, keys, _]) = (n.dims(operands[0])?, n.dims(operands[1])?);
    let filter = n.float_or("mask_filter_value", -10000.0)?;
    let visible = n.optional_input(mask).map(|mask| unpadded(n, mask, &batch, &keys));
    let mut mask = visible.transpose()?.flatten().map(|visible| visible.select(0, filter));
    if is_one(n, "unidirectional")? {
        // The last query sees every key, also where there are more new keys than queries.
        let ahead = v(attention.distances(n, v(past))?).greater(0);
        let hidden = ahead & iota(&queries).less(&queries - 1).insert_axis(1);
        mask = Some(hidden.select(f64::from(f32::MIN), mask.unwrap_or(v(0))));
    }
    for term in mask.into_iter().chain(n.optional_input(bias).map(v)) {
        attention.add_bias(n, term)?;
    }
    let result = attention.result(n)?;
    Ok((v(join_heads(n, result)?), attention))
}

pub fn attention(n: &mut Node) -> Outputs {
    let (x, weights, bias) = (n.wide_input(0)?, n.wide_input(1)?, n.optional_wide_input(2)?);
    // ONNX Runtime's CPU kernel never reads `past_sequence_length`.
    n.optional_input(6);
    let all = n.make(v(x).matmul(weights).plus(bias))?;
    of_projections(n, all)
}

/// `Attention` from the queries, keys and values side by side.
pub fn of_projections(n: &mut Node, all: ValueId) -> Outputs {
    n.require_unset("do_rotary")?;
    n.require_unset("past_present_share_buffer")?;
    n.ignore("rotary_embedding_dim");
    let (heads, [_, _, width]) = (n.positive("num_heads", None)?, n.dims(all)?);
    let sizes =
        n.counts("qkv_hidden_sizes")?.map(|sizes| sizes.into_iter().map(Dim::from).collect());
    let parts = cut(
        n,
        all,
        2,
        sizes.filter(|sizes: &Vec<Dim>| sizes.len() == 3).unwrap_or(vec![width.floor_div(3); 3]),
    )?;
    let past = n.optional_wide_input(4)?;
    let [q, k, values] = [0, 1, 2].map(|i| -> Result<ValueId> {
        let new = split_heads(n, parts[i], heads)?;
        n.make(concat(
            past.filter(|_| i > 0).map(|past| v(past).pick(0, i - 1)).into_iter().chain([v(new)]),
            2,
        ))
    });
    let operands = [q?, k?, values?];
    let past = &n.shape(operands[1])[2] - &n.shape(operands[0])[2];
    let mut outputs = vec![masked_attention(n, operands, past, [3, 5])?.0];
    if n.wants_output(1) {
        outputs.push(stack([operands[1], operands[2]], 0));
    }
    n.give_like_input(outputs)
}

pub fn multi_head_attention(n: &mut Node) -> Outputs {
    let (query, bias) = (n.wide_input(0)?, n.optional_wide_input(3)?);
    let heads = n.positive("num_heads", None)?;
    let unpacked = |packed: ValueId, place: usize| v(packed).pick(3, place).transpose([0, 2, 1, 3]);
    let (key, value) = (n.optional_wide_input(1)?, n.optional_wide_input(2)?);
    let mut operands = Vec::new();
    let mut bias_used = Dim::from(0);
    for (place, x) in
        [query, key.unwrap_or(query), value.or(key).unwrap_or(query)].into_iter().enumerate()
    {
        let rank = n.ty(x).rank();
        let x = match rank {
            3 => split_heads(n, x, heads)?,
            5 => n.make(unpacked(x, place - usize::from(key.is_some() && place > 0)))?,
            _ => x,
        };
        // Keys and values that come split into heads are cached ones, which hold their bias.
        let [_, count, _, size] = n.dims(x)?;
        let own = bias.filter(|_| rank != 4).map(|bias| {
            v(bias).slice(0, &bias_used, &count * &size).reshape([&count, &1.into(), &size])
        });
        bias_used = bias_used + count * size;
        operands.push(n.make(v(x).plus(own))?);
    }
    let is_single = v(&n.shape(operands[0])[2]).convert(I64).equal(1);
    let is_single = n.make(is_single)?;
    let ([k, new_keys], [values, new_values]) =
        (cached(n, 6, operands[1], is_single)?, cached(n, 7, operands[2], is_single)?);
    let past = &n.shape(k)[2] - &n.shape(operands[1])[2];
    let (result, attention) = masked_attention(n, [operands[0], k, values], past, [4, 5])?;
    let scores = n.wants_output(3).then(|| attention.scores(n, 3)).transpose()?;
    n.give_like_input([result, v(new_keys), v(new_values)].into_iter().chain(scores.map(v)))
}

/// What the queries attend to, and the cache at input `position` after the call.
///
/// With `past_sequence_length` the cache is a buffer that keeps its size, and only that many entries count.
fn cached(n: &mut Node, position: usize, new: ValueId, is_single: ValueId) -> Result<[ValueId; 2]> {
    let (length, beams) = (n.optional_input(8), n.optional_input(9));
    let Some((buffer, length)) = n.optional_wide_input(position)?.zip(length) else {
        return after_past(n, position, new).map(|all| [all; 2]);
    };
    let (length, [batch, heads, capacity, size]) =
        (n.measure(v(length).scalar())?, n.dims(buffer)?);
    let (end, mut past) = (&length + &n.shape(new)[2], v(buffer).slice(2, 0, &length));
    let present = concat(
        [v(buffer).slice(2, 0, &length), v(new), v(buffer).slice(2, &end, &capacity - &end)],
        2,
    );
    if let Some(beams) = beams {
        // For one query, each past position comes from the beam that `cache_indirection` names.
        let [_, width, positions] = n.dims(beams)?;
        let own = || iota(&batch).insert_axis(1);
        let named = own() / &width * &width
            + v(beams).convert(I64).reshape([&batch, &positions]).slice(1, 0, &length);
        let planes =
            v(is_single).select(named, own()).insert_axis(1) * &heads + iota(&heads).insert_axis(1);
        past = v(buffer)
            .reshape([&batch * &heads * &capacity, size])
            .gather(planes * &capacity + iota(&length), 0);
    }
    Ok([n.make(concat([past, v(new)], 2))?, n.make(present.reshape(n.shape(buffer)))?])
}
