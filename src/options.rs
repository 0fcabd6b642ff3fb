//! How a model is compiled and run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use knok_run_ir::Bindings;
use knok_run_runtime::{Backend, Device};

use crate::{Engine, Result};

/// How a model is compiled and run. Each method sets one option.
#[derive(Clone, Debug, Default)]
#[must_use]
#[cfg_attr(not(feature = "compile"), allow(dead_code))]
pub struct Options {
    pub(crate) engine: Engine,
    pub(crate) backend: Option<Backend>,
    pub(crate) best_backend: bool,
    pub(crate) device: Option<String>,
    pub(crate) threads: Option<usize>,
    pub(crate) dims: Bindings,
    pub(crate) symbolic: Option<bool>,
    pub(crate) plain: bool,
    pub(crate) direct: bool,
    pub(crate) target: Option<String>,
    pub(crate) demote_f64: bool,
    pub(crate) compiler_flags: Vec<String>,
    cache_dir: Option<PathBuf>,
    pub(crate) compile_time_limit: Option<Duration>,
}

impl Options {
    /// The defaults: the default [`Engine`], the CPU, and generated kernels.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whose workers, devices, limits and cache the session uses.
    pub fn engine(mut self, engine: &Engine) -> Self {
        self.engine = engine.clone();
        self
    }

    /// What to compile for. The default is the CPU, or for a bundle the first that is usable.
    pub fn backend(mut self, backend: Backend) -> Self {
        (self.backend, self.best_backend) = (Some(backend), false);
        self
    }

    /// Takes the first of Metal, CUDA, Vulkan and the CPU that has a device here and can run the
    /// model. It never takes a software GPU. [`Session::backend`](crate::Session::backend) tells which.
    pub fn best_backend(mut self) -> Self {
        (self.backend, self.best_backend) = (None, true);
        self
    }

    /// Which of the backend's [`devices`](crate::devices) to use: its number, or a part of its name.
    /// The default is a discrete GPU before an integrated one, and that before a software one.
    pub fn device(mut self, device: &str) -> Self {
        self.device = Some(device.to_owned());
        self
    }

    /// The number of CPU workers, from 1 to 64, in place of the engine's. Its sessions that have the same
    /// number share one pool.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Pins a symbolic size.
    pub fn dim(mut self, name: &str, size: usize) -> Self {
        self.dims.insert(name.to_owned(), i64::try_from(size).unwrap_or(i64::MAX));
        self
    }

    /// Whether one compile must serve all sizes of the symbols that are not pinned, or each shape
    /// gets its own. By default there is one compile, and others only for calls that it cannot serve.
    pub fn symbolic(mut self, symbolic: bool) -> Self {
        self.symbolic = Some(symbolic);
        self
    }

    /// Whether CPUs and GPUs get generated kernels. Without them they run plain linalg, which is slower.
    pub fn kernels(mut self, kernels: bool) -> Self {
        self.plain = !kernels;
        self
    }

    /// Whether the CPU's kernels may save multiplications by Winograd's method. It makes some weights
    /// up to about six times as large.
    pub fn winograd(mut self, winograd: bool) -> Self {
        self.direct = !winograd;
        self
    }

    /// The architecture to compile for. The default is the device at hand, or in a bundle this CPU, the
    /// older ones of its architecture, and any GPU.
    ///
    /// A CPU's is `x86-64-v2`, `x86-64-v3`, `x86-64-v4`, `x86-64-v4-vnni` or `aarch64`. A GPU's is a
    /// name such as `sm_80`, `rdna3` or `portable`. In a comma list each backend takes the names that it
    /// knows, or that start with its own and `=`. A bundle gets code for each CPU that is named.
    pub fn target(mut self, name: &str) -> Self {
        self.target = Some(name.to_owned());
        self
    }

    /// Whether a backend that lacks `f64` may compute it as `f32`. By default such a model is refused.
    pub fn demote_f64(mut self, demote: bool) -> Self {
        self.demote_f64 = demote;
        self
    }

    /// Adds a flag for IREE's compiler. It comes after those of knok-run, and is not checked.
    pub fn compiler_flag(mut self, flag: &str) -> Self {
        self.compiler_flags.push(flag.to_owned());
        self
    }

    /// Where compiled programs are kept, in place of the engine's cache.
    pub fn cache_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache_dir = Some(folder.into());
        self
    }

    /// How long IREE's compiler may run. The default is ten minutes.
    pub fn compile_time_limit(mut self, limit: Duration) -> Self {
        self.compile_time_limit = Some(limit);
        self
    }

    pub(crate) fn cache_folder(&self) -> Option<PathBuf> {
        self.cache_dir.clone().or_else(|| self.engine.cache_folder())
    }

    pub(crate) fn open_device(&self, backend: Backend) -> Result<Arc<Device>> {
        self.engine.device(backend, self.device.as_deref(), self.engine.threads(self.threads)?)
    }
}
