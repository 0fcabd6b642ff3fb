//! ONNX models.

mod attributes;
pub mod files;
mod function;
mod node;
mod ops;
mod order;
mod ports;
mod proto;
mod sink;
mod sizes;
mod table;
mod tensor;
mod translate;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use knok_run_ir::mapped::Mapped;
use knok_run_ir::{Bindings, Graph, Port, Tensor, TensorType};
use prost::Message;

use crate::ImportError;
use function::{Functions, Opsets};
pub use table::supported_operators;
use tensor::Storage;

type Result<T, E = ImportError> = std::result::Result<T, E>;

/// A parsed model whose operators are all supported.
pub struct OnnxModel {
    graph: proto::Graph,
    opsets: Opsets,
    functions: Functions,
    storage: Storage,
    inputs: Vec<Port>,
    /// Decoded once, so that every graph made from this model shares their data and hashes.
    initializers: Vec<Tensor>,
}

/// What a call tells about a model's inputs. It answers [`ImportError::Undecided`].
#[derive(Clone, Default, PartialEq)]
pub struct Given {
    pub sizes: Bindings,
    /// For each input that is not plain, the types of its tensors, or nothing if it is left out.
    /// Each of those tensors is an input of the graph.
    pub contents: Vec<Option<Vec<TensorType>>>,
    /// By position among the graph's inputs. A value only settles the shapes and axes that depend
    /// on it. The input stays an input.
    pub values: BTreeMap<usize, Tensor>,
    /// Whether a size or a branch that waits for inputs is left to the running graph instead.
    pub measures: bool,
}

impl OnnxModel {
    pub fn open(path: &Path) -> Result<Self> {
        let file =
            Mapped::open(path).map_err(|cause| ImportError::Read { path: path.into(), cause })?;
        Self::read(file, path.parent())
    }

    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        Self::read(Mapped::in_memory(bytes), None)
    }

    /// `folder` is where external data is looked for.
    fn read(file: Mapped, folder: Option<&Path>) -> Result<Self> {
        let bytes = file.bytes.clone();
        let model = proto::Model::decode(bytes.clone());
        let model = model.map_err(|error| not_a_model(&bytes, &error.to_string()))?;
        let graph = model.graph.ok_or_else(|| not_a_model(&bytes, "it has no graph"))?;
        let opsets = function::opsets(&model.opset_import);
        let functions = Functions::new(model.functions, &opsets);
        functions.check_operators(&graph, &opsets)?;
        let storage = Storage::new(file, folder);
        let initializers = translate::initializers(&graph, &storage)?;
        let inputs = ports::declared_inputs(&graph)?;
        Ok(Self { graph, opsets, functions, storage, inputs, initializers })
    }

    /// The inputs that no initializer supplies.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The files of external data that have been read so far.
    pub fn external_files(&self) -> Vec<PathBuf> {
        self.storage.external_files()
    }

    pub fn import(&self, given: &Given) -> Result<Graph> {
        translate::model(self, given)
    }
}

fn not_a_model(bytes: &[u8], detail: &str) -> ImportError {
    let unknown = || format!("the file is truncated or of another kind ({detail})");
    ImportError::NotAModel(crate::error::mistaken_file(bytes).map_or_else(unknown, str::to_owned))
}
