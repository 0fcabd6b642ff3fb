//! Scatter, in place, and the copy that it may start from. Each thread applies every update, in order, to
//! its own columns.

use knok_run_ir::{BinaryOp, Dim, Graph, Op, ValueId, element_count};

use super::Cpu;
use crate::kernel::{Call, Code, Frame, Input, VectorKernel, is_vectorisable};
use crate::mlir::{self, Emitter, Index};
use crate::plan::{Candidate, Miss, Selection};

/// Fewer are not worth a thread, which also reads all indices.
const BLOCK_COLUMNS: usize = 128;

#[derive(Clone, Debug)]
struct Scatter {
    combiner: Option<BinaryOp>,
    rows: Dim,
    columns: Dim,
    updates: Dim,
    in_vectors: bool,
}

/// Whether rows of this many elements of the first operand are worth vectors.
pub(super) fn fills_vectors(c: &Candidate, columns: &Dim) -> bool {
    const LEAST_COLUMNS: usize = 4;
    is_vectorisable(c.element()) && columns.as_usize().is_none_or(|count| count >= LEAST_COLUMNS)
}

pub(super) fn select<'g>(_: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let Op::Scatter(combiner) = c.node.op else { return Err(Miss::NotApplicable) };
    let (target, mut inputs) = (c.node.operands[0], Input::values(&c.node.operands));
    if !c.plan.is_overwritable(target) {
        inputs[0] = Input::Call(copy(c.graph, target));
    }
    let columns = element_count(&c.shape(0)[1..]);
    let kernel = Scatter {
        combiner,
        rows: c.shape(0)[0].clone(),
        updates: element_count(c.shape(1)),
        in_vectors: fills_vectors(c, &columns),
        columns,
    };
    Ok(c.choose(c.alone(), Code::vector(kernel), inputs))
}

impl VectorKernel for Scatter {
    fn name(&self) -> &'static str {
        "scatter"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&self.updates) * &self.columns
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        [&mut self.rows, &mut self.updates].into_iter().for_each(open);
    }

    fn most_threads(&self) -> Option<Dim> {
        Some(self.columns.ceil_div(BLOCK_COLUMNS))
    }

    fn is_in_place(&self) -> bool {
        true
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (frame, e) = (&frame.vectorised_if(self.in_vectors), frame.e);
        let (first, end) = frame.part(&self.columns.ceil_div(BLOCK_COLUMNS));
        let (first, end) = (first * BLOCK_COLUMNS, (end * BLOCK_COLUMNS).min(&self.columns));
        e.each((0, &self.updates), 1, |update| {
            let row = frame.inputs[1].load_scalar(update).place_within(e.index(&self.rows));
            let (target, source) = (row * &self.columns + first, update * &self.columns + first);
            let write = || {
                frame.each_vector(end - first, |at, mask| {
                    let new = frame.inputs[2].load_masked(source + at, mask);
                    let old = || frame.output.load_masked(target + at, mask);
                    let combined = |op| mlir::apply(&Op::Binary(op), &[old(), new]);
                    frame.output.store_masked(
                        target + at,
                        mask,
                        self.combiner.map_or(new, combined),
                    );
                })
            };
            match frame.inputs.get(3) {
                Some(flags) => e.branch(flags.load_scalar(update), write, || ()),
                None => write(),
            }
        });
    }
}

#[derive(Clone, Debug)]
struct Copy {
    count: Dim,
}

pub(super) fn copy<'g>(graph: &Graph, value: ValueId) -> Call<'g> {
    let result = graph.ty(value).clone();
    let code = Code::vector(Copy { count: result.count() });
    Call { code, inputs: vec![Input::Value(value)], result }
}

impl VectorKernel for Copy {
    fn name(&self) -> &'static str {
        "copy"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&self.count)
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        open(&mut self.count);
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        frame.vectors_in(frame.part(&self.count.ceil_div(frame.lanes)), &self.count, |at, mask| {
            frame.output.store_masked(at, mask, frame.inputs[0].load_masked(at, mask))
        });
    }
}
