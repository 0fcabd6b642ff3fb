//! The error of building, parsing or evaluating a graph.

use std::panic::Location;

use crate::{Source, TensorError};

/// The result of building, parsing or evaluating a graph.
pub type Result<T, E = GraphError> = std::result::Result<T, E>;

/// An operation does not fit its operands, or could not be evaluated.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{}{message}", .place.map(|place| format!("{place}: ")).unwrap_or_default(), .node.prefix())]
pub struct GraphError {
    node: Source,
    message: String,
    fault: Fault,
    place: Option<&'static Location<'static>>,
}

/// The kind of a [`GraphError`], for code that must tell them apart.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Invalid,
    /// The model may be valid, but uses a feature that is not implemented.
    Unsupported,
    /// A size outgrew what a `Dim` holds. With its symbols pinned it may fit.
    SizeOverflow,
    /// No input gives this symbol a size.
    UnboundSymbol(Box<str>),
}

impl GraphError {
    /// The name of the source node at fault, if it has one.
    pub fn node(&self) -> Option<&str> {
        self.node.name()
    }

    /// The file, line and column of the call at fault, if it was one on a [`Trace`](crate::Trace) or
    /// a [`Var`](crate::Var).
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.place
    }

    #[doc(hidden)]
    pub fn new(node: &Source, message: impl Into<String>) -> Self {
        Self { node: node.clone(), message: message.into(), fault: Fault::Invalid, place: None }
    }

    /// An error that has its place keeps it.
    #[doc(hidden)]
    pub fn at(self, place: &'static Location<'static>) -> Self {
        Self { place: self.place.or(Some(place)), ..self }
    }

    pub(crate) fn unnamed(self) -> Self {
        Self { node: Source::default(), ..self }
    }

    pub(crate) fn noting(self, note: &str) -> Self {
        Self { message: format!("{}\n  {note}", self.message), ..self }
    }

    #[doc(hidden)]
    pub fn with_fault(self, fault: Fault) -> Self {
        Self { fault, ..self }
    }

    #[doc(hidden)]
    pub fn fault(&self) -> &Fault {
        &self.fault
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
