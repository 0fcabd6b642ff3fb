//! Attention, and rotary position embeddings.

use knok_run_ir::ElementType::{self, Bool, F32, F64};
use knok_run_ir::expr::{Expr, concat, iota, stack, v, zeros};
use knok_run_ir::{AttentionGuard, Dim, Reduction, Tensor, ValueId};

use super::control::on_tensors;
use super::iterate::{Round, scan};
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

/// Turns `[batch, length, heads * size]` into `[batch, heads, length, size]`.
pub fn split_heads(n: &mut Node, x: impl Into<Expr>, heads: usize) -> Result<ValueId> {
    let x = n.make(x)?;
    let [batch, length, width] = n.dims(x)?;
    n.make(
        v(x).reshape([batch, length, heads.into(), width.floor_div(heads)]).transpose([0, 2, 1, 3]),
    )
}

pub fn join_heads(n: &mut Node, x: impl Into<Expr>) -> Result<ValueId> {
    let x = n.make(x)?;
    let [batch, heads, length, size] = n.dims(x)?;
    n.make(v(x).transpose([0, 2, 1, 3]).reshape([batch, length, heads * size]))
}

/// Repeats each entry of `axis`, so that there are `count`.
fn repeated(n: &Node, x: ValueId, axis: usize, count: &Dim) -> Expr {
    let (mut copies, mut shape) = (n.shape(x), n.shape(x));
    copies.insert(
        axis + 1,
        count.exact_div(&shape[axis]).unwrap_or_else(|| count.floor_div(&shape[axis])),
    );
    shape[axis] = count.clone();
    v(x).insert_axis(axis + 1).broadcast(copies).reshape(shape)
}

/// The attention of `[batch, heads, length, size]` operands. Keys and values may have fewer heads.
pub struct Attention {
    operands: [ValueId; 3],
    element: ElementType,
    scale: f64,
    pub softcap: f64,
    /// Added to the scores.
    pub bias: Option<ValueId>,
    /// For each head, one more score that takes a share of the softmax.
    pub sink: Option<ValueId>,
    /// A query whose bias is at most this for every key gives zeros, and not the softmax's NaN.
    pub hidden_score: Option<ValueId>,
}

impl Attention {
    pub fn new(n: &mut Node, [q, k, values]: [ValueId; 3]) -> Result<Self> {
        let ([_, heads, _, size], element) = (n.dims(q)?, n.element(q).accumulator());
        let scale = match n.float("scale")?.filter(|&scale| scale != 0.0) {
            Some(scale) => scale.into(),
            None => (n.fixed("the size of a head", &size)? as f64).sqrt().recip(),
        };
        let [q, k, values] = [q, k, values].map(|x| {
            n.dims::<4>(x).and_then(|_| n.make(repeated(n, x, 1, &heads).convert(element)))
        });
        Ok(Self {
            operands: [q?, k?, values?],
            element,
            scale,
            softcap: 0.0,
            bias: None,
            sink: None,
            hidden_score: Some(n.b.constant(Tensor::from_floats(
                element,
                &[],
                [f64::NEG_INFINITY],
            )?)),
        })
    }

    pub fn add_bias(&mut self, n: &mut Node, bias: Expr) -> Result<()> {
        self.bias = Some(n.make(
            self.bias.into_iter().fold(bias.convert(self.element), |sum, more| sum + more),
        )?);
        Ok(())
    }

    /// Hides the keys for which `visible` is false.
    pub fn restrict(&mut self, n: &mut Node, visible: Expr) -> Result<()> {
        self.add_bias(n, visible.select(0, f64::NEG_INFINITY))
    }

    /// How far each key lies ahead of each query, the first of which is at `first_query`.
    pub fn distances(&self, n: &mut Node, first_query: Expr) -> Result<ValueId> {
        let [queries, keys] = [0, 1].map(|i| iota(n.shape(self.operands[i]).swap_remove(2)));
        n.make(keys - (queries.insert_axis(1) + first_query))
    }

