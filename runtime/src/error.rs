//! Why a program cannot be loaded or called.

use knok_run_ir::{GraphError, InputError};

use crate::{Backend, Interruption};

/// A program cannot be loaded, or a call failed.
#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error(transparent)]
    Input(#[from] InputError),
    /// The values of the inputs made a node fail.
    #[error(transparent)]
    Data(#[from] GraphError),
    /// A size that the call met on its way broke a rule of a node.
    #[error(transparent)]
    Size(GraphError),
    #[error(transparent)]
    Interrupted(#[from] Interruption),
    #[error("{0}")]
    Bundle(String),
    #[error("no {} device is available here, so {backend} code cannot run: {reason}", .backend.driver().1)]
    NoDevice { backend: Backend, reason: String },
    #[error("the IREE runtime failed: {0}")]
    Iree(String),
    /// IREE's `RESOURCE_EXHAUSTED`.
    #[error("the IREE runtime failed: {0}")]
    OutOfMemory(String),
    /// The program stopped at the size check with this number.
    #[error("the program failed its size check {0}")]
    Requirement(usize),
}

impl RuntimeError {
    /// The cause alone, for a message that names the device itself.
    pub(crate) fn into_reason(self) -> String {
        match self {
            Self::NoDevice { reason, .. } | Self::Iree(reason) | Self::OutOfMemory(reason) => {
                reason
            }
            error => error.to_string(),
        }
    }
}
