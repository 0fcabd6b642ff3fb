//! ONNX's `TensorProto`, in both directions.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use knok_run_ir::archive::Blob;
use knok_run_ir::mapped::map_file;
use knok_run_ir::{ElementType, Tensor};
use prost::Message;

use super::proto;
use crate::ImportError;

/// `TensorProto.DataType`.
const ELEMENT_TYPES: &[(i64, ElementType)] = {
    use ElementType::*;
    &[
        (1, F32),
        (2, U8),
        (3, I8),
        (4, U16),
        (5, I16),
        (6, I32),
        (7, I64),
        (9, Bool),
        (10, F16),
        (11, F64),
        (12, U32),
        (13, U64),
        (16, Bf16),
    ]
};

const EXTERNAL_LOCATION: i32 = 1;

pub(super) fn element_type(code: i64) -> Result<ElementType, String> {
    let row = ELEMENT_TYPES.iter().find(|row| row.0 == code);
    row.map(|row| row.1).ok_or_else(|| {
        let name = match code {
            0 => "undefined",
            8 => "string",
            14 | 15 => "complex",
            17..=20 | 24 => "float8",
            21..=23 => "4-bit",
            _ => "other",
        };
        format!("ONNX element type {code} ({name}) is not supported")
    })
}

/// Reads the bytes of a `.pb` file.
pub fn decode_tensor(bytes: Bytes) -> Result<Tensor, ImportError> {
    let tensor = proto::Tensor::decode(bytes).map_err(|error| error.to_string());
    let tensor = tensor.and_then(|tensor| Storage::default().tensor(&tensor));
    tensor.map_err(|reason| ImportError::Invalid(format!("not a usable TensorProto: {reason}")))
}

/// The bytes of a `.pb` file.
pub fn encode_tensor(name: &str, tensor: &Tensor) -> Vec<u8> {
    let row = ELEMENT_TYPES.iter().find(|row| row.1 == tensor.element_type());
    let message = proto::Tensor {
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: row.map_or(0, |row| row.0 as i32),
        name: name.to_owned(),
        raw_data: Some(tensor.blob().bytes().clone()),
        ..Default::default()
    };
    message.encode_to_vec()
}

/// Finds the data of a model's tensors, in the model or in files beside it.
#[derive(Default)]
pub(super) struct Storage {
    folder: Option<PathBuf>,
    mapped: Mutex<HashMap<PathBuf, Bytes>>,
}

impl Storage {
    pub fn in_folder(folder: Option<&Path>) -> Self {
        Self { folder: folder.map(Path::to_owned), mapped: Mutex::default() }
    }

    pub fn tensor(&self, tensor: &proto::Tensor) -> Result<Tensor, String> {
        let element = element_type(tensor.data_type.into())?;
        let shape = tensor.dims.iter().map(|&size| usize::try_from(size));
        let shape = shape.collect::<Result<Vec<_>, _>>();
        let shape = shape.map_err(|_| format!("the shape {:?} is negative", tensor.dims))?;
        let data = match &tensor.raw_data {
            _ if tensor.data_location == EXTERNAL_LOCATION => {
                let count = Tensor::checked_len(&shape).map_err(|error| error.to_string())?;
                self.external(tensor, count * element.bytes())?
            }
            Some(raw) if !raw.is_empty() => raw.clone(),
            _ => typed_data(tensor, element).into(),
        };
        Tensor::from_blob(element, shape, Blob::new(data)).map_err(|error| error.to_string())
    }

    fn external(&self, tensor: &proto::Tensor, default_length: usize) -> Result<Bytes, String> {
        let entry = |key: &str| tensor.external_data.iter().find(|entry| entry.key == key);
        let number = |key: &str, default: usize| match entry(key) {
            Some(entry) => {
                entry.value.parse().map_err(|_| format!("its {key} is {:?}", entry.value))
            }
            None => Ok(default),
        };
        let location = &entry("location").ok_or("its external data has no location")?.value;
        let inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(inside) {
            return Err(format!("its data at {location:?} is outside the model's folder"));
        }
        let no_folder =
            || format!("its data is in {location:?}, so import the model from its path");
        let path = self.folder.as_ref().ok_or_else(no_folder)?.join(location);
        let mut mapped = self.mapped.lock().unwrap_or_else(PoisonError::into_inner);
        if !mapped.contains_key(&path) {
            let file = map_file(&path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
            mapped.insert(path.clone(), file);
        }
        let start = number("offset", 0)?;
        let end = start.saturating_add(number("length", default_length)?);
        if end > mapped[&path].len() {
            return Err(format!("{path:?} is truncated: the data ends at byte {end}"));
        }
        Ok(mapped[&path].slice(start..end))
    }
}

/// Narrow types, 16-bit floats among them, keep their bits in the low end of a wider integer.
fn typed_data(tensor: &proto::Tensor, element: ElementType) -> Vec<u8> {
    let (words, word_bytes): (&[u8], _) = match element {
        ElementType::F32 => (bytemuck::cast_slice(&tensor.float_data), 4),
        ElementType::F64 => (bytemuck::cast_slice(&tensor.double_data), 8),
        ElementType::I64 => (bytemuck::cast_slice(&tensor.int64_data), 8),
        ElementType::U32 | ElementType::U64 => (bytemuck::cast_slice(&tensor.uint64_data), 8),
        _ => (bytemuck::cast_slice(&tensor.int32_data), 4),
    };
    words.chunks(word_bytes).flat_map(|word| &word[..element.bytes()]).copied().collect()
}
