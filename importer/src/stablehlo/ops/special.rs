//! Functions of real numbers that are no primitives. Each formula serves `f32` and `f64`.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, TAU};

use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{ElementType, ValueId};

const INFINITY: f64 = f64::INFINITY;

/// `B(2), B(4), ..`
const BERNOULLI: [f64; 10] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
    43867.0 / 798.0,
    -174611.0 / 330.0,
];

/// Asymptotic series are used from here on. Recurrences bring smaller arguments up to it.
const FAR: i32 = 8;

/// A formula that depends on whether `x` is an `f64`.
fn by_precision(x: ValueId, formula: impl FnOnce(bool) -> Expr + 'static) -> Expr {
    Expr::of(move |b| formula(b.ty(x)?.element == ElementType::F64).build(b))
}

/// The lowest coefficient comes first.
fn polynomial(x: Expr, coefficients: Vec<f64>) -> Expr {
    x.with(move |x| {
        coefficients.into_iter().rev().map(v).reduce(|sum, next| sum * x + next).unwrap_or(v(0))
    })
}

/// The sum of `weight(2k) * B(2k) / z^(2k - 2)`, to the precision of `z`.
fn bernoulli_series(z: ValueId, weight: fn(f64) -> f64) -> Expr {
    by_precision(z, move |is_double| {
        let terms = BERNOULLI.iter().zip(1..).take(if is_double { 9 } else { 3 });
        polynomial(
            v(1) / v(z).squared(),
            terms.map(|(b, k)| b * weight(f64::from(2 * k))).collect(),
        )
    })
}

pub fn round_away(x: ValueId) -> Expr {
    let rounded = v(x)
        .abs()
        .floor()
        .with(move |whole| (v(x).abs() - whole).less(0.5).select(whole, v(whole) + 1));
    rounded * v(x).sign()
}

pub fn cbrt(x: ValueId) -> Expr {
    // One of Newton's steps takes away the logarithm's error.
    let root = (v(x).abs().log() / 3).exp().with(move |y| v(y) + (v(x).abs() / y / y - y) / 3);
    (v(x).equal(0) | v(x).abs().equal(INFINITY)).select(x, root * v(x).sign())
}

/// `x` less its nearest integer, times pi.
fn half_turns(x: ValueId) -> Expr {
    (v(x) - v(x).round()) * PI
}

/// `x` or `1 - x`, whichever is at least a half.
fn reflected(x: ValueId) -> Expr {
    v(x).less(0.5).select(v(1) - x, x)
}

pub fn lgamma(x: ValueId) -> Expr {
    let of_positive = reflected(x).with(|x| {
        let steps = (1..FAR).fold(v(x), |product, step| product * (v(x) + step));
        let stirling = v(x).less(FAR).select(v(x) + FAR, x).with(|z| {
            let series = bernoulli_series(z, |order| 1.0 / (order * (order - 1.0))) / z;
            (v(z) - 0.5) * (v(z).log() - 1) + (0.5 * TAU.ln() - 0.5) + series
        });
        let value = stirling - v(x).less(FAR).select(steps, 1).log();
        (v(x).equal(1) | v(x).equal(2)).select(0, value)
    });
    let value = of_positive.with(move |value| {
        v(x).less(0.5).select(v(PI.ln()) - half_turns(x).sin().abs().log() - value, value)
    });
    v(x).abs().equal(INFINITY).select(INFINITY, value)
}

pub fn digamma(x: ValueId) -> Expr {
    let of_positive = reflected(x).with(|x| {
        let steps = (0..FAR).rev().fold(v(0), |sum, step| sum + v(1) / (v(x) + step));
        let far = (v(x) + FAR)
            .with(|z| v(z).log() - v(0.5) / z - bernoulli_series(z, f64::recip) / z / z);
        far - steps
    });
    let cotangent = half_turns(x).with(|angle| v(angle).cos() / v(angle).sin());
    let value = of_positive - v(x).less(0.5).select(cotangent * PI, 0);
    (v(x).less_or_equal(0) & v(x).floor().equal(x)).select(f64::NAN, value)
}

