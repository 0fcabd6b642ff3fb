//! Devices.

use std::ptr::null;

use super::slabs::{DEVICE_ALLOCATOR, SpareGuard};
use super::{ALLOCATOR, Owned, Result, driver, instance, sys};
use crate::{Backend, RuntimeError};

/// The most workers that IREE's task system takes.
pub const MAX_THREADS: usize = 64;

/// An opened device, with its worker threads if it is the CPU.
pub struct Device {
    pub(super) group: Owned<sys::iree_hal_device_group_t>,
    pub(super) device: Owned<sys::iree_hal_device_t>,
    _driver: Owned<sys::iree_hal_driver_t>,
    _spare: SpareGuard,
    pub(super) backend: Backend,
    threads: usize,
}

impl Device {
    /// `threads` is the number of CPU workers. By default there is one for each usable core.
    pub fn open(backend: Backend, threads: Option<usize>) -> Result<Self> {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = threads.unwrap_or_else(cores).clamp(1, MAX_THREADS);
        instance()?;
        Self::create(backend, threads).map_err(|error| {
            let reason = match error {
                _ if backend == Backend::MetalSpirv && !cfg!(target_os = "macos") => {
                    "Metal needs macOS on Apple silicon".to_owned()
                }
                error => error.to_string(),
            };
            RuntimeError::NoDevice { backend, reason }
        })
    }

    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The number of CPU workers.
    pub fn threads(&self) -> usize {
        self.threads
    }

    fn create(backend: Backend, threads: usize) -> Result<Self> {
        let driver = driver::create(backend, threads)?;
        // IREE's own default, which is an inline function and so has no binding.
        let tracking = sys::iree_async_frontier_tracker_options_t {
            axis_table_capacity: 256,
            session_epoch: 1,
            machine_index: 0,
        };
        // SAFETY: Every pointer passed is alive for its call. The device retains the pool, and the
        // group retains the tracker, so both may be released here.
        unsafe {
            let pool = Owned::create(sys::iree_async_proactor_pool_release, |out| {
                let options = sys::iree_async_proactor_pool_options_default();
                sys::iree_async_proactor_pool_create(1, null(), options, ALLOCATOR, out)
            })?;
            let parameters = sys::iree_hal_device_create_params_t {
                proactor_pool: pool.pointer,
                ..Default::default()
            };
            let device = Owned::create(sys::iree_hal_device_release, |out| {
                sys::iree_hal_driver_create_default_device(
                    driver.pointer,
                    &parameters,
                    DEVICE_ALLOCATOR,
                    out,
                )
            })?;
            let tracker = Owned::create(sys::iree_async_frontier_tracker_release, |out| {
                sys::iree_async_frontier_tracker_create(tracking, ALLOCATOR, out)
            })?;
            let group = Owned::create(sys::iree_hal_device_group_release, |out| {
                sys::iree_hal_device_group_create_from_device(
                    device.pointer,
                    tracker.pointer,
                    ALLOCATOR,
                    out,
                )
            })?;
            Ok(Self { group, device, _driver: driver, _spare: SpareGuard, backend, threads })
        }
    }
}
