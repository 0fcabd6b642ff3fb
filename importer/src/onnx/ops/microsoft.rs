//! The fused transformer operators of ONNX Runtime, whose results are the reference for them.

use knok_run_ir::ElementType::{I32, I64};
use knok_run_ir::{Dim, ValueId};

use super::attention::{Attention, after_past, join_heads, rotate_input, rotated, split_heads};
use super::norm::root_mean_square;
use super::parts::cut;
use crate::formula::{Formula, concat, iota, stack, v, zeros};
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

fn plus(x: Formula, more: Option<impl Into<Formula>>) -> Formula {
    more.into_iter().fold(x, |x, more| x + more)
}

/// `simplified` divides by the root of the mean square, and has no beta.
pub fn skip_layer_normalization(n: &mut Node, simplified: bool) -> Outputs {
    let (x, skip, scale, epsilon) =
        (n.input(0)?, n.input(1)?, n.input(2)?, n.float_or("epsilon", 1e-12)?);
    n.ensure(
        !n.wants_output(1) && !n.wants_output(2),
        "the statistics for training are not supported",
    )?;
    let bias = n.optional_input(if simplified { 3 } else { 4 });
    let sum = n.make(plus(v(x) + skip, bias))?;
    let normal = if simplified {
        root_mean_square(n, sum, scale, n.b.axis(sum, -1)?, epsilon)?
    } else {
        let beta = n.optional_input(3);
        n.make(plus(v(sum).layer_norm(epsilon) * scale, beta))?
    };
    Ok(vec![normal, sum, sum, sum])
}

pub fn embed_layer_normalization(n: &mut Node) -> Outputs {
    n.ignore("mask_index_type");
    let (ids, words, places, scale, bias) =
        (n.input(0)?, n.input(2)?, n.input(3)?, n.input(5)?, n.input(6)?);
    let ([batch, length], epsilon) = (n.dims(ids)?, n.float_or("epsilon", 1e-12)?);
    let places =
        n.optional_input(8).map_or(v(places).slice(0, 0, length), |at| v(places).gather(at, 0));
    let segments =
        n.optional_input(1).zip(n.optional_input(4)).map(|(at, table)| v(table).gather(at, 0));
    let sum = n.make(plus(v(words).gather(ids, 0) + places, segments))?;
    let lengths =
        n.optional_input(7).map_or(zeros(I32, [batch]), |mask| v(mask).equals(1).to(I32).sum([1]));
    Ok(vec![n.make(v(sum).layer_norm(epsilon) * scale + bias)?, n.make(lengths)?, sum])
}

pub fn rotary_embedding(n: &mut Node) -> Outputs {
    n.require_unset("is_packed_batching")?;
    // ONNX Runtime reads it, and never uses it.
    n.ignore("scale");
    let (x, positions, tables) = (n.input(0)?, n.input(1)?, [n.input(2)?, n.input(3)?]);
    let (shape, [_, half]) = (n.shape(x), n.dims(tables[0])?);
    let length = &shape[n.b.axis(x, -2)?];
    let positions = n.make(if n.ty(positions).rank() == 2 {
        v(positions)
    } else {
        (v(positions).scalar() + iota(length)).insert_axis(0)
    })?;
    let heads = match n.nonzero("num_heads")? {
        None if shape.len() == 3 => Some(n.fixed("its heads", &shape[2].floor_div(half * 2))?),
        given => given,
    };
    rotate_input(n, heads, tables.map(|table| v(table).gather(positions, 0)))
}

