//! Everything that needs the compiler.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use knok_run_compiler::{Cache, CompileError, Target};
use knok_run_importer::ImportError;
use knok_run_ir::{Graph, Port};
use knok_run_runtime::{
    Backend, Device, Executable, Program, RuntimeError, bundle, write_atomically,
};
use knok_run_toolchain::{IreeCompiler, ToolchainError};

use crate::specialise::Specialiser;
use crate::{Error, Model, Options, Result, Session, target};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(600);

/// Installs the pinned IREE compiler for this user, unless it is there, and returns its path.
///
/// It is downloaded with `python3 -m pip`.
pub fn install_compiler() -> Result<PathBuf> {
    let compiler =
        knok_run_toolchain::install().map_err(|error| Error::Compiler(error.to_string()))?;
    Ok(compiler.path().to_owned())
}

/// The text of MLIR bytecode that is not portable.
pub(crate) fn bytecode_as_text(name: &str, bytecode: &[u8]) -> Result<Vec<u8>> {
    let text = IreeCompiler::find().and_then(|tools| tools.print(bytecode, DEFAULT_TIME_LIMIT));
    text.map_err(|error| match error {
        ToolchainError::Failed { log, .. } => crate::stablehlo::not_portable(name, &log),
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
        if options.best_backend {
            // Whatever the interpreter runs, the CPU's own code runs faster.
            let backends =
                Backend::BY_SPEED.iter().copied().filter(|&backend| backend != Backend::Vmvx);
            return options.on_first_device(backends, |device| self.compile_on(device, options));
        }
        let backend = options.backend.unwrap_or_default();
        target::check_names(&[backend], options)?;
        self.compile_on(options.open_device(backend)?, options)
    }

    fn compile_on(&self, device: Arc<Device>, options: &Options) -> Result<Session> {
        let target = target::one(device.backend(), Some(&device), options)?;
        let has_symbols =
            Port::symbols(self.inputs()).iter().any(|&name| !options.dims.contains_key(name));
        let is_strict = options.symbolic == Some(true);
        let is_general = options.symbolic.unwrap_or(has_symbols);
        let general = match self.pinned_with(options, is_general) {
            Err(Error::Import(ImportError::Undecided { .. })) if !is_strict => None,
            graph if is_strict || !has_symbols => {
                return Session::from_program(program(&graph?, &target, options)?, device);
            }
            Ok(graph) if is_general => general_code(&graph, &target, options, &device)?,
            graph => graph.map(|_| None)?,
        };
        Ok(Session::from_specialiser(Specialiser::new(self, target, options, general), device))
    }

    /// Writes a bundle with code for each of `backends`. Sizes that are not pinned stay symbolic.
    pub fn save_bundle(
        &self,
        path: impl AsRef<Path>,
        backends: &[Backend],
        options: &Options,
    ) -> Result<()> {
        let (path, graph) = (path.as_ref(), self.pinned(options)?);
        target::check_names(backends, options)?;
        let targets = backends.iter().map(|&backend| target::all(backend, None, options));
        let targets = targets.collect::<Result<Vec<_>>>()?.concat();
        let programs = targets.iter().map(|target| program(&graph, target, options));
        let programs = programs.collect::<Result<Vec<_>>>()?;
        write_atomically(path, |out| bundle::write(out, &graph, &programs))
            .map_err(Error::file("write", path))
    }

    /// The MLIR that IREE's compiler is given. It is for reading, and changes between releases.
    pub fn to_mlir(&self, options: &Options) -> Result<String> {
        knok_run_compiler::emit_mlir(&self.pinned(options)?, &written_target(options)?)
            .map_err(convert)
    }

    /// The module that IREE's compiler gives. It holds no weights, and changes between releases.
    pub fn to_vmfb(&self, options: &Options) -> Result<Vec<u8>> {
        Ok(program(&self.pinned(options)?, &written_target(options)?, options)?
            .code
            .bytes()
            .to_vec())
    }
}

fn written_target(options: &Options) -> Result<Target> {
    let backend = options.backend.unwrap_or_default();
    target::check_names(&[backend], options)?;
    target::one(backend, None, options)
}

pub(crate) fn program(graph: &Graph, target: &Target, options: &Options) -> Result<Program> {
    cached(graph, target, options).map_err(convert)
}

/// The code for all sizes, unless IREE can handle the graph only with constant ones.
fn general_code(
    graph: &Graph,
    target: &Target,
    options: &Options,
    device: &Arc<Device>,
) -> Result<Option<Executable>> {
    let program = match cached(graph, target, options) {
        Err(CompileError::Toolchain(ToolchainError::Failed { .. })) => return Ok(None),
        Err(CompileError::Graph(error)) if error.size_overflowed() => return Ok(None),
        program => program.map_err(convert)?,
    };
    match Executable::load(program, device) {
        Err(RuntimeError::Iree(_)) => Ok(None),
        loaded => loaded.map(Some).map_err(Error::from_runtime),
    }
}

fn cached(graph: &Graph, target: &Target, options: &Options) -> Result<Program, CompileError> {
    let limit = options.compile_time_limit.unwrap_or(DEFAULT_TIME_LIMIT);
    match options.cache_folder() {
        Some(folder) => Cache::new(folder).compile(graph, target, limit),
        None => knok_run_compiler::compile(graph, target, limit),
    }
}

fn convert(error: CompileError) -> Error {
    match error {
        CompileError::Graph(error) => error.into(),
        // IREE alone knows all the architectures that it has.
        CompileError::Toolchain(ToolchainError::Failed { log, .. })
            if is_about_the_target(&log) =>
        {
            Error::Options("IREE does not know the GPU that was named as the target".to_owned())
        }
        CompileError::Toolchain(_) | CompileError::InvalidMlir(_) => {
            Error::Compiler(error.to_string())
        }
    }
}

fn is_about_the_target(log: &str) -> bool {
    ["Unknown Vulkan target", "missing GPU target"].iter().any(|words| log.contains(words))
}
