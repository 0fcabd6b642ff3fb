//! The limits that a program may move.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A bound on what a model or a file may ask for. An engine may have values of its own.
///
/// ```
/// # use knok_run_ir::Limit;
/// Limit::Nodes.set(2 * Limit::Nodes.get());
/// assert_eq!(Limit::Nodes.get(), 400_000);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// The bytes of one tensor, and of one block of host memory that a call works in.
    TensorBytes,
    /// How deep regions, and calls of a model's functions, may nest. Each level takes stack.
    Nesting,
    /// How many nodes functions and unrolled loops may add to a model.
    Nodes,
    /// The elements of a constant that is computed, or made dense, before any call.
    FoldedElements,
    /// The pixels of a picture that is read.
    Pixels,
}

/// Leaves room for the sums and multiples that stem from a limit.
const LARGEST: usize = usize::MAX >> 8;

/// In the order of the variants.
static VALUES: [AtomicUsize; 5] = [
    AtomicUsize::new(1 << 36),
    AtomicUsize::new(64),
    AtomicUsize::new(200_000),
    AtomicUsize::new(1 << 28),
    AtomicUsize::new(1 << 28),
];

impl Limit {
    /// Every limit.
    pub const ALL: &[Self] =
        &[Self::TensorBytes, Self::Nesting, Self::Nodes, Self::FoldedElements, Self::Pixels];

    /// The name that the command's `--limit` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::TensorBytes => "tensor-bytes",
            Self::Nesting => "nesting",
            Self::Nodes => "nodes",
            Self::FoldedElements => "folded-elements",
            Self::Pixels => "pixels",
        }
    }

    /// The value that holds on this thread.
    pub fn get(self) -> usize {
        Limits::current().get(self).unwrap_or_else(|| VALUES[self as usize].load(Ordering::Relaxed))
    }

    /// Moves the limit for all that is imported, compiled or run from now on, except in an engine that
    /// has a value of its own.
    pub fn set(self, value: usize) {
        VALUES[self as usize].store(value.min(LARGEST), Ordering::Relaxed);
    }
}

/// The limits that one engine has moved.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits([Option<usize>; Limit::ALL.len()]);

thread_local! {
    static CURRENT: Cell<Limits> = Cell::default();
}

impl Limits {
    pub fn current() -> Self {
        CURRENT.get()
    }

    pub fn get(self, limit: Limit) -> Option<usize> {
        self.0[limit as usize]
    }

    pub fn with(mut self, limit: Limit, value: usize) -> Self {
        self.0[limit as usize] = Some(value.min(LARGEST));
        self
    }

    /// Runs `work` under these limits. Those that are not set stay as they are.
    pub fn scope<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(Limits);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }
        let outer = Restore(Self::current());
        CURRENT.set(Self(std::array::from_fn(|i| self.0[i].or(outer.0.0[i]))));
        work()
    }
}

/// As messages name it: `the limit of 64 (nesting)`.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the limit of {} ({})", self.get(), self.name())
    }
}