    /// The scores after `stages` of: the product, the cap, the bias, and the softmax.
    pub fn scores(&self, n: &mut Node, stages: i64) -> Result<ValueId> {
        let mut scores =
            v(self.operands[0]).matmul(v(self.operands[1]).move_axis(2, 3)) * self.scale;
        if stages > 1 && self.softcap > 0.0 {
            scores = (scores / self.softcap).tanh() * self.softcap;
        }
        let scores = n.make(
            self.bias.filter(|_| stages > 2).into_iter().fold(scores, |sum, bias| sum + bias),
        )?;
        if stages < 4 {
            return Ok(scores);
        }
        let [batch, heads, queries, keys] = n.dims(scores)?;
        let sink = self.sink.map(|sink| {
            v(sink).convert(self.element).flat().along(1, 4).broadcast([
                batch,
                heads,
                queries,
                1.into(),
            ])
        });
        let weights = concat([v(scores)].into_iter().chain(sink), 3).softmax(3).slice(3, 0, keys);
        n.make(self.zero_where_blind(weights))
    }

    fn zero_where_blind(&self, rows: Expr) -> Expr {
        let Some((bias, hidden)) = self.bias.zip(self.hidden_score) else { return rows };
        let greatest = v(bias).insert_axis(0).reduce(Reduction::Max, [-1], true).pick(0, 0);
        greatest.less_or_equal(hidden).select(0, rows)
    }

    pub fn result(&self, n: &mut Node) -> Result<Expr> {
        if self.softcap > 0.0 || self.sink.is_some() {
            return Ok(v(self.scores(n, 4)?).matmul(self.operands[2]));
        }
        let hidden = self.bias.and(self.hidden_score).and_then(|score| n.b.graph().splat(score));
        if hidden != Some(f64::NEG_INFINITY) {
            return Ok(self.zero_where_blind(v(n.b.attention(
                self.operands,
                self.bias,
                self.scale,
            )?)));
        }
        // Nothing else then reads the bias, so a kernel need not store it.
        let guard = AttentionGuard::MaskedRows;
        Ok(v(n.b.guarded_attention(self.operands, self.bias, self.scale, guard)?))
    }
}

/// Appends `new` to the optional cache at input `position`.
pub fn after_past(n: &mut Node, position: usize, new: ValueId) -> Result<ValueId> {
    let past = n.optional_input(position).map(|past| v(past).convert(n.element(new)));
    n.make(concat(past.into_iter().chain([v(new)]), 2))
}

pub fn attention(n: &mut Node) -> Outputs {
    // The softmax is never less precise than this asks for.
    let precision = n.element_type("softmax_precision")?;
    let (is_packed, element) = n.input(0).map(|q| (n.ty(q).rank() == 3, n.element(q)))?;
    let [q, k, values] =
        [(0, "q_num_heads"), (1, "kv_num_heads"), (2, "kv_num_heads")].map(|(position, heads)| {
            let (x, given) = (n.input(position)?, n.nonzero(heads)?);
            if is_packed { split_heads(n, x, n.required(heads, given)?) } else { Ok(x) }
        });
    let (q, new_keys) = (q?, k?);
    let (k, values) = (after_past(n, 4, new_keys)?, after_past(n, 5, values?)?);
    let ([_, _, queries, _], [_, _, keys, _]) = (n.dims(q)?, n.dims(k)?);
    let wide =
        n.make(v(q).convert(precision.filter(|&precision| precision == F64).unwrap_or(element)))?;
    let mut attention = Attention::new(n, [wide, k, values])?;
    attention.softcap = n.float_or("softcap", 0.0)?;

    if let Some(mask) = n.optional_input(3) {
        let missing = &keys - n.shape(mask).pop().unwrap_or(keys.clone());
        let bias = if n.element(mask) == Bool {
            v(mask).select(0, f64::NEG_INFINITY)
        } else {
            v(mask).convert(attention.element)
        };
        let padded =
            if missing.is(0) { bias } else { bias.padded(-1, 0, missing, f64::NEG_INFINITY) };
        attention.add_bias(n, padded)?;
    }
    let mut first_query = v(&keys - &n.shape(new_keys)[2]);
    if let Some(lengths) = n.optional_input(6) {
        first_query = v(lengths).along(0, 4) - queries;
        attention.restrict(n, iota(keys).less(v(lengths).along(0, 4)))?;
    }
    let ahead = attention.distances(n, first_query)?;
    let causal = n.flag("is_causal", false)?.then_some(0);
    let [left, right] = ["left_window_size", "right_window_size"].map(|name| n.int(name));
    for (reach, sign) in [(causal, 1), (right?, 1), (left?, -1)] {
        if let Some(reach @ 0..) = reach {
            attention.restrict(n, (v(ahead) * sign).less_or_equal(Dim::from(reach)))?;
        }
    }

    let (result, stage) =
        (attention.result(n)?.convert(element), n.int("qk_matmul_output_mode")?.unwrap_or(0));
    let scores = attention.scores(n, stage.saturating_add(1))?;
    let result = if is_packed { join_heads(n, result)? } else { n.make(result)? };
    Ok(vec![result, k, values, n.make(v(scores).convert(element))?])
}

