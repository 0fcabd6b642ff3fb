//! `GroupQueryAttention`.

use knok_run_ir::ElementType::{F32, I64};
use knok_run_ir::expr::{Expr, iota, v};
use knok_run_ir::{Dim, ValueId};

use super::is_one;
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};
use crate::onnx::ops::attention::{Attention, join_heads, rotated, split_heads};
use crate::onnx::ops::gather::checked_count;
use crate::onnx::ops::norm::root_mean_square;
use crate::onnx::ops::parts::cut;

/// Where the tokens of one call lie in each sequence of the batch.
struct Step {
    queries: Dim,
    /// `total_sequence_length`. If it equals `queries`, the call is a first prompt.
    total: Dim,
    /// The length of the cache after the call.
    capacity: Dim,
    /// For each sequence, its tokens after the call, without padding.
    lengths: ValueId,
    /// For each sequence, the position of its first query.
    past: ValueId,
    /// For each sequence, how many entries of the cache stay.
    kept: ValueId,
    /// For each sequence, how many of its earlier tokens the cache no longer holds. The positions above
    /// start after them.
    evicted: Option<ValueId>,
}

/// A cache that holds only the latest tokens, and evicts several at once when it is full.
struct WindowedCache {
    capacity: Dim,
    window: usize,
}

impl WindowedCache {
    fn read(n: &mut Node) -> Result<Option<Self>> {
        if !n.flag("sliding_window_cache", false)? {
            return Ok(None);
        }
        let (capacity, window) = (cached_length(n, 3)?, n.positive("local_window_size", None)?);
        n.b.assume(&window.into(), &capacity, false)?;
        Ok(Some(Self { capacity, window }))
    }

    /// How many of `tokens` it has evicted.
    fn evicted(&self, tokens: ValueId) -> Expr {
        let at_once = &self.capacity - self.window + 1;
        ((v(tokens) - &self.capacity).maximum(0) + (&at_once - 1)) / at_once.maximum(1) * at_once
    }

    /// What it keeps of `all`, which is its old entries and then the new ones.
    fn after(&self, n: &mut Node, all: ValueId, step: &Step) -> Result<ValueId> {
        let ([batch, heads, length, size], tokens) =
            (n.dims(all)?, n.make(v(step.lengths).plus(step.evicted))?);
        let first = self.evicted(tokens) - step.evicted.map_or(v(0), v);
        let planes = (iota(&batch * &heads) * &length).reshape([&batch, &heads, &1.into()]);
        let rows = (first.along(0, 3) + iota(&self.capacity)).minimum(&length - 1).maximum(0);
        n.make(v(all).reshape([batch * heads * length, size]).gather(planes + rows, 0))
    }
}

