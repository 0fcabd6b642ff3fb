//! Devices.

use std::ptr::null;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{ALLOCATOR, Driver, Owned, Result, check, string_view, sys};
use crate::devices::{Found, choose};
use crate::{Backend, DeviceInfo, RuntimeError, TypeEmulation, WorkerPool};

/// An opened device. On the CPU it is a memory arena, over a shared thread pool.
pub struct Device {
    pub(super) group: Owned<sys::iree_hal_device_group_t>,
    device: Owned<sys::iree_hal_device_t>,
    pub(super) driver: Driver,
    found: Found,
    pub(super) pool: Option<Arc<WorkerPool>>,
    turn: Mutex<()>,
}

impl Device {
    /// The backend's best device. A CPU gets a pool of its own, of `threads` threads.
    pub fn open(backend: Backend, threads: usize) -> Result<Self> {
        Self::open_chosen(backend, None, Self::own_pool(backend, threads)?)
    }

    pub(crate) fn own_pool(backend: Backend, threads: usize) -> Result<Option<Arc<WorkerPool>>> {
        (!backend.is_gpu()).then(|| WorkerPool::start(threads, false).map(Arc::new)).transpose()
    }

    /// `wanted` is the number of a device, or a part of its name. Only the CPU's backends take a `pool`.
    pub fn open_chosen(
        backend: Backend,
        wanted: Option<&str>,
        pool: Option<Arc<WorkerPool>>,
    ) -> Result<Self> {
        let open = || {
            let driver = Driver::open(backend)?;
            let found = choose(driver.devices()?, wanted).map_err(RuntimeError::Iree)?;
            Self::create(driver, found, pool)
        };
        open().map_err(|error| RuntimeError::NoDevice { backend, reason: error.into_reason() })
    }

    pub fn backend(&self) -> Backend {
        self.found.info.backend
    }

    pub fn info(&self) -> &DeviceInfo {
        &self.found.info
    }

    /// The types that it lacks, if it is a Vulkan device.
    pub fn vulkan_emulation(&self) -> Option<TypeEmulation> {
        let lacks = |features: &[&str]| !features.iter().all(|feature| self.has(feature));
        (self.backend() == Backend::VulkanSpirv).then(|| TypeEmulation {
            bits_8: lacks(&["storage_buffer_8bit_access", "shader_int8"]),
            bits_16: lacks(&["storage_buffer_16bit_access", "shader_int16", "shader_float16"]),
            i64: lacks(&["shader_int64"]),
            // The functions of an `f64` work on its bits.
            f64: lacks(&["shader_float64", "shader_int64"]),
        })
    }

    /// The device, ready for calls from this thread.
    pub(super) fn enter(&self) -> *mut sys::iree_hal_device_t {
        #[cfg(feature = "cuda")]
        if self.backend() == Backend::Cuda {
            // SAFETY: The device is alive, and is CUDA's.
            unsafe { super::cuda::make_current(self.device.pointer) };
        }
        self.device.pointer
    }

    /// Metal's driver reclaims its argument buffer only when no command buffer is alive, so calls that
    /// kept overlapping would exhaust it.
    pub(super) fn take_turn(&self) -> Option<MutexGuard<'_, ()>> {
        let lock = || self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        (self.backend() == Backend::MetalSpirv).then(lock)
    }

    fn has(&self, feature: &str) -> bool {
        let (category, key, mut value) = (string_view("vulkan.feature"), string_view(feature), 0);
        // SAFETY: The device and both texts are alive for the call.
        let status = unsafe {
            check(sys::iree_hal_device_query_i64(self.enter(), category, key, &raw mut value))
        };
        status.is_ok() && value != 0
    }

    fn create(driver: Driver, found: Found, pool: Option<Arc<WorkerPool>>) -> Result<Self> {
        let pool = match pool {
            None if driver.loader.is_some() => Some(Arc::new(WorkerPool::start(1, false)?)),
            pool => pool,
        };
        // IREE's own default, which is an inline function and so has no binding.
        let tracking = sys::iree_async_frontier_tracker_options_t {
            axis_table_capacity: 256,
            session_epoch: 1,
            machine_index: 0,
        };
        // SAFETY: Every pointer passed is alive for its call. The group retains the tracker.
        unsafe {
            let parameters = sys::iree_hal_device_create_params_t {
                proactor_pool: proactor_pool()?,
                ..Default::default()
            };
            let device = Owned::create(sys::iree_hal_device_release, |out| {
                sys::iree_hal_driver_create_device_by_id(
                    driver.handle.pointer,
                    found.id,
                    0,
                    null(),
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
            Ok(Self { group, device, driver, found, pool, turn: Mutex::new(()) })
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.enter();
    }
}

/// Every device needs one, on whose thread it can wait for events. All share this one.
fn proactor_pool() -> Result<*mut sys::iree_async_proactor_pool_t> {
    static POOL: Mutex<Option<Owned<sys::iree_async_proactor_pool_t>>> = Mutex::new(None);
    let mut shared = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: With no list of nodes, the pool has one proactor that may run anywhere.
    let create = || unsafe {
        Owned::create(sys::iree_async_proactor_pool_release, |out| {
            let options = sys::iree_async_proactor_pool_options_default();
            sys::iree_async_proactor_pool_create(1, null(), options, ALLOCATOR, out)
        })
    };
    let pool = shared.take().map_or_else(create, Ok)?;
    Ok(shared.insert(pool).pointer)
}
