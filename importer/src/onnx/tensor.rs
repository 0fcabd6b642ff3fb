//! ONNX's `TensorProto`, in both directions.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use knok_run_ir::archive::Blob;
use knok_run_ir::mapped::Mapped;
use knok_run_ir::{ElementType, Limit, Tensor};

use super::proto;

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
        (14, C64),
        (15, C128),
        (16, Bf16),
        (17, F8E4M3Fn),
        (18, F8E4M3Fnuz),
        (19, F8E5M2),
        (20, F8E5M2Fnuz),
        (21, U4),
        (22, I4),
        (23, F4E2M1),
        (24, F8E8M0),
        (25, U2),
        (26, I2),
        (27, F6E2M3),
        (28, F6E3M2),
    ]
};

pub(super) const STRING: i32 = 8;

const EXTERNAL_LOCATION: i32 = 1;

/// Whether the import of `tensor` fails for its type, which may be a valid one.
pub(super) fn has_unsupported_type(tensor: &proto::Tensor) -> bool {
    tensor.data_type != STRING && element_type(tensor.data_type.into()).is_err()
}

pub(super) fn element_type(code: i64) -> Result<ElementType, String> {
    let row = ELEMENT_TYPES.iter().find(|row| row.0 == code);
    row.map(|row| row.1).ok_or_else(|| {
        let name = match code {
            0 => "undefined",
            8 => "string",
            _ => "other",
        };
        format!("ONNX element type {code} ({name}) is not supported")
    })
}

pub(super) fn to_proto(name: &str, tensor: &Tensor) -> proto::Tensor {
    let row = ELEMENT_TYPES.iter().find(|row| row.1 == tensor.element_type());
    proto::Tensor {
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: row.map_or(0, |row| row.0 as i32),
        name: name.to_owned(),
        raw_data: Some(match tensor.element_type().value_bits() {
            bits @ ..8 => packed(tensor.as_bytes(), bits).into(),
            _ => tensor.blob().bytes().clone(),
        }),
        ..Default::default()
    }
}

/// In a file, elements of fewer than eight bits form one stream, lowest bit first.
fn packed(elements: &[u8], bits: usize) -> Vec<u8> {
    let mut bytes = vec![0; (elements.len() * bits).div_ceil(8)];
    for bit in 0..elements.len() * bits {
        bytes[bit / 8] |= (elements[bit / bits] >> (bit % bits) & 1) << (bit % 8);
    }
    bytes
}

fn unpacked(bytes: &[u8], bits: usize, count: usize) -> Vec<u8> {
    let element = |position: usize| {
        let (first, shift) = (position * bits / 8, position * bits % 8);
        let pair = [bytes[first], bytes.get(first + 1).copied().unwrap_or(0)];
        (u16::from_le_bytes(pair) >> shift) as u8
    };
    (0..count).map(element).collect()
}

pub(super) fn shape_of(dims: &[i64]) -> Result<(Vec<usize>, usize), String> {
    let shape = dims.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>();
    let shape = shape.map_err(|_| format!("the shape {dims:?} is negative"))?;
    let count = Tensor::checked_len(&shape).map_err(|error| error.to_string())?;
    Ok((shape, count))
}

/// Finds the data of a model's tensors, in the model or in files beside it.
#[derive(Default)]
pub(super) struct Storage {
    model: Mapped,
    folder: Option<PathBuf>,
    mapped: Mutex<HashMap<PathBuf, Mapped>>,
}

impl Storage {
    pub fn new(model: Mapped, folder: Option<&Path>) -> Self {
        Self { model, folder: folder.map(Path::to_owned), mapped: Mutex::default() }
    }

