//! Operators that make a tensor from nothing.

use knok_run_ir::{Dim, ElementType, Tensor, ValueId};

use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

pub fn constant(n: &mut Node) -> Outputs {
    let tensor = if let Some(tensor) = n.tensor("value")? {
        tensor
    } else if let Some(value) = n.float("value_float")? {
        Tensor::scalar(value)
    } else if let Some(value) = n.int("value_int")? {
        Tensor::scalar(value)
    } else if let Some(values) = n.floats("value_floats")? {
        Tensor::new([values.len()], values)?
    } else if let Some(values) = n.ints("value_ints")? {
        Tensor::new([values.len()], values)?
    } else {
        return Err(n.error("only dense numbers are supported"));
    };
    Ok(vec![n.b.constant(tensor)])
}

pub fn constant_of_shape(n: &mut Node) -> Outputs {
    let (shape, value) = (n.input(0)?, n.tensor("value")?);
    let shape = n.sizes("its shape", shape)?;
    let value = n.b.constant(value.unwrap_or_else(|| Tensor::scalar(0.0_f32)));
    let value = n.b.reshape(value, [0; 0])?;
    Ok(vec![n.b.broadcast(value, shape)?])
}

pub fn range(n: &mut Node) -> Outputs {
    let bounds = [n.input(0)?, n.input(1)?, n.input(2)?];
    if bounds.iter().any(|&bound| !n.ty(bound).count().is(1)) {
        return Err(n.error("the start, limit and step must be scalars"));
    }
    n.require_float_stash()?;
    let element = n.ty(bounds[0]).element;
    let count =
        if element.is_float() { float_count(n, bounds)? } else { integer_count(n, bounds)? };
    let (start, step) = (n.widened(bounds[0])?, n.widened(bounds[2])?);
    let positions = n.b.iota(element.accumulator(), count)?;
    let offsets = n.b.mul(positions, step)?;
    let values = n.b.add(offsets, start)?;
    Ok(vec![n.b.convert(values, element)?])
}

fn integer_count(n: &mut Node, [start, limit, step]: [ValueId; 3]) -> Result<Dim> {
    let distance = n.sizes("its limit", limit)?.remove(0) - n.sizes("its start", start)?.remove(0);
    match n.exact("its step", step)?.to_integers()[0] as i64 {
        0 => Err(n.error("the step is zero")),
        step => Ok((distance * step.signum()).ceil_div(step.saturating_abs()).maximum(0)),
    }
}

fn float_count(n: &mut Node, bounds: [ValueId; 3]) -> Result<Dim> {
    let element = n.ty(bounds[0]).element;
    let [start, limit, step] = bounds.map(|bound| n.exact("its length", bound));
    let [start, limit, step] = [start?, limit?, step?].map(|bound| bound.to_floats()[0]);
    let distance =
        if element == ElementType::F64 { limit - start } else { f64::from((limit - start) as f32) };
    match (distance / step).ceil() {
        count if count.is_finite() => Ok((count.max(0.0) as i64).into()),
        _ => Err(n.error("the range has no end")),
    }
}
