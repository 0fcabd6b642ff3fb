//! The thread pool that runs CPU kernels.
//!
//! The caller is one of its threads. So a kernel of one workgroup involves no other, and a call never
//! waits for a worker to wake.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::placement::Placement;
use crate::work_queue::{WorkQueue, spin_until};
use crate::{MAX_SCRATCH_BYTES, MAX_THREADS, RuntimeError};

/// For each thread that runs kernels.
pub(crate) const STACK_BYTES: usize = 2 * MAX_SCRATCH_BYTES;

/// An idle worker polls this long before it sleeps. Waking it takes longer than many kernels do.
const IDLE_SPIN: Duration = Duration::from_millis(1);

/// Claiming many small items one by one would cost more than they do.
const MOST_TASKS_PER_THREAD: usize = 16;

/// Any number of devices may share it. The threads end when the last of them is dropped.
pub struct WorkerPool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

struct Shared {
    /// One for each caller that is in a parallel kernel. With more callers, every core is busy anyway.
    queues: Vec<WorkQueue>,
    /// For each worker.
    is_asleep: Vec<AtomicBool>,
    is_closing: AtomicBool,
    placement: Placement,
}

impl WorkerPool {
    /// One for each usable core.
    pub fn default_threads() -> usize {
        thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS)
    }

    /// `threads` counts the caller. `may_pin` binds each worker to one CPU and leaves the first to the
    /// caller, if there is a thread for each that is allowed. A smaller pool stays free, so that several
    /// processes can spread out.
    pub fn start(threads: usize, may_pin: bool) -> Result<Self, RuntimeError> {
        let shared = Arc::new(Shared {
            queues: (0..threads).map(|_| WorkQueue::new(threads)).collect(),
            is_asleep: (1..threads).map(|_| AtomicBool::new(false)).collect(),
            is_closing: AtomicBool::new(false),
            placement: Placement::new(threads, may_pin),
        });
        let mut pool = Self { shared, workers: Vec::new() };
        for number in 1..threads {
            let shared = Arc::clone(&pool.shared);
            let builder = thread::Builder::new().name(format!("knok-worker-{number}"));
            let worker = builder.stack_size(STACK_BYTES).spawn(move || shared.serve(number));
            let failure = |error| RuntimeError::Iree(format!("cannot start a thread: {error}"));
            pool.workers.push(worker.map_err(failure)?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `work` with the number of a thread and each item below `items`, until it gives false.
    ///
    /// Each thread starts on a range of its own, and then takes what the others have left.
    pub(crate) fn for_each(&self, items: usize, work: impl Fn(usize, usize) -> bool + Sync) {
        let lanes = self.threads().min(items);
        if lanes <= 1 {
            (0..items).all(|item| work(0, item));
            return;
        }
        let step = items.div_ceil(lanes * MOST_TASKS_PER_THREAD);
        let start = move |lane: usize| items * lane / lanes;
        let tasks = move |lane: usize| (start(lane + 1) - start(lane)).div_ceil(step);
        // It owns what it reads, so that a worker follows no pointers into another core's cache.
        let is_stopped = AtomicBool::new(false);
        let job = move |thread: usize, lane: usize, following: usize| {
            let end = start(lane + 1) - following * step;
            let mut own = end.saturating_sub(step).max(start(lane))..end;
            if !is_stopped.load(Relaxed) && !own.all(|item| work(thread, item)) {
                is_stopped.store(true, Relaxed);
            }
        };
        let run = |queue: &WorkQueue| queue.run(lanes, tasks, &job, || self.wake(lanes - 1));
        if !self.shared.queues.iter().any(run) {
            for lane in 0..lanes {
                (0..tasks(lane)).rev().for_each(|following| job(0, lane, following));
            }
        }
    }

    fn wake(&self, workers: usize) {
        for (is_asleep, worker) in self.shared.is_asleep.iter().zip(&self.workers).take(workers) {
            if is_asleep.load(Relaxed) && is_asleep.swap(false, SeqCst) {
                worker.thread().unpark();
            }
        }
    }
}

impl Shared {
    fn serve(&self, number: usize) {
        let (is_asleep, mut idle_since) = (&self.is_asleep[number - 1], None);
        let mut place = self.placement.start(number);
        let mut help = || {
            spin_until(|| self.queues.iter().any(|own| own.help(number, |cpu| place.avoid(cpu))))
        };
        while !self.is_closing.load(Relaxed) {
            if help() {
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() > IDLE_SPIN {
                is_asleep.store(true, SeqCst);
                // A caller has no fence before it reads that flag, so its job may still be on the way.
                // One that is missed all the same runs without this thread.
                if !help() {
                    thread::park();
                }
                is_asleep.store(false, Relaxed);
                idle_since = None;
            }
        }
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, Relaxed);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::sync::atomic::AtomicUsize;

    use super::*;

    #[test]
    fn each_item_runs_once_on_a_thread_of_its_own_whoever_else_calls() {
        let pool = WorkerPool::start(3, false).unwrap();
        let caller = || {
            for items in (0..2000).map(|round| round % 131) {
                let runs = Vec::from_iter((0..items).map(|_| AtomicUsize::new(0)));
                let threads: [Mutex<()>; 3] = Default::default();
                pool.for_each(items, |thread, item| {
                    let _alone = threads[thread].try_lock().unwrap();
                    runs[item].fetch_add(1, Relaxed);
                    true
                });
                assert!(runs.iter().all(|count| count.load(Relaxed) == 1), "{items} items");
            }
        };
        thread::scope(|scope| (0..5).for_each(|_| drop(scope.spawn(caller))));
    }

    #[test]
    fn sleeping_workers_wake_and_the_caller_waits_for_them() {
        let pool = WorkerPool::start(3, false).unwrap();
        thread::sleep(50 * IDLE_SPIN);
        let (started, finished) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let deadline = Instant::now() + Duration::from_secs(60);
        pool.for_each(3, |number, _| {
            started.fetch_add(1, SeqCst);
            while started.load(SeqCst) < 3 && Instant::now() < deadline {
                thread::yield_now();
            }
            thread::sleep(number as u32 * 10 * IDLE_SPIN);
            finished.fetch_add(1 << number, SeqCst);
            true
        });
        assert_eq!(finished.into_inner(), 0b111);
    }

    #[test]
    fn an_item_that_gives_false_stops_the_rest() {
        let (pool, runs) = (WorkerPool::start(2, false).unwrap(), AtomicUsize::new(0));
        pool.for_each(1000, |_, _| runs.fetch_add(1, Relaxed) > 1000);
        assert!((1..=2).contains(&runs.into_inner()));
    }
}
