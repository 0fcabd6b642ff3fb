//! Scatter, in place. Each work item applies every update, in order, to its own columns.

use knok_run_ir::{BinaryOp, Dim, Op, element_count};

use super::{Columns, combine, copy};
use crate::kernel::{Code, Input, Memory, Output, ScalarKernel};
use crate::mlir::Index;
use crate::plan::{Candidate, KernelBackend, Miss, Selection};

#[derive(Debug)]
struct Scatter {
    combiner: Option<BinaryOp>,
    rows: Dim,
    columns: Columns,
    updates: Dim,
}

pub(super) fn select<'g>(backend: &impl KernelBackend, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let Op::Scatter(combiner) = c.node.op else { return Err(Miss::NotApplicable) };
    let (target, mut inputs) = (c.node.operands[0], Input::values(&c.node.operands));
    if !c.plan.is_overwritable(target) {
        inputs[0] = Input::Call(copy(c.graph, target, backend.is_gpu()));
    }
    let kernel = Scatter {
        combiner,
        rows: c.shape(0)[0].clone(),
        columns: Columns::new(element_count(&c.shape(0)[1..]), backend),
        updates: element_count(c.shape(1)),
    };
    Ok(c.choose(c.alone(), Code::scalar(kernel), inputs))
}

impl ScalarKernel for Scatter {
    fn name(&self) -> &'static str {
        "scatter"
    }

    fn items(&self) -> [Dim; 2] {
        [self.rows.minimum(1), self.columns.blocks()]
    }

    fn loop_steps(&self) -> Option<Dim> {
        Some(self.updates.clone())
    }

    fn output(&self) -> Output {
        Output::InPlace
    }

    fn emit<'c>(&self, buffers: &[Memory<'c>], [_, block]: [Index<'c>; 2]) {
        let (e, width) = (block.e, &self.columns.count);
        let (target, indices, updates) = (buffers[0], buffers[1], buffers[2]);
        if let Some(op) = self.combiner.filter(|_| self.columns.is_one_each()) {
            // Successive updates of one row accumulate in a register.
            let none = vec![e.index(0).to_i64() - 1, e.splat(0.0, target.element(), 1)];
            e.fold((0, &self.updates), 1, none, |update, last| {
                let row = indices.load(update).place_within(e.index(&self.rows));
                let at = row * width + block;
                let old = target.load(at).unless(last[0].equals(row.to_i64()), last[1]);
                let new = combine(op, old, updates.load(update * width + block));
                let new = buffers.get(3).map_or(new, |flags| old.unless(flags.load(update), new));
                target.store(at, new);
                vec![row.to_i64(), new]
            });
            return;
        }
        e.each((0, &self.updates), 1, |update| {
            let row = indices.load(update).place_within(e.index(&self.rows));
            let write = || {
                self.columns.each_in(block, |column| {
                    let (at, new) = (row * width + column, updates.load(update * width + column));
                    let combined = |op| combine(op, target.load(at), new);
                    target.store(at, self.combiner.map_or(new, combined));
                })
            };
            match buffers.get(3) {
                Some(flags) => e.branch(flags.load(update), write, || ()),
                None => write(),
            }
        });
    }
}
