//! ONNX models.

mod attributes;
mod known;
mod node;
mod ops;
mod order;
mod proto;
mod table;
mod tensor;
mod translate;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use bytes::Bytes;
use knok_run_ir::archive::Archive;
use knok_run_ir::mapped::map_file;
use knok_run_ir::{Bindings, Dim, Graph, Port, Tensor, TensorType};
use prost::Message;

use crate::{ImportError, UnsupportedOperator};
pub use table::{NEWEST_OPSET, supported_operators};
use tensor::Storage;
pub use tensor::{decode_tensor, encode_tensor};

type Result<T, E = ImportError> = std::result::Result<T, E>;

/// A parsed model whose operators are all supported.
pub struct OnnxModel {
    graph: proto::Graph,
    opsets: HashMap<String, i64>,
    storage: Storage,
    inputs: Vec<Port>,
    /// Decoded once, so that every graph made from this model shares their data and hashes.
    initializers: Vec<Tensor>,
}

impl OnnxModel {
    pub fn open(path: &Path) -> Result<Self> {
        let bytes =
            map_file(path).map_err(|cause| ImportError::Read { path: path.into(), cause })?;
        Self::parse(bytes, path.parent())
    }

    /// `folder` is where external data is looked for.
    pub fn parse(bytes: Bytes, folder: Option<&Path>) -> Result<Self> {
        let model = proto::Model::decode(bytes.clone());
        let mut model = model.map_err(|error| not_a_model(&bytes, &error.to_string()))?;
        let graph = model.graph.take().ok_or_else(|| not_a_model(&bytes, "it has no graph"))?;
        let opsets = model.opset_import.iter();
        let opsets =
            opsets.map(|opset| (table::domain(&opset.domain).to_owned(), opset.version)).collect();
        check_operators(&graph, &opsets, &model.functions)?;
        let storage = Storage::in_folder(folder);
        let initializers = translate::initializers(&graph, &storage)?;
        Ok(Self { inputs: declared_inputs(&graph)?, graph, opsets, storage, initializers })
    }

    /// The inputs that no initializer supplies.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The graph, with the symbols in `sizes` pinned.
    ///
    /// `values` answers [`ImportError::Undecided`], by input position. A value only settles the
    /// shapes and axes that depend on it. The input stays an input.
    pub fn import(&self, sizes: &Bindings, values: &BTreeMap<usize, Tensor>) -> Result<Graph> {
        translate::model(self, sizes, values)
    }
}

fn not_a_model(bytes: &[u8], detail: &str) -> ImportError {
    ImportError::NotAModel(match bytes {
        [] => "the file is empty".to_owned(),
        _ if Archive::recognises(bytes) => {
            "the file was written by knok-run, and the name of a bundle must end in .knok"
                .to_owned()
        }
        _ if bytes.starts_with(b"version https://git-lfs") => {
            "the file is a Git LFS pointer; get the model with `git lfs pull`".to_owned()
        }
        _ => format!("the file is truncated or of another kind ({detail})"),
    })
}

fn check_operators(
    graph: &proto::Graph,
    opsets: &HashMap<String, i64>,
    functions: &[proto::Function],
) -> Result<()> {
    // A function of the model replaces the operator of its name, and those are not expanded.
    let local: HashSet<_> = functions.iter().map(|f| (table::domain(&f.domain), &f.name)).collect();
    let mut counts = BTreeMap::new();
    let mut graphs = vec![graph];
    while let Some(graph) = graphs.pop() {
        for node in &graph.node {
            graphs.extend(node.attribute.iter().filter_map(|attribute| attribute.g.as_ref()));
            let key = (table::domain(&node.domain), &node.op_type);
            let found = opsets.get(key.0).and_then(|&opset| table::find(key.0, key.1, opset));
            if found.is_none() || local.contains(&key) {
                *counts.entry(key).or_insert(0) += 1;
            }
        }
    }
    let unsupported = counts.into_iter().map(|((domain, name), count)| UnsupportedOperator {
        domain: domain.to_owned(),
        name: name.clone(),
        opset: opsets.get(domain).copied(),
        count,
    });
    let unsupported: Vec<_> = unsupported.collect();
    if unsupported.is_empty() {
        Ok(())
    } else {
        Err(ImportError::UnsupportedOperators(unsupported))
    }
}

fn declared_inputs(graph: &proto::Graph) -> Result<Vec<Port>> {
    let supplied: HashSet<&String> = graph.initializer.iter().map(|tensor| &tensor.name).collect();
    let port = |input: &proto::ValueInfo| {
        let invalid =
            |reason: &str| ImportError::Invalid(format!("input {:?}: {reason}", input.name));
        let ty = input.ty.as_ref().and_then(|ty| ty.tensor.as_ref());
        let ty = ty.ok_or_else(|| invalid("only tensors are supported"))?;
        let element = tensor::element_type(ty.elem_type.into()).map_err(|why| invalid(&why))?;
        let shape = ty.shape.as_ref().ok_or_else(|| invalid("its rank is not declared"))?;
        let sizes = shape.dim.iter().enumerate().map(|(axis, size)| match size.value {
            Some(value @ 0..) => Dim::from(value),
            _ if matches!(size.param.as_str(), "" | "?") => {
                Dim::symbol(&format!("{}.{axis}", input.name))
            }
            _ => Dim::symbol(&size.param),
        });
        Ok(Port::new(&input.name, TensorType::new(element, sizes)))
    };
    graph.input.iter().filter(|input| !supplied.contains(&input.name)).map(port).collect()
}
