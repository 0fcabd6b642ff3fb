//! Everything that needs the compiler.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use knok_run_compiler::{Cache, CompileError, Computation, DEFAULT_TIME_LIMIT, KernelPlan, Target};
use knok_run_importer::{ImportError, check_pinned};
use knok_run_ir::{Fault, Graph, Port, Tensor};
use knok_run_runtime::{
    Backend, Device, Executable, Program, RuntimeError, bundle, write_atomically,
};
use knok_run_toolchain::{IreeCompiler, ToolchainError};

use crate::fallback::on_first_device;
use crate::model::Origin;
use crate::overrides::Overrides;
use crate::specialise::Specialiser;
use crate::{Error, Fallback, Model, Options, Result, Session, Value, decoder, kir, target};

/// Installs the pinned IREE compiler for this user, unless it is there, and returns its path.
///
/// IREE's wheel is downloaded with `curl`, or else with pip, and checked against its hash.
pub fn install_compiler() -> Result<PathBuf> {
    let compiler =
        knok_run_toolchain::install().map_err(|error| Error::Compiler(error.to_string()))?;
    Ok(compiler.path().to_owned())
}

/// The text of MLIR bytecode that is not portable.
pub(crate) fn bytecode_as_text(name: &str, bytecode: &[u8]) -> Result<Vec<u8>> {
    let text = IreeCompiler::find().and_then(|tools| tools.print(bytecode, DEFAULT_TIME_LIMIT));
    text.map_err(|error| match error {
        ToolchainError::Failed { log, .. } => crate::mlir::not_portable(name, &log),
        error => Error::Compiler(error.to_string()),
    })
}

impl Model {
    /// [`Self::compile_with`] with the default options.
    pub fn compile(&self, backend: Backend) -> Result<Session> {
        self.compile_with(&Options::new().backend(backend))
    }

    /// Opens the device, and compiles the model or finds it in the cache.
    ///
    /// One compile serves all sizes of the symbols. Where the model allows no such code, or
    /// [`Options::symbolic`] rules it out, the first call with each shape compiles it.
    pub fn compile_with(&self, options: &Options) -> Result<Session> {
        on_chosen_device(options, |device| self.compile_on(device, options))
    }

    fn compile_on(&self, device: Arc<Device>, options: &Options) -> Result<Session> {
        let on_this_backend = options.clone().backend(device.backend());
        let mut session = self.compile_with_defaults(device, options)?;
        session.overrides = Overrides::new(self, on_this_backend);
        Ok(session)
    }

    fn compile_with_defaults(&self, device: Arc<Device>, options: &Options) -> Result<Session> {
        let target = target::one(device.backend(), Some(&device), options)?;
        let has_symbols =
            Port::symbols(self.inputs()).iter().any(|&name| !options.dims.contains_key(name));
        let is_strict = options.symbolic == Some(true) || matches!(*self.0, Origin::Linalg(_));
        let is_general = options.symbolic.unwrap_or(has_symbols);
        let general = match self.computation(options, is_general) {
            Err(cause @ Error::Import(ImportError::Undecided { .. })) if !is_strict => {
                if options.symbolic == Some(false) { Ok(None) } else { Err(cause) }
            }
            computation if is_strict || !has_symbols => {
                return Session::from_program(
                    program(&computation?, &target, options)?,
                    options,
                    device,
                );
            }
            Ok(computation) if is_general => {
                general_code(&computation, &target, options, &device)?.map(Some)
            }
            computation => computation.map(|_| Ok(None))?,
        };
        let (general, fallback) = match general {
            Ok(general) => (general, None),
            Err(cause) => (None, Some(Fallback::PerShape { cause })),
        };
        let specialiser = Specialiser::new(self, target, options, general);
        Ok(Session::from_specialiser(specialiser, options, device)?.after(fallback))
    }

