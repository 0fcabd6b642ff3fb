//! `MoE` and `QMoE`. A loop runs over the experts that some token has chosen, each with only its own tokens.

use knok_run_ir::ElementType::{F32, U8};
use knok_run_ir::expr::{Expr, iota, v, zeros};
use knok_run_ir::{BinaryOp, Dim, Op, Reduction, ValueId, element_count};

use super::is_one;
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};
use crate::onnx::ops::iterate::{Round, scan};
use crate::onnx::ops::packed::unpacked;
use crate::onnx::ops::search::true_positions;

/// One linear layer of every expert.
struct Layer {
    /// `[experts, outputs, inputs]`, or the bytes of such codes.
    weights: ValueId,
    bias: Option<ValueId>,
    /// The bits of a code, and the scales and zero points as `[experts, outputs, blocks]`.
    quantisation: Option<(usize, [ValueId; 2])>,
}

impl Layer {
    fn float(n: &mut Node, position: usize) -> Result<Self> {
        Ok(Self {
            weights: n.input(position)?,
            bias: n.optional_input(position + 1),
            quantisation: None,
        })
    }

    /// The first or the second layer.
    fn quantised(n: &mut Node, number: usize) -> Result<Self> {
        let shared = n.positive("expert_weight_bits", Some(4))?;
        let bits = n.nonzero(&format!("fc{number}_expert_weight_bits"))?.unwrap_or(shared);
        n.ensure([2, 4, 8].contains(&bits), "only 2, 4 and 8 bits are supported")?;
        let (weights, scales) = (n.input(3 * number - 1)?, n.input(3 * number)?);
        let ([experts, outputs, _], blocks) = (n.dims(weights)?, n.shape(scales).get(2).cloned());
        let shape = [experts.clone(), outputs.clone(), blocks.unwrap_or(1.into())];
        let zeros = match n.optional_input(10 + number).filter(|&zeros| n.element(zeros) == U8) {
            Some(zeros) => {
                let (mut whole, wanted) =
                    (n.shape(zeros), n.shape(scales).pop().unwrap_or_default());
                whole.last_mut().into_iter().for_each(|last| *last = &*last * (8 / bits));
                unpacked(zeros, bits).reshape(whole).slice(-1, 0, wanted).reshape(&shape)
            }
            None => v(1_usize << (bits - 1)).broadcast(&shape),
        };
        let parameters =
            [n.make(v(scales).convert(F32).reshape(&shape))?, n.make(zeros.convert(F32))?];
        Ok(Self {
            weights,
            bias: n.optional_input(3 * number + 1),
            quantisation: Some((bits, parameters)),
        })
    }

    fn apply(&self, x: Expr, expert: ValueId) -> Expr {
        let own = |all: ValueId| v(all).gather(expert, 0);
        let product = match self.quantisation {
            Some((bits, [scales, zeros])) => Expr::node(
                Op::QuantisedMatMul { bits, rounds_data: false },
                [x, own(self.weights), own(scales), own(zeros)],
            ),
            // The tokens are few, so they are the ones to transpose.
            None => own(self.weights).convert(F32).matmul(x.t()).t(),
        };
        product.plus(self.bias.map(|bias| own(bias).convert(F32)))
    }
}

/// What comes between the two layers. It gets the first one's result and the second one's input width.
type Activation = Box<dyn Fn(ValueId, &Dim) -> Expr>;

fn activation(n: &mut Node) -> Result<Activation> {
    let kind = n.choice("activation_type", &["relu", "gelu", "silu", "swiglu", "identity"])?;
    let (alpha, beta) = (n.float_or("activation_alpha", 1.0)?, n.float_or("activation_beta", 0.0)?);
    let (limit, limits_result) =
        (n.float_or("swiglu_limit", f32::INFINITY)?, is_one(n, "swiglu_limit_after_activation")?);
    let is_interleaved = n.int("swiglu_fusion")? != Some(2);
    Ok(Box::new(move |x, width| match kind {
        "relu" => v(x).maximum(0),
        "gelu" => v(x).gelu_tanh(),
        "silu" => v(x).sigmoid() * x,
        "swiglu" => {
            let half = width.floor_div(2);
            let part = |place: usize| match is_interleaved {
                true => v(x).strided(1, place, &half, 2),
                false => v(x).slice(1, &half * place, &half),
            };
            let swish = |gate: Expr| gate.with(move |gate| (v(gate) * alpha).sigmoid() * gate);
            let gate = if limits_result {
                swish(part(0)).minimum(limit)
            } else {
                swish(part(0).minimum(limit))
            };
            gate * (part(1).maximum(-limit).minimum(limit) + beta)
        }
        _ => v(x),
    }))
}

