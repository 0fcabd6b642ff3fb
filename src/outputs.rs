//! The results of a call.

use std::ops::Index;

use knok_run_ir::archive::Blob;
use knok_run_ir::{OutputForm, OutputGroup, Port, Signature, Tensor};
use knok_run_runtime::Placed;

use crate::strings::StringTable;
use crate::{Result, Value};

/// The results of a call, in the model's order. Index it by position or by name.
#[derive(Clone, Debug)]
pub struct Outputs(Vec<(String, Value)>);

/// The tensor of `shape` that starts at byte `start` of `elements`. `start` moves past it.
fn cut(elements: &Tensor, start: &mut usize, shape: &[i64]) -> Result<Tensor> {
    let (bytes, element) = (elements.blob().bytes(), elements.element_type());
    let shape = Vec::from_iter(shape.iter().map(|&size| size as usize));
    let end = bytes.len().min(*start + Tensor::checked_len(&shape)? * element.bytes());
    let data = Blob::new(bytes.slice(std::mem::replace(start, end)..end));
    Ok(Tensor::from_blob(element, shape, data)?)
}

/// The value that the tensors of `group` make up.
fn assemble(group: &OutputGroup, mut parts: Vec<Value>) -> Result<Value> {
    Ok(match (&group.form, &parts[..]) {
        (Some(OutputForm::Maps(keys)), [rows]) => Value::maps(keys.clone(), rows)?,
        (Some(OutputForm::Ragged), [elements, shapes]) => {
            let (elements, mut start) = (elements.to_tensor()?, 0);
            let rows = shapes
                .as_slice::<i64>()?
                .chunks(shapes.shape().last().map_or(1, |&columns| columns.max(1)));
            Value::sequence(
                rows.map(|row| cut(&elements, &mut start, &row[1..]))
                    .collect::<Result<Vec<_>>>()?,
            )
        }
        (Some(OutputForm::AnyRank), [elements, shape]) => {
            cut(&elements.to_tensor()?, &mut 0, shape.as_slice()?)?.into()
        }
        (Some(OutputForm::Joined), [first, ..]) => {
            let strings = Vec::from_iter(parts.iter().filter_map(Value::as_strings));
            let joined = |at: usize| {
                String::from_iter(
                    strings.iter().filter_map(|part| part.get(at)).map(String::as_str),
                )
            };
            Value::strings(first.shape(), (0..first.shape().iter().product()).map(joined))?
        }
        _ if group.sequence => {
            Value::sequence(parts.iter().map(Value::to_tensor).collect::<Result<Vec<_>>>()?)
        }
        _ => parts.pop().unwrap_or_else(Value::none),
    })
}

impl Outputs {
    pub(crate) fn new(
        signature: &Signature,
        tensors: Vec<Placed>,
        strings: &StringTable,
    ) -> Result<Self> {
        let decode = |(port, tensor): (&Port, Placed)| match Value::placed(tensor) {
            ids if port.is_strings() => strings.decode(&ids),
            value => Ok(value),
        };
        let mut values = signature.outputs.iter().zip(tensors).map(decode);
        let named: Result<_> = match &signature.groups[..] {
            [] => (signature.outputs.iter().zip(values))
                .map(|(port, value)| Ok((port.name.clone(), value?)))
                .collect(),
            groups => (groups.iter())
                .map(|group| {
                    let parts = values.by_ref().take(group.length).collect::<Result<_>>()?;
                    Ok((group.name.clone(), assemble(group, parts)?.optional(group.optional)))
                })
                .collect(),
        };
        named.map(Self)
    }

    /// The first output of this name. Names can repeat.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.iter().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    /// The names and values.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// The number of outputs.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no outputs.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Like a slice, this panics past the end.
impl Index<usize> for Outputs {
    type Output = Value;

    fn index(&self, position: usize) -> &Value {
        &self.0[position].1
    }
}

/// Like a map, this panics for a name that is not there. [`Outputs::get`] does not.
impl Index<&str> for Outputs {
    type Output = Value;

    fn index(&self, name: &str) -> &Value {
        self.get(name).unwrap_or_else(|| panic!("the model has no output {name:?}"))
    }
}
