//! Sequences and optionals. Their lengths, and whether they hold anything, are known at import.

use knok_run_ir::expr::{concat, stack, v};
use knok_run_ir::{Dim, ValueId};

use super::control::on_tensors;
use super::parts::cut;
use crate::onnx::Result;
use crate::onnx::node::{Items, Node, Outputs};
use crate::onnx::translate::Item;

const MAX_LENGTH: usize = 1 << 16;

fn sequence(n: &mut Node) -> Result<Vec<ValueId>> {
    match n.item(0) {
        Item::Sequence(values) => Ok(values),
        _ => Err(n.error("input 0 must be a sequence")),
    }
}

/// A position in a sequence of `length`, of which `extra` more are allowed past the end.
fn position(n: &mut Node, value: ValueId, length: usize, extra: i64) -> Result<usize> {
    let (place, length) = (n.exact_int("its position", value)?, length as i64);
    let rule = format!("position {place} is out of range for a sequence of {length}");
    n.ensure((-length..length + extra).contains(&place), &rule)?;
    Ok((if place < 0 { place + length } else { place }) as usize)
}

pub fn empty(n: &mut Node) -> Items {
    n.element_type("dtype")?;
    Ok(vec![Item::Sequence(Vec::new())])
}

pub fn construct(n: &mut Node) -> Items {
    Ok(vec![Item::Sequence(n.inputs()?)])
}

pub fn length(n: &mut Node) -> Outputs {
    let length = sequence(n)?.len();
    n.give(length)
}

pub fn at(n: &mut Node) -> Outputs {
    let (values, place) = (sequence(n)?, n.input(1)?);
    let is_known = n.fact(place).is_some_and(|fact| fact.exact().is_some());
    if !is_known && values.windows(2).all(|pair| n.ty(pair[0]) == n.ty(pair[1])) {
        return n.give(stack(values, 0).gather(v(place).scalar(), 0));
    }
    Ok(vec![values[position(n, place, values.len(), 0)?]])
}

pub fn insert(n: &mut Node) -> Items {
    let (mut values, value) = (sequence(n)?, n.input(1)?);
    let place = n.optional_input(2).map(|place| position(n, place, values.len(), 1)).transpose()?;
    values.insert(place.unwrap_or(values.len()), value);
    Ok(vec![Item::Sequence(values)])
}

pub fn erase(n: &mut Node) -> Items {
    let mut values = sequence(n)?;
    let place = n.optional_input(1).map_or_else(|| n.make(Dim::from(-1)), Ok)?;
    values.remove(position(n, place, values.len(), 0)?);
    Ok(vec![Item::Sequence(values)])
}

pub fn join(n: &mut Node) -> Outputs {
    let (values, axis, new_axis) = (sequence(n)?, n.int("axis")?, n.flag("new_axis", false)?);
    let axis = n.required("axis", axis)? as isize;
    n.give(if new_axis { stack(values, axis) } else { concat(values, axis) })
}

pub fn split(n: &mut Node) -> Items {
    let (x, split, keep_axis) = (n.input(0)?, n.optional_input(1), n.flag("keepdims", true)?);
    let axis = n.axis_of(x, 0)?;
    let total = n.shape(x).swap_remove(axis);
    let sizes = match split {
        Some(split) if n.ty(split).rank() > 0 => n.sizes("its split", split)?,
        _ => {
            let part = split.map_or(Ok(1), |split| n.exact_int("its split", split))?;
            n.ensure(part > 0, "the split must be positive")?;
            let count = n.fixed("the length of its sequence", &total.ceil_div(part))?;
            n.ensure(
                count <= MAX_LENGTH,
                &format!("the sequence is past the limit of {MAX_LENGTH} tensors"),
            )?;
            (0..count).map(|i| (&total - Dim::from(part) * i).minimum(part)).collect()
        }
    };
    let mut parts = cut(n, x, axis, sizes)?;
    if split.is_none() && !keep_axis {
        parts = parts.into_iter().map(|part| n.make(v(part).pick(axis, 0))).collect::<Outputs>()?;
    }
    Ok(vec![Item::Sequence(parts)])
}

pub fn map(n: &mut Node) -> Items {
    let (length, inputs, body) = (sequence(n)?.len(), n.items_from(0), n.graph("body")?);
    let fits = |item: &Item| item.as_tensor().is_some() || item.tensors().len() == length;
    n.ensure(inputs.iter().all(fits), "the sequences differ in length")?;
    let mut outputs = vec![Vec::new(); body.output.len()];
    for place in 0..length {
        let arguments =
            inputs.iter().map(|item| item.as_tensor().unwrap_or_else(|| item.tensors()[place]));
        for (output, value) in
            outputs.iter_mut().zip(on_tensors(n, body, &arguments.collect::<Vec<_>>())?)
        {
            output.push(value);
        }
    }
    Ok(outputs.into_iter().map(Item::Sequence).collect())
}

pub fn optional(n: &mut Node) -> Items {
    n.ignore("type");
    Ok(vec![n.item(0)])
}

pub fn has_element(n: &mut Node) -> Outputs {
    let has = n.item(0) != Item::Absent;
    n.give(has)
}

pub fn get_element(n: &mut Node) -> Items {
    let item = n.item(0);
    n.ensure(item != Item::Absent, "the optional holds nothing")?;
    Ok(vec![item])
}
