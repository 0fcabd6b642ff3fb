//! Tensors as nested lists in JSON.

use std::fmt::Write;

use crate::documents::NOT_FINITE;
use crate::{ElementType, Port, Tensor, TensorType};
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

pub fn decode(json: &Value, port: &Port) -> Result<crate::Value> {
    Ok(match json {
        Value::Null if port.is_optional() => crate::Value::none(),
        Value::Array(items) if port.is_sequence() => {
            let tensors = items.iter().map(|item| tensor(item, &port.ty));
            crate::Value::sequence(tensors.collect::<Result<Vec<_>>>()?)
        }
        _ if port.is_strings() => {
            let (shape, leaves) = flatten(json, &port.ty)?;
            let misfit = |leaf| format!("expected a string, but got {leaf}");
            let strings =
                leaves.into_iter().map(|leaf| leaf.as_str().with_context(|| misfit(leaf)));
            crate::Value::strings(shape, strings.collect::<Result<Vec<_>>>()?)?
        }
        _ => tensor(json, &port.ty)?.into(),
    })
}

/// The shape of nested lists, and their items.
fn flatten<'a>(json: &'a Value, ty: &TensorType) -> Result<(Vec<usize>, Vec<&'a Value>)> {
    let (mut shape, mut leaves) = (Vec::new(), vec![json]);
    while let Some(Value::Array(first)) = leaves.first() {
        let length = first.len();
        let mut inner = Vec::new();
        for list in leaves {
            let items = list.as_array().filter(|items| items.len() == length);
            let axis = shape.len();
            inner.extend(items.with_context(|| {
                format!("the lists are ragged: not all have {length} items along axis {axis}")
            })?);
        }
        shape.push(length);
        leaves = inner;
    }
    if leaves.is_empty() {
        // Empty lists hide the sizes below them.
        shape.extend(ty.shape.iter().skip(shape.len()).map(|size| size.as_usize().unwrap_or(0)));
    }
    Ok((shape, leaves))
}

/// The numbers have no type of their own, and so take the input's.
fn tensor(json: &Value, ty: &TensorType) -> Result<Tensor> {
    let ((mut shape, leaves), element) = (flatten(json, ty)?, ty.element);
    if element.part().is_some() && !leaves.is_empty() {
        ensure!(shape.pop() == Some(2), "a complex number is a list of two parts");
    }
    let misfit = |leaf: &Value| match leaf {
        Value::Array(_) => "the lists are ragged: some are deeper than the first".to_owned(),
        Value::Object(_) => format!("expected {element}, but got an object"),
        _ => format!("expected {element}, but got the value {leaf}, which does not fit"),
    };
    if ty.in_parts().element.is_float() {
        let values = leaves.iter().map(|leaf| float(leaf).with_context(|| misfit(leaf)));
        let values = values.collect::<Result<Vec<_>>>()?;
        let tensor = Tensor::from_floats(element, &shape, values.iter().copied())?;
        let mut pairs = values.iter().zip(tensor.to_floats());
        if let Some(lost) = pairs.position(|(own, held)| own.is_finite() != held.is_finite()) {
            bail!(misfit(leaves[lost]));
        }
        return Ok(tensor);
    }
    let (low, high) = if element == ElementType::Bool { (0, 1) } else { element.integer_range() };
    let fitting = |leaf: &&Value| {
        integer(leaf).filter(|value| (low..=high).contains(value)).with_context(|| misfit(leaf))
    };
    Ok(Tensor::from_integers(
        element,
        &shape,
        leaves.iter().map(fitting).collect::<Result<Vec<_>>>()?,
    )?)
}

fn float(leaf: &Value) -> Option<f64> {
    let named = || NOT_FINITE.iter().find(|(word, _)| leaf == word).map(|&(_, value)| value);
    leaf.as_f64().or_else(named).or(leaf.as_bool().map(f64::from))
}

fn integer(leaf: &Value) -> Option<i128> {
    // Past 2^53 a float may have lost digits of what was written.
    let whole = leaf.as_f64().filter(|value| value.fract() == 0.0 && value.abs() < 2_f64.powi(53));
    let exact = leaf.as_number().and_then(serde_json::Number::as_i128);
    exact.or(whole.map(|value| value as i128)).or(leaf.as_bool().map(i128::from))
}

pub fn encode(value: &crate::Value) -> Result<String> {
    Ok(match value.as_sequence() {
        Some(tensors) => format!("[{}]", Vec::from_iter(tensors.iter().map(lists)).join(",")),
        None if value.is_none() => "null".to_owned(),
        None if let Some(strings) = value.as_strings() => {
            let mut text = String::new();
            nest(
                &mut text,
                value.shape(),
                &mut strings.iter().map(|string| Value::from(&**string)),
            );
            text
        }
        None if let Some(keys) = value.map_keys() => objects(&keys.names(), value.as_slice()?),
        None => lists(&value.to_tensor()?),
    } + "\n")
}

/// An object for each row.
fn objects(keys: &[String], rows: &[f32]) -> String {
    let member = |(key, &value): (&String, &f32)| {
        format!("{}:{}", Value::from(&**key), lists(&Tensor::scalar(value)))
    };
    let object =
        |row: &[f32]| format!("{{{}}}", Vec::from_iter(keys.iter().zip(row).map(member)).join(","));
    format!("[{}]", Vec::from_iter(rows.chunks(keys.len().max(1)).map(object)).join(","))
}

fn lists(tensor: &Tensor) -> String {
    let (mut text, ty) = (String::new(), tensor.ty().in_parts());
    let shape = ty.static_shape().unwrap_or_default();
    if ty.element.is_float() {
        let word = |value: f64| match NOT_FINITE.iter().find(|own| own.1 == value) {
            Some((word, _)) => format!("{word:?}"),
            None if value.is_nan() => "\"NaN\"".to_owned(),
            None if ty.element == ElementType::F64 => format!("{value:?}"),
            None => format!("{:?}", value as f32),
        };
        nest(&mut text, &shape, &mut tensor.to_floats().into_iter().map(word));
    } else if ty.element == ElementType::Bool {
        nest(&mut text, &shape, &mut tensor.as_bytes().iter().map(|&byte| byte != 0));
    } else {
        nest(&mut text, &shape, &mut tensor.to_integers().into_iter());
    }
    text
}

fn nest(text: &mut String, shape: &[usize], items: &mut impl Iterator<Item: std::fmt::Display>) {
    let [length, inner @ ..] = shape else {
        // Writing to a string cannot fail.
        return items.take(1).for_each(|item| write!(text, "{item}").unwrap_or_default());
    };
    text.push('[');
    for position in 0..*length {
        text.extend((position > 0).then_some(','));
        nest(text, inner, items);
    }
    text.push(']');
}
