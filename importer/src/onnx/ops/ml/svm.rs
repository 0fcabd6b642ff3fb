//! Support vector machines, as libsvm defines them.

use knok_run_ir::ElementType::{F32, I64};
use knok_run_ir::expr::{Expr, iota, v, zeros};
use knok_run_ir::{Limit, Reduction, Tensor, ValueId};

use super::linear::products;
use super::scores::{Labels, Transform, best};
use super::{floats, samples};
use crate::onnx::Result;
use crate::onnx::node::{Items, Node, Outputs};
use crate::onnx::ops::iterate::{Round, iterate, scan};

/// How many features one pass over the distances adds.
const FEATURES_IN_A_PASS: usize = 16;

/// libsvm's limit on the iterations of pairwise coupling, and its bound on a pair's probability.
const COUPLING_ROUNDS: usize = 100;
const LEAST_PROBABILITY: f64 = 1e-7;

/// The squared distance of each row of `x` from each row of `vectors`.
///
/// A GEMM would be faster, but cancels badly for features that are far from zero.
pub fn squared_distances(n: &mut Node, x: ValueId, vectors: ValueId) -> Result<ValueId> {
    let ([rows, features], [count, others]) = (n.dims(x)?, n.dims(vectors)?);
    n.b.assume(&features, &others, true)?;
    let width = features.as_usize().map_or(FEATURES_IN_A_PASS, |all| {
        all.div_ceil(all.div_ceil(FEATURES_IN_A_PASS).max(1)).max(1)
    });
    let passes = features.ceil_div(width);
    let [x, vectors] = [(x, &rows), (vectors, &count)].map(|(matrix, rows)| {
        n.make(v(matrix).t().padded(0, 0, &passes * width - &features, 0).reshape([
            &passes,
            &width.into(),
            rows,
        ]))
    });
    let (x, vectors) = (x?, vectors?);
    let start = n.make(zeros(n.element(x), [rows, count]))?;
    let end = scan(n, &[x, vectors], &[start], &|n, pass, sums| {
        let square =
            |at: usize| (v(pass[0]).pick(0, at).insert_axis(1) - v(pass[1]).pick(0, at)).squared();
        Ok(Round::new(n.give((0..width).fold(v(sums[0]), |sum, at| sum + square(at)))?, Vec::new()))
    })?;
    Ok(end.state[0])
}

/// The kernel function of each sample and each of `count` support vectors. With none it is not used.
fn kernel(n: &mut Node, x: ValueId, count: usize) -> Result<Expr> {
    let (kind, vectors) = (
        n.choice("kernel_type", &["LINEAR", "POLY", "RBF", "SIGMOID"])?,
        floats(n, "support_vectors")?,
    );
    let given = floats(n, "kernel_params")?.to_floats();
    let [gamma, offset, degree] = [0, 1, 2].map(|place| given.get(place).copied().unwrap_or(0.0));
    Ok(match kind {
        "RBF" if count > 0 => {
            let shape = [count, vectors.len() / count];
            let vectors = n.make(v(vectors).reshape(shape))?;
            (v(squared_distances(n, x, vectors)?) * -gamma).exp()
        }
        "POLY" => (products(n, x, vectors, count) * gamma + offset).pow(degree),
        "SIGMOID" => (products(n, x, vectors, count) * gamma + offset).tanh(),
        _ => products(n, x, vectors, count),
    })
}

pub fn regressor(n: &mut Node) -> Outputs {
    // ONNX Runtime reads it, and never uses it.
    Transform::read(n)?;
    let (x, count) = (samples(n, 0, F32)?, n.nonzero("n_supports")?.unwrap_or(0));
    let (kernel, coefficients, bias) =
        (kernel(n, x, count)?, floats(n, "coefficients")?, floats(n, "rho")?);
    let terms = if count == 0 { x } else { n.make(kernel)? };
    let values = products(n, terms, coefficients, 1) + v(bias).pick(0, 0);
    let is_one_class = n.flag("one_class", false)?;
    n.give(if is_one_class { values.greater(0).select(1, -1) } else { values })
}

/// Each pair of classes, the lesser first.
fn pairs(classes: usize) -> Vec<(usize, usize)> {
    (0..classes).flat_map(|first| (first + 1..classes).map(move |second| (first, second))).collect()
}

/// For each support vector, its coefficient in the decision of each pair.
fn pair_coefficients(n: &Node, coefficients: &[f64], sizes: &[usize]) -> Result<Tensor> {
    let (pairs, count) = (pairs(sizes.len()), sizes.iter().sum::<usize>());
    n.ensure(coefficients.len() >= count * (sizes.len() - 1), "it has too few coefficients")?;
    let classes =
        sizes.iter().enumerate().flat_map(|(class, &size)| std::iter::repeat_n(class, size));
    let entries = classes.enumerate().flat_map(|(vector, class)| {
        pairs.iter().map(move |&(first, second)| match class {
            _ if class == first => coefficients[(second - 1) * count + vector],
            _ if class == second => coefficients[first * count + vector],
            _ => 0.0,
        })
    });
    Ok(Tensor::from_floats(F32, &[count, pairs.len()], entries)?)
}

