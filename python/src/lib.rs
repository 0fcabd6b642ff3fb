//! `knok_run._native`. The package's Python code is its only user, and `_native.pyi` has its types.

mod arrays;
mod errors;
mod interrupt;
mod memory;
mod model;
mod process;
mod session;
mod signals;
mod text;
mod values;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        interrupt::Bounds,
        model::{Model, describe_onnx, fetch},
        process::after_fork,
        session::Session,
        text::{Embedder, Generator},
        values::DeviceValue,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn run_command(py: Python, words: Vec<OsString>) -> u8 {
        py.detach(|| knok_run_cli::run(words))
    }

    #[pyfunction]
    fn use_compiler_in(site_packages: PathBuf) {
        knok_run_toolchain::use_wheel_in(&site_packages);
    }

    /// The backend, the index, the name, whether it is emulated, and why it is unusable.
    type Device = (&'static str, usize, String, bool, Option<String>);

    #[pyfunction]
    fn devices(py: Python) -> PyResult<Vec<Device>> {
        crate::process::enter_gpu_drivers()?;
        let all = crate::interrupt::build(py, || Ok(knok_run::devices()))?.into_iter();
        Ok(all
            .map(|own| (own.backend.name(), own.index, own.name, own.is_software, own.unusable))
            .collect())
    }
}
