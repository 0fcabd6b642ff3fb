//! Hands the work of one kernel to the threads of a pool, with work stealing.
//!
//! A small kernel takes as long as a few dozen cache lines take to pass between cores. So all that a
//! thread needs to start is in one line, and the same line tells the caller that it has finished.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::placement::current_cpu;

/// A waiting thread yields after this many polls, in case the one that it waits for needs its core.
const POLLS_PER_YIELD: usize = 512;

/// It gets the number of its thread, that of a lane, and how many tasks of that lane follow this one.
type Job<'a> = dyn Fn(usize, usize, usize) + Sync + 'a;

/// For one caller at a time.
#[repr(align(128))]
pub(crate) struct WorkQueue {
    /// One for each thread. The first is the caller's.
    lanes: Box<[Lane]>,
    is_taken: Line<AtomicBool>,
}

#[derive(Default)]
#[repr(align(128))]
struct Line<T>(T);

#[derive(Default)]
#[repr(align(128))]
struct Lane {
    unclaimed: AtomicUsize,
    unfinished: AtomicUsize,
    /// On the caller's stack.
    job: UnsafeCell<Option<NonNull<Job<'static>>>>,
    /// How many lanes the job has.
    lanes: AtomicUsize,
    /// Where the caller runs.
    cpu: AtomicUsize,
}

// SAFETY: A job is `Sync`. It is written only while no task is unfinished, and read only with a claim on one.
unsafe impl Sync for Lane {}
// SAFETY: As above.
unsafe impl Send for Lane {}

/// A task that a thread has claimed. It counts as finished once this is dropped.
struct Claim<'a> {
    lane: &'a Lane,
    following: usize,
}

/// Keeps a job alive until all of its tasks have finished, even in a panic.
struct Posted<'a> {
    queue: &'a WorkQueue,
    lanes: &'a [Lane],
}

impl WorkQueue {
    pub fn new(threads: usize) -> Self {
        Self { lanes: (0..threads).map(|_| Lane::default()).collect(), is_taken: Line::default() }
    }

    /// Runs `tasks(lane)` tasks for each of the first `lanes` lanes, here and on any workers that come in
    /// time. It calls `wake` once they can see the job, and gives false if another caller has the queue.
    pub fn run(
        &self,
        lanes: usize,
        tasks: impl Fn(usize) -> usize,
        job: &Job<'_>,
        wake: impl FnOnce(),
    ) -> bool {
        if self.is_taken.0.swap(true, Acquire) {
            return false;
        }
        let (posted, cpu) = (Posted { queue: self, lanes: &self.lanes[..lanes] }, current_cpu());
        // SAFETY: Only the lifetime changes, and `posted` outlasts every use.
        let erased = unsafe { std::mem::transmute::<&Job<'_>, NonNull<Job<'static>>>(job) };
        let own = tasks(0).checked_sub(1);
        for (number, lane) in posted.lanes.iter().enumerate().rev() {
            // SAFETY: This caller has the queue, and the last one waited for all tasks.
            unsafe { *lane.job.get() = Some(erased) };
            lane.lanes.store(lanes, Relaxed);
            lane.cpu.store(cpu, Relaxed);
            // The caller's first task needs no claim, which would wait for these stores.
            let count = if number == 0 { own.unwrap_or(0) } else { tasks(number) };
            lane.unfinished.store(count, Relaxed);
            lane.unclaimed.store(count, Release);
        }
        wake();
        own.into_iter().for_each(|following| job(0, 0, following));
        self.drain(0, lanes);
        true
    }

    /// If `worker` has a lane in the current job: passes the caller's CPU to `prepare`, and runs tasks until
    /// none is left to claim.
    pub fn help(&self, worker: usize, prepare: impl FnOnce(usize)) -> bool {
        let lane = &self.lanes[worker];
        let has_work = lane.unclaimed.load(Relaxed) > 0;
        if has_work {
            prepare(lane.cpu.load(Relaxed));
            self.drain(worker, lane.lanes.load(Relaxed));
        }
        has_work
    }

    /// Runs the tasks of this thread's lane, and then steals those of the others.
    fn drain(&self, thread: usize, lanes: usize) {
        for number in (thread..lanes.max(thread + 1)).chain(0..thread) {
            while let Some(claim) = self.lanes[number].claim() {
                // SAFETY: The claim has seen the store of its job, whose `Posted` waits for it.
                let job = unsafe { (*claim.lane.job.get()).map(|job| job.as_ref()) };
                job.into_iter().for_each(|job| job(thread, number, claim.following));
            }
        }
    }
}

impl Lane {
    fn claim(&self) -> Option<Claim<'_>> {
        let before = self.unclaimed.fetch_update(Acquire, Relaxed, |count| count.checked_sub(1));
        before.ok().map(|count| Claim { lane: self, following: count - 1 })
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.lane.unfinished.fetch_sub(1, Release);
    }
}

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        for lane in self.lanes {
            // Only a panic leaves any.
            while lane.claim().is_some() {}
            while !spin_until(|| lane.unfinished.load(Acquire) == 0) {}
        }
        self.queue.is_taken.0.store(false, Release);
    }
}

/// Polls for some microseconds, and yields if `condition` never holds.
pub(crate) fn spin_until(mut condition: impl FnMut() -> bool) -> bool {
    for _ in 0..POLLS_PER_YIELD {
        if condition() {
            return true;
        }
        std::hint::spin_loop();
    }
    std::thread::yield_now();
    false
}
