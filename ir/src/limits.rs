//! The limits that a program may move.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A bound on what a model or a file may ask for. It holds for the whole process.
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
    /// The pixels of a picture that the command reads.
    Pixels,
}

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

    /// The present value.
    pub fn get(self) -> usize {
        VALUES[self as usize].load(Ordering::Relaxed)
    }

    /// Moves the limit, for all that is imported, compiled or run from now on.
    pub fn set(self, value: usize) {
        // Leaves room for the sums and multiples that stem from it.
        VALUES[self as usize].store(value.min(usize::MAX >> 8), Ordering::Relaxed);
    }
}

/// As messages name it: `the limit of 64 (nesting)`.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the limit of {} ({})", self.get(), self.name())
    }
}
