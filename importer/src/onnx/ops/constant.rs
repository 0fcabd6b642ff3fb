//! Operators that make a tensor from nothing.

use knok_run_ir::ElementType::{F64, I64};
use knok_run_ir::expr::{Expr, iota, v};
use knok_run_ir::{Dim, Tensor, ValueId};

use crate::onnx::Result;
use crate::onnx::item::Item;
use crate::onnx::node::{Items, Node, Outputs};

pub fn constant(n: &mut Node) -> Items {
    let (one, several) = (n.optional_text("value_string")?, n.texts("value_strings")?);
    let ids = match (n.string_tensor("value")?, one) {
        (Some(ids), _) => ids,
        (_, Some(text)) => n.id(&text)?,
        _ if !several.is_empty() => n.ids(&[several.len()], &several)?,
        _ => return Ok(vec![Item::Tensor(numbers(n)?)]),
    };
    Ok(vec![Item::Strings(n.b.constant(ids))])
}

fn numbers(n: &mut Node) -> Result<ValueId> {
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
    } else if let Some(tensor) = n.sparse_tensor("sparse_value")? {
        tensor
    } else {
        return Err(n.error("it has no value"));
    };
    Ok(n.b.constant(tensor))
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
    let [start, step] =
        [bounds[0], bounds[2]].map(|x| n.make(v(x).scalar().convert(element.accumulator())));
    let (start, step) = (start?, step?);
    let positions = n.b.iota(element.accumulator(), count)?;
    let offsets = n.b.mul(positions, step)?;
    let values = n.b.add(offsets, start)?;
    Ok(vec![n.b.convert(values, element)?])
}

fn integer_count(n: &mut Node, [start, limit, step]: [ValueId; 3]) -> Result<Dim> {
    let distance = n.make(v(limit).convert(I64) - v(start).convert(I64))?;
    let fact = n.fact(step);
    if fact.is_none() {
        let (step, direction) = (v(step).convert(I64).abs(), v(step).convert(I64).sign());
        let covered = n.make((v(distance) * direction).maximum(0))?;
        // Adding the step before the division could overflow.
        let count = (v(covered) - 1).maximum(0) / step + v(covered).sign();
        return n.size("its length", count);
    }
    let step = n.exact_int("its step", step)?;
    n.ensure(step != 0, "the step is zero")?;
    let covered = n.size("its length", (v(distance) * Dim::from(step.signum())).maximum(0))?;
    Ok(covered.ceil_div(step.saturating_abs()))
}

fn float_count(n: &mut Node, [start, limit, step]: [ValueId; 3]) -> Result<Dim> {
    let wide = n.element(start).accumulator();
    // Some devices lack `f64`, and the usual steps divide exactly without it.
    let is_exact = |step: f64| step.abs().log2().fract() == 0.0;
    let divided = if n.b.graph().splat(step).is_some_and(is_exact) { wide } else { F64 };
    let distance = (v(limit).convert(wide) - v(start).convert(wide)).convert(divided);
    n.size("its length", (distance / v(step).convert(divided)).ceil().maximum(0))
}

pub fn eye_like(n: &mut Node) -> Outputs {
    let (x, element, shift) = (n.input(0)?, n.element_type("dtype")?, n.int("k")?.unwrap_or(0));
    let [rows, columns] = n.dims(x)?;
    n.give(
        diagonals(rows, columns).equal(Dim::from(shift)).convert(element.unwrap_or(n.element(x))),
    )
}

/// For each element of a matrix, how far it is above the main diagonal.
pub fn diagonals(rows: impl Into<Dim>, columns: impl Into<Dim>) -> Expr {
    iota(columns) - iota(rows).insert_axis(1)
}

pub fn one_hot(n: &mut Node) -> Outputs {
    let (indices, depth, values, axis) = (n.input(0)?, n.input(1)?, n.input(2)?, n.axis(-1)?);
    let depth = n.size("its depth", depth)?;
    let indices = n.make(v(indices).convert(I64).insert_axis(axis))?;
    let (rank, axis) = (n.ty(indices).rank(), n.b.axis(indices, axis)?);
    let places = v(indices).less(0).select(v(indices) + &depth, indices);
    let is_hot = places.equal(iota(depth).along(axis, rank));
    n.give(is_hot.select(v(values).flat().pick(0, 1), v(values).flat().pick(0, 0)))
}
