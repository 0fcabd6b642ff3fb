//! What the sessions of a program share.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use knok_run_ir::{Limit, Limits};
use knok_run_runtime::{Backend, Device, MAX_THREADS, RuntimeError, WorkerPool};

use crate::{Error, Result};

/// The worker pool, the GPU devices, the limits and the cache that sessions share. Clones share them.
///
/// [`Options::engine`](crate::Options::engine) chooses one. Sessions without one use a default engine.
///
/// ```no_run
/// use knok_run::{Engine, EngineOptions, Limit, Options, Session};
///
/// # fn main() -> knok_run::Result<()> {
/// let engine = Engine::new(EngineOptions::new().threads(4).limit(Limit::TensorBytes, 1 << 30));
/// let options = Options::new().engine(&engine);
/// let detector = Session::load_with("detector.knok", &options)?;
/// let classifier = Session::load_with("classifier.knok", &options)?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

/// How an [`Engine`] is set up. Each method sets one option.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EngineOptions {
    threads: Option<usize>,
    pins_threads: bool,
    cache_dir: Option<PathBuf>,
    limits: Limits,
}

struct Shared {
    options: EngineOptions,
    /// By the number of threads.
    pools: Resources<usize, WorkerPool>,
    gpus: Resources<(Backend, Option<String>), Device>,
}

/// Each is made for the first session that needs it, and ends with the last.
struct Resources<K, T>(Mutex<HashMap<K, Weak<T>>>);

impl<K: Eq + Hash, T> Resources<K, T> {
    fn get(
        &self,
        key: K,
        open: impl FnOnce() -> Result<T, RuntimeError>,
    ) -> Result<Arc<T>, RuntimeError> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(resource) = all.get(&key).and_then(Weak::upgrade) {
            return Ok(resource);
        }
        let resource = Arc::new(open()?);
        all.insert(key, Arc::downgrade(&resource));
        Ok(resource)
    }
}

impl EngineOptions {
    /// The defaults: an unpinned thread for each usable core, the user's cache, and the usual limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of CPU threads of a call, from 1 to 64. The calling thread is one of them.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Whether a pool with a thread for each allowed CPU pins each worker to its own, on Linux. It suits
    /// a process that has the machine to itself, and the command does it.
    pub fn pin_threads(mut self, pin: bool) -> Self {
        self.pins_threads = pin;
        self
    }

    /// Where compiled programs are kept, in place of `KNOK_CACHE_DIR` or the user's cache.
    pub fn cache_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache_dir = Some(folder.into());
        self
    }

    /// Moves a limit for this engine alone. The others follow [`Limit::set`].
    pub fn limit(mut self, limit: Limit, value: usize) -> Self {
        self.limits = self.limits.with(limit, value);
        self
    }
}

impl Engine {
    /// It starts no thread and opens no device until a session needs one.
    pub fn new(options: EngineOptions) -> Self {
        let (pools, gpus) = (Resources(Mutex::default()), Resources(Mutex::default()));
        Self(Arc::new(Shared { options, pools, gpus }))
    }

    /// Runs `work` on this thread under the engine's limits. Use it for what takes no
    /// [`Options`](crate::Options), such as an import or the reading of a picture.
    pub fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.options.limits.scope(work)
    }

    pub(crate) fn cache_folder(&self) -> Option<PathBuf> {
        self.0.options.cache_dir.clone().or_else(knok_run_runtime::cache::folder)
    }

    /// `asked` takes the place of the engine's own number.
    pub(crate) fn threads(&self, asked: Option<usize>) -> Result<usize> {
        match asked.or(self.0.options.threads).unwrap_or_else(WorkerPool::default_threads) {
            threads @ 1..=MAX_THREADS => Ok(threads),
            threads => Err(Error::Options(format!(
                "the thread count must be 1 to {MAX_THREADS}, not {threads}"
            ))),
        }
    }

    /// On the CPU each session gets a memory arena of its own, over the shared thread pool.
    pub(crate) fn device(
        &self,
        backend: Backend,
        wanted: Option<&str>,
        threads: usize,
    ) -> Result<Arc<Device>> {
        let Shared { options, pools, gpus } = &*self.0;
        let device = self.scope(|| match backend.is_gpu() {
            true => gpus.get((backend, wanted.map(str::to_owned)), || {
                Device::open_chosen(backend, wanted, None)
            }),
            false => {
                let pool =
                    pools.get(threads, || WorkerPool::start(threads, options.pins_threads))?;
                Device::open_chosen(backend, wanted, Some(pool)).map(Arc::new)
            }
        });
        device.map_err(Error::from_runtime)
    }
}

/// The engine of every session that is given none.
impl Default for Engine {
    fn default() -> Self {
        static DEFAULT: LazyLock<Engine> = LazyLock::new(|| Engine::new(EngineOptions::new()));
        DEFAULT.clone()
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Engine").field(&self.0.options).finish()
    }
}
