//! Runs the workgroups of a CPU dispatch on the thread pool.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::sys;
use crate::WorkerPool;
use crate::interrupt::Interrupt;
use crate::profile::Launched;

/// One launch of a kernel. Its pointers are alive while IREE waits for it.
#[derive(Clone, Copy)]
pub(super) struct Dispatch {
    pub executable: *mut sys::iree_hal_local_executable_t,
    pub ordinal: usize,
    pub state: *const sys::iree_hal_executable_dispatch_state_v0_t,
    /// The calling thread's.
    pub local_memory: sys::iree_byte_span_t,
}

/// A dispatch with a copy of its state, which spares a worker one cache miss after another.
struct Workgroups(Dispatch, sys::iree_hal_executable_dispatch_state_v0_t);

// SAFETY: IREE's executables are made for workgroups that run on several threads at once.
unsafe impl Sync for Workgroups {}

impl Dispatch {
    /// # Safety
    ///
    /// The fields must be IREE's, and the executable must have a state for each thread of `pool`.
    pub unsafe fn run(&self, pool: &WorkerPool, interrupt: &Interrupt) -> sys::iree_status_t {
        // SAFETY: The caller promises this.
        let state = unsafe { &*self.state };
        let [x, y] = [state.workgroup_count_x, state.workgroup_count_y].map(|count| count as usize);
        let others = y * usize::from(state.workgroup_count_z);
        let failure = AtomicPtr::new(null_mut());
        let (own, threads, failed) = (Workgroups(*self, *state), pool.threads(), &failure);
        pool.for_each(x * others, move |thread, item| {
            // Generated kernels have a stretch of their work for each thread along the first axis.
            // IREE's own have their innermost loop there.
            let (first, rest) = match x <= threads {
                true => (item / others, item % others),
                false => (item % x, item / x),
            };
            // SAFETY: The position is in the grid, and a status is kept or freed.
            unsafe {
                let status = own.run([first, rest % y, rest / y], thread);
                if !status.is_null() {
                    sys::iree_status_free(failed.swap(status, Ordering::AcqRel));
                }
                status.is_null() && !interrupt.poll()
            }
        });
        match failure.into_inner() {
            none if none.is_null() && interrupt.fired().is_some() => {
                super::bare_status(sys::iree_status_code_e_IREE_STATUS_CANCELLED)
            }
            status => status,
        }
    }

    /// # Safety
    ///
    /// The fields must be IREE's.
    pub unsafe fn launched(&self) -> Launched {
        // SAFETY: Each table that exists has an entry for each export, and names end with a zero.
        unsafe {
            let (names, places) =
                ((*self.executable).export_names, (*self.executable).source_locations);
            let name = (!names.is_null()).then(|| *names.add(self.ordinal));
            let name = name.filter(|name| !name.is_null()).map(|name| CStr::from_ptr(name));
            Launched {
                kernel: name.map_or("linalg".into(), |name| name.to_string_lossy().into_owned()),
                line: if places.is_null() { 0 } else { (*places.add(self.ordinal)).line as usize },
            }
        }
    }
}

impl Workgroups {
    unsafe fn run(&self, [x, y, z]: [usize; 3], thread: usize) -> sys::iree_status_t {
        let Self(dispatch, state) = self;
        let length = dispatch.local_memory.data_length;
        let mut own = vec![0_u128; if thread == 0 { 0 } else { length.div_ceil(16) }];
        let memory =
            if own.is_empty() { dispatch.local_memory.data } else { own.as_mut_ptr().cast() };
        let workgroup = sys::iree_hal_executable_workgroup_state_v0_t {
            workgroup_id_x: x as u32,
            workgroup_id_y: y as u32,
            workgroup_id_z: z as u16,
            local_memory: memory.cast(),
            local_memory_size: length as u32,
            ..Default::default()
        };
        // SAFETY: No other thread of this dispatch has this number or this memory. A worker inherits
        // its floating-point mode, which may flush subnormals.
        unsafe {
            let mode = sys::iree_fpu_state_push(0);
            let status = sys::iree_hal_local_executable_issue_call(
                dispatch.executable,
                dispatch.ordinal,
                state,
                &workgroup,
                thread as u32,
            );
            sys::iree_fpu_state_pop(mode);
            status
        }
    }
}
