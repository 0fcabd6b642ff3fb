//! Tensors in files: NumPy's `.npy` and `.npz`, `.safetensors`, JSON, and ONNX's `.pb`.
//!
//! ```no_run
//! # fn main() -> knok_run::Result<()> {
//! # let session = knok_run::Session::load("model.knok")?;
//! use knok_run::arrays;
//!
//! let input = arrays::convert_for(arrays::read_npy("x.npy")?, &session.inputs()[0])?;
//! let outputs = session.run_in_order([input])?;
//! let bytes = arrays::to_npy(&outputs[0].to_tensor()?)?;
//! # Ok(())
//! # }
//! ```

mod json;
mod named;
mod npy;
mod pb;

use std::path::Path;

use crate::documents::read_json;
use crate::{ElementType, Error, Port, Result, Tensor, Value};
pub use pb::PbMessage;

fn failure(cause: impl Into<anyhow::Error>) -> Error {
    Error::Array(format!("{:#}", cause.into()))
}

/// Reads an `.npy` file, in either byte order and either memory order.
pub fn read_npy(path: impl AsRef<Path>) -> Result<Tensor> {
    from_npy(&std::fs::read(path).map_err(failure)?)
}

/// [`read_npy`] for the bytes of a file.
pub fn from_npy(bytes: &[u8]) -> Result<Tensor> {
    npy::decode(bytes).map_err(failure)
}

/// The bytes of an `.npy` file.
pub fn to_npy(tensor: &Tensor) -> Result<Vec<u8>> {
    npy::encode(tensor).map_err(failure)
}

/// The tensors of an `.npz` or `.safetensors` file, by name. One that cannot be read fails alone.
pub fn read_named(path: impl AsRef<Path>) -> Result<Vec<(String, Result<Tensor>)>> {
    let tensors = named::read(path.as_ref()).map_err(failure)?.into_iter();
    Ok(tensors.map(|(name, tensor)| (name, tensor.map_err(failure))).collect())
}

/// Reads an ONNX `TensorProto`, `SequenceProto` or `OptionalProto`.
pub fn read_pb(path: impl AsRef<Path>, message: PbMessage) -> Result<Value> {
    pb::read(path.as_ref(), message).map_err(failure)
}

/// The bytes of a `.pb` file, which takes every element type, sequences and optionals.
pub fn to_pb(name: &str, value: &Value) -> Result<Vec<u8>> {
    pb::encode(name, value).map_err(failure)
}

/// Nested lists. NaN and the infinities are strings.
pub fn to_json(value: &Value) -> Result<String> {
    json::encode(value).map_err(failure)
}

/// Nested lists from a JSON file. Their numbers have no type until they meet an input.
#[derive(Clone, Debug)]
pub struct JsonArray(serde_json::Value);

impl JsonArray {
    /// The members of the file's object by name, or else its one array with an empty name.
    pub fn read(path: impl AsRef<Path>) -> Result<Vec<(String, Self)>> {
        Ok(match read_json(path.as_ref()).map_err(failure)? {
            serde_json::Value::Object(members) => {
                members.into_iter().map(|(name, lists)| (name, Self(lists))).collect()
            }
            lists => vec![(String::new(), Self(lists))],
        })
    }

    /// A number or nested lists in JSON. Axes of one are put before them, until they have the rank of `port`.
    pub fn parse_for(text: &str, port: &Port) -> Result<Value> {
        let mut lists = crate::documents::parse_json(text).map_err(failure)?;
        let depth = std::iter::successors(Some(&lists), |inner| inner.get(0))
            .filter(|own| own.is_array())
            .count();
        if !port.is_sequence() && !lists.is_null() {
            (depth..port.ty.in_parts().rank()).for_each(|_| lists = vec![lists.take()].into());
        }
        Self(lists).to_value(port)
    }

    /// The value in the element type and the structure of `port`.
    pub fn to_value(&self, port: &Port) -> Result<Value> {
        json::decode(&self.0, port).map_err(failure)
    }
}

/// Converts `f64` to `f32`, and any integers to those of `port`, since NumPy saves `f64` and `i64` by
/// default. A value that does not fit is an error. Any other tensor stays as it is.
pub fn convert_for(tensor: Tensor, port: &Port) -> Result<Tensor> {
    use ElementType::{C64, C128, F32, F64};
    let (from, to) = (tensor.element_type(), port.ty.element);
    let misfit = |value: String| {
        Err(Error::Array(format!(
            "expected {to}, but got {from} with the value {value}, which does not fit"
        )))
    };
    if matches!((from, to), (F64, F32) | (C128, C64)) {
        let values = tensor.to_floats();
        return match values.iter().find(|value| value.is_finite() && (**value as f32).is_infinite())
        {
            Some(value) => misfit(format!("{value:e}")),
            None => Ok(Tensor::from_floats(to, tensor.shape(), values)?),
        };
    }
    if from == to || !from.is_integer() || !to.is_integer() {
        return Ok(tensor);
    }
    let (values, (low, high)) = (tensor.to_integers(), to.integer_range());
    match values.iter().find(|value| !(low..=high).contains(value)) {
        Some(value) => misfit(value.to_string()),
        None => Ok(Tensor::from_integers(to, tensor.shape(), values)?),
    }
}
