//! What is compiled, and its way to a program.

use std::time::Duration;

use knok_run_ir::archive::Blob;
use knok_run_ir::schedule::{Processor, Schedule};
use knok_run_ir::{Graph, GraphError, Limit, Op, Signature, Tensor};
use knok_run_linalg::Linalg;
use knok_run_runtime::bundle::Original;
use knok_run_runtime::{Program, TypeEmulation};
use knok_run_toolchain::IreeCompiler;

use crate::lower::{Lowered, linalg, lower};
use crate::plan::Plan;
use crate::staged::{Invocation, KERNEL_PASSES};
use crate::{CompileError, KernelPlan, Target, optimise};

fn flags_for_graph(target: &Target, lowered: &Lowered) -> Vec<String> {
    // The module is verified before it is handed over. Doing so after each pass is slow.
    let mut flags = vec!["--verify=false"];
    let kernel_pipeline =
        format!("--iree-hal-preprocess-executables-with=builtin.module({KERNEL_PASSES})");
    if !target.has_own_launches() {
        // IREE overlooks what an `scf` region stores in a variable, but not what a block does.
        flags.push(
            "--iree-preprocessing-pass-pipeline=builtin.module(util.func(convert-scf-to-cf))",
        );
        if target.is_gpu() {
            // The runtime then sees each dispatch of each call, with its buffers.
            flags.extend([
                "--iree-hal-indirect-command-buffers=false",
                "--iree-hal-memoization=false",
            ]);
        }
        if target.is_gpu() && !lowered.has_tensors {
            // Each offset would be two push constants. This way it is a part of its binding.
            flags.push("--iree-scheduling-optimize-bindings=false");
            flags.push("--iree-stream-resource-min-offset-alignment=256");
        }
    } else {
        // Unlinked executables get their machine code side by side, and keep their ordinals.
        flags.push("--iree-hal-link-executables=false");
        if !lowered.has_tensors {
            flags.extend(["--compile-from=stream", &kernel_pipeline]);
        }
    }
    flags.into_iter().map(String::from).collect()
}

/// A graph, or MLIR that is lower than any graph.
pub enum Computation {
    Graph(Graph),
    Linalg(Linalg),
}

/// What IREE is given, and the rest of the program.
struct Job<'g> {
    mlir: String,
    flags: Vec<String>,
    signature: Signature,
    emulation: TypeEmulation,
    lowered: Lowered<'g>,
}

impl Computation {
    pub fn signature(&self) -> &Signature {
        match self {
            Self::Graph(graph) => graph.signature(),
            Self::Linalg(module) => module.signature(),
        }
    }

    /// What a bundle keeps in order to be compiled again.
    pub fn original(&self) -> Original {
        match self {
            Self::Graph(graph) => Original::Graph(Box::new(graph.clone())),
            Self::Linalg(module) => Original::Linalg(module.stored().clone()),
        }
    }

    /// The verified MLIR that IREE is given, in the generic form.
    pub fn emit_mlir(&self, target: &Target) -> Result<String, CompileError> {
        self.with_job(target, |job| Ok(job.mlir))
    }

    /// Nothing for a module of linalg, which goes to IREE as it is.
    pub fn plan(&self, target: &Target) -> Result<Option<KernelPlan>, CompileError> {
        let Self::Graph(graph) = self else { return Ok(None) };
        Ok(Some(KernelPlan::new(&optimise(graph, target)?, target)))
    }

    /// IREE's compiler is stopped after `time_limit`.
    pub fn compile(&self, target: &Target, time_limit: Duration) -> Result<Program, CompileError> {
        let compiler = IreeCompiler::find_within(time_limit)?;
        let generate = |source: &Invocation| Ok(Blob::new(source.compile(&compiler, time_limit)?));
        self.compile_beside(target, generate, |_| ()).map(|(program, ())| program)
    }

