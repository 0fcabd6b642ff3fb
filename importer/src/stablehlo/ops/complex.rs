//! The functions of complex numbers.

pub use knok_run_ir::expr::complex::{Parts as Complex, divide, multiply};
use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{GraphBuilder, Result};

use super::elementwise::operands;
use super::special;
use crate::stablehlo::item::Array;
use crate::stablehlo::node::{Node, Outputs, give};
use crate::trigonometry::{self, with_sign_of};

impl From<Complex> for Array {
    fn from(z: Complex) -> Self {
        Self { real: z.x, imaginary: Some(z.y) }
    }
}

impl Array {
    pub fn as_complex(self) -> Option<Complex> {
        Some(Complex { x: self.real, y: self.imaginary? })
    }
}

fn angle(z: Complex) -> Expr {
    trigonometry::atan2(z.y, z.x)
}

fn plus_one(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    Complex::new(b, v(z.x) + 1, z.y)
}

fn negated(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    Complex::new(b, -v(z.x), -v(z.y))
}

fn times_i(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    Complex::new(b, -v(z.y), z.x)
}

fn over_i(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    Complex::new(b, z.y, -v(z.x))
}

pub fn from_parts(n: &mut Node) -> Outputs {
    n.reals::<2>()?;
    let parts = operands(n, [false; 2])?;
    let shape = n.common_shape(&parts)?;
    give([Complex::new(
        n.b(),
        v(parts[0].real).broadcast(&shape),
        v(parts[1].real).broadcast(&shape),
    )?
    .into()])
}

pub fn real_part(n: &mut Node) -> Outputs {
    n.inputs().and_then(|[z]| n.give(z.real))
}

pub fn imaginary_part(n: &mut Node) -> Outputs {
    let [z] = n.inputs()?;
    n.give(z.imaginary.map_or_else(|| v(0).convert(n.element(z)).broadcast(n.shape(z)), v))
}

pub fn conjugate(b: &mut GraphBuilder, z: Array) -> Result<Array> {
    Ok(Array { imaginary: z.imaginary.map(|y| b.neg(y)).transpose()?, ..z })
}

pub fn conjugate_operand(n: &mut Node) -> Outputs {
    n.inputs().and_then(|[z]| give([conjugate(n.b(), z)?]))
}

fn reciprocal(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    let element = b.ty(z.x)?.element;
    let one = Complex::new(b, v(1).convert(element), v(0).convert(element))?;
    divide(b, one, z)
}

pub fn sign(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    let size = z.magnitude().with(|size| v(size).equal(0).select(1, size)).build(b)?;
    Complex::new(b, v(z.x) / size, v(z.y) / size)
}

/// `size * factor`, where a factor of zero outweighs an infinite size.
fn scaled(size: impl Into<Expr>, factor: Expr) -> Expr {
    let size = size.into();
    factor.with(move |factor| v(factor).equal(0).select(factor, size * factor))
}

pub fn exp(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    let size = b.exp(z.x)?;
    Complex::new(b, v(size) * v(z.y).cos(), scaled(size, v(z.y).sin()))
}

pub fn expm1(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    let x = v(z.x).expm1() * v(z.y).cos() - (v(z.y) / 2).sin().squared() * 2;
    Complex::new(b, x, scaled(v(z.x).exp(), v(z.y).sin()))
}

pub fn log(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    Complex::new(b, z.magnitude().log(), angle(z))
}

pub fn log1p(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    let far = plus_one(b, z).and_then(|sum| log(b, sum))?;
    let near = ((v(z.x) + 2) * z.x + v(z.y).squared()).log1p() / 2;
    Complex::new(b, v(z.x).abs().maximum(v(z.y).abs()).less(0.5).select(near, far.x), far.y)
}

pub fn logistic(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    let sum = negated(b, z).and_then(|z| exp(b, z)).and_then(|z| plus_one(b, z))?;
    reciprocal(b, sum)
}

pub fn power(b: &mut GraphBuilder, z: Complex, w: Complex) -> Result<Complex> {
    let plain =
        log(b, z).and_then(|logarithm| multiply(b, w, logarithm)).and_then(|z| exp(b, z))?;
    let is_zero = |z: Complex| v(z.x).equal(0) & v(z.y).equal(0);
    let vanishes = (is_zero(z) & v(w.x).greater(0)).build(b)?;
    let x = is_zero(w).select(1, v(vanishes).select(0, plain.x));
    Complex::new(b, x, (is_zero(w) | vanishes).select(0, plain.y))
}

