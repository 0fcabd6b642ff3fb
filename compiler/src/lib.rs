//! Turns a graph into a program: graph passes, lowering to MLIR, then IREE's compiler.
//!
//! Programs should depend on `knok-run`, which re-exports the stable part of this crate.

mod cache;
mod cpu;
mod gpu;
mod lower;
mod machine;
mod mlir;
mod passes;
mod target;

use std::time::Duration;

use knok_run_ir::archive::Blob;
use knok_run_ir::{Graph, GraphError, Signature, Tensor};
use knok_run_runtime::Program;
use knok_run_toolchain::{IreeCompiler, ToolchainError};

pub use cache::Cache;
pub use machine::Machine;
pub use passes::optimise;
pub use target::Target;

/// Executables that IREE does not link get their machine code side by side. But it makes one for each
/// dispatch of its own, and each costs a tenth of a second.
const MOST_UNLINKED_NODES: usize = 6;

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
    Ok(lower::lower(&optimise(graph, target)?, target)?.0)
}

/// Compiles `graph`. IREE's compiler is stopped after `time_limit`.
pub fn compile(
    graph: &Graph,
    target: &Target,
    time_limit: Duration,
) -> Result<Program, CompileError> {
    compile_beside(graph, target, time_limit, |_| ()).map(|(program, ())| program)
}

/// [`compile`] that gives the weights to `meanwhile` while IREE is at work, mostly on one core.
fn compile_beside<T>(
    graph: &Graph,
    target: &Target,
    time_limit: Duration,
    meanwhile: impl FnOnce(&[Tensor]) -> T,
) -> Result<(Program, T), CompileError> {
    let compiler = IreeCompiler::find()?;
    let optimised = optimise(graph, target)?;
    let (mlir, lowered) = lower::lower(&optimised, target)?;
    // The passes may have pinned symbols, which the original conditions then check.
    let mut signature = graph.signature().clone();
    let Signature { outputs, conditions, .. } = optimised.signature().clone();
    let added = conditions.into_iter().filter(|new| !graph.signature().conditions.contains(new));
    signature.conditions.extend(added);
    signature.outputs = outputs;
    let mut flags = target.iree_flags();
    if target.cpu().is_some() && lowered.plain_nodes + lowered.checks.len() <= MOST_UNLINKED_NODES {
        flags.push("--iree-hal-link-executables=false".to_owned());
    }
    let (code, weights, result) = std::thread::scope(|scope| {
        let code = scope.spawn(|| compiler.compile(&mlir, &flags, time_limit));
        let weights: Vec<_> = lowered.weights.into_iter().map(|make| make()).collect();
        let result = meanwhile(&weights);
        (code.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), weights, result)
    });
    let program = Program {
        backend: target.backend(),
        cpu: target.cpu().map(|cpu| cpu.name.to_owned()),
        narrowing: target.machine.narrowing(),
        rounds: lowered.rounds,
        signature,
        checks: lowered.checks,
        requirements: lowered.requirements,
        counts_calls: lowered.counts_calls,
        code: Blob::new(code?),
        weights,
        panels: lowered.panels,
        sites: lowered.sites,
    };
    Ok((program, result))
}