    /// Writes a bundle with code for each of `backends`, and with the [side files](Self::side_files).
    /// Sizes that are not pinned stay symbolic. A decoder with a KV cache also gets code for generating text.
    pub fn save_bundle(
        &self,
        path: impl AsRef<Path>,
        backends: &[Backend],
        options: &Options,
    ) -> Result<()> {
        let (path, mut sources) = (path.as_ref(), self.sources());
        // A bundle keeps its graph, so it may replace itself to renew its code.
        if let Some(file) =
            self.2.as_ref().filter(|file| file.is_whole_bundle && options.dims.is_empty())
        {
            sources.remove(&file.path);
        }
        sources.spare(path)?;
        let computation = self.computation(options, true)?;
        target::check_names(backends, options)?;
        let targets = backends.iter().map(|&backend| target::of_bundle(backend, options));
        let targets = targets.collect::<Result<Vec<_>>>()?.concat();
        let programs = targets.iter().map(|target| program(&computation, target, options));
        let programs = programs.collect::<Result<Vec<_>>>()?;
        let steps = decoder::step_programs(&computation, &targets, options)?;
        let (original, side_files) = (computation.original(), self.side_files().to_carry()?);
        write_atomically(path, |out| {
            bundle::write(out, Some(&original), &programs, &steps, &side_files)
        })
        .map_err(Error::file("write", path))
    }

    /// [`Self::save_ir`] with the schedule that each GEMM and convolution gets for the backend and
    /// the target of `options`.
    pub fn save_schedule(&self, path: impl AsRef<Path>, options: &Options) -> Result<()> {
        self.sources().spare_from_graph(path.as_ref())?;
        let (graph, target) = (self.pinned(options, true)?, written_target(options)?);
        let graph = knok_run_compiler::with_chosen_schedules(&graph, &target).map_err(convert)?;
        kir::write(path.as_ref(), &graph, self.side_files())
    }

    /// Which kernel computes each node for the backend and the target of `options`, and why any node
    /// is left to plain linalg. This runs no compiler.
    pub fn plan(&self, options: &Options) -> Result<KernelPlan> {
        let (computation, target) = (self.computation(options, true)?, written_target(options)?);
        let plan = options.engine.scope(|| computation.plan(&target)).map_err(convert)?;
        plan.ok_or_else(|| {
            Error::Options("a module of linalg goes to IREE as it is, and has no plan".to_owned())
        })
    }

    /// The MLIR that IREE's compiler is given. It is for reading, and changes between releases.
    pub fn to_mlir(&self, options: &Options) -> Result<String> {
        let (computation, target) = (self.computation(options, true)?, written_target(options)?);
        options.engine.scope(|| computation.emit_mlir(&target)).map_err(convert)
    }

    /// A module for IREE's own tools. It holds no weights, and changes between releases.
    pub fn to_vmfb(&self, options: &Options) -> Result<Vec<u8>> {
        let target = Target { for_stock_runtime: true, ..written_target(options)? };
        Ok(program(&self.computation(options, true)?, &target, options)?.code.bytes().to_vec())
    }

    /// The graph that a call with `values` comes to, and its inputs, for the evaluator.
    #[doc(hidden)]
    pub fn graph_of_call(
        &self,
        values: &[Value],
        options: &Options,
    ) -> Result<(Graph, Vec<Tensor>)> {
        Specialiser::new(self, written_target(&Options::new())?, options, None).graph(values)
    }

    /// Why calls of a session with `options` would compile: nothing if one compile serves them all. This
    /// runs no compiler, so it cannot foresee a failure of IREE's.
    pub fn reasons_to_recompile(&self, options: &Options) -> Result<Vec<String>> {
        let has_symbols =
            Port::symbols(self.inputs()).iter().any(|&name| !options.dims.contains_key(name));
        let each_shape = |cause: Error| vec![Fallback::PerShape { cause }.to_string()];
        let mut reasons = match self.computation(options, options.symbolic.unwrap_or(has_symbols)) {
            Err(cause @ Error::Import(ImportError::Undecided { .. })) => each_shape(cause),
            Ok(_) if !has_symbols => Vec::new(),
            Ok(_) if options.symbolic == Some(false) => {
                vec!["each new shape will be compiled, as asked".to_owned()]
            }
            computation => {
                let (computation, target) = (computation?, written_target(options)?);
                match options.engine.scope(|| computation.emit_mlir(&target)) {
                    Err(error) if may_need_constant_sizes(&error) => each_shape(convert(error)),
                    // Other conditions fail for good, but a size of one may broadcast.
                    _ => (computation.signature().conditions.iter())
                        .filter(|own| {
                            own.equal && own.left.as_symbol().and(own.right.as_symbol()).is_some()
                        })
                        .map(|own| {
                            format!(
                                "a call in which {} and {} differ compiles, if the model allows it",
                                own.left, own.right
                            )
                        })
                        .collect(),
                }
            }
        };
        if let [first, rest @ ..] = self.overridable_inputs() {
            let others = if rest.is_empty() {
                String::new()
            } else {
                format!(" or of {} other inputs", rest.len())
            };
            reasons.push(format!(
                "a call that overrides the initializer of {:?}{others} compiles",
                first.name
            ));
        }
        Ok(reasons)
    }