impl Step {
    fn read(
        n: &mut Node,
        q: ValueId,
        new_keys: ValueId,
        windowed: Option<&WindowedCache>,
    ) -> Result<Self> {
        let ([_, _, queries, _], [_, _, added, _]) = (n.dims(q)?, n.dims(new_keys)?);
        n.b.assume(&(&added * (&added - &queries)), &0.into(), true)
            .map_err(|_| n.error("it needs a key for each query, or none"))?;
        let (last, total) = (n.input(5)?, n.input(6)?);
        let (total, cached) = (n.size("the total length", total)?, cached_length(n, 3)?);
        let valid = n.optional_input(16);
        if windowed.is_some() || valid.is_some() {
            n.b.assume(&added, &queries, true)?;
            let lengths = checked_count(n, "seqlens_k + 1", v(last).flat() + 1, &total)?;
            let valid = valid
                .map(|valid| checked_count(n, "query_seqlens", v(valid), &queries))
                .transpose()?;
            let past = n.make((v(lengths) - valid.map_or(v(&queries), v)).maximum(0))?;
            let evicted = windowed.map(|cache| n.make(cache.evicted(past))).transpose()?;
            let [lengths, past] =
                [lengths, past].map(|count| n.make(v(count) - evicted.map_or(v(0), v)));
            let (past, capacity) =
                (past?, if windowed.is_some() { cached + added } else { cached.maximum(&total) });
            return Ok(Self {
                queries,
                total,
                capacity,
                lengths: lengths?,
                past,
                kept: past,
                evicted,
            });
        }
        let (available, capacity) = (&cached + &added, cached.maximum(&total));
        n.b.assume(&total, &available, false).map_err(|_| {
            n.error(format!("total_sequence_length is {total}, but there are {available} keys"))
        })?;
        // A decoder counts the lengths in its mask, so they stay within `total` with no more work.
        let graph = n.b.graph();
        let is_counted = graph.producer(last).is_some() && graph.constant(last).is_none();
        let mut lengths = n.make(v(last).flat().convert(I64) + 1)?;
        if !is_counted {
            lengths = checked_count(n, "seqlens_k + 1", v(lengths), &capacity)?;
        }
        // Queries end their sequence, but a first prompt starts at 0 and may end in padding.
        let past = (v(lengths) - &queries).maximum(0);
        let past =
            n.make(if is_counted { past } else { v(&total).equal(&queries).select(0, past) })?;
        // A layer with no keys of its own reads the cache that another layer has filled.
        let kept =
            if added == queries { v(past) } else { v(added).equal(&queries).select(past, lengths) };
        Ok(Self { kept: n.make(kept)?, past, queries, total, capacity, lengths, evicted: None })
    }

    /// The position of each token for the rotary embedding, as `[batch, queries]`.
    fn positions(&self, n: &mut Node) -> Result<ValueId> {
        let Some(given) = n.optional_input(9) else {
            return n.make(v(self.past).plus(self.evicted).insert_axis(1) + iota(&self.queries));
        };
        // ONNX Runtime reads them as one list, and in a first prompt only the first of that.
        let ([batch, _], list) = (n.dims(given)?, n.make(v(given).flat().convert(I64))?);
        let each = v(list).slice(0, 0, &batch * &self.queries).reshape([&batch, &self.queries]);
        let counted = v(list).slice(0, 0, 1) + iota(&self.queries);
        n.make(v(&self.total).equal(&self.queries).select(counted, each))
    }
}

pub fn group_query_attention(n: &mut Node) -> Outputs {
    n.require_unset("qk_output")?;
    n.choice("k_quant_type", &["NONE"])?;
    n.choice("v_quant_type", &["NONE"])?;
    n.ignore("kv_cache_bit_width");
    let [q, k, values] = grouped_operands(n)?;
    let windowed = WindowedCache::read(n)?;
    let step = Step::read(n, q, k, windowed.as_ref())?;
    // Where there are no keys, zeros take their place, and land past the end of each sequence.
    let [k, values] = [k, values].map(|x| {
        let missing = &step.queries - &n.shape(x)[2];
        n.make(if missing.is(0) { v(x) } else { v(x).padded(2, 0, missing, 0) })
    });
    let (k, values) = (k?, values?);
    let (q, k) = (positioned(n, q, 0, &step)?, positioned(n, k, 1, &step)?);
    let (k, values) = (updated_cache(n, 3, k, &step)?, updated_cache(n, 4, values, &step)?);

    let mut attention = Attention::new(n, [q, k, values])?;
    attention.softcap = n.float_or("softcap", 0.0)?;
    let smooth = is_one(n, "smooth_softmax")?.then(|| n.make(0)).transpose()?;
    attention.sink = n.optional_input(11).or(smooth);
    apply_masks(n, &mut attention, &step)?;
    let result = attention.result(n)?;
    let [k, values] = [k, values]
        .map(|all| windowed.as_ref().map_or(Ok(all), |cache| cache.after(n, all, &step)));
    Ok(vec![join_heads(n, result.convert(n.element(q)))?, k?, values?])
}

