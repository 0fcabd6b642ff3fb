//! Prefix scans. Each work item walks the scanned axis for its own columns.

use knok_run_ir::{BinaryOp, Dim, Op, element_count};

use super::{Columns, combine};
use crate::kernel::{Code, Memory, ScalarKernel};
use crate::mlir::Index;
use crate::plan::{Candidate, KernelBackend, Miss, Selection};

/// Over the middle axis of `[outer, length, columns]`.
#[derive(Debug)]
struct Cumulate {
    combiner: BinaryOp,
    outer: Dim,
    length: Dim,
    columns: Columns,
}

pub(super) fn select<'g>(backend: &impl KernelBackend, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let Op::Cumulate { combiner, axis } = c.node.op else { return Err(Miss::NotApplicable) };
    let shape = c.shape(0);
    let kernel = Cumulate {
        combiner,
        outer: element_count(&shape[..axis]),
        length: shape[axis].clone(),
        columns: Columns::new(element_count(&shape[axis + 1..]), backend),
    };
    Ok(c.choose_alone(Code::scalar(kernel), &c.node.operands))
}

impl ScalarKernel for Cumulate {
    fn name(&self) -> &'static str {
        "cumulate"
    }

    fn items(&self) -> [Dim; 2] {
        [&self.outer * self.length.minimum(1), self.columns.blocks()]
    }

    fn loop_steps(&self) -> Option<Dim> {
        Some(self.length.clone())
    }

    fn emit<'c>(&self, buffers: &[Memory<'c>], [outer, block]: [Index<'c>; 2]) {
        let (x, result, width) = (buffers[0], buffers[1], &self.columns.count);
        let first = outer * &self.length * width;
        if self.columns.is_one_each() {
            let start = x.load(first + block);
            result.store(first + block, start);
            block.e.fold((1, &self.length), 1, vec![start], |step, so_far| {
                let at = first + step * width + block;
                let next = combine(self.combiner, so_far[0], x.load(at));
                result.store(at, next);
                vec![next]
            });
            return;
        }
        self.columns.each_in(block, |column| result.store(first + column, x.load(first + column)));
        block.e.each((1, &self.length), 1, |step| {
            self.columns.each_in(block, |column| {
                let at = first + step * width + column;
                result.store(at, combine(self.combiner, result.load(at - width), x.load(at)));
            });
        });
    }
}
