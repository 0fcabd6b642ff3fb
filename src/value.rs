//! What a call takes and returns.

use std::ops::Index;

use knok_run_ir::{Element, Port, Tensor};

use crate::Result;

/// An input or output of a call. Today it is always a tensor in host memory.
#[derive(Clone, Debug)]
pub struct Value(Tensor);

impl Value {
    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The elements in row-major order. `T` must be their own type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        Ok(self.0.as_slice()?)
    }

    /// The value as a tensor in host memory. The data is shared, not copied.
    pub fn to_tensor(&self) -> Result<Tensor> {
        Ok(self.0.clone())
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self(tensor)
    }
}

impl From<&Tensor> for Value {
    fn from(tensor: &Tensor) -> Self {
        Self(tensor.clone())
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
    pub(crate) fn new(ports: &[Port], tensors: Vec<Tensor>) -> Self {
        Self(
            ports
                .iter()
                .zip(tensors)
                .map(|(port, tensor)| (port.name.clone(), Value(tensor)))
                .collect(),
        )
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
