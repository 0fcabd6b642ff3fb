//! Models, and the files that they come from.

use std::fmt;
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;

use knok_run_importer::onnx::{Given, OnnxModel};
use knok_run_importer::stablehlo::find_bytecode;
use knok_run_importer::{Format, ImportError, Imported, check_pinned, mistaken_file};
use knok_run_ir::archive::Archive;
use knok_run_ir::mapped::Mapped;
use knok_run_ir::{Callable, Graph, GraphError, Port, Tensor, Trace, Var};
#[cfg(feature = "compile")]
use knok_run_linalg::Linalg;
use knok_run_runtime::bundle::{Bundle, Original};

use crate::{Error, Options, Result, SideFiles, Sources, kir, mlir};

/// An imported or hand-written model. Clones share it.
///
/// A hand-written graph can [call](Trace::call) it.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Origin>, SideFiles, pub(crate) Option<SourceFile>);

/// The file that a model was read from.
#[derive(Clone)]
pub(crate) struct SourceFile {
    pub path: Arc<Path>,
    /// Whether the model is all that a bundle holds, so that saving it there loses nothing.
    #[cfg_attr(not(feature = "compile"), expect(dead_code))]
    pub is_whole_bundle: bool,
}

pub(crate) enum Origin {
    Imported(Box<Imported>),
    #[cfg(feature = "compile")]
    Linalg(Box<Linalg>),
}

/// Imports an ONNX file. The file is mapped, and must not change while the model is in use.
pub fn import_onnx(path: impl AsRef<Path>) -> Result<Model> {
    let model = Model::checked(Format::Onnx(Box::new(OnnxModel::open(path.as_ref())?)))?;
    Ok(model.with_side_files(SideFiles::beside(path.as_ref())).read_from(path.as_ref(), false))
}

/// Imports an ONNX model that has no external data.
pub fn import_onnx_bytes(bytes: impl Into<Vec<u8>>) -> Result<Model> {
    Model::checked(Format::Onnx(Box::new(OnnxModel::parse(bytes.into())?)))
}

