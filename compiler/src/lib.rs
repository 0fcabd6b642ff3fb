//! Turns a graph into a program: graph passes, lowering to MLIR, then IREE's compiler.
//!
//! Programs should depend on `knok-run`, which re-exports the stable part of this crate.

mod cache;
mod computation;
mod cpu;
mod gpu;
mod linalg;
mod lower;
mod machine;
mod machines;
mod mlir;
mod passes;
mod target;

use knok_run_ir::GraphError;
use knok_run_toolchain::ToolchainError;

pub use cache::Cache;
pub use computation::{Computation, DEFAULT_TIME_LIMIT, with_chosen_schedules};
pub use linalg::Linalg;
pub use machine::Machine;
pub use passes::{PASSES, Pass, optimise};
pub use target::Target;

/// A graph could not be compiled.
#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    /// The graph asks for something that the target cannot do.
    #[error(transparent)]
    Graph(#[from] GraphError),
    #[error(transparent)]
    Toolchain(#[from] ToolchainError),
    #[error("knok-run generated invalid MLIR, which is a bug: {0}")]
    InvalidMlir(String),
}
