//! The pool of threads that runs CPU kernels.

use std::ptr::null;

use super::{ALLOCATOR, Owned, Result, check, sys};
use crate::{MAX_SCRATCH_BYTES, MAX_THREADS};

/// Any number of devices may share it. The threads end when the last of them is dropped.
pub struct WorkerPool {
    pub(super) executor: Owned<sys::iree_task_executor_t>,
    pub(super) proactors: Owned<sys::iree_async_proactor_pool_t>,
    threads: usize,
}

impl WorkerPool {
    /// One for each usable core.
    pub fn default_threads() -> usize {
        std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS)
    }

    /// `may_pin` binds each worker to one CPU, if there is a worker for each that is allowed. Fewer
    /// workers stay free, so that several processes can spread out.
    pub fn start(threads: usize, may_pin: bool) -> Result<Self> {
        super::instance()?;
        let pinned = |cpu: usize| {
            let mut affinity = sys::iree_thread_affinity_t::default();
            affinity.set_id_assigned(1);
            affinity.set_id(cpu as u32);
            affinity
        };
        let affinities: Vec<_> = allowed_cpus().into_iter().map(pinned).collect();
        let mut topology = Box::<sys::iree_task_topology_t>::default();
        let mut options = sys::iree_task_executor_options_t::default();
        // SAFETY: Each pointer is alive for its call.
        let executor = unsafe {
            let is_pinned = may_pin
                && affinities.len() == threads
                && check(sys::iree_task_topology_initialize_from_thread_affinities(
                    threads,
                    affinities.as_ptr(),
                    &raw mut *topology,
                ))
                .is_ok();
            if !is_pinned {
                sys::iree_task_topology_initialize_from_group_count(threads, &raw mut *topology);
            }
            sys::iree_task_executor_options_initialize(&raw mut options);
            options.worker_stack_size = 2 * MAX_SCRATCH_BYTES;
            Owned::create(sys::iree_task_executor_release, |out| {
                sys::iree_task_executor_create(options, &*topology, ALLOCATOR, out)
            })?
        };
        Ok(Self { executor, proactors: proactor_pool()?, threads })
    }

    pub fn threads(&self) -> usize {
        self.threads
    }
}

/// The thread on which a device waits for events.
pub(super) fn proactor_pool() -> Result<Owned<sys::iree_async_proactor_pool_t>> {
    // SAFETY: With no list of nodes, the pool has one proactor that may run anywhere.
    unsafe {
        Owned::create(sys::iree_async_proactor_pool_release, |out| {
            let options = sys::iree_async_proactor_pool_options_default();
            sys::iree_async_proactor_pool_create(1, null(), options, ALLOCATOR, out)
        })
    }
}

#[cfg(target_os = "linux")]
fn allowed_cpus() -> Vec<usize> {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
    (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

#[cfg(not(target_os = "linux"))]
fn allowed_cpus() -> Vec<usize> {
    Vec::new()
}
