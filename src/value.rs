//! What a call takes and returns.

use std::sync::Arc;

use knok_run_ir::{Element, ElementType, MapKeys, Tensor, TensorError};
use knok_run_runtime::Placed;

use crate::{Error, Result};

/// An input or output of a call: a tensor of numbers or strings, a sequence of tensors or of maps, or an
/// optional that holds nothing.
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
    Strings { shape: Vec<usize>, strings: Arc<[String]> },
    Sequence(Vec<Tensor>),
    Maps(Arc<MapKeys>, Placed),
    Nothing,
}

impl Value {
    /// A sequence of tensors.
    pub fn sequence(tensors: impl IntoIterator<Item = Tensor>) -> Self {
        Self { content: Content::Sequence(tensors.into_iter().collect()), optional: false }
    }

    /// A tensor of strings, in row-major order.
    pub fn strings(
        shape: impl Into<Vec<usize>>,
        strings: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self> {
        let (shape, strings) = (shape.into(), Arc::from_iter(strings.into_iter().map(Into::into)));
        if Tensor::checked_len(&shape)? != strings.len() {
            return Err(TensorError::shape(format!("{} strings", strings.len()), &shape).into());
        }
        Ok(Self { content: Content::Strings { shape, strings }, optional: false })
    }

    /// The strings in row-major order, if this is a tensor of them.
    pub fn as_strings(&self) -> Option<&[String]> {
        if let Content::Strings { strings, .. } = &self.content { Some(strings) } else { None }
    }

    /// The keys, if this is a sequence of maps, as ONNX's `ZipMap` gives. The value then reads as a
    /// matrix, with a row for each map and a column for each key.
    pub fn map_keys(&self) -> Option<&MapKeys> {
        if let Content::Maps(keys, _) = &self.content { Some(keys) } else { None }
    }

    pub(crate) fn maps(keys: MapKeys, rows: &Self) -> Result<Self> {
        Ok(Self { content: Content::Maps(keys.into(), rows.tensor()?.clone()), optional: false })
    }

    pub(crate) fn optional(self, optional: bool) -> Self {
        Self { optional, ..self }
    }

    /// An optional that holds nothing.
    pub fn none() -> Self {
        Self { content: Content::Nothing, optional: true }
    }

    /// The size of each axis of a tensor. Other values have no axes.
    pub fn shape(&self) -> &[usize] {
        match &self.content {
            Content::Strings { shape, .. } => shape,
            _ => self.tensor().map_or(&[], Placed::shape),
        }
    }

    /// The type of the elements, if this is a tensor of numbers.
    pub fn element_type(&self) -> Option<ElementType> {
        self.tensor().ok().map(Placed::element_type)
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
        matches!(self.tensor(), Ok(Placed::Device(_)))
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
            Content::Tensor(tensor) | Content::Maps(_, tensor) => Ok(tensor),
            Content::Strings { .. } => Err(TensorError::NotATensor("strings")),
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
