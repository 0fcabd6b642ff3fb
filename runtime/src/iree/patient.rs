//! Keeps a caller that wakes from taking the core of the worker that woke it.
//!
//! IREE's wait spins until that worker has left its callback. If the two share a core, it spins
//! for a whole time slice, which is several milliseconds.

/// While this lives, the thread does not preempt others when it wakes. Its priority stays the same.
pub(super) struct Patient {
    /// A thread with any policy but the default keeps it.
    changed: bool,
}

#[cfg(target_os = "linux")]
fn replace_policy(from: libc::c_int, to: libc::c_int) -> bool {
    // SAFETY: Zero stands for the calling thread, and both policies take parameters of all zeros.
    unsafe {
        libc::sched_getscheduler(0) == from
            && libc::sched_setscheduler(0, to, &std::mem::zeroed()) == 0
    }
}

impl Patient {
    pub fn new() -> Self {
        #[cfg(target_os = "linux")]
        let changed = replace_policy(libc::SCHED_OTHER, libc::SCHED_BATCH);
        #[cfg(not(target_os = "linux"))]
        let changed = false;
        Self { changed }
    }
}

impl Drop for Patient {
    fn drop(&mut self) {
        if self.changed {
            #[cfg(target_os = "linux")]
            replace_policy(libc::SCHED_BATCH, libc::SCHED_OTHER);
        }
    }
}
