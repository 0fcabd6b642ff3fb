//! A compiled model.

use std::path::PathBuf;

use numpy::PyUntypedArray;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyList};

use crate::errors::exception;
use crate::interrupt::{self, Bounds, build};
use crate::memory::Borrowed;
use crate::model::Settings;
use crate::process::{self, OfProcess};
use crate::values::{PortTuple, from_python, ports, to_python};

#[pyclass(frozen)]
pub struct Session(OfProcess<knok_run::Session>);

impl Session {
    pub fn new(session: knok_run::Session) -> PyResult<Self> {
        let session = Self(OfProcess::new(session));
        if session.0.get()?.backend().is_gpu() {
            process::enter_gpu_drivers()?;
        }
        Ok(session)
    }

    fn call(
        &self,
        feeds: &Bound<PyDict>,
        bounds: Option<&Bounds>,
        is_main_thread: bool,
    ) -> PyResult<knok_run::Outputs> {
        let (session, mut inputs) = (self.0.get()?, Vec::with_capacity(feeds.len()));
        for (name, object) in feeds {
            let name: PyBackedStr = name.extract()?;
            let port = || {
                session
                    .inputs()
                    .iter()
                    .chain(session.overridable_inputs())
                    .find(|port| port.name == *name)
            };
            let value = from_python(&object, port)?;
            inputs.push((name, value));
        }
        interrupt::call(feeds.py(), is_main_thread, bounds, |options| {
            session.run_with(inputs.iter().map(|(name, value)| (name, value)), options)
        })
    }
}

#[pymethods]
impl Session {
    #[staticmethod]
    fn load(py: Python, path: PathBuf, settings: Settings) -> PyResult<Self> {
        let options = settings.options(py)?;
        Self::new(build(py, move || knok_run::Session::load_with(path, &options))?)
    }

    /// Nothing may write to `bytes` afterwards.
    #[staticmethod]
    fn load_bytes(py: Python, bytes: &Bound<PyUntypedArray>, settings: Settings) -> PyResult<Self> {
        let bytes = Borrowed::new(bytes)
            .ok_or_else(|| exception("ModelError", "the bytes of a bundle must be contiguous"))?;
        let options = settings.options(py)?;
        Self::new(build(py, move || knok_run::Session::load_bytes(bytes, &options))?)
    }

    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<PortTuple<'py>>> {
        ports(py, self.0.get()?.inputs())
    }

    fn overridable_inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<PortTuple<'py>>> {
        ports(py, self.0.get()?.overridable_inputs())
    }

    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Option<Vec<PortTuple<'py>>>> {
        self.0.get()?.outputs().map(|outputs| ports(py, outputs)).transpose()
    }

    fn backend(&self) -> PyResult<&'static str> {
        Ok(self.0.get()?.backend().name())
    }

    fn threads(&self) -> PyResult<usize> {
        Ok(self.0.get()?.threads())
    }

    /// The outputs of these names, or else all.
    fn run<'py>(
        &self,
        names: Option<Vec<PyBackedStr>>,
        feeds: &Bound<'py, PyDict>,
        bounds: Option<&Bounds>,
        is_main_thread: bool,
    ) -> PyResult<Bound<'py, PyList>> {
        let (py, outputs) = (feeds.py(), self.call(feeds, bounds, is_main_thread)?);
        let named = |name: &PyBackedStr| {
            let unknown = || exception("InputError", format!("there is no output {:?}", &**name));
            to_python(py, outputs.get(name).ok_or_else(unknown)?, false)
        };
        let objects: PyResult<Vec<_>> = match names.filter(|names| !names.is_empty()) {
            Some(names) => names.iter().map(named).collect(),
            None => outputs.iter().map(|(_, value)| to_python(py, value, false)).collect(),
        };
        PyList::new(py, objects?)
    }

    /// All outputs with their names. The tensors that are `kept` stay on the device.
    fn run_named<'py>(
        &self,
        kept: Vec<String>,
        feeds: &Bound<'py, PyDict>,
        bounds: Option<&Bounds>,
        is_main_thread: bool,
    ) -> PyResult<Vec<(String, Bound<'py, PyAny>)>> {
        let object = |(name, value): (&str, _)| {
            Ok((name.to_owned(), to_python(feeds.py(), value, kept.iter().any(|own| own == name))?))
        };
        self.call(feeds, bounds, is_main_thread)?.iter().map(object).collect()
    }
}