pub fn sqrt(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    let large = (v(z.x).abs() / 2 + z.magnitude() / 2).sqrt().build(b)?;
    let is_tall = v(z.y).abs().equal(f64::INFINITY);
    let small = (is_tall | v(large).equal(0)).select(large, v(z.y).abs() / large / 2).build(b)?;
    let is_left = v(z.x).less(0).build(b)?;
    Complex::new(
        b,
        v(is_left).select(small, large),
        with_sign_of(v(is_left).select(large, small), z.y),
    )
}

pub fn rsqrt(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    sqrt(b, z).and_then(|root| reciprocal(b, root))
}

pub fn cbrt(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    let polar = Complex::new(b, z.magnitude().with(special::cbrt), angle(z) / 3)?;
    Complex::new(b, v(polar.x) * v(polar.y).cos(), scaled(polar.x, v(polar.y).sin()))
}

pub fn sinh(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    Complex::new(
        b,
        trigonometry::sinh(z.x) * v(z.y).cos(),
        scaled(trigonometry::cosh(z.x), v(z.y).sin()),
    )
}

pub fn cosh(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    Complex::new(
        b,
        trigonometry::cosh(z.x) * v(z.y).cos(),
        scaled(trigonometry::sinh(z.x), v(z.y).sin()),
    )
}

/// By the addition theorem, in which nothing overflows.
pub fn tanh(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    let Complex { x, y } = Complex::new(b, v(z.x).tanh(), trigonometry::tan(z.y))?;
    let divisor = ((v(x) * y).squared() + 1).build(b)?;
    Complex::new(
        b,
        (v(y).squared() + 1) * x / divisor,
        v(y) / trigonometry::cosh(z.x).squared() / divisor,
    )
}

/// `function(i z) / i`, which makes a trigonometric function of a hyperbolic one and the reverse.
fn turned(
    b: &mut GraphBuilder,
    z: Complex,
    function: fn(&mut GraphBuilder, Complex) -> Result<Complex>,
) -> Result<Complex> {
    times_i(b, z).and_then(|z| function(b, z)).and_then(|z| over_i(b, z))
}

pub fn sin(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    turned(b, z, sinh)
}

pub fn cos(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    times_i(b, z).and_then(|z| cosh(b, z))
}

pub fn tan(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    turned(b, z, tanh)
}

/// `sqrt(1 - z)` and `sqrt(1 + z)`, of which Kahan makes the inverse functions without cancellation.
fn roots(b: &mut GraphBuilder, z: Complex) -> Result<[Complex; 2]> {
    let (below, above) = (negated(b, z).and_then(|z| plus_one(b, z))?, plus_one(b, z)?);
    Ok([sqrt(b, below)?, sqrt(b, above)?])
}

pub fn asin(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    let [p, q] = roots(b, z)?;
    let x = (v(p.x) * q.x - v(p.y) * q.y).with(move |run| trigonometry::atan2(z.x, run));
    Complex::new(b, x, (v(p.x) * q.y - v(p.y) * q.x).with(trigonometry::asinh))
}

pub fn acos(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    let [p, q] = roots(b, z)?;
    Complex::new(
        b,
        trigonometry::atan2(p.x, q.x) * 2,
        (v(q.x) * p.y - v(q.y) * p.x).with(trigonometry::asinh),
    )
}

pub fn acosh(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    let w = acos(b, z)?;
    Complex::new(b, v(w.y).abs(), with_sign_of(v(w.x), z.y))
}

pub fn asinh(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    turned(b, z, asin)
}

pub fn atanh(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    let (above, below) = (log1p(b, z)?, negated(b, z).and_then(|z| log1p(b, z))?);
    Complex::new(b, (v(above.x) - below.x) / 2, (v(above.y) - below.y) / 2)
}

pub fn atan(b: &mut GraphBuilder, z: Complex) -> Result<Complex> {
    turned(b, z, atanh)
}

/// `log((x + i y) / sqrt(x^2 + y^2)) / i`.
pub fn atan2(b: &mut GraphBuilder, y: Complex, x: Complex) -> Result<Complex> {
    let (first, second) = (multiply(b, x, x)?, multiply(b, y, y)?);
    let radius = Complex::new(b, v(first.x) + second.x, v(first.y) + second.y)
        .and_then(|sum| sqrt(b, sum))?;
    let point = Complex::new(b, v(x.x) - y.y, v(x.y) + y.x)?;
    divide(b, point, radius).and_then(|unit| log(b, unit)).and_then(|z| over_i(b, z))
}
