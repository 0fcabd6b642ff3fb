//! The trigonometric and hyperbolic functions that are no primitives, in forms that neither cancel
//! near zero nor overflow early.

use std::f64::consts::{FRAC_PI_4, LN_2, PI};

use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{ElementType, ValueId};

/// From here on, one is lost beside a number's square, and `exp(-x)` beside `exp(x)`.
const LARGE: f64 = 1e9;
const LARGE_EXPONENT: f64 = 20.0;

pub fn tan(x: ValueId) -> Expr {
    v(x).sin() / v(x).cos()
}

pub fn asin(x: ValueId) -> Expr {
    (v(x) / ((v(1) - x) * (v(1) + x)).sqrt()).atan()
}

pub fn acos(x: ValueId) -> Expr {
    ((v(1) - x) / (v(1) + x)).sqrt().atan() * 2
}

/// Whether the sign bit of an `f32` or `f64` is set.
fn is_negative(x: ValueId) -> Expr {
    Expr::of(move |b| {
        let is_double = b.ty(x)?.element == ElementType::F64;
        v(x).bitcast(if is_double { ElementType::I64 } else { ElementType::I32 }).less(0).build(b)
    })
}

/// `size`, which is not negative, with the sign bit of `x`.
pub fn with_sign_of(size: Expr, x: ValueId) -> Expr {
    size.with(move |size| is_negative(x).select(-v(size), size))
}

pub fn atan2(y: ValueId, x: ValueId) -> Expr {
    // Two zeros and two infinities have no quotient.
    let tie = v(y).equal(0).select(v(y).abs(), FRAC_PI_4);
    let angle = v(y).abs().equal(v(x).abs()).select(tie, (v(y) / x).abs().atan());
    with_sign_of(angle.with(move |angle| is_negative(x).select(v(PI) - angle, angle)), y)
}

/// `exp(|x|) / 2`.
fn half_exp(x: ValueId) -> Expr {
    (v(x).abs() * 0.5).exp().with(|root| v(root) * 0.5 * root)
}

pub fn sinh(x: ValueId) -> Expr {
    let near = v(x).abs().expm1().with(|less| (v(less) / (v(less) + 1) + less) * 0.5);
    v(x).abs().greater(LARGE_EXPONENT).select(half_exp(x), near) * v(x).sign()
}

pub fn cosh(x: ValueId) -> Expr {
    half_exp(x).with(|half| v(0.25) / half + half)
}

pub fn asinh(x: ValueId) -> Expr {
    let near = (v(x).abs() + v(x).squared() / ((v(x).squared() + 1).sqrt() + 1)).log1p();
    v(x).abs().greater(LARGE).select(v(x).abs().log() + LN_2, near) * v(x).sign()
}

pub fn acosh(x: ValueId) -> Expr {
    let near = ((v(x) - 1).sqrt() * (v(x) + 1).sqrt() + (v(x) - 1)).log1p();
    v(x).greater(LARGE).select(v(x).log() + LN_2, near)
}

pub fn atanh(x: ValueId) -> Expr {
    (v(x).log1p() - (-v(x)).log1p()) * 0.5
}
