//! The library's error.

use std::path::{Path, PathBuf};

use knok_run_importer::ImportError;
use knok_run_ir::{GraphError, InputError, TensorError};
use knok_run_runtime::{Interruption, RuntimeError};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Anything that can go wrong. [`Error::Compiler`] and [`Error::Device`] are faults of the machine,
/// and the others of the call, the model or the inputs.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A model cannot be read, or uses something that is not supported.
    #[error(transparent)]
    Import(#[from] ImportError),
    /// A node does not fit its operands, or failed on the values of a call.
    #[error(transparent)]
    Graph(#[from] GraphError),
    /// The inputs of a call do not fit the model.
    #[error(transparent)]
    Input(#[from] InputError),
    /// A tensor could not be made or read.
    #[error(transparent)]
    Tensor(#[from] TensorError),
    /// An option has a value that cannot be used.
    #[error("{0}")]
    Options(String),
    /// A bundle is damaged, foreign, or lacks the code that was asked for.
    #[error("{0}")]
    Bundle(String),
    /// A file cannot be read or written.
    #[error("cannot {action} {path:?}: {cause}")]
    #[non_exhaustive]
    File {
        /// "read" or "write".
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// What the system reported.
        cause: std::io::Error,
    },
    /// A file of arrays cannot be read or written, or does not fit its input.
    #[error("{0}")]
    Array(String),
    /// A picture or its recipe cannot be used.
    #[error("{0}")]
    Picture(String),
    /// A tokenizer cannot be read, or a text does not fit the model.
    #[error("{0}")]
    Text(String),
    /// A conversation has more tokens than the language model takes.
    #[error("the context is full: the model takes {limit} tokens, and this needs {needed}")]
    #[non_exhaustive]
    ContextFull {
        /// The tokens so far, and the next one.
        needed: usize,
        /// The model's context length.
        limit: usize,
    },
    /// A sound cannot be read or written, or does not fit the model.
    #[error("{0}")]
    Audio(String),
    /// The names of the classes cannot be read.
    #[error("{0}")]
    Labels(String),
    /// A model cannot be fetched from the hub.
    #[error("{0}")]
    Hub(String),
    /// IREE's compiler is missing, or failed.
    #[error("{0}")]
    Compiler(String),
    /// The device is missing, or failed.
    #[error("{0}")]
    Device(String),
    /// The call passed the deadline of its [`RunOptions`](crate::RunOptions).
    #[error("{}", Interruption::Deadline)]
    DeadlineExceeded,
    /// The call's [`CancelToken`](crate::CancelToken) was cancelled.
    #[error("{}", Interruption::Cancelled)]
    Cancelled,
}

impl Error {
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::File { action, path: path.to_owned(), cause }
    }

    pub(crate) fn from_runtime(error: RuntimeError) -> Self {
        match error {
            RuntimeError::Input(error) => error.into(),
            RuntimeError::Data(error) | RuntimeError::Size(error) => error.into(),
            RuntimeError::Bundle(message) => Self::Bundle(message),
            RuntimeError::Interrupted(Interruption::Deadline) => Self::DeadlineExceeded,
            RuntimeError::Interrupted(Interruption::Cancelled) => Self::Cancelled,
            RuntimeError::NoDevice { .. }
            | RuntimeError::Iree(_)
            | RuntimeError::OutOfMemory(_)
            | RuntimeError::Requirement(_) => Self::Device(error.to_string()),
        }
    }
}

/// Lets the closures of a [`Trace`](crate::Trace) use `?` on any result of this crate.
impl From<Error> for GraphError {
    fn from(error: Error) -> Self {
        match error {
            Error::Graph(error) => error,
            error => Self::new(&Default::default(), error.to_string()),
        }
    }
}

impl From<std::convert::Infallible> for Error {
    fn from(never: std::convert::Infallible) -> Self {
        match never {}
    }
}