    /// The outputs, if they can be told before a call.
    #[doc(hidden)]
    pub fn outputs_and_graph(&self, options: &Options) -> Result<(Vec<Port>, Option<Graph>)> {
        let computation = self.computation(options, true)?;
        let outputs = computation.signature().outputs.clone();
        Ok((outputs, if let Computation::Graph(graph) = computation { Some(graph) } else { None }))
    }

    fn computation(&self, options: &Options, may_measure: bool) -> Result<Computation> {
        let Origin::Linalg(module) = &*self.0 else {
            return self.pinned(options, may_measure).map(Computation::Graph);
        };
        check_pinned(self.inputs(), &options.dims).map_err(Error::Options)?;
        Ok(Computation::Linalg(module.pinned(&options.dims)))
    }
}

/// The session that `compile` makes on the device of `options`, or on the best for which it succeeds.
pub(crate) fn on_chosen_device(
    options: &Options,
    compile: impl Fn(Arc<Device>) -> Result<Session>,
) -> Result<Session> {
    if options.best_backend {
        // Whatever the interpreter runs, the CPU's own code runs faster.
        let backends =
            Backend::BY_SPEED.iter().copied().filter(|&backend| backend != Backend::Vmvx);
        return on_first_device(backends.map(|backend| options.open_device(backend)), compile);
    }
    let backend = options.backend.unwrap_or_default();
    target::check_names(&[backend], options)?;
    compile(options.open_device(backend)?)
}

fn written_target(options: &Options) -> Result<Target> {
    let backend = options.backend.unwrap_or_default();
    target::check_names(&[backend], options)?;
    target::one(backend, None, options)
}

pub(crate) fn program(
    computation: &Computation,
    target: &Target,
    options: &Options,
) -> Result<Program> {
    cached(computation, target, options).map_err(convert)
}

/// The code for all sizes. The inner error is one that constant sizes may avoid.
fn general_code(
    computation: &Computation,
    target: &Target,
    options: &Options,
    device: &Arc<Device>,
) -> Result<Result<Executable>> {
    let program = match cached(computation, target, options) {
        Err(error) if may_need_constant_sizes(&error) => return Ok(Err(convert(error))),
        program => program.map_err(convert)?,
    };
    match Executable::load(program, device) {
        Err(error @ RuntimeError::Iree(_)) => Ok(Err(Error::from_runtime(error))),
        loaded => loaded.map(Ok).map_err(Error::from_runtime),
    }
}

fn may_need_constant_sizes(error: &CompileError) -> bool {
    match error {
        CompileError::Graph(error) => *error.fault() == Fault::SizeOverflow,
        error => matches!(error, CompileError::Toolchain(ToolchainError::Failed { .. })),
    }
}

fn cached(
    computation: &Computation,
    target: &Target,
    options: &Options,
) -> Result<Program, CompileError> {
    let limit = options.compile_time_limit.unwrap_or(DEFAULT_TIME_LIMIT);
    options.engine.scope(|| match options.cache_folder() {
        Some(folder) => Cache::new(folder).compile(computation, target, limit),
        None => computation.compile(target, limit),
    })
}

fn convert(error: CompileError) -> Error {
    match error {
        CompileError::Graph(error) => error.into(),
        CompileError::Toolchain(ToolchainError::UnknownTarget) => Error::Options(error.to_string()),
        CompileError::Toolchain(_) | CompileError::InvalidMlir(_) => {
            Error::Compiler(error.to_string())
        }
    }
}