pub fn flex_attention(n: &mut Node) -> Outputs {
    let operands = [n.input(0)?, n.input(1)?, n.input(2)?];
    let attention = Attention::new(n, operands)?;
    let precision = n.element_type("softmax_precision")?.unwrap_or(attention.element);
    let modified = |n: &mut Node, name: &str, x: Expr| -> Result<ValueId> {
        let x = n.make(x)?;
        let Some(graph) = n.optional_graph(name)? else { return Ok(x) };
        on_tensors(n, graph, &[x])?.pop().ok_or_else(|| n.error(format!("{name:?} gives nothing")))
    };
    let scores = attention.scores(n, 1)?;
    let scores = modified(n, "score_mod", v(scores).convert(precision))?;
    let weights = modified(n, "prob_mod", v(scores).softmax(3))?;
    n.give_like_input([v(weights).convert(attention.element).matmul(attention.operands[2])])
}

/// Turns pairs among the first `size` elements of each head of `[batch, heads, length, size]`. The
/// cosines and sines are `[batch, length, size / 2 or more]`.
pub fn rotated(
    n: &mut Node,
    x: ValueId,
    angles: [Expr; 2],
    size: Option<Dim>,
    interleaved: bool,
) -> Result<ValueId> {
    let (wide, [batch, heads, length, whole]) = (n.widened(x)?, n.dims(x)?);
    let size = size.unwrap_or(whole.clone());
    let half = size.floor_div(2);
    let [cos, sin] = angles
        .map(|table| n.make(table.slice(-1, 0, &half).insert_axis(1).convert(n.element(wide))));
    let (second, step, pair_axis) =
        if interleaved { (1.into(), 2, -1) } else { (half.clone(), 1, -2) };
    let [real, imaginary] =
        [0.into(), second].map(|first: Dim| n.make(v(wide).strided(3, first, &half, step)));
    let (cos, sin, real, imaginary) = (cos?, sin?, real?, imaginary?);
    let turned =
        stack([v(real) * cos - v(imaginary) * sin, v(real) * sin + v(imaginary) * cos], pair_axis);
    let rest = v(wide).slice(3, &size, whole - &size);
    n.make(concat([turned.reshape([batch, heads, length, size]), rest], 3).convert(n.element(x)))
}

/// Rotates the first input, whose heads may be packed, by the attributes.
pub fn rotate_input(n: &mut Node, heads: Option<usize>, angles: [Expr; 2]) -> Outputs {
    let (x, size, interleaved) =
        (n.input(0)?, n.nonzero("rotary_embedding_dim")?, n.flag("interleaved", false)?);
    if n.ty(x).rank() == 4 {
        return Ok(vec![rotated(n, x, angles, size.map(Dim::from), interleaved)?]);
    }
    let x = split_heads(n, x, n.required("num_heads", heads)?)?;
    let x = rotated(n, x, angles, size.map(Dim::from), interleaved)?;
    Ok(vec![join_heads(n, x)?])
}

