//! ONNX's `.pb` files.

use std::path::Path;

use crate::{Port, Value};
use anyhow::Result;
use knok_run_importer::onnx::files::{self, Optional};

/// Which message a `.pb` file holds. The file does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PbMessage {
    /// `TensorProto`.
    Tensor,
    /// `SequenceProto`.
    Sequence,
    /// `OptionalProto`.
    Optional,
    /// `SequenceProto` of `MapProto`s.
    Maps,
}

impl PbMessage {
    fn new(optional: bool, sequence: bool) -> Self {
        match (optional, sequence) {
            (true, _) => Self::Optional,
            (_, true) => Self::Sequence,
            _ => Self::Tensor,
        }
    }

    /// The one that `port` takes.
    pub fn of_input(port: &Port) -> Self {
        Self::new(port.is_optional(), port.is_sequence())
    }

    /// The one that holds an output such as `value`.
    pub fn of_output(value: &Value) -> Self {
        match value.map_keys() {
            Some(_) => Self::Maps,
            None => Self::new(value.is_optional(), value.as_sequence().is_some()),
        }
    }
}

pub fn read(path: &Path, message: PbMessage) -> Result<Value> {
    let bytes = files::Bytes::from(std::fs::read(path)?);
    Ok(match message {
        PbMessage::Tensor => match files::decode_strings(bytes.clone())? {
            Some((shape, strings)) => Value::strings(shape, strings)?,
            None => files::decode_tensor(bytes)?.into(),
        },
        PbMessage::Maps => {
            let (keys, rows) = files::decode_maps(bytes)?;
            Value::maps(keys, &rows.into())?
        }
        PbMessage::Sequence => Value::sequence(files::decode_sequence(bytes)?),
        PbMessage::Optional => match files::decode_optional(bytes)? {
            Optional::Nothing => Value::none(),
            Optional::Tensor(tensor) => tensor.into(),
            Optional::Sequence(tensors) => Value::sequence(tensors),
        },
    })
}

pub fn encode(name: &str, value: &Value) -> Result<Vec<u8>> {
    Ok(match (value.is_optional(), value.as_sequence()) {
        _ if let Some(strings) = value.as_strings() => {
            files::encode_strings(name, value.shape(), strings)
        }
        _ if let Some(keys) = value.map_keys() => files::encode_maps(name, keys, value.as_slice()?),
        (false, None) => files::encode_tensor(name, &value.to_tensor()?),
        (false, Some(tensors)) => files::encode_sequence(name, tensors),
        (true, Some(tensors)) => {
            files::encode_optional(name, &Optional::Sequence(tensors.to_vec()))
        }
        (true, None) => files::encode_optional(
            name,
            &value.to_tensor().map_or(Optional::Nothing, Optional::Tensor),
        ),
    })
}
