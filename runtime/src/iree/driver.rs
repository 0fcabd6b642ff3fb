//! IREE's drivers.

use std::ptr::null_mut;

use super::arena::Arena;
use super::{ALLOCATOR, Owned, Result, check, instance, string_view, sys, text_of};
use crate::devices::Found;
use crate::{Backend, RuntimeError};

/// The driver of one backend. A GPU's library is loaded only when this is made.
pub(crate) struct Driver {
    pub(super) handle: Owned<sys::iree_hal_driver_t>,
    backend: Backend,
    /// On the CPU.
    pub(super) loader: Option<Owned<sys::iree_hal_executable_loader_t>>,
    /// It is dropped after the driver, whose allocator points to it.
    _arena: Option<Box<Arena>>,
}

impl Driver {
    pub fn open(backend: Backend) -> Result<Self> {
        #[cfg(feature = "metal-harness")]
        if backend == Backend::MetalSpirv && super::metal_harness::program().is_some() {
            return local_driver(backend, super::metal_harness::loader()?);
        }
        if let Some(reason) = backend.missing_driver() {
            return Err(RuntimeError::Iree(reason.to_owned()));
        }
        if !backend.is_gpu() {
            return local_driver(backend, cpu_loader(backend)?);
        }
        instance()?;
        // SAFETY: The name is a constant, and making the instance has filled the registry.
        let handle = unsafe {
            Owned::create(sys::iree_hal_driver_release, |out| {
                let (registry, name) =
                    (sys::iree_hal_driver_registry_default(), backend.driver().0);
                sys::iree_hal_driver_registry_try_create(
                    registry,
                    string_view(name),
                    ALLOCATOR,
                    out,
                )
            })
        };
        Ok(Self { handle: handle.map_err(without_driver)?, backend, loader: None, _arena: None })
    }

    /// At least one.
    pub fn devices(&self) -> Result<Vec<Found>> {
        let (driver, mut count, mut list) = (self.handle.pointer, 0, null_mut());
        // SAFETY: On success `list` holds `count` entries and their names, and is from `ALLOCATOR`.
        let entries: Vec<_> = unsafe {
            let (out_count, out_list) = (&raw mut count, &raw mut list);
            check(sys::iree_hal_driver_query_available_devices(
                driver, ALLOCATOR, out_count, out_list,
            ))
            .map_err(without_driver)?;
            let entries = (0..count).map(|index| *list.add(index));
            let entries = entries.map(|entry| (entry.device_id, text_of(entry.name))).collect();
            sys::iree_allocator_free(ALLOCATOR, list.cast());
            entries
        };
        if entries.is_empty() {
            return Err(RuntimeError::Iree("the driver found none".to_owned()));
        }
        let found = entries.iter().enumerate();
        found
            .map(|(index, (id, name))| {
                Ok(Found::new(self.backend, index, *id, name, self.report(*id)?))
            })
            .collect()
    }

    /// Vulkan tells in no other way that a device is emulated or too old.
    fn report(&self, id: usize) -> Result<String> {
        if self.backend != Backend::VulkanSpirv {
            let is_emulated = self.backend.is_gpu() && self.loader.is_some();
            return Ok(if is_emulated { "type: cpu" } else { "" }.to_owned());
        }
        let mut text = sys::iree_string_builder_t::default();
        // SAFETY: The driver gave this id. The text is copied before its builder is freed.
        unsafe {
            sys::iree_string_builder_initialize(ALLOCATOR, &raw mut text);
            let status =
                sys::iree_hal_driver_dump_device_info(self.handle.pointer, id, &raw mut text);
            let report = check(status).map(|()| text_of(sys::iree_string_builder_view(&text)));
            sys::iree_string_builder_deinitialize(&raw mut text);
            report
        }
    }
}

/// IREE goes on for lines about the places where it looked.
fn without_driver(error: RuntimeError) -> RuntimeError {
    let reason = error.into_reason();
    RuntimeError::Iree(format!(
        "its driver did not load ({})",
        reason.lines().next().unwrap_or_default()
    ))
}

fn cpu_loader(backend: Backend) -> Result<Owned<sys::iree_hal_executable_loader_t>> {
    let instance = instance()?;
    // SAFETY: The instance lives as long as the process.
    unsafe {
        Owned::create(sys::iree_hal_executable_loader_release, |out| match backend {
            Backend::Vmvx => {
                sys::iree_hal_vmvx_module_loader_create(instance, 0, null_mut(), ALLOCATOR, out)
            }
            _ => sys::iree_hal_embedded_elf_loader_create(null_mut(), ALLOCATOR, out),
        })
    }
}

/// The registry's own would come with a loader that makes a second VM instance. Making one clears
/// a global type for a moment, which fails the calls that other sessions have under way.
fn local_driver(
    backend: Backend,
    mut loader: Owned<sys::iree_hal_executable_loader_t>,
) -> Result<Driver> {
    let (name, arena) = (string_view(backend.driver().0), Arena::new());
    let mut parameters = sys::iree_hal_sync_device_params_t::default();
    // SAFETY: Every pointer passed is alive for its call, and the driver retains what it is given.
    unsafe {
        sys::iree_hal_sync_device_params_initialize(&raw mut parameters);
        let heap = Owned::create(sys::iree_hal_allocator_release, |out| {
            sys::iree_hal_allocator_create_heap(
                string_view("local"),
                arena.allocator(),
                ALLOCATOR,
                out,
            )
        })?;
        let handle = Owned::create(sys::iree_hal_driver_release, |out| {
            let (loader, heap) = (&raw mut loader.pointer, heap.pointer);
            sys::iree_hal_sync_driver_create(name, &parameters, 1, loader, heap, ALLOCATOR, out)
        })?;
        Ok(Driver { handle, backend, loader: Some(loader), _arena: Some(arena) })
    }
}
