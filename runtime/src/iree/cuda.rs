//! Lets any thread use a CUDA device. IREE sets its context only on the thread that opens it.

use std::ffi::c_void;
use std::sync::LazyLock;

use libloading::Library;

use super::sys;

type SetCurrent = unsafe extern "C" fn(*mut c_void) -> u32;

static DRIVER: LazyLock<Option<(SetCurrent, Library)>> = LazyLock::new(|| {
    // SAFETY: IREE has loaded this library already. The function has this type, and is kept with it.
    unsafe {
        let library = Library::new(if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so" }).ok()?;
        Some((*library.get::<SetCurrent>(b"cuCtxSetCurrent").ok()?, library))
    }
});

/// If this fails, so does the next call to the device, and that one says why.
///
/// # Safety
///
/// `device` must be a live CUDA device.
pub(super) unsafe fn make_current(device: *mut sys::iree_hal_device_t) {
    if let Some((set_current, _)) = &*DRIVER {
        // SAFETY: The device keeps its context alive.
        unsafe { set_current(sys::iree_hal_cuda_device_context(device).cast()) };
    }
}
