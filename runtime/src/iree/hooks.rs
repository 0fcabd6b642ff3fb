//! The functions that IREE calls back, which `iree-sys/src/hooks.h` declares.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ptr::null;
use std::sync::Arc;

use super::{Owned, empty, sys};
use crate::interrupt::Interrupt;

/// What the hooks need of one VM context.
#[derive(Default)]
pub(super) struct Hooked {
    pub interrupt: Arc<Interrupt>,
    /// On a GPU, what stands in for an empty buffer.
    pub filler: Option<Owned<sys::iree_hal_buffer_t>>,
}

thread_local! {
    /// A program is initialised and run on the thread that asks for it.
    static CURRENT: RefCell<Option<Arc<Hooked>>> = const { RefCell::new(None) };
}

/// Runs `work`, which enters the VM context that `hooked` belongs to.
pub(super) fn with<T>(hooked: &Arc<Hooked>, work: impl FnOnce() -> T) -> T {
    CURRENT.set(Some(Arc::clone(hooked)));
    let result = work();
    CURRENT.set(None);
    result
}

pub(super) fn filler() -> Option<*mut sys::iree_hal_buffer_t> {
    CURRENT.with_borrow(|hooked| Some(hooked.as_ref()?.filler.as_ref()?.pointer))
}

/// # Safety
///
/// No other thread may be in IREE.
pub(super) unsafe fn install() {
    let hooks = sys::knok_hooks_t {
        retain_interrupt: Some(retain_interrupt),
        release_interrupt: Some(release_interrupt),
        is_interrupted: Some(is_interrupted),
        is_call_interrupted: Some(is_call_interrupted),
        dispatch: Some(empty::dispatch),
    };
    // SAFETY: Nothing reads them yet.
    unsafe { sys::knok_hooks = hooks };
}

/// An executable holds its own reference, since its workgroups can outlive a call that failed.
extern "C" fn retain_interrupt() -> *const c_void {
    let retained = |hooked: &Arc<Hooked>| Arc::into_raw(Arc::clone(&hooked.interrupt)).cast();
    CURRENT.with_borrow(|hooked| hooked.as_ref().map_or(null(), retained))
}

unsafe extern "C" fn release_interrupt(interrupt: *const c_void) {
    if !interrupt.is_null() {
        // SAFETY: It is from `retain_interrupt`, and is released once.
        drop(unsafe { Arc::from_raw(interrupt.cast::<Interrupt>()) });
    }
}

unsafe extern "C" fn is_interrupted(interrupt: *const c_void) -> bool {
    // SAFETY: It is from `retain_interrupt`, and the executable that holds it is running.
    unsafe { interrupt.cast::<Interrupt>().as_ref() }.is_some_and(Interrupt::poll)
}

extern "C" fn is_call_interrupted() -> bool {
    CURRENT.with_borrow(|hooked| hooked.as_ref().is_some_and(|hooked| hooked.interrupt.poll()))
}
