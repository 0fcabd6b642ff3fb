//! Why a model cannot be imported.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;

use knok_run_ir::archive::Archive;
use knok_run_ir::{Fault, GraphError, TensorError, decode_text};

/// A model cannot be read, or uses something that is not supported.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    #[error("cannot read {path:?}: {cause}")]
    #[non_exhaustive]
    Read { path: PathBuf, cause: std::io::Error },
    /// The bytes are something else than a model.
    #[error("not an ONNX model: {0}")]
    NotAModel(String),
    /// The model breaks a rule of its format.
    #[error("{0}")]
    Invalid(String),
    /// The model has a type or a feature that is not supported.
    #[error("{0}")]
    Unsupported(String),
    #[error("the model uses operators that are not supported: {}", join(.0))]
    UnsupportedOperators(Vec<UnsupportedOperator>),
    /// A node does not fit its inputs, or has an attribute that is not supported.
    #[error(transparent)]
    Node(#[from] GraphError),
    /// The graph depends on something that only a call tells.
    #[error("{cause}")]
    #[non_exhaustive]
    Undecided {
        cause: GraphError,
        /// The positions of the inputs whose values decide. With none, their sizes do.
        inputs: Vec<usize>,
    },
}

impl ImportError {
    /// Whether the model may be valid, and only uses something that is not supported.
    pub fn is_unsupported(&self) -> bool {
        match self {
            Self::Unsupported(_) | Self::UnsupportedOperators(_) => true,
            Self::Node(cause) => *cause.fault() == Fault::Unsupported,
            _ => false,
        }
    }

    pub(crate) fn unsupported_if(self, is_unsupported: bool) -> Self {
        if is_unsupported { self.unsupported() } else { self }
    }

    /// The same error, about a feature that is not supported.
    pub(crate) fn unsupported(self) -> Self {
        match self {
            Self::Invalid(message) => Self::Unsupported(message),
            Self::Node(cause) => Self::Node(cause.with_fault(Fault::Unsupported)),
            other => other,
        }
    }

    #[doc(hidden)]
    pub fn no_such_tensor<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let mut known = Vec::from_iter(known);
        known.sort_by_cached_key(|own| (!own.contains(name), strsim::levenshtein(own, name), *own));
        known.dedup();
        known.truncate(3);
        Self::Invalid(format!(
            "the model has no tensor or node {name:?}; the nearest are {known:?}"
        ))
    }
}

impl From<TensorError> for ImportError {
    fn from(error: TensorError) -> Self {
        Self::Node(error.into())
    }
}

/// An operator that cannot be imported at the model's opset, and how many nodes use it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnsupportedOperator {
    /// Empty for ONNX's default domain. For StableHLO, the dialect.
    pub domain: String,
    pub name: String,
    pub opset: Option<i64>,
    pub count: usize,
    /// For StableHLO, the file and line.
    pub first_use: Option<String>,
}

impl fmt::Display for UnsupportedOperator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.domain.is_empty() {
            write!(f, "{}.", self.domain.escape_debug())?;
        }
        let nodes = if self.count == 1 { "node" } else { "nodes" };
        write!(f, "{} ({} {nodes}, ", self.name.escape_debug(), self.count)?;
        match (&self.first_use, self.opset) {
            (Some(place), _) => write!(f, "first at {})", place.escape_debug()),
            (_, Some(opset)) => write!(f, "opset {opset})"),
            _ => write!(f, "no opset declared)"),
        }
    }
}

/// What a file is, if it is one that people take for a model.
pub fn mistaken_file(bytes: &[u8]) -> Option<&'static str> {
    Some(match bytes {
        [] => "the file is empty",
        _ if Archive::recognises(bytes) => {
            "the file was written by knok-run; load it as a bundle, with a name that ends in .knok"
        }
        _ if bytes.starts_with(b"version https://git-lfs") => {
            "the file is a Git LFS pointer; get the model with `git lfs pull`"
        }
        _ => return None,
    })
}

/// The text of a file, or why it is none.
pub fn as_text(bytes: &[u8]) -> Result<Cow<'_, str>, &'static str> {
    let unknown = "the file is not UTF-8 text or a known binary form, or is truncated";
    mistaken_file(bytes).map_or_else(|| decode_text(bytes).or(Err(unknown)), Err)
}

fn join(operators: &[UnsupportedOperator]) -> String {
    operators.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}
