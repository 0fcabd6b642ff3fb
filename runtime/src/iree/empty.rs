//! Lets a GPU run a call whose tensors turn out to have no elements, as a decoder's first cache.
//!
//! Vulkan refuses a dispatch with an empty buffer, and CUDA and Metal one with no workgroups.

use std::ptr::null_mut;

use super::{hooks, sys};

/// The length of the buffer that stands in for an empty one. A clamped index may read its start.
pub(super) const FILLER_BYTES: usize = 64;

/// Records a dispatch of the program that runs on this thread.
pub(super) unsafe extern "C" fn dispatch(
    commands: *mut sys::iree_hal_command_buffer_t,
    executable: *mut sys::iree_hal_executable_t,
    function: sys::iree_hal_executable_function_t,
    config: sys::iree_hal_dispatch_config_t,
    constants: sys::iree_const_byte_span_t,
    mut bindings: sys::iree_hal_buffer_ref_list_t,
    flags: sys::iree_hal_dispatch_flags_t,
) -> sys::iree_status_t {
    let filled: Vec<_>;
    if let Some(buffer) = hooks::filler() {
        if config.workgroup_count.contains(&0) {
            return null_mut();
        }
        let filler =
            sys::iree_hal_buffer_ref_t { buffer, length: FILLER_BYTES as _, ..Default::default() };
        // SAFETY: The list has this many bindings.
        let given = (0..bindings.count).map(|index| unsafe { *bindings.values.add(index) });
        filled = given.map(|binding| if binding.length == 0 { filler } else { binding }).collect();
        bindings.values = filled.as_ptr();
    }
    // SAFETY: These are IREE's own arguments, and the context keeps the filler alive.
    unsafe {
        sys::iree_hal_command_buffer_dispatch(
            commands, executable, function, config, constants, bindings, flags,
        )
    }
}