    pub fn tensor(&self, tensor: &proto::Tensor) -> Result<Tensor, String> {
        let element = element_type(tensor.data_type.into())?;
        let ((shape, count), bits) = (shape_of(&tensor.dims)?, element.value_bits());
        let length = (count * bits).div_ceil(8);
        let (mut data, is_packed) = match &tensor.raw_data {
            _ if tensor.data_location == EXTERNAL_LOCATION => {
                (self.external(tensor, length)?, true)
            }
            Some(raw) if !raw.is_empty() => (self.model.blob(raw.clone()), true),
            // Six-bit elements alone take an integer each.
            _ => (Blob::new(typed_data(tensor, element)), bits != 6),
        };
        if bits < 8 && is_packed {
            if data.bytes().len() != length {
                return Err(format!(
                    "{element}{shape:?} takes {length} bytes, but the data has {}",
                    data.bytes().len()
                ));
            }
            data = Blob::new(unpacked(data.bytes(), bits, count));
        }
        Tensor::from_blob(element, shape, data)
            .map_err(|error| format!("its data does not fit its shape: {error}"))
    }

    pub fn dense(&self, sparse: &proto::SparseTensor) -> Result<Tensor, String> {
        let (shape, count) = shape_of(&sparse.dims)?;
        if count > Limit::FoldedElements.get() {
            return Err(format!("made dense, {shape:?} is past {}", Limit::FoldedElements));
        }
        let (values, indices) = (self.tensor(&sparse.values)?, self.tensor(&sparse.indices)?);
        // Indices are flat positions, or rows of coordinates.
        let sizes = if indices.shape().len() == 2 && !shape.is_empty() {
            shape.clone()
        } else {
            vec![count]
        };
        if indices.len() != values.len() * sizes.len() {
            return Err(format!(
                "the indices {} do not fit the values {}",
                indices.ty(),
                values.ty()
            ));
        }
        let (width, indices) = (values.element_type().bytes(), indices.to_integers());
        let mut bytes = bytemuck::allocation::try_zeroed_vec(count * width)
            .map_err(|()| format!("there is not enough memory to make {shape:?} dense"))?;
        for (index, value) in indices.chunks(sizes.len()).zip(values.as_bytes().chunks(width)) {
            let place = index.iter().zip(&sizes).try_fold(0, |flat, (&at, &size)| {
                Some(flat * size + usize::try_from(at).ok().filter(|&at| at < size)?)
            });
            let place = place.ok_or_else(|| format!("the index {index:?} is outside {shape:?}"))?;
            bytes[place * width..][..width].copy_from_slice(value);
        }
        Tensor::from_bytes(values.element_type(), shape, bytes).map_err(|error| error.to_string())
    }

    pub fn external_files(&self) -> Vec<PathBuf> {
        self.mapped.lock().unwrap_or_else(PoisonError::into_inner).keys().cloned().collect()
    }

    fn external(&self, tensor: &proto::Tensor, default_length: usize) -> Result<Blob, String> {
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
            let file =
                Mapped::open(&path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
            mapped.insert(path.clone(), file);
        }
        let start = number("offset", 0)?;
        let end = start.saturating_add(number("length", default_length)?);
        let file = &mapped[&path];
        if end > file.bytes.len() {
            return Err(format!("{path:?} is truncated: the data ends at byte {end}"));
        }
        Ok(file.blob(file.bytes.slice(start..end)))
    }
}

/// Narrow types, 16-bit floats among them, keep their bits in the low end of a wider integer.
fn typed_data(tensor: &proto::Tensor, element: ElementType) -> Vec<u8> {
    let element = element.part().unwrap_or(element);
    let (words, word_bytes): (&[u8], _) = match element {
        ElementType::F32 => (bytemuck::cast_slice(&tensor.float_data), 4),
        ElementType::F64 => (bytemuck::cast_slice(&tensor.double_data), 8),
        ElementType::I64 => (bytemuck::cast_slice(&tensor.int64_data), 8),
        ElementType::U32 | ElementType::U64 => (bytemuck::cast_slice(&tensor.uint64_data), 8),
        _ => (bytemuck::cast_slice(&tensor.int32_data), 4),
    };
    words.chunks(word_bytes).flat_map(|word| &word[..element.bytes()]).copied().collect()
}
