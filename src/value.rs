//! What a call takes and returns.

use std::ops::Index;

use knok_run_ir::{Element, OutputGroup, Signature, Tensor, TensorError};
use knok_run_runtime::Placed;

use crate::{Error, Result};

/// An input or output of a call: a tensor, a sequence of tensors, or an optional that holds nothing.
///
/// An optional that holds something is that thing. A tensor that a call returns may stay on the
/// session's device, and then enters the next call without a copy. Clones share it.
#[derive(Clone, Debug)]
pub struct Value {
    content: Content,
    optional: bool,
}

#[derive(Clone, Debug)]
enum Content {
    Tensor(Placed),
    Sequence(Vec<Tensor>),
    Nothing,
}

impl Value {
    /// A sequence of tensors.
    pub fn sequence(tensors: impl IntoIterator<Item = Tensor>) -> Self {
        Self { content: Content::Sequence(tensors.into_iter().collect()), optional: false }
    }

    /// An optional that holds nothing.
    pub fn none() -> Self {
        Self { content: Content::Nothing, optional: true }
    }

    /// The size of each axis of a tensor. Other values have no axes.
    pub fn shape(&self) -> &[usize] {
        self.tensor().map_or(&[], Placed::shape)
    }

    /// The elements of a tensor in row-major order. `T` must be their own type.
    ///
    /// The CPU's tensors are read where they are. Those of another device are copied once.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let tensor = self.tensor()?;
        tensor.in_place().map_or_else(|| Ok(on_host(tensor)?.as_slice()?), Ok)
    }

    /// [`Self::as_slice`] for any element type, as little-endian bytes.
    pub fn as_bytes(&self) -> Result<&[u8]> {
        self.tensor()?.bytes().map_err(Error::from_runtime)
    }

    /// The value as a tensor in host memory. One on a device is copied once.
    pub fn to_tensor(&self) -> Result<Tensor> {
        on_host(self.tensor()?).cloned()
    }

    /// Whether this is a tensor that a device holds.
    pub fn is_on_device(&self) -> bool {
        matches!(self.content, Content::Tensor(Placed::Device(_)))
    }

    /// The tensors, if this is a sequence.
    pub fn as_sequence(&self) -> Option<&[Tensor]> {
        if let Content::Sequence(tensors) = &self.content { Some(tensors) } else { None }
    }

    /// Whether this is an optional that holds nothing.
    pub fn is_none(&self) -> bool {
        matches!(self.content, Content::Nothing)
    }

    /// Whether the model gives this as an optional, be it empty or not.
    pub fn is_optional(&self) -> bool {
        self.optional
    }

    pub(crate) fn placed(tensor: Placed) -> Self {
        Self { content: Content::Tensor(tensor), optional: false }
    }

    /// The tensor of each value.
    pub(crate) fn tensors(values: &[Self]) -> Result<Vec<Placed>, TensorError> {
        values.iter().map(|value| value.tensor().cloned()).collect()
    }

    pub(crate) fn tensor(&self) -> Result<&Placed, TensorError> {
        match &self.content {
            Content::Tensor(tensor) => Ok(tensor),
            Content::Sequence(_) => Err(TensorError::NotATensor("a sequence")),
            Content::Nothing => Err(TensorError::NotATensor("an optional that holds nothing")),
        }
    }
}

pub(crate) fn on_host(tensor: &Placed) -> Result<&Tensor> {
    tensor.to_host().map_err(Error::from_runtime)
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::placed(Placed::Host(tensor))
    }
}

impl From<&Tensor> for Value {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone().into()
    }
}

impl From<&Value> for Value {
    fn from(value: &Value) -> Self {
        value.clone()
    }
}

/// The results of a call, in the model's order. Index it by position or by name.
#[derive(Clone, Debug)]
pub struct Outputs(Vec<(String, Value)>);

impl Outputs {
    pub(crate) fn new(signature: &Signature, tensors: Vec<Placed>) -> Result<Self> {
        let mut tensors = tensors.into_iter();
        if signature.groups.is_empty() {
            let names = signature.outputs.iter().map(|port| port.name.clone());
            return Ok(Self(names.zip(tensors.map(Value::placed)).collect()));
        }
        let value = |group: &OutputGroup| {
            let mut own = tensors.by_ref().take(group.length);
            let content = match group.sequence {
                true => {
                    Content::Sequence(own.map(|own| on_host(&own).cloned()).collect::<Result<_>>()?)
                }
                false => own.next().map_or(Content::Nothing, Content::Tensor),
            };
            Ok((group.name.clone(), Value { content, optional: group.optional }))
        };
        signature.groups.iter().map(value).collect::<Result<_>>().map(Self)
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
