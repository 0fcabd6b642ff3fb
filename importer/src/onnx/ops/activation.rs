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

pub fn prelu(n: &mut Node) -> Outputs {
    let (x, slope) = (n.input(0)?, n.input(1)?);
    n.give(sloped(x, slope))
}

pub fn sloped(x: ValueId, slope: impl Into<Expr>) -> Expr {
    v(x).less(0).select(v(x) * slope, x)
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

fn exponential(x: ValueId, alpha: f64) -> Expr {
    v(x).less(0).select(v(x).expm1() * alpha, x)
}

/// The activation of the operator's own name.
pub fn by_name(n: &mut Node) -> Outputs {
    let second = if n.proto.op_type == "Selu" { "gamma" } else { "beta" };
    let given =
        [n.float("alpha")?.or((n.proto.op_type == "Affine").then_some(1.0)), n.float(second)?];
    let activation = Activation::named(n, &n.proto.op_type, |place| given[place])?;
    of_floats(n, |x| activation.of(v(x)))
}

pub fn celu(n: &mut Node) -> Outputs {
    let alpha = n.float_or("alpha", 1.0)?;
    of_floats(n, |x| v(x).maximum(0) + ((v(x) / alpha).expm1() * alpha).minimum(0))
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

type Function = fn(ValueId, f64, f64) -> Expr;

/// Name, defaults of the parameters that it takes, and function. A parameter has no default where ONNX
/// Runtime's would make the function a constant.
#[rustfmt::skip]
const NAMED: &[(&str, &[Option<f32>], Function)] = &[
    ("Affine", &[None, Some(0.0)], |x, alpha, beta| v(x) * alpha + beta),
    ("Clip", &[None, None], |x, low, high| v(x).maximum(low).minimum(high)),
    ("Elu", &[Some(1.0)], |x, alpha, _| exponential(x, alpha)),
    ("HardSigmoid", &[Some(0.2), Some(0.5)], ramp),
    ("HardSwish", &[], |x, _, _| v(x) * ramp(x, 1.0 / 6.0, 0.5)),
    ("LeakyRelu", &[Some(0.01)], |x, alpha, _| sloped(x, alpha)),
    ("ParametricSoftplus", &[None, None], |x, alpha, beta| (v(x) * beta).with(softplus) * alpha),
    ("Relu", &[], |x, _, _| v(x).maximum(0)),
    ("ScaledTanh", &[None, None], |x, alpha, beta| (v(x) * beta).tanh() * alpha),
    ("Selu", &[Some(1.673_263_2), Some(1.050_701)], |x, alpha, gamma| exponential(x, alpha) * gamma),
    ("Sigmoid", &[], |x, _, _| v(x).sigmoid()),
    ("Softplus", &[], |x, _, _| softplus(x)),
    ("Softsign", &[], |x, _, _| softsign(x)),
    ("Tanh", &[], |x, _, _| v(x).tanh()),
    ("ThresholdedRelu", &[Some(1.0)], |x, alpha, _| v(x).greater(alpha).select(x, 0)),
];

/// An activation that an attribute names.
#[derive(Clone, Copy)]
pub struct Activation {
    function: Function,
    parameters: [f64; 2],
}

impl Activation {
    /// `given` is asked for each parameter that it takes, the first or the second.
    pub fn named(
        n: &Node,
        name: &str,
        mut given: impl FnMut(usize) -> Option<f32>,
    ) -> Result<Self> {
        let row = NAMED.iter().find(|row| row.0.eq_ignore_ascii_case(name));
        let (_, defaults, function) =
            row.ok_or_else(|| n.error(format!("there is no activation {name:?}")))?;
        let mut parameters = [0.0; 2];
        for (place, &default) in defaults.iter().enumerate() {
            let missing = || {
                n.error(format!(
                    "{name:?} needs a value in \"activation_{}\"",
                    ["alpha", "beta"][place]
                ))
            };
            parameters[place] = given(place).or(default).ok_or_else(missing)?.into();
        }
        Ok(Self { function: *function, parameters })
    }

    pub fn of(self, x: Expr) -> Expr {
        x.with(move |x| (self.function)(x, self.parameters[0], self.parameters[1]))
    }
}
