//! What an ONNX file says of itself. Its nodes and weights are skipped.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use prost::Message;

use super::{Result, not_a_model, proto};

/// ONNX's names of the element types, from code 1 on.
const TYPE_NAMES: &str = "float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 complex64 \
    complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2 \
    float6e2m3 float6e3m2";

pub struct Description {
    pub producer: String,
    pub domain: String,
    pub version: i64,
    pub doc: String,
    pub graph_name: String,
    pub graph_doc: String,
    pub metadata: BTreeMap<String, String>,
    /// With those that have an initializer.
    pub inputs: Vec<Declared>,
    pub outputs: Vec<Declared>,
}

pub struct Declared {
    pub name: String,
    /// Such as `seq(tensor(float))`.
    pub ty: Option<String>,
    /// That of a tensor with a known rank.
    pub shape: Option<Vec<DeclaredSize>>,
}

pub enum DeclaredSize {
    Constant(i64),
    Named(String),
    Unknown,
}

impl Description {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(super::map(path)?.bytes)
    }

    pub fn parse(bytes: Bytes) -> Result<Self> {
        let model = proto::ModelHeader::decode(bytes.clone())
            .map_err(|error| not_a_model(&bytes, &error.to_string()))?;
        let (graph, text) = (model.graph.unwrap_or_default(), |bytes: &Bytes| {
            String::from_utf8_lossy(bytes).into_owned()
        });
        Ok(Self {
            producer: text(&model.producer_name),
            domain: text(&model.domain),
            version: model.model_version,
            doc: text(&model.doc_string),
            graph_name: text(&graph.name),
            graph_doc: text(&graph.doc_string),
            metadata: model
                .metadata_props
                .iter()
                .map(|entry| (text(&entry.key), text(&entry.value)))
                .collect(),
            inputs: graph.input.iter().map(declared).collect(),
            outputs: graph.output.iter().map(declared).collect(),
        })
    }
}

fn declared(port: &proto::ValueInfo) -> Declared {
    let size = |size: &proto::Dimension| match size.value {
        Some(constant @ 0..) => DeclaredSize::Constant(constant),
        _ if size.param.is_empty() => DeclaredSize::Unknown,
        _ => DeclaredSize::Named(size.param.clone()),
    };
    let held = port
        .ty
        .as_ref()
        .and_then(|ty| ty.optional.as_ref().map_or(Some(ty), |own| own.element.as_deref()));
    let shape = held.and_then(|ty| ty.tensor.as_ref()?.shape.as_ref());
    Declared {
        name: port.name.clone(),
        ty: port.ty.as_ref().and_then(spelled),
        shape: shape.map(|shape| shape.dim.iter().map(size).collect()),
    }
}

fn spelled(ty: &proto::Type) -> Option<String> {
    let name = |code: i32| TYPE_NAMES.split(' ').nth(usize::try_from(code).ok()?.checked_sub(1)?);
    Some(match ty {
        proto::Type { tensor: Some(tensor), .. } => format!("tensor({})", name(tensor.elem_type)?),
        proto::Type { sequence: Some(sequence), .. } => {
            format!("seq({})", spelled(sequence.element.as_ref()?)?)
        }
        proto::Type { optional: Some(optional), .. } => {
            format!("optional({})", spelled(optional.element.as_ref()?)?)
        }
        proto::Type { map: Some(map), .. } => {
            format!("map({},{})", name(map.key_type)?, spelled(map.value.as_ref()?)?)
        }
        _ => return None,
    })
}
