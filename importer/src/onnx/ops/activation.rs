//! Activation functions.

use knok_run_ir::ValueId;

use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

pub fn relu(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    Ok(vec![n.b.relu(x)?])
}

pub fn gelu(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    let exact = n.choice("approximate", &["none", "tanh"])? == "none";
    Ok(vec![if exact { n.b.gelu(x)? } else { n.b.gelu_tanh(x)? }])
}

pub fn leaky_relu(n: &mut Node) -> Outputs {
    let (x, alpha) = (n.input(0)?, n.float_or("alpha", 0.01)?);
    let slope = n.b.scalar_like(x, alpha)?;
    sloped(n, x, slope)
}

pub fn prelu(n: &mut Node) -> Outputs {
    let (x, slope) = (n.input(0)?, n.input(1)?);
    sloped(n, x, slope)
}

fn sloped(n: &mut Node, x: ValueId, slope: ValueId) -> Outputs {
    let zero = n.b.scalar_like(x, 0.0)?;
    let (negative, scaled) = (n.b.less(x, zero)?, n.b.mul(x, slope)?);
    Ok(vec![n.b.select(negative, scaled, x)?])
}

pub fn hard_sigmoid(n: &mut Node) -> Outputs {
    let (x, alpha, beta) = (n.input(0)?, n.float_or("alpha", 0.2)?, n.float_or("beta", 0.5)?);
    Ok(vec![ramp(n, x, alpha, beta)?])
}

pub fn hard_swish(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    let gate = ramp(n, x, 1.0 / 6.0, 0.5)?;
    Ok(vec![n.b.mul(x, gate)?])
}

/// `alpha * x + beta`, held between zero and one.
fn ramp(n: &mut Node, x: ValueId, alpha: f64, beta: f64) -> Result<ValueId> {
    let [alpha, beta, one] = [alpha, beta, 1.0].map(|value| n.b.scalar_like(x, value));
    let line = n.b.mul(x, alpha?)?;
    let line = n.b.add(line, beta?)?;
    let line = n.b.relu(line)?;
    Ok(n.b.min(line, one?)?)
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

/// Outside training, dropout keeps every element.
pub fn dropout(n: &mut Node) -> Outputs {
    n.ignore("ratio");
    n.ignore("seed");
    let (x, _ratio) = (n.input(0)?, n.optional_input(1));
    if let Some(training) = n.optional_input(2)
        && n.exact("its training mode", training)?.as_bytes().contains(&1)
    {
        return Err(n.error("the training mode is not supported"));
    }
    let kept = if n.opset < 10 {
        n.b.scalar_like(x, 1.0)?
    } else {
        n.b.constant(knok_run_ir::Tensor::scalar(true))
    };
    Ok(vec![x, n.b.broadcast(kept, n.shape(x))?])
}