/// `[tokens, experts]`: whether each is among the `k` best. Of equal ones the later wins.
fn chosen(n: &mut Node, scores: ValueId) -> Result<ValueId> {
    let ([_, experts], count) = (n.dims(scores)?, n.positive("k", Some(1))?);
    let best = v(&experts - 1) - v(scores).reversed(1).order(true, count);
    n.make(best.insert_axis(2).equal(iota(experts)).reduce(Reduction::Max, [1], false))
}

fn normalised(shares: Expr) -> Expr {
    shares.with(|shares| v(shares) / v(shares).reduce(Reduction::Sum, [1], true))
}

fn mixture(n: &mut Node, layers: [Layer; 2], is_chosen: ValueId, shares: Expr) -> Outputs {
    n.require_unset("use_sparse_mixer")?;
    let (input, activation, shares) = (n.input(0)?, activation(n)?, n.make(shares)?);
    let mut shape = n.shape(input);
    let hidden = shape.pop().unwrap_or_default();
    let x = n.make(v(input).convert(F32).reshape([element_count(&shape), hidden]))?;
    let (used, start) = (
        true_positions(n, v(is_chosen).reduce(Reduction::Max, [0], false))?,
        n.make(zeros(F32, n.shape(x)))?,
    );
    let end = scan(n, &[used], &[start], &|n, expert, sums| {
        let tokens = true_positions(n, v(is_chosen).gather(expert[0], 1))?;
        let inner = n.make(layers[0].apply(v(x).gather(tokens, 0), expert[0]))?;
        let results = layers[1].apply(activation(inner, &n.shape(inner)[1]), expert[0]);
        let weighted = results * v(shares).gather(expert[0], 1).gather(tokens, 0).insert_axis(1);
        Ok(Round::new(
            n.give(v(sums[0]).scatter(Some(BinaryOp::Add), tokens, weighted))?,
            Vec::new(),
        ))
    })?;
    n.give_like_input([v(end.state[0]).reshape(n.shape(input))])
}

fn router(n: &mut Node) -> Result<[ValueId; 2]> {
    let logits = n.input(1).and_then(|logits| n.make(v(logits).convert(F32)))?;
    Ok([logits, chosen(n, logits)?])
}

pub fn float(n: &mut Node) -> Outputs {
    let ([logits, is_chosen], layers) = (router(n)?, [Layer::float(n, 2)?, Layer::float(n, 4)?]);
    let shares = v(is_chosen).select(v(logits).softmax(1), 0);
    let shares = if is_one(n, "normalize_routing_weights")? { normalised(shares) } else { shares };
    mixture(n, layers, is_chosen, shares)
}

pub fn quantised(n: &mut Node) -> Outputs {
    n.choice("quant_type", &["int"])?;
    // The scales tell the block size, a CPU has one layout, and the level only allows less precision.
    ["block_size", "weights_prepacked", "accuracy_level", "fc3_expert_weight_bits"]
        .into_iter()
        .for_each(|name| n.ignore(name));
    let ([logits, is_chosen], layers) =
        (router(n)?, [Layer::quantised(n, 1)?, Layer::quantised(n, 2)?]);
    let normalises = is_one(n, "normalize_routing_weights")?;
    let shares =
        match n.optional_input(14).map(|given| v(is_chosen).select(v(given).convert(F32), 0)) {
            Some(given) if normalises => normalised(given),
            Some(given) => given,
            // Unlike `MoE`, this normalises whatever the attribute says.
            None => v(is_chosen).select(logits, f64::NEG_INFINITY).softmax(1),
        };
    mixture(n, layers, is_chosen, shares)
}
