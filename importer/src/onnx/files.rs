//! The `.pb` files of ONNX's test layout: a tensor, a sequence or an optional.

use bytes::Bytes;
use knok_run_ir::Tensor;
use prost::Message;

use super::proto::{self, Collection};
use super::tensor::{Storage, to_proto};
use crate::ImportError;

/// The values of [`Collection::kind`].
const TENSOR: i32 = 1;
const SEQUENCE: i32 = 3;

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

fn tensors(collection: &Collection) -> Result<Vec<Tensor>, String> {
    if collection.kind > TENSOR || !collection.sequences.is_empty() {
        return Err("it holds something else than tensors".to_owned());
    }
    collection.tensors.iter().map(|tensor| Storage::default().tensor(tensor)).collect()
}

fn collection(name: &str, tensors: &[Tensor]) -> Collection {
    let tensors = tensors.iter().map(|tensor| to_proto("", tensor)).collect();
    Collection { name: name.to_owned(), kind: TENSOR, tensors, sequences: Vec::new() }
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
