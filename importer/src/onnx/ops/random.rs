//! Operators that draw random numbers.

use knok_run_ir::ElementType::{self, Bool, F32, I32};
use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{BinaryOp, Dim};

use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};
use crate::random;

/// A node without a seed gets one of its own.
fn key(n: &Node, seed: Option<f64>) -> u64 {
    seed.map_or(n.translation.nodes_translated as u64 | 1 << 63, f64::to_bits)
}

fn uniform(n: &Node, seed: Option<f64>, shape: &[Dim], element: ElementType) -> Expr {
    random::uniform(key(n, seed), n.translation.rounds.clone(), shape, element)
}

fn seed(n: &mut Node) -> Result<Option<f64>> {
    Ok(n.float("seed")?.map(f64::from))
}

/// The type of the result: that of the input if there is one, and else from the attributes.
fn wanted(n: &mut Node) -> Result<(ElementType, Vec<Dim>)> {
    let (element, shape) = match n.optional_input(0) {
        Some(like) => (n.element(like), n.shape(like)),
        None => {
            let shape = n.counts("shape")?;
            (F32, n.required("shape", shape)?.into_iter().map(Dim::from).collect())
        }
    };
    Ok((n.element_type("dtype")?.unwrap_or(element), shape))
}

pub fn random_uniform(n: &mut Node) -> Outputs {
    let ((element, shape), seed) = (wanted(n)?, seed(n)?);
    let (low, high) = (n.float_or("low", 0.0)?, n.float_or("high", 1.0)?);
    n.ensure(element.is_float(), "the result must be floats")?;
    let numbers = uniform(n, seed, &shape, element) * (high - low) + low;
    n.give(numbers.convert(element))
}

pub fn random_normal(n: &mut Node) -> Outputs {
    let ((element, shape), seed) = (wanted(n)?, seed(n)?);
    let (mean, scale) = (n.float_or("mean", 0.0)?, n.float_or("scale", 1.0)?);
    n.ensure(element.is_float(), "the result must be floats")?;
    let numbers = random::normal(key(n, seed), n.translation.rounds.clone(), &shape, element);
    n.give((numbers * scale + mean).convert(element))
}

pub fn bernoulli(n: &mut Node) -> Outputs {
    let (probabilities, (element, shape), seed) = (n.wide_input(0)?, wanted(n)?, seed(n)?);
    let numbers = uniform(n, seed, &shape, n.element(probabilities));
    n.give(numbers.less(probabilities).convert(element))
}

pub fn multinomial(n: &mut Node) -> Outputs {
    let (scores, count, seed) = (n.wide_input(0)?, n.positive("sample_size", Some(1))?, seed(n)?);
    let ([batch, _], element) = (n.dims(scores)?, n.element_type("dtype")?.unwrap_or(I32));
    let bounds = n.make(v(scores).softmax(1).cumulate(BinaryOp::Add, 1).insert_axis(1))?;
    let total = v(bounds).reduce(knok_run_ir::Reduction::Max, [2], true);
    let numbers = uniform(n, seed, &[batch, count.into(), 1.into()], n.element(scores)) * total;
    n.give(v(bounds).less_or_equal(numbers).convert(element).sum([2]))
}

pub fn dropout(n: &mut Node) -> Outputs {
    n.ignore("ratio");
    let (x, ratio, seed) = (n.input(0)?, n.optional_input(1), n.int("seed")?);
    let is_off = |n: &mut Node, flag| {
        n.translation.known.constant(n.b, flag).is_some_and(|flag| flag.as_bytes() == [0])
    };
    let Some(training) = n.optional_input(2).filter(|&flag| !is_off(n, flag)) else {
        let kept = v(1).convert(if n.opset < 10 { n.element(x) } else { Bool });
        return Ok(vec![x, n.make(kept.broadcast(n.shape(x)))?]);
    };
    let wide = n.element(x).accumulator();
    let ratio = n.make(
        v(training)
            .scalar()
            .select(ratio.map_or(v(0.5), |ratio| v(ratio).scalar()).convert(wide), 0),
    )?;
    let numbers = uniform(n, seed.map(|seed| seed as f64), &n.shape(x), wide);
    let kept = n.make(numbers.greater_or_equal(ratio))?;
    Ok([n.give_like_input([v(kept).select(v(x).convert(wide) / (v(1) - ratio), 0)])?, vec![kept]]
        .concat())
}