/// Applies the padding mask and the bias at these input positions, and `unidirectional`.
fn masked_attention(
    n: &mut Node,
    operands: [ValueId; 3],
    past: Dim,
    [mask, bias]: [usize; 2],
) -> Result<ValueId> {
    let mut attention = Attention::new(n, operands)?;
    let ([batch, _, keys, _], hidden) =
        (n.dims(operands[1])?, n.float_or("mask_filter_value", -10000.0)?);
    if let Some(mask) = n.optional_input(mask) {
        let column = |first: usize| v(mask).slice(0, &batch * first, &batch).to(I64).along(0, 4);
        let visible = match &n.shape(mask)[..] {
            [size] if size.floor_div(2) == batch => {
                iota(&keys).less(column(0)) & iota(&keys).greater_or_equal(column(1))
            }
            [size] => n.b.assume(size, &batch, true).map(|()| iota(&keys).less(column(0)))?,
            [_, _] => v(mask).greater(0).insert_axis(1).insert_axis(1),
            [_, _, _] => v(mask).greater(0).insert_axis(1),
            _ => return Err(n.error("a mask of that rank is not supported")),
        };
        attention.add_bias(n, visible.choose(0, hidden))?;
    }
    if let Some(bias) = n.optional_input(bias) {
        attention.add_bias(n, v(bias))?;
    }
    if n.flag("unidirectional", false)? {
        let ahead = attention.distances(n, v(past))?;
        attention.restrict(n, v(ahead).less_or_equal(0))?;
    }
    let result = attention.result(n)?;
    join_heads(n, result.to(n.element(operands[0])))
}

pub fn attention(n: &mut Node) -> Outputs {
    n.require_unset("do_rotary")?;
    n.require_unset("past_present_share_buffer")?;
    n.ignore("rotary_embedding_dim");
    let (x, weights, bias, heads) =
        (n.input(0)?, n.input(1)?, n.optional_input(2), n.positive("num_heads", None)?);
    let (all, [_, width]) = (n.make(plus(v(x).matmul(weights), bias))?, n.dims(weights)?);
    let sizes =
        n.counts("qkv_hidden_sizes")?.map(|sizes| sizes.into_iter().map(Dim::from).collect());
    let parts = cut(
        n,
        all,
        2,
        sizes.filter(|sizes: &Vec<Dim>| sizes.len() == 3).unwrap_or(vec![width.floor_div(3); 3]),
    )?;
    let past = n.optional_input(4);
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
        outputs.push(n.make(stack([operands[1], operands[2]], 0))?);
    }
    Ok(outputs)
}

pub fn multi_head_attention(n: &mut Node) -> Outputs {
    let (query, heads, bias) = (n.input(0)?, n.positive("num_heads", None)?, n.optional_input(3));
    let unpacked = |packed: ValueId, place: usize| v(packed).pick(3, place).transpose([0, 2, 1, 3]);
    let (key, value) = (n.optional_input(1), n.optional_input(2));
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
        operands.push(n.make(plus(v(x), own))?);
    }
    let (k, values) = (after_past(n, 6, operands[1])?, after_past(n, 7, operands[2])?);
    let past = &n.shape(k)[2] - &n.shape(operands[1])[2];
    Ok(vec![masked_attention(n, [operands[0], k, values], past, [4, 5])?, k, values])
}

pub fn group_query_attention(n: &mut Node) -> Outputs {
    n.require_unset("qk_output")?;
    n.require_unset("sliding_window_cache")?;
    n.choice("k_quant_type", &["NONE"])?;
    n.choice("v_quant_type", &["NONE"])?;
    n.ignore("kv_cache_bit_width");
    let [q, k, values] = grouped_operands(n)?;
    let ([_, _, queries, _], lengths, total) = (n.dims(q)?, n.input(5)?, n.input(6)?);
    // Each sequence of the batch has its own length, and its new tokens end it.
    let lengths = n.make(v(lengths).flat().to(I64) + 1)?;
    let (total, past) =
        (n.size("the total length", total)?, n.make((v(lengths) - &queries).at_least(0))?);
    let (q, k) = (positioned(n, q, 0, past)?, positioned(n, k, 1, past)?);
    let (k, values) =
        (updated_cache(n, 3, k, past, &total)?, updated_cache(n, 4, values, past, &total)?);

    let mut attention = Attention::new(n, [q, k, values])?;
    let (ahead, keys) = (attention.distances(n, v(past).along(0, 4))?, n.shape(k).swap_remove(2));
    let mut visible = iota(&keys).less(v(lengths).along(0, 4));
    if n.flag("causal", true)? {
        visible = visible & v(ahead).less_or_equal(0);
    }
    if let Some(window @ 0..) = n.int("local_window_size")? {
        visible = visible & v(ahead).greater(Dim::from(-window));
    }
    attention.restrict(n, visible)?;
    if let Some(bias) = n.optional_input(10) {
        attention.add_bias(n, v(bias).padded(3, 0, keys - &n.dims::<4>(bias)?[3], 0))?;
    }
    attention.softcap = n.float_or("softcap", 0.0)?;
    let smooth = (n.int("smooth_softmax")? == Some(1)).then(|| n.make(0)).transpose()?;
    attention.sink = n.optional_input(11).or(smooth);
    let result = attention.result(n)?;
    Ok(vec![join_heads(n, result.to(n.element(q)))?, k, values])
}

