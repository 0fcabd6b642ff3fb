//! Scatter, sort and cumulate, as scalar loops for the backends that have no vector kernels.
//!
//! Linalg cannot express them, and IREE's own sort takes quadratic time.

mod copy;
mod cumulate;
mod scatter;
mod sort;

use knok_run_ir::{BinaryOp, Dim, Op};

use crate::Target;
use crate::mlir::{self, Index, Number};
use crate::plan::{Candidate, KernelBackend, Miss, Rule, Selection, first_match};
pub(crate) use copy::copy;

/// How many neighbouring columns one CPU workgroup takes. A GPU thread takes one.
const CPU_COLUMNS: usize = 256;

/// A row of their tables.
pub(crate) fn select<'g, B: KernelBackend>(backend: &B, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let rules: [Rule<B>; 3] = [scatter::select, sort::select, cumulate::select];
    first_match(&rules, backend, c)
}

/// The backend that leaves all that it can to IREE.
pub(crate) struct ScalarOnly {
    is_gpu: bool,
    reason: &'static str,
}

impl ScalarOnly {
    pub fn new(target: &Target, reason: &'static str) -> Self {
        Self { is_gpu: target.is_gpu(), reason }
    }
}

impl KernelBackend for ScalarOnly {
    fn select<'g>(&self, _: &Candidate<'_, 'g>) -> Selection<'g> {
        Err(Miss::NotApplicable)
    }

    fn select_remaining<'g>(&self, candidate: &Candidate<'_, 'g>) -> Selection<'g> {
        select(self, candidate)
    }

    fn default_reason(&self) -> &'static str {
        self.reason
    }

    fn is_gpu(&self) -> bool {
        self.is_gpu
    }
}

/// The columns of a row, in blocks of one work item each.
#[derive(Debug)]
struct Columns {
    count: Dim,
    block: usize,
}

impl Columns {
    fn new(count: Dim, backend: &impl KernelBackend) -> Self {
        Self { count, block: if backend.is_gpu() { 1 } else { CPU_COLUMNS } }
    }

    /// Then the accumulator is a register. Apple's compiler has lost updates to device memory in a loop.
    fn is_one_each(&self) -> bool {
        self.block == 1
    }

    fn blocks(&self) -> Dim {
        self.count.ceil_div(self.block)
    }

    fn each_in<'c>(&self, block: Index<'c>, body: impl FnOnce(Index<'c>)) {
        let (e, Self { count, block: width }) = (block.e, self);
        match count.as_usize() {
            _ if self.is_one_each() => body(block),
            Some(columns) if columns <= *width => e.each((0, count), 1, body),
            _ => e.each((block * *width, ((block + 1) * *width).min(count)), 1, body),
        }
    }
}

fn combine<'c>(op: BinaryOp, a: Number<'c>, b: Number<'c>) -> Number<'c> {
    mlir::apply(&Op::Binary(op), &[a, b])
}
