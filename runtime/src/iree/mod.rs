//! The only code that calls IREE's C API. Each type here owns one reference to an IREE object.
#![allow(unsafe_code)]

mod arena;
mod buffer;
mod context;
#[cfg(feature = "cuda")]
mod cuda;
mod device;
mod driver;
mod hooks;
#[cfg(feature = "metal-harness")]
mod metal_harness;
mod recording;
mod workgroups;

use std::ptr::null_mut;
use std::sync::OnceLock;

use knok_run_iree_sys as sys;

use crate::{Requirement, RuntimeError};
pub(crate) use buffer::Buffer;
pub(crate) use context::{Context, Module};
pub use device::Device;
pub(crate) use driver::Driver;
pub(crate) use hooks::trace;

type Result<T, E = RuntimeError> = std::result::Result<T, E>;

const ALLOCATOR: sys::iree_allocator_t =
    sys::iree_allocator_t { self_: null_mut(), ctl: Some(sys::iree_allocator_libc_ctl) };

/// A reference to an IREE object, which is released when this is dropped.
struct Owned<T> {
    pointer: *mut T,
    release: unsafe extern "C" fn(*mut T),
}

// SAFETY: IREE counts references atomically and ties no object to a thread. Those that allow only
// one user at a time, contexts and lists, are reached through `&mut` or stay within one function.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: As for `Send`.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Calls a constructor that hands over a new reference through its last argument.
    ///
    /// # Safety
    ///
    /// `release` must be the function that releases what `create` makes.
    unsafe fn create(
        release: unsafe extern "C" fn(*mut T),
        create: impl FnOnce(*mut *mut T) -> sys::iree_status_t,
    ) -> Result<Self> {
        let mut pointer = null_mut();
        // SAFETY: The status is fresh from the constructor.
        unsafe { check(create(&raw mut pointer))? };
        Ok(Self { pointer, release })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: This holds exactly one reference, and `release` is the matching function.
        unsafe { (self.release)(self.pointer) }
    }
}

/// Turns a status into a result.
///
/// # Safety
///
/// `status` must come from IREE, and is consumed.
unsafe fn check(status: sys::iree_status_t) -> Result<()> {
    if status.is_null() {
        return Ok(());
    }
    // The low bits of a status hold its code.
    let code = status.addr() & sys::iree_status_code_e_IREE_STATUS_CODE_MASK as usize;
    let (mut text, mut length) = (null_mut(), 0);
    let mut message = "no reason was given".to_owned();
    // SAFETY: On success `text` holds `length` bytes from `ALLOCATOR`, which are copied and freed.
    unsafe {
        if sys::iree_status_to_string(status, &ALLOCATOR, &raw mut text, &raw mut length) {
            let whole = String::from_utf8_lossy(std::slice::from_raw_parts(text.cast(), length));
            // Most messages start with a path in IREE's source.
            let parts = whole.split_once(": ").filter(|(start, _)| !start.contains(';'));
            message = parts.map_or(&*whole, |(_, rest)| rest).to_owned();
            sys::iree_allocator_free(ALLOCATOR, text.cast());
        }
        sys::iree_status_free(status);
    }
    Err(match Requirement::number_in(&message) {
        Some(number) => RuntimeError::Requirement(number),
        None if code == sys::iree_status_code_e_IREE_STATUS_RESOURCE_EXHAUSTED as usize => {
            RuntimeError::OutOfMemory(message)
        }
        None => RuntimeError::Iree(message),
    })
}

/// A status with no message, which owns no memory.
fn bare_status(code: sys::iree_status_code_e) -> sys::iree_status_t {
    std::ptr::without_provenance_mut(code as usize)
}

fn string_view(text: &str) -> sys::iree_string_view_t {
    sys::iree_string_view_t { data: text.as_ptr().cast(), size: text.len() }
}

/// # Safety
///
/// `view` must point to its number of bytes.
unsafe fn text_of(view: sys::iree_string_view_t) -> String {
    if view.size == 0 {
        return String::new();
    }
    // SAFETY: The caller promises this.
    String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(view.data.cast(), view.size) })
        .into_owned()
}

/// The one VM instance. IREE registers types in globals, so a process cannot have two.
fn instance() -> Result<*mut sys::iree_vm_instance_t> {
    static INSTANCE: OnceLock<Result<Owned<sys::iree_vm_instance_t>, String>> = OnceLock::new();
    // SAFETY: The lock runs this once, before any other use of IREE, and
    // the instance then lives as long as the process.
    let create = || unsafe {
        hooks::install();
        let capacity = sys::IREE_VM_TYPE_CAPACITY_DEFAULT as usize;
        let instance = Owned::create(sys::iree_vm_instance_release, |out| {
            sys::iree_vm_instance_create(capacity, ALLOCATOR, out)
        })?;
        check(sys::iree_hal_module_register_all_types(instance.pointer))?;
        check(sys::iree_hal_register_all_available_drivers(
            sys::iree_hal_driver_registry_default(),
        ))?;
        Ok(instance)
    };
    match INSTANCE.get_or_init(|| create().map_err(|error: RuntimeError| error.to_string())) {
        Ok(instance) => Ok(instance.pointer),
        Err(message) => Err(RuntimeError::Iree(message.clone())),
    }
}
