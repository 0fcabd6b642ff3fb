//! The trigonometric and hyperbolic functions that are no primitives, in forms that neither cancel
//! near zero nor overflow early.

use std::f64::consts::LN_2;

use knok_run_ir::ValueId;

use crate::formula::{Formula, v};

/// From here on, one is lost beside a number's square, and `exp(-x)` beside `exp(x)`.
const LARGE: f64 = 1e9;
const LARGE_EXPONENT: f64 = 20.0;

pub fn tan(x: ValueId) -> Formula {
    v(x).sin() / v(x).cos()
}

pub fn asin(x: ValueId) -> Formula {
    (v(x) / ((v(1) - x) * (v(1) + x)).sqrt()).atan()
}

pub fn acos(x: ValueId) -> Formula {
    ((v(1) - x) / (v(1) + x)).sqrt().atan() * 2
}

/// `exp(|x|) / 2`.
fn half_exp(x: ValueId) -> Formula {
    (v(x).abs() * 0.5).exp().with(|root| v(root) * 0.5 * root)
}

pub fn sinh(x: ValueId) -> Formula {
    let near = v(x).abs().expm1().with(|less| (v(less) / (v(less) + 1) + less) * 0.5);
    v(x).abs().greater(LARGE_EXPONENT).choose(half_exp(x), near) * v(x).sign()
}

pub fn cosh(x: ValueId) -> Formula {
    half_exp(x).with(|half| v(0.25) / half + half)
}

pub fn asinh(x: ValueId) -> Formula {
    let near = (v(x).abs() + v(x).squared() / ((v(x).squared() + 1).sqrt() + 1)).log1p();
    v(x).abs().greater(LARGE).choose(v(x).abs().log() + LN_2, near) * v(x).sign()
}

pub fn acosh(x: ValueId) -> Formula {
    let near = ((v(x) - 1).sqrt() * (v(x) + 1).sqrt() + (v(x) - 1)).log1p();
    v(x).greater(LARGE).choose(v(x).log() + LN_2, near)
}

pub fn atanh(x: ValueId) -> Formula {
    (v(x).log1p() - (-v(x)).log1p()) * 0.5
}