/// Hurwitz's function, the sum of `(q + k)^-x`, by Euler and Maclaurin's formula.
pub fn zeta(x: ValueId, q: ValueId) -> Expr {
    const TERMS: i32 = 12;
    let first = (0..TERMS).rev().fold(v(0), |sum, step| sum + (v(q) + step).pow(-v(x)));
    let rest = (v(q) + TERMS).with(move |z| {
        let factorial = |order: i32| (1..=order).map(f64::from).product::<f64>();
        let series = BERNOULLI.iter().zip(1..11).rev().fold(v(0), |sum, (b, k)| {
            sum * ((v(x) + (2 * k - 1)) * (v(x) + 2 * k) / z / z) + b / factorial(2 * k)
        });
        let sum = v(z) / (v(x) - 1) + 0.5 + series * x / z;
        v(z).pow(-v(x)).with(move |power| v(power).equal(0).select(0, sum * power))
    });
    let is_whole = |x: Expr| x.with(|x| v(x).floor().equal(x));
    let pole = is_whole(v(x) / 2).select(v(x).abs() * INFINITY, f64::NAN);
    let value = (v(q).less_or_equal(0) & is_whole(v(q))).select(pole, first + rest);
    let has_none = v(x).less(1) | (v(q).less_or_equal(0) & !is_whole(v(x)));
    v(x).equal(1).select(INFINITY, has_none.select(f64::NAN, value))
}

pub fn polygamma(order: ValueId, x: ValueId) -> Expr {
    let value = (v(order) + 1)
        .with(move |next| ((v(order) % 2) * 2 - 1) * lgamma(next).exp() * zeta(next, x));
    let has_none = v(order).less(0) | v(order).floor().not_equal(order);
    has_none.select(f64::NAN, v(order).equal(0).select(digamma(x), value))
}

/// Winitzki's estimate, which is within 2e-3, and then Halley's steps.
pub fn erf_inv(x: ValueId) -> Expr {
    const SHAPE: f64 = 0.147;
    let size = move || v(x).abs();
    let logarithm =
        size().less(0.5).select((-v(x).squared()).log1p(), ((v(1) - x) * (v(1) + x)).log());
    let estimate = logarithm.with(move |logarithm| {
        (v(logarithm) * 0.5 + 2.0 / (PI * SHAPE)).with(move |middle| {
            let square = (v(middle).squared() - v(logarithm) / SHAPE).sqrt() - middle;
            size().less(0.1).select(size() / FRAC_2_SQRT_PI, square.sqrt())
        })
    });
    let improve = move |y: ValueId| {
        let excess = size().less(0.5).select(v(y).erf() - size(), v(1) - size() - v(y).erfc());
        (excess * v(y).squared().exp() / FRAC_2_SQRT_PI)
            .with(move |step| v(y) - v(step) / (v(step) * y + 1))
    };
    let root = by_precision(x, move |is_double| {
        (0..2 + i32::from(is_double)).fold(estimate, |y, _| y.with(improve))
    });
    size().equal(1).select(INFINITY, root) * v(x).sign()
}

/// `exp(-|x|) * I1(x)`, by its power series near zero and its asymptotic one beyond.
pub fn bessel_i1e(x: ValueId) -> Expr {
    by_precision(x, move |is_double| {
        let (limit, near_terms, far_terms) = if is_double { (20, 36, 26) } else { (9, 17, 9) };
        let near = (v(x).squared() / 4).with(move |quarter| {
            (1..=near_terms).rev().fold(v(1), |sum, k| sum * (v(quarter) / (k * (k + 1))) + 1)
        });
        let ratio = |k: i32| f64::from((2 * k - 1).pow(2) - 4) / f64::from(8 * k);
        let coefficients = (0..far_terms).map(|last| (1..=last).map(ratio).product()).collect();
        let far = polynomial(v(1) / v(x).abs(), coefficients) / (v(x).abs().sqrt() * TAU.sqrt());
        v(x).abs().less(limit).select(near * (-v(x).abs()).exp() * (v(x) / 2), far * v(x).sign())
    })
}