/// ONNX Runtime has a tiled kernel and a general one. They differ for a query that is padding, and
/// for one whose bias hides every key.
fn apply_masks(n: &mut Node, attention: &mut Attention, step: &Step) -> Result<()> {
    let (causal, window) = (n.flag("causal", true)?, n.int("local_window_size")?);
    let is_plain = attention.softcap == 0.0 && attention.sink.is_none();
    let is_tiled = causal && is_plain && n.input(0).map(|q| n.element(q))? == F32;
    let (keys, lengths) = (&step.capacity, || v(step.lengths).along(0, 4));
    let ahead = attention.distances(n, v(step.past).along(0, 4))?;
    let mut visible = iota(keys).less(lengths());
    if causal {
        visible = visible & v(ahead).less_or_equal(0);
    }
    if let Some(window @ 0..) = window {
        // The general kernel gives padding the window of the last token.
        let ahead = if is_tiled { v(ahead) } else { v(ahead).maximum(iota(keys) - lengths() + 1) };
        visible = visible & ahead.greater(Dim::from(-window));
    }
    attention.restrict(n, visible)?;
    let Some(bias) = n.optional_input(10) else { return Ok(()) };
    if step.evicted.is_some() {
        n.refuse("an attention_bias beside a sliding_window_cache is not supported")?;
    }
    attention.add_bias(n, v(bias).padded(3, 0, keys - &n.dims::<4>(bias)?[3], 0))?;
    if window != Some(0) {
        // No score is at most a NaN. A single key always goes to the general kernel.
        let lowest =
            || v(&step.total).convert(I64).greater(1).select(f64::from(f32::MIN), f64::NAN);
        attention.hidden_score = is_tiled.then(|| n.make(lowest())).transpose()?;
    }
    Ok(())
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
fn positioned(n: &mut Node, mut x: ValueId, which: usize, step: &Step) -> Result<ValueId> {
    let shared = n.float("qk_norm_epsilon")?.unwrap_or(1e-6);
    let epsilon = n.float_or(["q_norm_epsilon", "k_norm_epsilon"][which], shared)?;
    if let Some(scale) = n.optional_input(14 + which) {
        x = root_mean_square(n, x, scale, 3, epsilon)?;
    }
    let (tables, positions) = (n.optional_input(7).zip(n.optional_input(8)), step.positions(n)?);
    let interleaved = is_one(n, "rotary_interleaved")?;
    if !is_one(n, "do_rotary")? {
        return Ok(x);
    }
    let (cos, sin) = n.required("cos_cache", tables)?;
    let [_, half] = n.dims(cos)?;
    rotated(
        n,
        x,
        [cos, sin].map(|table| v(table).gather(positions, 0)),
        Some(half * 2),
        interleaved,
    )
}

fn cached_length(n: &mut Node, position: usize) -> Result<Dim> {
    let shape = n.optional_input(position).map(|cache| n.dims::<4>(cache)).transpose()?;
    Ok(shape.map_or(0.into(), |[_, _, length, _]| length))
}

/// The cache at input `position` with `new` behind the past of each sequence, and zeros after that.
fn updated_cache(n: &mut Node, position: usize, new: ValueId, step: &Step) -> Result<ValueId> {
    let ([batch, heads, added, size], length) = (n.dims(new)?, &step.capacity);
    let (planes, fresh) = (&batch * &heads, n.make(iota(length) - v(step.kept).along(0, 3))?);
    let first_rows = (iota(&planes) * &added).reshape([batch, heads, 1.into()]);
    let sources = first_rows + v(fresh).minimum(&added - 1).maximum(0);
    let entries = v(new).reshape([planes * &added, size]).gather(sources, 0);
    let entries = v(fresh).less(added).insert_axis(-1).select(entries, 0);
    let Some(old) = n.optional_input(position) else { return n.make(entries) };
    let (zero, cached) = (n.make(v(0).convert(n.element(old)))?, cached_length(n, position)?);
    for axis in [0, 1, 3] {
        n.b.assume(&n.shape(old)[axis], &n.shape(new)[axis], true)?;
    }
    let growth = [0.into(), 0.into(), length - cached, 0.into()].map(|after| (Dim::from(0), after));
    let old = n.b.pad(old, growth, zero)?;
    n.make(v(fresh).less(0).insert_axis(-1).select(old, entries))
}
