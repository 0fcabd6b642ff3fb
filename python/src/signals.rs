//! Lets Ctrl-C cancel a call on the main thread. Python's own handler only sets a flag, which nothing reads until
//! the call returns.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use knok_run::CancelToken;

/// What the handler cancels, while it is installed.
static WATCH: AtomicPtr<Watch> = AtomicPtr::new(null_mut());
/// The handlers that are running, on any thread.
static HANDLERS: AtomicUsize = AtomicUsize::new(0);

struct Watch {
    token: CancelToken,
    previous: libc::sigaction,
    has_fired: AtomicBool,
}

extern "C" fn on_interrupt(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    HANDLERS.fetch_add(1, SeqCst);
    // SAFETY: `Installed` keeps the watch alive until no handler runs. These are atomic stores.
    if let Some(watch) = unsafe { WATCH.load(SeqCst).as_ref() } {
        watch.has_fired.store(true, SeqCst);
        watch.token.cancel();
    }
    HANDLERS.fetch_sub(1, SeqCst);
}

/// Runs `work` with SIGINT cancelling `token`, and tells whether it did. The signal is then raised again, for the
/// handler that was there. Only the main thread may call this.
pub fn cancelling<T>(token: &CancelToken, work: impl FnOnce() -> T) -> (T, bool) {
    // SAFETY: Zeros are a valid `sigaction`, and without a new action the call only reads.
    let (mut own, previous) = unsafe {
        let (own, mut previous): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        libc::sigaction(libc::SIGINT, null_mut(), &raw mut previous);
        (own, previous)
    };
    if [libc::SIG_DFL, libc::SIG_IGN].contains(&previous.sa_sigaction) {
        return (work(), false);
    }
    let watch = Watch { token: token.clone(), previous, has_fired: false.into() };
    (own.sa_sigaction, own.sa_flags) =
        (on_interrupt as *const () as usize, libc::SA_SIGINFO | libc::SA_RESTART);
    WATCH.store((&raw const watch).cast_mut(), SeqCst);
    let installed = Installed;
    // SAFETY: The handler is async-signal-safe.
    unsafe { libc::sigaction(libc::SIGINT, &raw const own, null_mut()) };
    let result = work();
    drop(installed);
    let has_fired = watch.has_fired.load(SeqCst);
    if has_fired {
        // SAFETY: It has no preconditions.
        unsafe { libc::raise(libc::SIGINT) };
    }
    (result, has_fired)
}

struct Installed;

impl Drop for Installed {
    fn drop(&mut self) {
        restore();
        while HANDLERS.load(SeqCst) > 0 {
            std::hint::spin_loop();
        }
    }
}

/// Puts back the handler that was there. A child that another thread forks during a call needs this too.
pub fn restore() {
    // SAFETY: A watch that is set is on the main thread's stack, of which a child has a copy.
    if let Some(watch) = unsafe { WATCH.load(SeqCst).as_ref() } {
        // SAFETY: It is an action that the system gave.
        unsafe { libc::sigaction(libc::SIGINT, &raw const watch.previous, null_mut()) };
        WATCH.store(null_mut(), SeqCst);
    }
}
