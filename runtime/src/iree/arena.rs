//! The memory of a CPU device's tensors. It is kept for the next call, since the system would map, clear
//! and unmap it in each. A block takes the first gap that fits, which is likely to be in the cache.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use knok_run_ir::{Limit, Limits};
use memmap2::MmapMut;

use super::sys;

/// The C library serves smaller blocks from memory that it keeps.
const LEAST_KEPT_BYTES: usize = 16 << 10;

const LEAST_CHUNK: usize = 1 << 20;
const HUGE_PAGE: usize = 2 << 20;
const CACHE_LINE: usize = 64;

/// IREE adds room for alignment, and puts the temporaries of plain linalg in one block. So a lower limit on tensors
/// does not apply to blocks.
const LEAST_LIMIT: usize = 65 << 20;

pub(super) struct Arena {
    limit: Option<usize>,
    chunks: Mutex<Vec<Chunk>>,
}

struct Chunk {
    memory: MmapMut,
    /// In order.
    in_use: Vec<Range<usize>>,
}

impl Arena {
    /// Under this thread's limit on tensors.
    pub fn new() -> Box<Self> {
        let limit = Limits::current().get(Limit::TensorBytes);
        Box::new(Self { limit, chunks: Mutex::default() })
    }

    /// It is only for the contents of buffers, which it does not clear. The arena must outlive them.
    pub fn allocator(&self) -> sys::iree_allocator_t {
        sys::iree_allocator_t { self_: (&raw const *self).cast_mut().cast(), ctl: Some(control) }
    }

    fn chunks(&self) -> MutexGuard<'_, Vec<Chunk>> {
        self.chunks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn allocate(&self, length: usize) -> Option<*mut c_void> {
        if length > self.limit.unwrap_or_else(|| Limit::TensorBytes.get()).max(LEAST_LIMIT) {
            return None;
        }
        let (mut chunks, length) = (self.chunks(), length.checked_next_multiple_of(CACHE_LINE)?);
        if let Some(start) = chunks.iter_mut().find_map(|chunk| chunk.allocate(length)) {
            return Some(start);
        }
        // Chunks grow, so that one soon serves whole calls. Only the pages that are used cost memory.
        let so_far: usize = chunks.iter().map(|chunk| chunk.memory.len()).sum();
        chunks.retain(|chunk| !chunk.in_use.is_empty());
        let roomy = length.saturating_add(length / 8).max(so_far);
        chunks.push(Chunk::new(roomy).or_else(|| Chunk::new(length))?);
        chunks.last_mut()?.allocate(length)
    }

    /// Whether `start` is one of its blocks.
    fn release(&self, start: *mut c_void) -> bool {
        start.addr().is_multiple_of(CACHE_LINE)
            && self.chunks().iter_mut().any(|chunk| chunk.release(start))
    }
}

impl Chunk {
    fn new(length: usize) -> Option<Self> {
        let unit = if length <= LEAST_CHUNK { LEAST_CHUNK } else { HUGE_PAGE };
        let memory = MmapMut::map_anon(length.checked_next_multiple_of(unit)?).ok()?;
        // Without them, kernels are only slower.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        Some(Self { memory, in_use: Vec::new() })
    }

    fn allocate(&mut self, length: usize) -> Option<*mut c_void> {
        let starts = [0].into_iter().chain(self.in_use.iter().map(|block| block.end));
        let ends = self.in_use.iter().map(|block| block.start).chain([self.memory.len()]);
        let mut gaps = starts.zip(ends).enumerate();
        let (position, (start, _)) = gaps.find(|(_, (start, end))| end - start >= length)?;
        self.in_use.insert(position, start..start + length);
        Some(self.memory.as_mut_ptr().wrapping_add(start).cast())
    }

    fn release(&mut self, block: *mut c_void) -> bool {
        let start = block.addr().wrapping_sub(self.memory.as_ptr().addr());
        let found = self.in_use.binary_search_by_key(&start, |block| block.start);
        found.map(|position| self.in_use.remove(position)).is_ok()
    }
}

unsafe extern "C" fn control(
    this: *mut c_void,
    command: sys::iree_allocator_command_t,
    parameters: *const c_void,
    pointer: *mut *mut c_void,
) -> sys::iree_status_t {
    use sys::{
        iree_allocator_command_e_IREE_ALLOCATOR_COMMAND_CALLOC as CALLOC,
        iree_allocator_command_e_IREE_ALLOCATOR_COMMAND_FREE as FREE,
        iree_allocator_command_e_IREE_ALLOCATOR_COMMAND_MALLOC as MALLOC,
    };
    // SAFETY: `this` is from `Arena::allocator`. An allocation has these parameters, and `free` gets its
    // pointer through `pointer`. A buffer is never reallocated.
    unsafe {
        let arena = &*this.cast::<Arena>();
        let libc = |command| sys::iree_allocator_libc_ctl(null_mut(), command, parameters, pointer);
        match command {
            MALLOC | CALLOC => {
                let length = (*parameters.cast::<sys::iree_allocator_alloc_params_t>()).byte_length;
                if length < LEAST_KEPT_BYTES {
                    return libc(MALLOC);
                }
                let Some(start) = arena.allocate(length) else {
                    return super::bare_status(
                        sys::iree_status_code_e_IREE_STATUS_RESOURCE_EXHAUSTED,
                    );
                };
                *pointer = start;
                null_mut()
            }
            FREE if arena.release(*pointer) => null_mut(),
            _ => libc(command),
        }
    }
}
