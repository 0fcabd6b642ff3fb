//! Which CPUs the workers run on. Only Linux gives a say in that.
//!
//! Its scheduler can leave a worker on the caller's CPU for seconds while another is idle, which halves the
//! speed. The caller is not ours to move, so the worker steps aside.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

pub(crate) use system::current_cpu;

/// With more threads than CPUs, some must share one.
const LEAST_STAY: Duration = Duration::from_millis(20);

pub(crate) struct Placement {
    /// A CPU for each thread, or none if the workers are not pinned.
    pinned: Vec<usize>,
    /// The one of those that no worker has.
    spare: AtomicUsize,
}

/// One worker's part.
pub(crate) struct Place<'a> {
    placement: &'a Placement,
    moved: Option<Instant>,
}

impl Placement {
    pub fn new(threads: usize, may_pin: bool) -> Self {
        let mut pinned = system::allowed();
        if !may_pin || pinned.len() != threads {
            pinned.clear();
        }
        Self { spare: pinned.first().copied().unwrap_or(0).into(), pinned }
    }

    /// On the thread of worker `number`, counted from one.
    pub fn start(&self, number: usize) -> Place<'_> {
        self.pinned.get(number).into_iter().for_each(|&cpu| system::allow(&[cpu]));
        Place { placement: self, moved: None }
    }
}

impl Place<'_> {
    /// Leaves `cpu`, if this thread is there.
    pub fn avoid(&mut self, cpu: usize) {
        let is_there = cfg!(target_os = "linux") && current_cpu() == cpu;
        if !is_there || self.moved.is_some_and(|moved| moved.elapsed() < LEAST_STAY) {
            return;
        }
        self.moved = Some(Instant::now());
        if !self.placement.pinned.is_empty() {
            return system::allow(&[self.placement.spare.swap(cpu, Ordering::Relaxed)]);
        }
        let allowed = system::allowed();
        system::allow(&Vec::from_iter(allowed.iter().copied().filter(|&other| other != cpu)));
        system::allow(&allowed);
    }
}

#[cfg(target_os = "linux")]
mod system {
    pub use rustix::thread::sched_getcpu as current_cpu;
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    pub fn allowed() -> Vec<usize> {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
    }

    /// For this thread. One that stays where it was is only slower.
    pub fn allow(cpus: &[usize]) {
        let mut set = CpuSet::new();
        cpus.iter().for_each(|&cpu| set.set(cpu));
        let _ = sched_setaffinity(None, &set);
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn current_cpu() -> usize {
        0
    }

    pub fn allowed() -> Vec<usize> {
        Vec::new()
    }

    pub fn allow(_: &[usize]) {}
}
