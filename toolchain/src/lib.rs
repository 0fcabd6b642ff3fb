//! Installs, finds and runs IREE's compiler.
//!
//! Programs should depend on `knok-run`, which re-exports the stable part of this crate.

mod install;
mod process;
mod warden;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

pub use install::install;
use process::Workplace;

/// The release of IREE that the runtime is built from. The compiler must be the same one.
pub const IREE_VERSION: &str = "3.13.0";

/// How long one run of the compiler may take.
pub const DEFAULT_TIME_LIMIT: std::time::Duration = std::time::Duration::from_secs(600);

/// A hash of this crate's source, for the key of the cache.
pub const FINGERPRINT: &str = env!("KNOK_FINGERPRINT");

/// How long the compiler may take to tell its release.
const ANSWER_LIMIT: Duration = Duration::from_secs(60);

const COMPILER_VARIABLE: &str = "KNOK_IREE_COMPILE";

static FROM_WHEEL: OnceLock<PathBuf> = OnceLock::new();

/// Has this process use the compiler of IREE's wheel in the folder `site_packages`, if it is there.
pub fn use_wheel_in(site_packages: &Path) {
    let program = site_packages.join(install::PROGRAM);
    if program.is_file() {
        FROM_WHEEL.get_or_init(|| program);
    }
}

/// IREE's compiler is missing, or failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ToolchainError {
    #[error(
        "the IREE compiler (iree-compile) was not found: run `knok-run setup`, or set \
         {COMPILER_VARIABLE} to its path"
    )]
    NotFound,
    #[error("cannot start the IREE compiler {0:?}, which {COMPILER_VARIABLE} names: {1}")]
    Misconfigured(PathBuf, String),
    #[error("{path:?} is not release {IREE_VERSION} of the IREE compiler: run `knok-run setup`")]
    #[non_exhaustive]
    WrongVersion { path: PathBuf },
    #[error("{program:?} did not finish within {} s", .limit.as_secs_f64())]
    #[non_exhaustive]
    TimedOut { program: PathBuf, limit: Duration },
    #[error("{program:?} failed ({status}):\n{log}")]
    #[non_exhaustive]
    Failed { program: PathBuf, status: std::process::ExitStatus, log: String },
    #[error("IREE does not know the GPU that was named as the target")]
    UnknownTarget,
    #[error(
        "this build of IREE's compiler has no CUDA target, as the one for macOS: compile for CUDA \
         on Linux"
    )]
    NoCudaTarget,
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Io { action: String, cause: std::io::Error },
}

pub fn io_error(action: impl Into<String>) -> impl FnOnce(std::io::Error) -> ToolchainError {
    |cause| ToolchainError::Io { action: action.into(), cause }
}

/// An `iree-compile` of the right release.
///
/// It runs as a child process, so that its crashes become errors and its LLVM never meets ours.
pub struct IreeCompiler {
    path: PathBuf,
}

impl IreeCompiler {
    /// Looks at `KNOK_IREE_COMPILE`, then at [`use_wheel_in`], then at what [`install`] installed, then
    /// along `PATH`.
    pub fn find() -> Result<Self, ToolchainError> {
        Self::find_within(ANSWER_LIMIT)
    }

    /// [`Self::find`] that waits no longer than `limit` for the compiler to tell its release.
    pub fn find_within(limit: Duration) -> Result<Self, ToolchainError> {
        Self::at(Self::locate()?, limit.min(ANSWER_LIMIT))
    }

    /// Tells the program that [`Self::find`] would take from any other, without starting it.
    pub fn identity() -> Option<String> {
        let path = Self::locate().ok()?.canonicalize().ok()?;
        let metadata = path.metadata().ok()?;
        Some(format!("{path:?} {} {:?}", metadata.len(), metadata.modified().ok()))
    }

    fn locate() -> Result<PathBuf, ToolchainError> {
        match std::env::var_os(COMPILER_VARIABLE).filter(|path| !path.is_empty()) {
            Some(path) => which::which(&path).map_err(|_| {
                ToolchainError::Misconfigured(path.into(), "no such program".to_owned())
            }),
            None => FROM_WHEEL
                .get()
                .cloned()
                .or_else(install::installed)
                .or_else(|| which::which("iree-compile").ok())
                .ok_or(ToolchainError::NotFound),
        }
    }

    fn at(path: PathBuf, limit: Duration) -> Result<Self, ToolchainError> {
        let banner = Workplace::new()?.run(Command::new(&path).arg("--version"), limit)?;
        if !banner.contains(&format!("version {IREE_VERSION}")) {
            return Err(ToolchainError::WrongVersion { path });
        }
        Ok(Self { path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Compiles MLIR to a VM module, or as far as `flags` say.
    pub fn compile(
        &self,
        mlir: &[u8],
        flags: &[String],
        limit: Duration,
    ) -> Result<Vec<u8>, ToolchainError> {
        // Only IREE knows all the GPUs that it has, and only its log tells.
        let is_about_the_target = |log: &str| {
            ["Unknown Vulkan target", "missing GPU target"].iter().any(|text| log.contains(text))
        };
        match convert(Command::new(&self.path).args(flags), mlir, limit) {
            Err(ToolchainError::Failed { log, .. }) if is_about_the_target(&log) => {
                Err(ToolchainError::UnknownTarget)
            }
            Err(ToolchainError::Failed { log, .. })
                if log.contains("Unknown command line argument '--iree-cuda-target") =>
            {
                Err(ToolchainError::NoCudaTarget)
            }
            result => result,
        }
    }

    /// The text of MLIR bytecode, from the `iree-opt` beside the compiler.
    pub fn print(&self, bytecode: &[u8], limit: Duration) -> Result<Vec<u8>, ToolchainError> {
        let flags =
            ["--mlir-print-op-generic", "--mlir-print-debuginfo", "--allow-unregistered-dialect"];
        convert(Command::new(self.path.with_file_name("iree-opt")).args(flags), bytecode, limit)
    }
}

/// Runs a program that reads one file and writes another.
fn convert(
    command: &mut Command,
    input: &[u8],
    limit: Duration,
) -> Result<Vec<u8>, ToolchainError> {
    let folder = Workplace::new()?;
    let (source, result) = (folder.path().join("model.mlir"), folder.path().join("result"));
    std::fs::write(&source, input).map_err(io_error(format!("write {source:?}")))?;
    let files: [OsString; 3] = [source.into(), "-o".into(), result.clone().into()];
    folder.run(command.args(files), limit)?;
    std::fs::read(&result).map_err(io_error("read the IREE compiler's output"))
}
