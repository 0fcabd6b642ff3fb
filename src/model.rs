//! Models, and the files that they come from.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use knok_run_importer::ImportError;
use knok_run_importer::onnx::{Given, OnnxModel};
use knok_run_importer::stablehlo::{StableHloModel, find_bytecode};
use knok_run_ir::archive::Archive;
use knok_run_ir::mapped::Mapped;
use knok_run_ir::{Graph, Port, Tensor, rewrite, text};
use knok_run_runtime::bundle::Bundle;
use knok_run_runtime::write_atomically;

use crate::{Error, Options, Result, import_stablehlo};

/// An imported or hand-written model. Clones share it.
#[derive(Clone)]
pub struct Model(Arc<Origin>);

pub(crate) enum Origin {
    /// Imported again for each set of sizes, since ONNX's rules can depend on them.
    Onnx(Box<OnnxModel>),
    StableHlo(Box<StableHloModel>),
    Graph(Box<Graph>),
}

/// Imports an ONNX file. The file is mapped, and must not change while the model is in use.
pub fn import_onnx(path: impl AsRef<Path>) -> Result<Model> {
    Model::checked(Origin::Onnx(Box::new(OnnxModel::open(path.as_ref())?)))
}

/// Imports an ONNX model that has no external data.
pub fn import_onnx_bytes(bytes: impl Into<Vec<u8>>) -> Result<Model> {
    Model::checked(Origin::Onnx(Box::new(OnnxModel::parse(bytes.into())?)))
}

impl Model {
    /// Reads a `.knok` bundle, a `.kir` graph, or an `.mlir` or `.mlirbc` module of StableHLO by its
    /// extension. Any other file is ONNX, unless it holds MLIR's bytecode.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("knok") => Ok(open_bundle(path)?.graph().map_err(Error::from_runtime)?.into()),
            Some("kir") => Ok(read_text(path)?.into()),
            Some("mlir" | "mlirbc") => import_stablehlo(path),
            _ if Mapped::open(path).is_ok_and(|file| find_bytecode(&file.bytes).is_some()) => {
                import_stablehlo(path)
            }
            _ => import_onnx(path),
        }
    }

    /// The names and types of the inputs.
    pub fn inputs(&self) -> &[Port] {
        match &*self.0 {
            Origin::Onnx(model) => model.inputs(),
            Origin::StableHlo(model) => model.inputs(),
            Origin::Graph(graph) => graph.inputs(),
        }
    }

    /// A StableHLO model with some inputs made constants, which the compiler then packs and folds.
    ///
    /// A weight has the name of an input, the end of its path (`dense.kernel` for
    /// `params['dense']['kernel']`), or its position (`arg2`).
    pub fn with_weights(
        &self,
        weights: impl IntoIterator<Item = (impl Into<String>, Tensor)>,
    ) -> Result<Self> {
        let Origin::StableHlo(model) = &*self.0 else {
            return Err(Error::Options("only a StableHLO model takes weights".to_owned()));
        };
        let weights = weights.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect();
        Self::checked(Origin::StableHlo(Box::new(model.with_weights(weights)?)))
    }

    /// The model's graph. It fails for a model whose inputs decide a shape or an axis, or are not
    /// all plain tensors.
    pub fn graph(&self) -> Result<Graph> {
        self.specialised(&Given::default())
    }

    /// Writes the graph as text, and its large constants to `path` with `.weights` appended.
    ///
    /// Of the options, only the pinned sizes matter.
    pub fn save_ir(&self, path: impl AsRef<Path>, options: &Options) -> Result<()> {
        let (path, graph) = (path.as_ref(), self.pinned(options)?);
        let weights: Vec<_> =
            text::named_constants(&graph).iter().map(|x| x.blob().clone()).collect();
        let beside = weights_path(path);
        if !weights.is_empty() {
            write_atomically(&beside, |out| Archive::write(out, &weights))
                .map_err(Error::file("write", &beside))?;
        }
        write_atomically(path, |out| write!(out, "{graph}")).map_err(Error::file("write", path))
    }

    pub(crate) fn specialised(&self, given: &Given) -> Result<Graph> {
        Ok(match &*self.0 {
            Origin::Onnx(model) => model.import(given)?,
            Origin::StableHlo(model) => model.import(&given.sizes, given.measures)?,
            Origin::Graph(graph) => rewrite::pin(graph, &given.sizes)?,
        })
    }

    /// The graph with the sizes that `options` pins.
    pub(crate) fn pinned(&self, options: &Options) -> Result<Graph> {
        self.pinned_with(options, true)
    }

    /// `may_measure` lets the graph read the sizes that small inputs decide, if it has to.
    pub(crate) fn pinned_with(&self, options: &Options, may_measure: bool) -> Result<Graph> {
        let symbols = Port::symbols(self.inputs());
        if let Some(name) = options.dims.keys().find(|name| !symbols.contains(&name.as_str())) {
            let known = std::collections::BTreeSet::from_iter(symbols);
            return Err(Error::Options(format!(
                "the model has no symbolic size {name:?}, only {known:?}"
            )));
        }
        let given = Given { sizes: options.dims.clone(), ..Given::default() };
        match self.specialised(&given) {
            Err(undecided @ Error::Import(ImportError::Undecided { .. })) if may_measure => {
                self.specialised(&Given { measures: true, ..given }).map_err(|error| match error {
                    Error::Import(ImportError::Undecided { .. }) => error,
                    _ => undecided,
                })
            }
            graph => graph,
        }
    }

    /// Fails now for what would fail with any sizes.
    pub(crate) fn checked(origin: Origin) -> Result<Self> {
        let model = Self(Arc::new(origin));
        match model.graph() {
            Ok(_) | Err(Error::Import(ImportError::Undecided { .. })) => Ok(model),
            Err(error) => Err(error),
        }
    }
}

impl From<Graph> for Model {
    fn from(graph: Graph) -> Self {
        Self(Arc::new(Origin::Graph(Box::new(graph))))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Model").field("inputs", &self.inputs()).finish_non_exhaustive()
    }
}

pub(crate) fn open_bundle(path: &Path) -> Result<Bundle> {
    let (mapped, file) = Mapped::with_file(path).map_err(Error::file("read", path))?;
    Bundle::open(file, &mapped).map_err(Error::from_runtime)
}

fn weights_path(text: &Path) -> PathBuf {
    text.with_added_extension("weights")
}

fn read_text(path: &Path) -> Result<Graph> {
    let source = std::fs::read_to_string(path).map_err(Error::file("read", path))?;
    let beside = weights_path(path);
    let archive = Mapped::open(&beside).map_err(|error| error.to_string());
    let archive = archive.and_then(|file| Archive::open(&file).map_err(|error| error.to_string()));
    let weight = |digest: &str| {
        let blob = archive.as_ref().map_err(String::clone);
        let blob = blob.and_then(|archive| archive.get(digest).map_err(|error| error.to_string()));
        blob.map_err(|reason| format!("cannot read the weights in {beside:?}: {reason}"))
    };
    Ok(text::parse(&source, &weight)?)
}
