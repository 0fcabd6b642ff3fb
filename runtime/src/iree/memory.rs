//! The host memory that IREE allocates.

use std::ffi::c_void;
use std::ptr::null_mut;

use super::sys;

pub(super) const ALLOCATOR: sys::iree_allocator_t =
    sys::iree_allocator_t { self_: null_mut(), ctl: Some(control) };

/// The C library's allocator, with huge pages for the slabs that hold tensors.
pub(super) unsafe extern "C" fn control(
    this: *mut c_void,
    command: sys::iree_allocator_command_t,
    parameters: *const c_void,
    pointer: *mut *mut c_void,
) -> sys::iree_status_t {
    // SAFETY: IREE's arguments are passed on as they are. A `calloc` has these parameters, and
    // has written the pointer if it succeeded.
    unsafe {
        let status = sys::iree_allocator_libc_ctl(this, command, parameters, pointer);
        if status.is_null()
            && command == sys::iree_allocator_command_e_IREE_ALLOCATOR_COMMAND_CALLOC
        {
            let parameters = &*parameters.cast::<sys::iree_allocator_alloc_params_t>();
            prefer_huge_pages(*pointer, parameters.byte_length);
        }
        status
    }
}

#[cfg(target_os = "linux")]
fn prefer_huge_pages(start: *mut c_void, length: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    // The C library maps anything this large by itself, so the advice ends with the allocation.
    const LEAST_LENGTH: usize = 32 << 20;
    if length >= LEAST_LENGTH {
        let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
        let (first, pages) = (start.wrapping_byte_add(skipped), (length - skipped) / HUGE_PAGE);
        // SAFETY: The range lies in the allocation, and the advice changes none of its content.
        let _ = unsafe {
            rustix::mm::madvise(first, pages * HUGE_PAGE, rustix::mm::Advice::LinuxHugepage)
        };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages(_start: *mut c_void, _length: usize) {}
