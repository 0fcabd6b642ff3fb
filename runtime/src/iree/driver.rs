//! IREE's drivers.

use std::ffi::c_void;
use std::ptr::null_mut;

use super::{ALLOCATOR, Owned, Result, string_view, sys, workers};
use crate::Backend;

/// IREE's `iree_hal_task_device_params_t`.
#[derive(Default)]
#[repr(C)]
struct TaskParameters {
    arena_block_size: usize,
    queue_scope_flags: u32,
    inline_transfer_threshold: sys::iree_device_size_t,
}

// In the archive, but left out of the bindings.
unsafe extern "C" {
    fn iree_hal_task_device_params_initialize(parameters: *mut TaskParameters);
    fn iree_hal_task_driver_create(
        name: sys::iree_string_view_t,
        parameters: *const TaskParameters,
        executor_count: usize,
        executors: *const *mut c_void,
        loader_count: usize,
        loaders: *const *mut sys::iree_hal_executable_loader_t,
        device_allocator: *mut sys::iree_hal_allocator_t,
        allocator: sys::iree_allocator_t,
        driver: *mut *mut sys::iree_hal_driver_t,
    ) -> sys::iree_status_t;
}

/// The registry must have been filled.
pub(super) fn create(backend: Backend, threads: usize) -> Result<Owned<sys::iree_hal_driver_t>> {
    let name = string_view(backend.driver().0);
    if backend == Backend::LlvmCpu {
        return cpu_driver(name, &workers::start(threads)?);
    }
    // SAFETY: The name is a constant.
    unsafe {
        Owned::create(sys::iree_hal_driver_release, |out| {
            let registry = sys::iree_hal_driver_registry_default();
            sys::iree_hal_driver_registry_try_create(registry, name, ALLOCATOR, out)
        })
    }
}

/// The registry's own would come with a loader that makes a second VM instance. Making one clears
/// a global type for a moment, which fails the calls that other sessions have under way.
fn cpu_driver(
    name: sys::iree_string_view_t,
    workers: &Owned<c_void>,
) -> Result<Owned<sys::iree_hal_driver_t>> {
    let mut parameters = TaskParameters::default();
    // SAFETY: Every pointer passed is alive for its call, and the driver retains what it is given.
    unsafe {
        iree_hal_task_device_params_initialize(&raw mut parameters);
        let loader = Owned::create(sys::iree_hal_executable_loader_release, |out| {
            sys::iree_hal_embedded_elf_loader_create(null_mut(), ALLOCATOR, out)
        })?;
        let heap = Owned::create(sys::iree_hal_allocator_release, |out| {
            sys::iree_hal_allocator_create_heap(string_view("local"), ALLOCATOR, ALLOCATOR, out)
        })?;
        Owned::create(sys::iree_hal_driver_release, |out| {
            let (workers, loader, heap) = (&workers.pointer, &loader.pointer, heap.pointer);
            iree_hal_task_driver_create(
                name,
                &parameters,
                1,
                workers,
                1,
                loader,
                heap,
                ALLOCATOR,
                out,
            )
        })
    }
}
