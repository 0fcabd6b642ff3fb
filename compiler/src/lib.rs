//! Turns a graph into a program: graph passes, lowering to MLIR, then IREE's compiler.
//!
//! Programs should depend on `knok-run`, which re-exports the stable part of this crate.

mod cache;
mod computation;
mod cpu;
mod gpu;
mod kernel;
mod lower;
mod machine;
mod mlir;
mod passes;
mod plan;
mod pointwise;
mod scalar;
mod staged;
mod target;
mod target_list;

use knok_run_ir::GraphError;
use knok_run_toolchain::ToolchainError;

pub use cache::Cache;
pub use computation::{Computation, with_chosen_schedules};
pub use knok_run_toolchain::DEFAULT_TIME_LIMIT;
pub use machine::Machine;
pub use passes::{PASSES, Pass, optimise};
pub use plan::{KernelPlan, PlanStep, StepKind};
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
