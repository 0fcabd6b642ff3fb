//! Devices.

use std::ffi::{c_char, c_int};
use std::ptr::null;
use std::sync::{Mutex, PoisonError};

use super::{ALLOCATOR, Owned, Result, check, instance, string_view, sys};
use crate::{Backend, RuntimeError};

/// The most workers that IREE's task system takes.
pub const MAX_THREADS: usize = 64;

/// What one CPU kernel may keep on its worker's stack.
pub const MAX_SCRATCH_BYTES: usize = 256 << 10;

unsafe extern "C" {
    // In the archive, but left out of the bindings.
    fn iree_flags_parse(
        mode: u32,
        argc: *mut c_int,
        argv: *mut *mut *mut c_char,
    ) -> sys::iree_status_t;
}

/// An opened device, with its worker threads if it is the CPU.
pub struct Device {
    pub(super) group: Owned<sys::iree_hal_device_group_t>,
    pub(super) device: Owned<sys::iree_hal_device_t>,
    _driver: Owned<sys::iree_hal_driver_t>,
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
        let driver = create_driver(backend, threads)?;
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
                    ALLOCATOR,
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
            Ok(Self { group, device, _driver: driver, backend, threads })
        }
    }
}

fn create_driver(backend: Backend, threads: usize) -> Result<Owned<sys::iree_hal_driver_t>> {
    // The thread count is a global flag, which the driver reads when it is created.
    static FLAGS: Mutex<()> = Mutex::new(());
    let _held = FLAGS.lock().unwrap_or_else(PoisonError::into_inner);
    let mut words = [
        "knok-run\0".to_owned(),
        format!("--task_topology_group_count={threads}\0"),
        format!("--task_worker_stack_size={}\0", 2 * MAX_SCRATCH_BYTES),
    ];
    let mut pointers = words.each_mut().map(|word| word.as_mut_ptr().cast::<c_char>());
    let (mut count, mut arguments) = (pointers.len() as c_int, pointers.as_mut_ptr());
    // SAFETY: The arguments are C strings that outlive the call, and integer flags keep no
    // pointer into them. `instance` has filled the registry.
    unsafe {
        check(iree_flags_parse(0, &raw mut count, &raw mut arguments))?;
        Owned::create(sys::iree_hal_driver_release, |out| {
            let registry = sys::iree_hal_driver_registry_default();
            sys::iree_hal_driver_registry_try_create(
                registry,
                string_view(backend.driver().0),
                ALLOCATOR,
                out,
            )
        })
    }
}
