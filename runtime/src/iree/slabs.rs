//! Keeps the large block of one call for the next.
//!
//! IREE pools what a call needs only up to 64 MB. A larger block would be mapped, cleared by the
//! system and unmapped in each call.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use knok_run_ir::{Limit, Limits};

use super::{ALLOCATOR, memory, sys};

/// IREE's own slabs, with the room for their alignment, are smaller.
const LEAST_LENGTH: usize = 65 << 20;

/// For a CPU device, under this thread's limit on tensors.
///
/// A reused block is not cleared. Only IREE's CPU slab provider asks for this much, for tensors, and
/// its own pools hand those out uncleared too.
pub(super) fn device_allocator() -> sys::iree_allocator_t {
    // The workers allocate too, so an engine's limit travels as the allocator's `self`.
    let limit = Limits::current().get(Limit::TensorBytes).map_or(0, |bytes| bytes + 1);
    sys::iree_allocator_t { self_: std::ptr::without_provenance_mut(limit), ctl: Some(control) }
}

struct Block {
    start: *mut c_void,
    length: usize,
}

// SAFETY: The C library's memory is tied to no thread.
unsafe impl Send for Block {}

struct Blocks {
    in_use: Vec<Block>,
    spare: Option<Block>,
}

fn blocks() -> MutexGuard<'static, Blocks> {
    static BLOCKS: Mutex<Blocks> = Mutex::new(Blocks { in_use: Vec::new(), spare: None });
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn free(block: Option<Block>) {
    // SAFETY: The block is from this allocator, and nothing else points to it.
    block.into_iter().for_each(|block| unsafe { sys::iree_allocator_free(ALLOCATOR, block.start) });
}

/// Gives the spare block back to the system when it is dropped.
pub(super) struct SpareGuard;

impl Drop for SpareGuard {
    fn drop(&mut self) {
        let spare = blocks().spare.take();
        free(spare);
    }
}

unsafe extern "C" fn control(
    this: *mut c_void,
    command: sys::iree_allocator_command_t,
    parameters: *const c_void,
    pointer: *mut *mut c_void,
) -> sys::iree_status_t {
    // SAFETY: IREE's arguments are passed on as they are. A `calloc` has these parameters, and
    // `free` and `realloc` get their pointer through `pointer`.
    unsafe {
        let usual = || memory::control(null_mut(), command, parameters, pointer);
        match command {
            sys::iree_allocator_command_e_IREE_ALLOCATOR_COMMAND_CALLOC => {
                let length = (*parameters.cast::<sys::iree_allocator_alloc_params_t>()).byte_length;
                let limit = this.addr().checked_sub(1).unwrap_or_else(|| Limit::TensorBytes.get());
                if length > limit.max(LEAST_LENGTH) {
                    // A bare code is a status too.
                    let code = sys::iree_status_code_e_IREE_STATUS_RESOURCE_EXHAUSTED;
                    return std::ptr::without_provenance_mut(code as usize);
                }
                if length < LEAST_LENGTH {
                    return usual();
                }
                let mut blocks = blocks();
                let fits =
                    |spare: &mut Block| (length..=length.saturating_mul(2)).contains(&spare.length);
                if let Some(spare) = blocks.spare.take_if(fits) {
                    *pointer = spare.start;
                    blocks.in_use.push(spare);
                    return null_mut();
                }
                free(blocks.spare.take());
                let status = usual();
                blocks.in_use.extend(status.is_null().then(|| Block { start: *pointer, length }));
                status
            }
            sys::iree_allocator_command_e_IREE_ALLOCATOR_COMMAND_FREE
            | sys::iree_allocator_command_e_IREE_ALLOCATOR_COMMAND_REALLOC => {
                let mut blocks = blocks();
                let block = blocks.in_use.extract_if(.., |block| block.start == *pointer).next();
                if block.is_none()
                    || command != sys::iree_allocator_command_e_IREE_ALLOCATOR_COMMAND_FREE
                {
                    drop(blocks);
                    return usual();
                }
                free(std::mem::replace(&mut blocks.spare, block));
                null_mut()
            }
            _ => usual(),
        }
    }
}
