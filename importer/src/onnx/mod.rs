//! ONNX models.

mod attributes;
mod branches;
mod description;
pub mod files;
mod function;
mod item;
mod list;
mod node;
mod ops;
mod order;
mod outline;
mod ports;
mod proto;
mod sink;
mod sizes;
mod strings;
mod survey;
mod table;
mod tensor;
mod translate;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use knok_run_ir::mapped::Mapped;
use knok_run_ir::{Bindings, Graph, Port, StringPorts, Tensor, TensorType};
use prost::Message;

use crate::ImportError;
pub use description::{Declared, DeclaredSize, Description};
use function::{Functions, Opsets};
pub use outline::outline;
pub use survey::unsupported_features;
pub use table::supported_operators;
use tensor::Storage;

/// Before it, every initializer had to be listed as an input, and none could be overridden.
const FIRST_VERSION_WITH_DEFAULTS: i64 = 4;

type Result<T, E = ImportError> = std::result::Result<T, E>;

/// A parsed model whose operators are all supported.
#[derive(Clone)]
pub struct OnnxModel {
    graph: proto::Graph,
    opsets: Opsets,
    functions: Arc<Functions>,
    storage: Arc<Storage>,
    inputs: Vec<Port>,
    /// The inputs that have an initializer.
    overridable: Vec<Port>,
    /// Only its vocabulary and its functions.
    strings: StringPorts,
    /// For each function of strings, the first output of its node.
    function_outputs: Vec<String>,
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
        Self::read(map(path)?, path.parent())
    }

    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        Self::read(Mapped::in_memory(bytes), None)
    }

    /// `folder` is where external data is looked for.
    fn read(file: Mapped, folder: Option<&Path>) -> Result<Self> {
        let (model, graph) = decode(&file.bytes)?;
        Self::new(model, graph, file, folder, Functions::check_operators)
    }

    fn new(
        model: proto::Model,
        graph: proto::Graph,
        file: Mapped,
        folder: Option<&Path>,
        check: fn(&Functions, &proto::Graph, &Opsets) -> Result<()>,
    ) -> Result<Self> {
        let mut opsets = Opsets::from_iter(
            table::IMPLIED_OPSETS.map(|(domain, version)| (domain.to_owned(), version)),
        );
        opsets.extend(function::opsets(&model.opset_import));
        let vocabulary = strings::vocabulary(&graph, &model.functions);
        let functions = Arc::new(Functions::new(model.functions, &opsets));
        check(&functions, &graph, &opsets)?;
        let storage = Arc::new(Storage::new(file, folder));
        let initializers = translate::initializers(&graph, &storage, &vocabulary)?;
        let inputs = ports::declared_inputs(&graph)?;
        let overridable = match model.ir_version {
            FIRST_VERSION_WITH_DEFAULTS.. => ports::inputs_with_defaults(&graph, &initializers),
            _ => Vec::new(),
        };
        let (function_outputs, of_strings) = ops::text::host_functions(&graph)?.into_iter().unzip();
        let strings = StringPorts { vocabulary, functions: of_strings, ..StringPorts::default() };
        Ok(Self {
            graph,
            opsets,
            functions,
            storage,
            inputs,
            overridable,
            strings,
            function_outputs,
            initializers,
        })
    }

    /// The inputs that have an initializer, which is folded.
    pub fn overridable_inputs(&self) -> &[Port] {
        &self.overridable
    }

    /// The model with these of its overridable inputs as ordinary ones.
    pub fn with_inputs(&self, names: &[String]) -> Result<Self> {
        let known = Vec::from_iter(self.overridable.iter().map(|port| &port.name));
        if let Some(name) = names.iter().find(|name| !known.contains(name)) {
            return Err(ImportError::Invalid(format!(
                "the model has no input {name:?} with an initializer, only {known:?}"
            )));
        }
        let mut model = self.clone();
        for mut port in model.overridable.extract_if(.., |port| names.contains(&port.name)) {
            port.structure.has_default = false;
            model.inputs.push(port);
        }
        Ok(model)
    }

    pub(crate) fn strings(&self) -> &StringPorts {
        &self.strings
    }

    /// The inputs that no initializer supplies.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The files of external data that have been read so far.
    pub fn external_files(&self) -> Vec<PathBuf> {
        self.storage.external_files()
    }

    /// The model with these values of its main graph as outputs. A node stands for all of its own.
    pub fn with_outputs(&self, names: &[String]) -> Result<Self> {
        let graph = &self.graph;
        let values = || {
            let given = graph.node.iter().flat_map(|node| &node.output);
            let given = given.chain(graph.input.iter().map(|input| &input.name));
            given.map(String::as_str).chain(graph.constant_names()).filter(|own| !own.is_empty())
        };
        let mut outputs = Vec::new();
        for name in names {
            let node = graph.node.iter().find(|node| node.name == *name && !name.is_empty());
            match node {
                _ if values().any(|own| own == name) => outputs.push(name),
                Some(node) => outputs.extend(node.output.iter().filter(|own| !own.is_empty())),
                None => return Err(ImportError::no_such_tensor(name, values())),
            }
        }
        let mut model = self.clone();
        let declared = |name: &String| proto::ValueInfo { name: name.clone(), ty: None };
        model.graph.output = outputs.into_iter().map(declared).collect();
        Ok(model)
    }

    pub fn import(&self, given: &Given) -> Result<Graph> {
        translate::model(self, given)
    }
}

fn map(path: &Path) -> Result<Mapped> {
    Mapped::open(path).map_err(|cause| ImportError::Read { path: path.into(), cause })
}

/// The main graph is taken out of the model.
fn decode(bytes: &Bytes) -> Result<(proto::Model, proto::Graph)> {
    let mut model =
        proto::Model::decode(bytes.clone()).map_err(|error| match error.to_string() {
            detail if detail.contains("recursion limit") => ImportError::Invalid(
                "subgraphs nest past the limit of 100 messages, about 30 graphs".to_owned(),
            ),
            detail => not_a_model(bytes, &detail),
        })?;
    let graph = model.graph.take().ok_or_else(|| not_a_model(bytes, "it has no graph"))?;
    if model.opset_import.is_empty() && !graph.node.is_empty() {
        // Writers put the opsets after the graph.
        return Err(not_a_model(bytes, "it declares no opset"));
    }
    Ok((model, graph))
}

fn not_a_model(bytes: &[u8], detail: &str) -> ImportError {
    let unknown = || format!("the file is truncated or of another kind ({detail})");
    ImportError::NotAModel(crate::error::mistaken_file(bytes).map_or_else(unknown, str::to_owned))
}
