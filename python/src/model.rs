//! Models, and the options that they are compiled with.

use std::collections::BTreeMap;
use std::path::PathBuf;

use knok_run::{Backend, Options, Tensor};
use knok_run_importer::onnx::{self, Declared, DeclaredSize};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;

use crate::errors::{exception, raised};
use crate::interrupt::build;
use crate::session::Session;
use crate::values::{PortTuple, ports};
use crate::{arrays, process};

/// The attributes of `knok_run.Options`.
#[derive(FromPyObject)]
pub struct Settings {
    backend: Option<String>,
    device: Option<String>,
    threads: Option<usize>,
    dims: BTreeMap<String, usize>,
    symbolic: Option<bool>,
    target: Option<String>,
    demote_f64: bool,
    winograd: bool,
    cache_dir: Option<PathBuf>,
}

fn backend(name: &str) -> PyResult<Backend> {
    let known = Vec::from_iter(Backend::ALL.iter().map(|backend| backend.name()));
    Backend::named(name).ok_or_else(|| {
        exception("OptionError", format!("there is no backend {name:?}, only {known:?}"))
    })
}

impl Settings {
    pub fn options(self, py: Python) -> PyResult<Options> {
        let mut options = Options::new()
            .engine(&process::engine(py))
            .demote_f64(self.demote_f64)
            .winograd(self.winograd);
        if let Some(name) = self.backend.as_deref() {
            let chosen = (name != "auto").then(|| backend(name)).transpose()?;
            if chosen.is_none_or(Backend::is_gpu) {
                process::enter_gpu_drivers()?;
            }
            options = chosen.into_iter().fold(options.best_backend(), Options::backend);
        }
        options = self.device.as_deref().into_iter().fold(options, Options::device);
        options = self.threads.into_iter().fold(options, Options::threads);
        options = self.dims.iter().fold(options, |options, (name, &size)| options.dim(name, size));
        options = self.symbolic.into_iter().fold(options, Options::symbolic);
        options = self.target.as_deref().into_iter().fold(options, Options::target);
        Ok(self.cache_dir.into_iter().fold(options, Options::cache_dir))
    }
}

#[derive(FromPyObject)]
pub enum Source {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

#[pyclass(frozen)]
pub struct Model(knok_run::Model);

#[pymethods]
impl Model {
    #[staticmethod]
    fn onnx(py: Python, source: Source) -> PyResult<Self> {
        let import = move || match source {
            Source::Bytes(bytes) => knok_run::import_onnx_bytes(&*bytes),
            Source::Path(path) => knok_run::import_onnx(path),
        };
        build(py, import).map(Self)
    }

    #[staticmethod]
    fn stablehlo(py: Python, source: Source, function: Option<String>) -> PyResult<Self> {
        let import = move || match (source, function) {
            (Source::Bytes(bytes), None) => knok_run::import_stablehlo_bytes(&*bytes),
            (Source::Bytes(_), Some(_)) => {
                Err(knok_run::Error::Options("only a file's function can be chosen".to_owned()))
            }
            (Source::Path(path), None) => knok_run::import_stablehlo(path),
            (Source::Path(path), Some(function)) => {
                knok_run::import_stablehlo_function(path, &function)
            }
        };
        build(py, import).map(Self)
    }

    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<PortTuple<'py>>> {
        ports(py, self.0.inputs())
    }

    fn has_external_data(&self) -> bool {
        self.0.has_external_data()
    }

    fn with_weights(&self, py: Python, weights: Vec<(String, Bound<PyAny>)>) -> PyResult<Self> {
        // A model outlives the call, and the caller's arrays may change.
        let copied = |(name, array): (String, Bound<PyAny>)| {
            let own = arrays::tensor(&array)?;
            Ok((
                name,
                Tensor::from_bytes(own.element_type(), own.shape(), own.as_bytes().to_vec())
                    .map_err(raised)?,
            ))
        };
        let (model, weights) =
            (self.0.clone(), weights.into_iter().map(copied).collect::<PyResult<Vec<_>>>()?);
        build(py, move || model.with_weights(weights)).map(Self)
    }

    fn with_outputs(&self, py: Python, names: Vec<String>) -> PyResult<Self> {
        let model = self.0.clone();
        build(py, move || model.with_outputs(names)).map(Self)
    }

    fn compile(&self, py: Python, settings: Settings) -> PyResult<Session> {
        let (model, options) = (self.0.clone(), settings.options(py)?);
        Session::new(build(py, move || model.compile_with(&options))?)
    }

    fn save_bundle(
        &self,
        py: Python,
        path: PathBuf,
        backends: Vec<String>,
        settings: Settings,
    ) -> PyResult<()> {
        let backends = backends.iter().map(|name| backend(name)).collect::<PyResult<Vec<_>>>()?;
        let (model, options) = (self.0.clone(), settings.options(py)?);
        build(py, move || model.save_bundle(path, &backends, &options))
    }
}

#[pyfunction]
pub fn fetch(py: Python, address: String) -> PyResult<PathBuf> {
    build(py, move || knok_run::hub::fetch(&address))
}

#[pyfunction]
pub fn describe_onnx<'py>(py: Python<'py>, source: Source) -> PyResult<Bound<'py, PyDict>> {
    let found = py.detach(|| match &source {
        Source::Bytes(bytes) => onnx::Description::parse(bytes.to_vec().into()),
        Source::Path(path) => onnx::Description::read(path),
    });
    let (found, all) = (found.map_err(raised)?, PyDict::new(py));
    let size = |size: DeclaredSize| match size {
        DeclaredSize::Constant(constant) => constant.into_bound_py_any(py),
        DeclaredSize::Named(name) => name.into_bound_py_any(py),
        DeclaredSize::Unknown => Ok(py.None().into_bound(py)),
    };
    let port = |Declared { name, ty, shape }| {
        let shape = shape.map(|sizes| sizes.into_iter().map(size).collect::<PyResult<Vec<_>>>());
        Ok((name, ty, shape.transpose()?))
    };
    all.set_item("inputs", found.inputs.into_iter().map(port).collect::<PyResult<Vec<_>>>()?)?;
    all.set_item("outputs", found.outputs.into_iter().map(port).collect::<PyResult<Vec<_>>>()?)?;
    all.set_item("producer_name", found.producer)?;
    all.set_item("graph_name", found.graph_name)?;
    all.set_item("domain", found.domain)?;
    all.set_item("description", found.doc)?;
    all.set_item("graph_description", found.graph_doc)?;
    all.set_item("version", found.version)?;
    all.set_item("custom_metadata_map", found.metadata)?;
    Ok(all)
}