impl Model {
    /// Reads a `.knok` bundle, a `.kir` graph, or an `.mlir` or `.mlirbc` module of StableHLO or linalg
    /// by its extension. Any other file is ONNX, unless it holds MLIR's bytecode.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("knok") => {
                let model = match open_bundle(path)?.original().map_err(Error::from_runtime)? {
                    Original::Graph(graph) => (*graph).into(),
                    Original::Linalg(source) => mlir::restore(&source)?,
                };
                Ok(model.with_side_files(SideFiles::of(path)?).read_from(path, true))
            }
            Some("kir") => {
                let model = Self::from(kir::read(path)?);
                Ok(model.with_side_files(SideFiles::of(path)?).read_from(path, false))
            }
            Some("mlir" | "mlirbc") => mlir::open(path, None),
            _ if Mapped::open(path).is_ok_and(|file| find_bytecode(&file.bytes).is_some()) => {
                mlir::open(path, None)
            }
            _ => import_onnx(path),
        }
    }

    /// Reads the function of this name from an MLIR module of StableHLO or linalg.
    pub fn open_function(path: impl AsRef<Path>, function: &str) -> Result<Self> {
        mlir::open(path.as_ref(), Some(function))
    }

    /// The names and types of the inputs.
    pub fn inputs(&self) -> &[Port] {
        match &*self.0 {
            Origin::Imported(model) => model.inputs(),
            #[cfg(feature = "compile")]
            Origin::Linalg(module) => &module.signature().inputs,
        }
    }

    /// The inputs of an ONNX model that have an initializer. They are constants unless a call
    /// [gives them](crate::Session::overridable_inputs).
    pub fn overridable_inputs(&self) -> &[Port] {
        match self.imported().map(|model| &model.format) {
            Ok(Format::Onnx(model)) => model.overridable_inputs(),
            _ => &[],
        }
    }

    /// The model with some of its [overridable inputs](Self::overridable_inputs) as ordinary ones, which
    /// follow the others. A bundle of it takes them too.
    pub fn with_inputs(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let Ok(Format::Onnx(model)) = self.imported().map(|model| &model.format) else {
            return Err(Error::Options(
                "only an ONNX model has initializers to override".to_owned(),
            ));
        };
        let names = Vec::from_iter(names.into_iter().map(|name| name.as_ref().to_owned()));
        Ok(Self::checked(Format::Onnx(Box::new(model.with_inputs(&names)?)))?.derived_from(self))
    }

    /// Whether some of its weights are in other files than the model's own.
    pub fn has_external_data(&self) -> bool {
        self.imported().is_ok_and(|model| !model.external_files().is_empty())
    }

    /// The side files that were found when the model was read from a path.
    pub fn side_files(&self) -> &SideFiles {
        &self.1
    }

    /// The model with other side files. With `SideFiles::default()`, what it saves carries none.
    pub fn with_side_files(&self, side_files: SideFiles) -> Self {
        Self(self.0.clone(), side_files, self.2.clone())
    }

    /// A StableHLO model with some inputs made constants, which the compiler then packs and folds.
    ///
    /// A weight has the name of an input, the end of its path (`dense.kernel` for
    /// `params['dense']['kernel']`), or its position (`arg2`).
    pub fn with_weights(
        &self,
        weights: impl IntoIterator<Item = (impl Into<String>, Tensor)>,
    ) -> Result<Self> {
        let Ok(Format::StableHlo(model)) = self.imported().map(|model| &model.format) else {
            return Err(Error::Options("only a StableHLO model takes weights".to_owned()));
        };
        let weights = weights.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect();
        let model = Self::checked(Format::StableHlo(Box::new(model.with_weights(weights)?)))?;
        Ok(model.derived_from(self))
    }

    /// The model's graph. It fails for a model whose inputs decide a shape or an axis, or are not
    /// all plain tensors, and for a module of linalg.
    pub fn graph(&self) -> Result<Graph> {
        self.specialised(&Given::default())
    }

    /// Writes the graph as text, and its large constants and side files to `path` with `.weights`
    /// appended.
    ///
    /// Of the options, only the pinned sizes matter.
    pub fn save_ir(&self, path: impl AsRef<Path>, options: &Options) -> Result<()> {
        self.sources().spare_from_graph(path.as_ref())?;
        kir::write(path.as_ref(), &self.pinned(options, true)?, &self.1)
    }

    pub(crate) fn new(origin: Origin) -> Self {
        Self(Arc::new(origin), SideFiles::default(), None)
    }

    pub(crate) fn read_from(mut self, path: &Path, is_whole_bundle: bool) -> Self {
        let path = std::path::absolute(path).map_or_else(|_| path.into(), Into::into);
        self.2 = Some(SourceFile { path, is_whole_bundle });
        self
    }

    pub(crate) fn derived_from(mut self, parent: &Self) -> Self {
        self.1 = parent.1.clone();
        self.2 = parent.2.clone().map(|file| SourceFile { is_whole_bundle: false, ..file });
        self
    }

    pub(crate) fn sources(&self) -> Sources {
        let mut sources =
            self.2.as_ref().map(|file| Sources::of_model(&file.path)).unwrap_or_default();
        sources.add_side_files(&self.1);
        sources
    }

    pub(crate) fn imported(&self) -> Result<&Imported> {
        match &*self.0 {
            Origin::Imported(model) => Ok(model),
            #[cfg(feature = "compile")]
            Origin::Linalg(_) => Err(Error::Options(
                "a module of linalg is lower than a graph, and has none".to_owned(),
            )),
        }
    }

    pub(crate) fn specialised(&self, given: &Given) -> Result<Graph> {
        self.outcome(self.imported()?.specialised(given))
    }

    /// The graph with the sizes that `options` pins. `may_measure` lets it read the sizes that small
    /// inputs decide, if it has to.
    pub(crate) fn pinned(&self, options: &Options, may_measure: bool) -> Result<Graph> {
        check_pinned(self.inputs(), &options.dims).map_err(Error::Options)?;
        let model = self.imported()?;
        self.outcome(options.engine.scope(|| model.pinned(&options.dims, may_measure)))
    }

    /// What fails in a graph is no fault of an import.
    fn outcome(&self, graph: Result<Graph, ImportError>) -> Result<Graph> {
        match (&self.imported()?.format, graph) {
            (Format::Graph(_), Err(ImportError::Node(error))) => Err(error.into()),
            (_, graph) => Ok(graph?),
        }
    }

    pub(crate) fn checked(format: Format) -> Result<Self> {
        Ok(Self::new(Origin::Imported(Box::new(Imported::new(format)?))))
    }
}

impl From<Graph> for Model {
    fn from(graph: Graph) -> Self {
        Self::new(Origin::Imported(Box::new(Imported::of_graph(graph))))
    }
}

impl Callable for Model {
    fn inline<'g>(
        &self,
        trace: &'g Trace,
        arguments: &[Var<'g>],
    ) -> Result<Vec<Var<'g>>, GraphError> {
        let place = Location::caller();
        self.imported().map_err(|error| GraphError::from(error).at(place))?.inline(trace, arguments)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Model").field("inputs", &self.inputs()).finish_non_exhaustive()
    }
}

#[cfg(any(feature = "compile", feature = "text"))]
pub(crate) fn is_bundle(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "knok")
}

pub(crate) fn open_bundle(path: &Path) -> Result<Bundle> {
    let (mapped, file) = Mapped::with_file(path).map_err(Error::file("read", path))?;
    if let Some(reason) =
        mistaken_file(&mapped.bytes).filter(|_| !Archive::recognises(&mapped.bytes))
    {
        return Err(Error::Bundle(format!("not a usable bundle: {reason}")));
    }
    Bundle::open(file, &mapped).map_err(Error::from_runtime)
}
