//! The library's errors as the exceptions of `knok_run.errors`.

use std::io::ErrorKind;

use knok_run::{Error, ImportError};
use pyo3::prelude::*;

/// An exception of the class with this name.
pub fn exception(class: &str, message: impl ToString) -> PyErr {
    Python::attach(|py| {
        let made = py
            .import("knok_run.errors")
            .and_then(|module| module.call_method1(class, (message.to_string(),)));
        made.map_or_else(|error| error, PyErr::from_value)
    })
}

pub fn raised(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let class = match &error {
        Error::Import(ImportError::Read { cause, .. }) | Error::File { cause, .. } => {
            if cause.kind() == ErrorKind::NotFound { "MissingFileError" } else { "FileError" }
        }
        Error::Import(cause) if cause.is_unsupported() => "UnsupportedError",
        Error::Import(_) | Error::Bundle(_) => "ModelError",
        Error::Input(_) | Error::Tensor(_) | Error::Text(_) => "InputError",
        Error::Graph(_) => "NodeError",
        Error::Options(_) => "OptionError",
        Error::ContextFull { .. } => "ContextFullError",
        Error::Compiler(_) => "CompilerError",
        Error::Device(_) => "DeviceError",
        Error::DeadlineExceeded => "DeadlineError",
        Error::Cancelled => "CancelledError",
        _ => "Error",
    };
    exception(class, error)
}