fn grouped_operands(n: &mut Node) -> Result<[ValueId; 3]> {
    let (query, heads, shared) =
        (n.input(0)?, n.positive("num_heads", None)?, n.positive("kv_num_heads", None)?);
    if let Some((key, value)) = n.optional_input(1).zip(n.optional_input(2)) {
        return Ok([
            split_heads(n, query, heads)?,
            split_heads(n, key, shared)?,
            split_heads(n, value, shared)?,
        ]);
    }
    let all = split_heads(n, query, heads + 2 * shared)?;
    let parts = cut(n, all, 1, [heads, shared, shared].map(Dim::from).into())?;
    Ok([parts[0], parts[1], parts[2]])
}

/// The queries (0) or keys (1), normalised and rotated if the node asks for that.
fn positioned(n: &mut Node, mut x: ValueId, which: usize, past: ValueId) -> Result<ValueId> {
    let shared = n.float("qk_norm_epsilon")?.unwrap_or(1e-6);
    let epsilon = n.float_or(["q_norm_epsilon", "k_norm_epsilon"][which], shared)?;
    if let Some(scale) = n.optional_input(14 + which) {
        x = root_mean_square(n, x, scale, 3, epsilon)?;
    }
    let (tables, given) = (n.optional_input(7).zip(n.optional_input(8)), n.optional_input(9));
    let (interleaved, rotates) =
        (n.flag("rotary_interleaved", false)?, n.flag("do_rotary", false)?);
    if !rotates {
        return Ok(x);
    }
    let (cos, sin) = n.required("cos_cache", tables)?;
    let positions = n.make(given.map_or(v(past).insert_axis(1) + iota(&n.shape(x)[2]), v))?;
    let [_, half] = n.dims(cos)?;
    rotated(
        n,
        x,
        [cos, sin].map(|table| v(table).gather(positions, 0)),
        Some(half * 2),
        interleaved,
    )
}

/// The cache at input `position` with `new` behind the first `past` entries of each sequence, and
/// zeros after that. It grows to `total` if it is shorter.
fn updated_cache(
    n: &mut Node,
    position: usize,
    new: ValueId,
    past: ValueId,
    total: &Dim,
) -> Result<ValueId> {
    let [batch, heads, added, size] = n.dims(new)?;
    let old = n.optional_input(position);
    let kept =
        old.map(|old| n.dims::<4>(old)).transpose()?.map_or(0.into(), |[_, _, kept, _]| kept);
    let (length, planes) = (kept.maximum(total), &batch * &heads);
    let fresh = n.make(iota(&length) - v(past).along(0, 3))?;
    let first_rows = (iota(&planes) * &added).reshape([batch, heads, 1.into()]);
    let sources = first_rows + v(fresh).at_most(&added - 1).at_least(0);
    let entries = v(new).reshape([planes * &added, size]).gather(sources, 0);
    let entries = v(fresh).less(added).insert_axis(-1).choose(entries, 0);
    let Some(old) = old else { return n.make(entries) };
    let zero = n.make(v(0).to(n.element(old)))?;
    for axis in [0, 1, 3] {
        n.b.assume(&n.shape(old)[axis], &n.shape(new)[axis], true)?;
    }
    let growth = [0.into(), 0.into(), length - kept, 0.into()].map(|after| (Dim::from(0), after));
    let old = n.b.pad(old, growth, zero)?;
    n.make(v(fresh).less(0).insert_axis(-1).choose(old, entries))
}