/// `[samples, i, j]`: the value of `wins` for the pair in which class `i` meets class `j`, as seen from `i`.
fn by_opponent(wins: ValueId, classes: usize) -> Result<Expr> {
    let mut places = vec![0_i64; classes * classes];
    for (place, (first, second)) in pairs(classes).into_iter().enumerate() {
        (places[first * classes + second], places[second * classes + first]) =
            (place as i64, place as i64);
    }
    let (own, other) = (move || iota(classes).insert_axis(1), move || iota(classes));
    let values = v(wins).gather(Tensor::new([classes, classes], places)?, 1);
    Ok(values.with(move |value| {
        own().equal(other()).select(0, own().less(other()).select(value, v(1) - value))
    }))
}

/// The probabilities of the classes from those of their pairs, by the iteration of Wu, Lin and Weng.
fn coupled(n: &mut Node, pairwise: Expr, classes: usize) -> Result<ValueId> {
    let r = n.make(pairwise)?;
    let diagonal = n.make(v(r).squared().sum([1]))?;
    let is_diagonal = iota(classes).insert_axis(1).equal(iota(classes));
    let q = n.make(is_diagonal.select(v(diagonal).insert_axis(1), -(v(r) * v(r).t())))?;
    let (limit, steps) = (n.make(COUPLING_ROUNDS)?, n.make(iota(classes))?);
    let (uniform, start) =
        (n.make(v(1.0 / classes as f64).broadcast(n.shape(diagonal)))?, n.make(true)?);
    let end = iterate(n, Some(limit), Some(start), &[uniform], &|n, _, state| {
        let qp = n.make((v(q) * v(state[0]).insert_axis(1)).sum([2]))?;
        let pqp = n.make((v(qp) * state[0]).reduce(Reduction::Sum, [1], true))?;
        let error = (v(qp) - pqp).abs().reduce(Reduction::Max, [1], true);
        let is_open = n.make(error.greater_or_equal(0.005 / classes as f64))?;
        let sweep = scan(n, &[steps], &[state[0], qp, pqp], &|n, step, state| {
            let (class, p, qp, pqp) = (step[0], state[0], state[1], state[2]);
            let own = |x: ValueId| v(x).gather(class, 1).insert_axis(1);
            let change = n.make((v(pqp) - own(qp)) / own(diagonal))?;
            let next = [
                v(p) + v(steps).equal(class).select(change, 0),
                v(qp) + v(q).gather(class, 1) * change,
                (v(pqp) + (own(diagonal) * change + own(qp) * 2) * change) / (v(change) + 1),
            ];
            Ok(Round::new(
                next.into_iter().map(|x| n.make(x / (v(change) + 1))).collect::<Outputs>()?,
                Vec::new(),
            ))
        })?;
        let proceed = n.make(v(is_open).reduce(Reduction::Max, [0, 1], false))?;
        Ok(Round {
            state: n.give(v(is_open).select(sweep.state[0], state[0]))?,
            rows: Vec::new(),
            proceed: Some(proceed),
        })
    })?;
    Ok(end.state[0])
}

pub fn classifier(n: &mut Node) -> Items {
    let (x, labels, transform) =
        (samples(n, 0, F32)?, Labels::read(n, "classlabels_ints")?, Transform::read(n)?);
    let (sizes, classes) = (n.counts("vectors_per_class")?.unwrap_or_default(), labels.count());
    let (coefficients, bias) = (floats(n, "coefficients")?, floats(n, "rho")?);
    let (slopes, offsets) = (floats(n, "prob_a")?, floats(n, "prob_b")?);
    let count = sizes.iter().fold(0, |sum: usize, &size| sum.saturating_add(size));
    let size = count.max(2).saturating_mul(classes * classes / 2);
    n.ensure(
        size <= Limit::FoldedElements.get(),
        &format!("its pairs of classes are past {}", Limit::FoldedElements),
    )?;
    let kernel = kernel(n, x, count)?;
    if count == 0 {
        let scores = n.make(products(n, x, coefficients, classes) + v(bias).pick(0, 0))?;
        return labels.give(n, best(scores), transform.of_targets(v(scores), classes));
    }
    n.ensure(
        sizes.len() == classes && classes > 1,
        "it needs vectors_per_class for each of two or more classes",
    )?;
    let coefficients = pair_coefficients(n, &coefficients.to_floats(), &sizes)?;
    let pairs = coefficients.shape()[1];
    let decisions = n.make(kernel.matmul(coefficients) + v(bias).slice(0, 0, pairs))?;
    let wins = n.make(v(decisions).greater(0).convert(I64))?;
    let scores = if !slopes.is_empty() {
        let wins = (-(v(decisions) * slopes + offsets)).sigmoid();
        let wins = n.make(wins.maximum(LEAST_PROBABILITY).minimum(1.0 - LEAST_PROBABILITY))?;
        transform.apply(v(coupled(n, by_opponent(wins, classes)?, classes)?))
    } else if classes == 2 {
        transform.of_one_score(decisions, transform != Transform::None)
    } else {
        transform.apply(v(decisions))
    };
    labels.give(n, best(by_opponent(wins, classes)?.sum([2])), scores)
}