pub fn rotary_embedding(n: &mut Node) -> Outputs {
    let (tables, positions, heads) =
        ([n.input(1)?, n.input(2)?], n.optional_input(3), n.nonzero("num_heads")?);
    rotate_input(
        n,
        heads,
        tables.map(|table| positions.map_or(v(table), |at| v(table).gather(at, 0))),
    )
}

pub fn linear_attention(n: &mut Node) -> Outputs {
    n.ignore("chunk_size");
    let (query_heads, key_heads) =
        (n.positive("q_num_heads", None)?, n.positive("kv_num_heads", None)?);
    let heads = n.nonzero("v_num_heads")?.unwrap_or(key_heads);
    let rule = n.choice("update_rule", &["gated_delta", "linear", "gated", "delta"])?;
    // Each input becomes `[time, batch, count, size]`.
    let mut by_time = |position: usize, own: usize, count: usize| -> Result<ValueId> {
        let x = n.input(position)?;
        // A gate's size tells whether it is for each key, for each head or for all.
        let gate = n
            .shape(x)
            .pop()
            .filter(|_| position > 3)
            .map(|size| n.fixed("the size of its gates", &size));
        let own = if gate.transpose()? == Some(1) { 1 } else { own };
        let x = split_heads(n, v(x).convert(F32), own)?;
        n.make(repeated(n, x, 1, &count.into()).move_axis(2, 0))
    };
    let outputs = query_heads.max(heads);
    let mut scanned = vec![
        by_time(0, query_heads, outputs)?,
        by_time(1, key_heads, heads)?,
        by_time(2, heads, heads)?,
    ];
    let (gated, corrects) = (rule.starts_with("gated"), rule.ends_with("delta"));
    for (position, _) in [(4, gated), (5, corrects)].into_iter().filter(|(_, used)| *used) {
        scanned.push(by_time(position, heads, heads)?);
    }
    let ([_, batch, _, depth], [_, _, _, width]) = (n.dims(scanned[1])?, n.dims(scanned[2])?);
    let scale = n.float("scale")?.filter(|&scale| scale != 0.0);
    let scale =
        n.make(scale.map_or(v(1) / v(&depth).convert(F32).sqrt(), |scale| v(f64::from(scale))))?;
    let past = n.optional_input(3);
    let state = n.make(
        past.map_or(zeros(F32, [batch, heads.into(), depth, width]), |past| v(past).convert(F32)),
    )?;
    let keeps_states = n.wants_output(2);

    let end = scan(n, &scanned, &[state], &|n, token, state| {
        let read = |vector: ValueId, state: Expr| (v(vector).insert_axis(-1) * state).sum([2]);
        let kept =
            n.make(if gated { v(token[3]).exp().insert_axis(-1) * state[0] } else { v(state[0]) })?;
        let update = if corrects {
            (v(token[2]) - read(token[1], v(kept))) * token[token.len() - 1]
        } else {
            v(token[2])
        };
        let next = n.make(v(token[1]).insert_axis(-1) * update.insert_axis(2) + kept)?;
        let output = n.make(read(token[0], repeated(n, next, 1, &outputs.into())) * scale)?;
        Ok(Round::new(
            vec![next],
            [output].into_iter().chain(keeps_states.then_some(next)).collect(),
        ))
    })?;
    let output = join_heads(n, v(end.rows[0]).move_axis(0, 2))?;
    let mut results = n.give_like_input([output])?;
    let element = n.element(past.unwrap_or(results[0]));
    for states in
        [v(end.state[0])].into_iter().chain(end.rows.get(1).map(|&all| v(all).move_axis(0, 1)))
    {
        results.push(n.make(states.convert(element))?);
    }
    Ok(results)
}
