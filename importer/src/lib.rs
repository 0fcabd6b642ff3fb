//! Reads models of other formats into the IR of knok-run.
//!
//! Programs should depend on `knok-run`, which re-exports the stable part of this crate.

mod error;
mod formula;
pub mod onnx;

pub use error::{ImportError, UnsupportedOperator};
