//! The error of building, parsing or evaluating a graph.

use crate::{Source, TensorError};

/// The result of building, parsing or evaluating a graph.
pub type Result<T, E = GraphError> = std::result::Result<T, E>;

/// An operation does not fit its operands, or could not be evaluated.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{message}", .node.prefix())]
pub struct GraphError {
    node: Source,
    message: String,
    size_overflowed: bool,
}

impl GraphError {
    /// The name of the source node at fault, if it has one.
    pub fn node(&self) -> Option<&str> {
        self.node.name()
    }

    #[doc(hidden)]
    pub fn new(node: &Source, message: impl Into<String>) -> Self {
        Self { node: node.clone(), message: message.into(), size_overflowed: false }
    }

    #[doc(hidden)]
    pub fn with_size_overflowed(self, size_overflowed: bool) -> Self {
        Self { size_overflowed, ..self }
    }

    /// Whether a size outgrew what a `Dim` holds. With its symbols pinned it may fit.
    #[doc(hidden)]
    pub fn size_overflowed(&self) -> bool {
        self.size_overflowed
    }

    #[doc(hidden)]
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl From<TensorError> for GraphError {
    fn from(error: TensorError) -> Self {
        Self::new(&Source::default(), error.to_string())
    }
}
