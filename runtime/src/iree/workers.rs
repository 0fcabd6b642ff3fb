//! The threads that run CPU kernels.

use std::ffi::c_void;

use super::{ALLOCATOR, Owned, Result, check, sys};
use crate::MAX_SCRATCH_BYTES;

/// IREE's `iree_task_executor_options_t`.
#[derive(Default)]
#[repr(C)]
struct Options {
    scheduling_mode: u32,
    worker_base_index: usize,
    worker_spin_ns: i64,
    worker_stack_size: usize,
    worker_local_memory_size: usize,
}

/// Room for IREE's `iree_task_topology_t`, which has 256 groups of 88 bytes and holds no pointers.
type Topology = [u64; 4096];

// In the archive, but left out of the bindings.
unsafe extern "C" {
    fn iree_task_topology_initialize_from_thread_affinities(
        count: usize,
        affinities: *const sys::iree_thread_affinity_t,
        topology: *mut Topology,
    ) -> sys::iree_status_t;
    fn iree_task_topology_initialize_from_group_count(count: usize, topology: *mut Topology);
    fn iree_task_executor_options_initialize(options: *mut Options);
    fn iree_task_executor_create(
        options: Options,
        topology: *const Topology,
        allocator: sys::iree_allocator_t,
        executor: *mut *mut c_void,
    ) -> sys::iree_status_t;
    fn iree_task_executor_release(executor: *mut c_void);
}

/// Workers that take every allowed CPU each stay on one. Left to itself, Linux can keep two of them
/// on one core for hundreds of calls. Fewer stay free, so that several processes can spread out.
pub(super) fn start(threads: usize) -> Result<Owned<c_void>> {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    super::subnormals::link();
    let pinned = |cpu: usize| {
        let mut affinity = sys::iree_thread_affinity_t::default();
        affinity.set_id_assigned(1);
        affinity.set_id(cpu as u32);
        affinity
    };
    let affinities: Vec<_> = allowed_cpus().into_iter().map(pinned).collect();
    let (mut topology, mut options) = ([0; _], Options::default());
    // SAFETY: Each pointer is alive for its call and has room for what IREE writes.
    unsafe {
        let is_pinned = affinities.len() == threads
            && check(iree_task_topology_initialize_from_thread_affinities(
                threads,
                affinities.as_ptr(),
                &raw mut topology,
            ))
            .is_ok();
        if !is_pinned {
            iree_task_topology_initialize_from_group_count(threads, &raw mut topology);
        }
        iree_task_executor_options_initialize(&raw mut options);
        options.worker_stack_size = 2 * MAX_SCRATCH_BYTES;
        Owned::create(iree_task_executor_release, |out| {
            iree_task_executor_create(options, &topology, ALLOCATOR, out)
        })
    }
}

#[cfg(target_os = "linux")]
fn allowed_cpus() -> Vec<usize> {
    // SAFETY: Zeros are an empty set, which is what a failed call leaves. Each CPU is within it.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &raw mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

#[cfg(not(target_os = "linux"))]
fn allowed_cpus() -> Vec<usize> {
    Vec::new()
}
