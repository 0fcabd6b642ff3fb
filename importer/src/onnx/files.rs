//! The `.pb` files of ONNX's test layout: a tensor, a sequence of tensors or maps, or an optional.

pub use bytes::Bytes;
use knok_run_ir::{ElementType, MapKeys, Tensor};
use prost::Message;

use super::proto::{self, Collection};
use super::strings;
use super::tensor::{STRING, Storage, to_proto};
use crate::ImportError;

/// The values of [`Collection::kind`].
const TENSOR: i32 = 1;
const SEQUENCE: i32 = 3;
const MAP: i32 = 4;

/// `TensorProto.INT64`.
const INTEGER_KEYS: i32 = 7;

fn unusable(message: &'static str) -> impl Fn(String) -> ImportError {
    move |reason| ImportError::Invalid(format!("not a usable {message}: {reason}"))
}

/// Reads a `TensorProto`.
pub fn decode_tensor(bytes: Bytes) -> Result<Tensor, ImportError> {
    let tensor = proto::Tensor::decode(bytes).map_err(|error| error.to_string());
    tensor.and_then(|tensor| Storage::default().tensor(&tensor)).map_err(unusable("TensorProto"))
}

pub fn encode_tensor(name: &str, tensor: &Tensor) -> Vec<u8> {
    to_proto(name, tensor).encode_to_vec()
}

/// The shape and the elements of a tensor of strings.
pub type Strings = (Vec<usize>, Vec<String>);

/// Reads a `TensorProto`, if it holds strings.
pub fn decode_strings(bytes: Bytes) -> Result<Option<Strings>, ImportError> {
    let tensor = proto::Tensor::decode(bytes).ok().filter(|tensor| tensor.data_type == STRING);
    tensor.map(|tensor| strings::of_tensor(&tensor)).transpose().map_err(unusable("TensorProto"))
}

pub fn encode_strings(name: &str, shape: &[usize], strings: &[String]) -> Vec<u8> {
    let tensor = proto::Tensor {
        name: name.to_owned(),
        data_type: STRING,
        dims: shape.iter().map(|&size| size as i64).collect(),
        string_data: strings.iter().cloned().map(Bytes::from).collect(),
        ..proto::Tensor::default()
    };
    tensor.encode_to_vec()
}

/// Reads a `SequenceProto` of maps with equal keys, as a matrix with a row for each.
pub fn decode_maps(bytes: Bytes) -> Result<(MapKeys, Tensor), ImportError> {
    let read = |sequence: Collection| {
        let first = sequence.maps.first().cloned().unwrap_or_default();
        let mut values = Vec::new();
        for map in &sequence.maps {
            if (&map.keys, &map.string_keys) != (&first.keys, &first.string_keys) {
                return Err("its maps have different keys".to_owned());
            }
            values.extend(tensors(&map.values)?.iter().flat_map(Tensor::to_floats));
        }
        if !sequence.tensors.is_empty() {
            return Err("it holds something else than maps".to_owned());
        }
        let shape = [sequence.maps.len(), first.keys.len() + first.string_keys.len()];
        let keys = match first.key_type {
            STRING => MapKeys::Strings(strings::decoded(&first.string_keys)?),
            _ => MapKeys::Integers(first.keys),
        };
        let rows = Tensor::from_floats(ElementType::F32, &shape, values);
        Ok((keys, rows.map_err(|error| error.to_string())?))
    };
    let sequence = Collection::decode(bytes).map_err(|error| error.to_string());
    sequence.and_then(read).map_err(unusable("SequenceProto"))
}

pub fn encode_maps(name: &str, keys: &MapKeys, rows: &[f32]) -> Vec<u8> {
    let empty = match keys {
        MapKeys::Integers(keys) => {
            proto::Map { key_type: INTEGER_KEYS, keys: keys.clone(), ..proto::Map::default() }
        }
        MapKeys::Strings(keys) => {
            let string_keys = keys.iter().cloned().map(Bytes::from).collect();
            proto::Map { key_type: STRING, string_keys, ..proto::Map::default() }
        }
    };
    let map = |row: &[f32]| {
        let values = Vec::from_iter(row.iter().copied().map(Tensor::scalar));
        proto::Map { values: collection("", &values), ..empty.clone() }
    };
    let maps = rows.chunks(keys.names().len().max(1)).map(map).collect();
    Collection { name: name.to_owned(), kind: MAP, maps, ..Collection::default() }.encode_to_vec()
}

fn tensors(collection: &Collection) -> Result<Vec<Tensor>, String> {
    if collection.kind > TENSOR || !collection.sequences.is_empty() {
        return Err("it holds something else than tensors".to_owned());
    }
    collection.tensors.iter().map(|tensor| Storage::default().tensor(tensor)).collect()
}

fn collection(name: &str, tensors: &[Tensor]) -> Collection {
    let tensors = tensors.iter().map(|tensor| to_proto("", tensor)).collect();
    Collection { name: name.to_owned(), kind: TENSOR, tensors, ..Collection::default() }
}

/// Reads a `SequenceProto` of tensors.
pub fn decode_sequence(bytes: Bytes) -> Result<Vec<Tensor>, ImportError> {
    let sequence = Collection::decode(bytes).map_err(|error| error.to_string());
    sequence.and_then(|sequence| tensors(&sequence)).map_err(unusable("SequenceProto"))
}

pub fn encode_sequence(name: &str, tensors: &[Tensor]) -> Vec<u8> {
    collection(name, tensors).encode_to_vec()
}

/// What an `OptionalProto` holds.
pub enum Optional {
    Nothing,
    Tensor(Tensor),
    Sequence(Vec<Tensor>),
}

pub fn decode_optional(bytes: Bytes) -> Result<Optional, ImportError> {
    let content = |optional: Collection| match (&optional.tensors[..], &optional.sequences[..]) {
        ([], []) if optional.kind <= SEQUENCE => Ok(Optional::Nothing),
        ([tensor], []) => Storage::default().tensor(tensor).map(Optional::Tensor),
        ([], [sequence]) => tensors(sequence).map(Optional::Sequence),
        _ => Err("it holds something else than a tensor or a sequence".to_owned()),
    };
    let optional = Collection::decode(bytes).map_err(|error| error.to_string());
    optional.and_then(content).map_err(unusable("OptionalProto"))
}

pub fn encode_optional(name: &str, content: &Optional) -> Vec<u8> {
    let empty = Collection { name: name.to_owned(), ..Collection::default() };
    match content {
        Optional::Nothing => empty,
        Optional::Tensor(tensor) => collection(name, std::slice::from_ref(tensor)),
        Optional::Sequence(tensors) => {
            Collection { kind: SEQUENCE, sequences: vec![collection("", tensors)], ..empty }
        }
    }
    .encode_to_vec()
}