    /// [`Self::compile`] that gives the weights to `meanwhile` while `generate` makes the code.
    pub(crate) fn compile_beside<T>(
        &self,
        target: &Target,
        generate: impl FnOnce(&Invocation) -> Result<Blob, CompileError> + Send,
        meanwhile: impl FnOnce(&[Tensor]) -> T,
    ) -> Result<(Program, T), CompileError> {
        self.with_job(target, |Job { mlir, flags, signature, emulation, lowered }| {
            let has_own_launches = target.has_own_launches() && matches!(self, Self::Graph(_));
            // A user's flags are meant for one run over the whole module.
            let stage_flags =
                (has_own_launches && target.flags.is_empty()).then(|| target.iree_flags());
            let source =
                Invocation { mlir, flags: [flags, target.iree_flags()].concat(), stage_flags };
            let (code, weights, result) = std::thread::scope(|scope| {
                let code = scope.spawn(|| generate(&source));
                let weights: Vec<_> = lowered.weights.into_iter().map(|make| make()).collect();
                let result = meanwhile(&weights);
                (
                    code.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                    weights,
                    result,
                )
            });
            let program = Program {
                backend: target.backend(),
                cpu: target.cpu().map(|cpu| cpu.name.to_owned()),
                emulation,
                rounds: lowered.rounds,
                signature,
                checks: lowered.checks,
                requirements: lowered.requirements,
                counts_calls: lowered.counts_calls,
                takes_unaligned: has_own_launches && !lowered.has_tensors,
                code: code?,
                weights,
                panels: lowered.panels,
                sites: lowered.sites,
            };
            Ok((program, result))
        })
    }

    fn with_job<T>(
        &self,
        target: &Target,
        work: impl FnOnce(Job) -> Result<T, CompileError>,
    ) -> Result<T, CompileError> {
        let mut signature = self.signature().clone();
        let graph = match self {
            Self::Graph(graph) => graph,
            Self::Linalg(module) => {
                let ((mlir, lowered), flags) =
                    (linalg::lower(module, target)?, linalg::flags(target));
                return work(Job {
                    mlir,
                    flags,
                    signature,
                    emulation: TypeEmulation::NONE,
                    lowered,
                });
            }
        };
        let optimised = optimise(graph, target)?;
        check_bytes(&optimised)?;
        let (mlir, lowered) = lower(&optimised, &Plan::new(&optimised, target), target)?;
        // The passes may have pinned symbols, which the original conditions then check.
        let Signature { outputs, conditions, .. } = optimised.signature().clone();
        let added =
            conditions.into_iter().filter(|new| !graph.signature().conditions.contains(new));
        signature.conditions.extend(added);
        signature.outputs = outputs;
        let flags = flags_for_graph(target, &lowered);
        work(Job { mlir, flags, signature, emulation: target.machine.emulation(), lowered })
    }
}

/// Refuses a tensor that would have to be held and is past the limit. Calls check symbolic sizes.
fn check_bytes(graph: &Graph) -> Result<(), GraphError> {
    let nodes = graph.walk(graph.body()).into_iter();
    let computed = nodes.filter(|node| !matches!(node.op, Op::Broadcast(_) | Op::Iota { .. }));
    for &value in computed.flat_map(|node| &node.results).chain(&graph.body().results) {
        let ty = graph.ty(value);
        let bytes = ty.count().as_usize().map(|count| count.saturating_mul(ty.element.bytes()));
        if let Some(bytes) = bytes.filter(|&bytes| bytes > Limit::TensorBytes.get()) {
            let source = graph.producer(value).map(|node| node.source.clone()).unwrap_or_default();
            let message = format!("{ty} takes {bytes} bytes, past {}", Limit::TensorBytes);
            return Err(GraphError::new(&source, message));
        }
    }
    Ok(())
}

/// `graph` with the schedules that its GEMMs and convolutions get on `target`, in place of any hints.
pub fn with_chosen_schedules(graph: &Graph, target: &Target) -> Result<Graph, CompileError> {
    let processor = match target.cpu() {
        Some(_) => Processor::Cpu,
        None if target.is_gpu() => Processor::Gpu,
        None => return Ok(graph.clone()),
    };
    let mut scheduled = graph.walk(graph.body());
    scheduled.retain(|node| node.op.is_gemm());
    // Each gets a schedule of its own, by which it is known after the passes.
    let mut marked = graph.clone();
    for node in &scheduled {
        marked.set_schedule(node.results[0], processor, node.source.schedule(processor));
    }
    let optimised = optimise(&marked, target)?;
    let chosen = Plan::new(&optimised, target).schedules(&optimised);
    let mut annotated = graph.clone();
    for node in scheduled {
        let (value, is_conv) = (node.results[0], matches!(node.op, Op::Conv { .. }));
        let found = marked.producer(value).and_then(|marked| {
            chosen.iter().rfind(|(source, _)| source.shares_schedule(&marked.source))
        });
        let mut schedule = found.map(|(_, schedule)| *schedule).unwrap_or_default();
        schedule.algorithm = schedule.algorithm.filter(|_| is_conv);
        // The passes may have trimmed a window to one that takes another algorithm.
        if schedule.verify(graph, node, processor).is_err() {
            schedule = Schedule::default();
        }
        annotated.set_schedule(value, processor, schedule);
    }
    Ok(annotated)
}
