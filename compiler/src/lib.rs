//! Turns a graph into a program: graph passes, lowering to MLIR, then IREE's compiler.
//!
//! Programs should depend on `knok-run`, which re-exports the stable part of this crate.

mod cache;
mod cpu;
mod lower;
mod mlir;
mod passes;
mod target;

use std::time::Duration;

use knok_run_ir::archive::Blob;
use knok_run_ir::{Graph, GraphError, Signature};
use knok_run_runtime::Program;
use knok_run_toolchain::{IreeCompiler, ToolchainError};

pub use cache::Cache;
pub use passes::optimise;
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

/// The verified MLIR that IREE is given, in the generic form.
pub fn emit_mlir(graph: &Graph, target: &Target) -> Result<String, CompileError> {
    Ok(lower::lower(&optimise(graph, target)?, target)?.mlir)
}

/// Compiles `graph`. IREE's compiler is stopped after `time_limit`.
pub fn compile(
    graph: &Graph,
    target: &Target,
    time_limit: Duration,
) -> Result<Program, CompileError> {
    let compiler = IreeCompiler::find()?;
    let optimised = optimise(graph, target)?;
    let lowered = lower::lower(&optimised, target)?;
    // The passes may have pinned symbols, which the original conditions then check.
    let mut signature = graph.signature().clone();
    let Signature { outputs, conditions, .. } = optimised.signature().clone();
    let added = conditions.into_iter().filter(|new| !graph.signature().conditions.contains(new));
    signature.conditions.extend(added);
    signature.outputs = outputs;
    Ok(Program {
        backend: target.backend(),
        cpu: target.cpu().map(|cpu| cpu.name.to_owned()),
        signature,
        checks: lowered.checks,
        requirements: lowered.requirements,
        counts_calls: lowered.counts_calls,
        code: Blob::new(compiler.compile(&lowered.mlir, &target.iree_flags(), time_limit)?),
        weights: lowered.weights,
        panels: lowered.panels,
        sites: lowered.sites,
    })
}
