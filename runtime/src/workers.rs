//! The thread pool that runs CPU kernels.
//!
//! The caller is one of its threads. So a kernel of one workgroup involves no other, and a call never
//! waits for a worker to wake.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::placement::{Placement, current_cpu};
use crate::{MAX_SCRATCH_BYTES, MAX_THREADS, RuntimeError};

/// For each thread that runs kernels.
pub(crate) const STACK_BYTES: usize = 2 * MAX_SCRATCH_BYTES;

/// An idle worker polls this long before it sleeps. Waking it takes longer than many kernels do.
const IDLE_SPIN: Duration = Duration::from_millis(1);

/// A waiting thread yields after this many polls, in case the one that it waits for needs its core.
const POLLS_PER_YIELD: usize = 512;

/// Any number of devices may share it. The threads end when the last of them is dropped.
pub struct WorkerPool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

struct Shared {
    /// One for each caller that is in a parallel kernel. With more callers, every core is busy anyway.
    slots: Vec<Slot>,
    /// For each worker.
    is_asleep: Vec<AtomicBool>,
    is_closing: AtomicBool,
    placement: Placement,
}

/// It gets the number of its thread, which is zero for the caller, and returns once no work is left to claim.
type Job<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Default)]
#[repr(align(128))]
struct Slot {
    state: AtomicUsize,
    /// To a [`Job`] on the caller's stack.
    job: AtomicPtr<()>,
    /// Where the caller runs.
    cpu: AtomicUsize,
}

/// The parts of [`Slot::state`]: a caller has the slot, workers may join, and the count of those that have.
const TAKEN: usize = 1;
const OPEN: usize = 2;
const HELPER: usize = 4;

#[repr(align(128))]
struct Cursor(AtomicUsize);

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
            slots: (0..threads).map(|_| Slot::default()).collect(),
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
        /// Claiming many small items one by one would cost more than they do.
        const CLAIMS_PER_RANGE: usize = 16;
        let ranges = self.threads().min(items);
        if ranges <= 1 {
            (0..items).all(|item| work(0, item));
            return;
        }
        let start = |range: usize| items * range / ranges;
        let cursors = Vec::from_iter((0..ranges).map(|range| Cursor(start(range).into())));
        let step = items.div_ceil(ranges * CLAIMS_PER_RANGE);
        self.share(ranges - 1, &|thread| {
            for range in (0..ranges).map(|offset| (thread + offset) % ranges) {
                let (cursor, end) = (&cursors[range].0, start(range + 1));
                while cursor.load(Relaxed) < end {
                    let first = cursor.fetch_add(step, Relaxed);
                    if !(first..end.min(first + step)).all(|item| work(thread, item)) {
                        return;
                    }
                }
            }
        });
    }

    /// Runs `job` here and on any workers that come in time, of which it wakes up to `helpers`.
    fn share(&self, helpers: usize, job: Job) {
        let take = |slot: &&Slot| slot.state.compare_exchange(0, TAKEN, Acquire, Relaxed).is_ok();
        let Some(slot) = self.shared.slots.iter().find(take) else { return job(0) };
        slot.job.store((&raw const job).cast_mut().cast(), Relaxed);
        slot.cpu.store(current_cpu(), Relaxed);
        let _open = OpenSlot(slot);
        slot.state.store(TAKEN | OPEN, SeqCst);
        let sleepers = self.shared.is_asleep.iter().zip(&self.workers);
        let sleepers = sleepers.filter(|(flag, _)| flag.load(SeqCst) && flag.swap(false, SeqCst));
        sleepers.take(helpers).for_each(|(_, worker)| worker.thread().unpark());
        job(0);
    }
}

/// Keeps a job alive until every worker has left it, even in a panic.
struct OpenSlot<'a>(&'a Slot);

impl Drop for OpenSlot<'_> {
    fn drop(&mut self) {
        let Slot { state, job, .. } = self.0;
        state.fetch_and(!OPEN, Relaxed);
        while !spin_until(|| state.load(Acquire) == TAKEN) {}
        job.store(null_mut(), Relaxed);
        state.store(0, Release);
    }
}

impl Shared {
    fn serve(&self, number: usize) {
        let (is_asleep, mut idle_since) = (&self.is_asleep[number - 1], None);
        let mut place = self.placement.start(number);
        while !self.is_closing.load(Relaxed) {
            let mut help = |slot: &Slot| {
                if slot.state.load(Relaxed) != 0 {
                    place.avoid(slot.cpu.load(Relaxed));
                }
                slot.help(number)
            };
            if spin_until(|| self.slots.iter().any(&mut help)) {
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() > IDLE_SPIN {
                is_asleep.store(true, SeqCst);
                if self.slots.iter().all(|slot| slot.state.load(SeqCst) & OPEN == 0) {
                    thread::park();
                }
                is_asleep.store(false, Relaxed);
                idle_since = None;
            }
        }
    }
}

impl Slot {
    /// Whether there was a job.
    fn help(&self, thread: usize) -> bool {
        let join = |state| (state & OPEN != 0).then_some(state + HELPER);
        if self.state.fetch_update(Acquire, Relaxed, join).is_err() {
            return false;
        }
        // SAFETY: The caller stored the job before it opened the slot, and its `OpenSlot` keeps the job
        // alive until this thread is counted out below.
        let job = unsafe { *self.job.load(Relaxed).cast::<Job>() };
        job(thread);
        // Nothing is left to claim, so no other worker need join.
        let _ = self.state.fetch_update(Release, Relaxed, |state| Some((state - HELPER) & !OPEN));
        true
    }
}

/// Polls for some microseconds, and yields if `condition` never holds.
fn spin_until(mut condition: impl FnMut() -> bool) -> bool {
    for _ in 0..POLLS_PER_YIELD {
        if condition() {
            return true;
        }
        std::hint::spin_loop();
    }
    thread::yield_now();
    false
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
