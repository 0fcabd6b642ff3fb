//! The functions that IREE calls back, which `iree-sys/src/hooks.h` declares.

use std::cell::{Cell, RefCell};
use std::ptr::null;
use std::sync::Arc;
use std::time::Instant;

use corosensei::stack::DefaultStack;

use super::recording::{self, Gpu};
use super::workgroups::Dispatch;
use super::{Result, sys};
use crate::interrupt::Interrupt;
use crate::profile::Span;
use crate::workers::STACK_BYTES;
use crate::{RuntimeError, WorkerPool};

/// What the hooks need of one VM context.
#[derive(Default)]
pub(super) struct Hooked {
    pub interrupt: Interrupt,
    /// On the CPU.
    pub pool: Option<Arc<WorkerPool>>,
    pub gpu: Option<Gpu>,
}

thread_local! {
    /// A program is initialised and run on the thread that asks for it.
    static CURRENT: Cell<*const Hooked> = const { Cell::new(null()) };
    /// Kernels keep their scratch memory on the stack, and the caller's own may be too small.
    static STACK: Cell<Option<DefaultStack>> = const { Cell::new(None) };
    static SPANS: RefCell<Option<Vec<Span>>> = const { RefCell::new(None) };
}

/// Runs `work`, which enters the VM context that `hooked` belongs to.
pub(super) fn with<T>(hooked: &Hooked, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let hooked_work = || {
        CURRENT.set(hooked);
        let result = work();
        CURRENT.set(null());
        result
    };
    if hooked.pool.is_none() {
        return hooked_work();
    }
    // A thread that is ending has no variables left.
    let stack = STACK.try_with(Cell::take).ok().flatten();
    let stack = stack.map_or_else(|| DefaultStack::new(STACK_BYTES), Ok);
    let mut stack = stack.map_err(|error| RuntimeError::OutOfMemory(error.to_string()))?;
    let result = corosensei::on_stack(&mut stack, hooked_work);
    let _ = STACK.try_with(|kept| kept.set(Some(stack)));
    result
}

/// Runs `work`, and returns the kernels that it launched, in order.
pub(crate) fn trace<T>(work: impl FnOnce() -> T) -> (T, Vec<Span>) {
    SPANS.set(Some(Vec::new()));
    let result = work();
    recording::forget_timed();
    (result, SPANS.take().unwrap_or_default())
}

fn current<T>(read: impl FnOnce(&Hooked) -> Option<T>) -> Option<T> {
    // SAFETY: `with` borrows it for as long as it is set.
    unsafe { CURRENT.get().as_ref() }.and_then(read)
}

pub(super) fn on_gpu<T>(work: impl FnOnce(&Gpu) -> T) -> Option<T> {
    current(|hooked| hooked.gpu.as_ref().map(work))
}

pub(super) fn is_traced() -> bool {
    SPANS.try_with(|spans| spans.borrow().is_some()).unwrap_or(false)
}

pub(super) fn add_span(span: Span) {
    SPANS.with_borrow_mut(|spans| spans.as_mut().map(|spans| spans.push(span)));
}

/// # Safety
///
/// No other thread may be in IREE.
pub(super) unsafe fn install() {
    let hooks = sys::knok_hooks_t {
        threads: Some(threads),
        is_interrupted: Some(is_interrupted),
        run_workgroups: Some(run_workgroups),
        dispatch: Some(recording::dispatch),
        transfer: Some(recording::transfer),
        submit: Some(recording::submit),
    };
    // SAFETY: Nothing reads them yet.
    unsafe { sys::knok_hooks = hooks };
}

extern "C" fn threads() -> usize {
    current(|hooked| Some(hooked.pool.as_ref()?.threads())).unwrap_or(1)
}

extern "C" fn is_interrupted() -> bool {
    current(|hooked| Some(hooked.interrupt.poll())).unwrap_or(false)
}

unsafe extern "C" fn run_workgroups(
    executable: *mut sys::iree_hal_local_executable_t,
    ordinal: usize,
    state: *const sys::iree_hal_executable_dispatch_state_v0_t,
    local_memory: sys::iree_byte_span_t,
) -> sys::iree_status_t {
    let dispatch = Dispatch { executable, ordinal, state, local_memory };
    let start = (is_traced() && on_gpu(|_| ()).is_none()).then(Instant::now);
    // SAFETY: These are IREE's own arguments, and the executable was loaded for this context's pool.
    let status =
        current(|hooked| Some(unsafe { dispatch.run(hooked.pool.as_ref()?, &hooked.interrupt) }));
    if let Some(start) = start {
        // SAFETY: As above.
        add_span(Span { time: start.elapsed(), launched: unsafe { dispatch.launched() } });
    }
    let no_context = sys::iree_status_code_e_IREE_STATUS_FAILED_PRECONDITION;
    status.unwrap_or(super::bare_status(no_context))
}
