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
) -> Result<Expr> {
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
    join_heads(n, result).map(v)
}

pub fn attention(n: &mut Node) -> Outputs {
    n.require_unset("do_rotary")?;
    n.require_unset("past_present_share_buffer")?;
    n.ignore("rotary_embedding_dim");
    let (x, weights, bias) = (n.wide_input(0)?, n.wide_input(1)?, n.optional_wide_input(2)?);
    let heads = n.positive("num_heads", None)?;
    let (all, [_, width]) = (n.make(v(x).matmul(weights).plus(bias))?, n.dims(weights)?);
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
    let mut outputs = vec![masked_attention(n, operands, past, [3, 5])?];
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
    let (k, values) = (after_past(n, 6, operands[1])?, after_past(n, 7, operands[2])?);
    let past = &n.shape(k)[2] - &n.shape(operands[1])[2];
    let result = masked_attention(n, [operands[0], k, values], past, [4, 5])?;
    n.give_like_input([result, v(k), v(values)])
}
