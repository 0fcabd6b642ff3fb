//! Reads models of other formats into the IR of knok-run.
//!
//! Programs should depend on `knok-run`, which re-exports the stable part of this crate.

mod error;
mod fourier;
mod known;
mod model;
pub mod onnx;
pub mod outline;
mod random;
pub mod stablehlo;
mod trigonometry;

pub use error::{ImportError, UnsupportedOperator, as_text, mistaken_file};
pub use model::{Format, Imported, check_pinned};
