//! What a forked child must not take from its parent: threads that it lacks, and locks that those held.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use knok_run::{Engine, EngineOptions};
use pyo3::prelude::*;

use crate::errors::exception;

/// How many forks lie between this process and the first.
static GENERATION: AtomicUsize = AtomicUsize::new(0);
/// The imports, compiles and loads under way. They take locks of the whole process.
static BUILDS: AtomicUsize = AtomicUsize::new(0);
static WAS_FORKED_IN_A_BUILD: AtomicBool = AtomicBool::new(false);
/// One more than the generation that has loaded a GPU's driver.
static GPU_OWNER: AtomicUsize = AtomicUsize::new(0);
/// It is locked only under the GIL, and so never at a fork.
static ENGINE: Mutex<Option<Engine>> = Mutex::new(None);

const ADVICE: &str = "start the process with the `spawn` or `forkserver` method";

#[pyfunction]
pub fn after_fork() {
    GENERATION.fetch_add(1, SeqCst);
    crate::signals::restore();
    WAS_FORKED_IN_A_BUILD.fetch_or(BUILDS.load(SeqCst) > 0, SeqCst);
    std::mem::forget(ENGINE.lock().unwrap_or_else(PoisonError::into_inner).take());
}

pub fn engine(_: Python) -> Engine {
    let mut engine = ENGINE.lock().unwrap_or_else(PoisonError::into_inner);
    engine.get_or_insert_with(|| Engine::new(EngineOptions::new())).clone()
}

pub fn enter_gpu_drivers() -> PyResult<()> {
    let own = GENERATION.load(SeqCst) + 1;
    match GPU_OWNER.compare_exchange(0, own, SeqCst, SeqCst) {
        Err(owner) if owner != own => {
            Err(exception("ForkError", format!("a GPU's driver does not survive a fork: {ADVICE}")))
        }
        _ => Ok(()),
    }
}

/// Counts as a build while it lives.
pub struct Building(());

impl Building {
    pub fn start() -> PyResult<Self> {
        if WAS_FORKED_IN_A_BUILD.load(SeqCst) {
            let cause = "this process was forked while another thread was loading a model";
            return Err(exception("ForkError", format!("{cause}: {ADVICE}")));
        }
        BUILDS.fetch_add(1, SeqCst);
        Ok(Self(()))
    }
}

impl Drop for Building {
    fn drop(&mut self) {
        BUILDS.fetch_sub(1, SeqCst);
    }
}

/// Something that only the process which made it may use or drop. Dropping a pool joins its threads.
pub struct OfProcess<T> {
    value: Option<T>,
    generation: usize,
}

impl<T> OfProcess<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), generation: GENERATION.load(Relaxed) }
    }

    fn is_own(&self) -> bool {
        self.generation == GENERATION.load(Relaxed)
    }

    pub fn get(&self) -> PyResult<&T> {
        let stale =
            || exception("ForkError", format!("this belongs to the parent process: {ADVICE}"));
        self.value.as_ref().filter(|_| self.is_own()).ok_or_else(stale)
    }
}

impl<T> Drop for OfProcess<T> {
    fn drop(&mut self) {
        if !self.is_own() {
            std::mem::forget(self.value.take());
        }
    }
}
