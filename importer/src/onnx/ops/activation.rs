//! Activation functions.

use knok_run_ir::ValueId;
use knok_run_ir::expr::{Expr, v};

use super::elementwise::of_floats;
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

pub fn relu(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    Ok(vec![n.b.relu(x)?])
}

fn gelu_form(n: &mut Node) -> Result<fn(Expr) -> Expr> {
    let exact = n.choice("approximate", &["none", "tanh"])? == "none";
    Ok(if exact { Expr::gelu } else { Expr::gelu_tanh })
}

pub fn gelu(n: &mut Node) -> Outputs {
    let (x, gelu) = (n.input(0)?, gelu_form(n)?);
    n.give(gelu(v(x)))
}

pub fn leaky_relu(n: &mut Node) -> Outputs {
    let alpha = n.float_or("alpha", 0.01)?;
    of_floats(n, |x| sloped(x, alpha))
}

pub fn prelu(n: &mut Node) -> Outputs {
    let (x, slope) = (n.input(0)?, n.input(1)?);
    n.give(sloped(x, slope))
}

pub fn sloped(x: ValueId, slope: impl Into<Expr>) -> Expr {
    v(x).less(0).select(v(x) * slope, x)
}

pub fn hard_sigmoid(n: &mut Node) -> Outputs {
    let (alpha, beta) = (n.float_or("alpha", 0.2)?, n.float_or("beta", 0.5)?);
    of_floats(n, |x| ramp(x, alpha, beta))
}

pub fn hard_swish(n: &mut Node) -> Outputs {
    of_floats(n, |x| v(x) * ramp(x, 1.0 / 6.0, 0.5))
}

pub fn ramp(x: ValueId, alpha: f64, beta: f64) -> Expr {
    (v(x) * alpha + beta).maximum(0).minimum(1)
}

pub fn clip_by_attributes(n: &mut Node) -> Outputs {
    let (x, low, high) = (n.input(0)?, n.float_or("min", f32::MIN)?, n.float_or("max", f32::MAX)?);
    let (low, high) = (n.b.scalar_like(x, low)?, n.b.scalar_like(x, high)?);
    clamp(n, x, Some(low), Some(high))
}

pub fn clip(n: &mut Node) -> Outputs {
    let (x, low, high) = (n.input(0)?, n.optional_input(1), n.optional_input(2));
    clamp(n, x, low, high)
}

fn clamp(n: &mut Node, mut x: ValueId, low: Option<ValueId>, high: Option<ValueId>) -> Outputs {
    if let Some(low) = low {
        let low = n.b.reshape(low, [0; 0])?;
        x = n.b.max(x, low)?;
    }
    if let Some(high) = high {
        let high = n.b.reshape(high, [0; 0])?;
        x = n.b.min(x, high)?;
    }
    Ok(vec![x])
}

pub fn elu(n: &mut Node) -> Outputs {
    let alpha = n.float_or("alpha", 1.0)?;
    of_floats(n, |x| v(x).less(0).select(v(x).expm1() * alpha, x))
}

pub fn selu(n: &mut Node) -> Outputs {
    let (alpha, gamma) = (n.float_or("alpha", 1.673_263_2)?, n.float_or("gamma", 1.050_701)?);
    of_floats(n, |x| v(x).less(0).select(v(x).expm1() * alpha, x) * gamma)
}

pub fn celu(n: &mut Node) -> Outputs {
    let alpha = n.float_or("alpha", 1.0)?;
    of_floats(n, |x| v(x).maximum(0) + ((v(x) / alpha).expm1() * alpha).minimum(0))
}

pub fn thresholded_relu(n: &mut Node) -> Outputs {
    let alpha = n.float_or("alpha", 1.0)?;
    of_floats(n, |x| v(x).greater(alpha).select(x, 0))
}

pub fn shrink(n: &mut Node) -> Outputs {
    let (bias, bound) = (n.float_or("bias", 0.0)?, n.float_or("lambd", 0.5)?);
    of_floats(n, |x| {
        v(x).less(-bound).select(v(x) + bias, v(x).greater(bound).select(v(x) - bias, 0))
    })
}

pub fn softplus(x: ValueId) -> Expr {
    v(x).maximum(0) + (-v(x).abs()).exp().log1p()
}

pub fn softsign(x: ValueId) -> Expr {
    v(x) / (v(x).abs() + 1)
}

pub fn mish(x: ValueId) -> Expr {
    softplus(x).tanh() * x
}

pub fn swish(n: &mut Node, default_alpha: f32) -> Outputs {
    let alpha = n.float_or("alpha", default_alpha)?;
    of_floats(n, |x| (v(x) * alpha).sigmoid() * x)
}

pub fn swiglu(n: &mut Node) -> Outputs {
    let (alpha, value) = (n.float_or("alpha", 1.0)?, n.wide_input(1)?);
    of_floats(n, |x| (v(x) * alpha).sigmoid() * x * value)
}

pub fn geglu(n: &mut Node) -> Outputs {
    let (gelu, value) = (gelu_form(n)?, n.wide_input(1)?);
    of_floats(n, |x| gelu(v(x)) * value)
}

/// `gelu` of the sum of the input and an optional bias.
pub fn biased(n: &mut Node, gelu: fn(Expr) -> Expr) -> Outputs {
    let bias = n.optional_wide_input(1)?;
    of_floats(n, |x| gelu(v(x).plus(bias)))
}
