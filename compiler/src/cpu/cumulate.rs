//! Prefix scans, in the order of their definition.

use knok_run_ir::{BinaryOp, Dim, Op, element_count};

use super::Cpu;
use super::scatter::fills_vectors;
use crate::kernel::{Code, Frame, VectorKernel};
use crate::mlir::{self, Emitter, Index};
use crate::plan::{Candidate, Miss, Selection};

/// Columns are handed out in blocks of whole cache lines.
const BLOCK_COLUMNS: usize = 64;

/// Over the middle axis of `[outer, length, columns]`.
#[derive(Clone, Debug)]
struct Cumulate {
    combiner: BinaryOp,
    outer: Dim,
    length: Dim,
    columns: Dim,
    in_vectors: bool,
}

pub(super) fn select<'g>(_: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let Op::Cumulate { combiner, axis } = c.node.op else { return Err(Miss::NotApplicable) };
    let (shape, columns) = (c.shape(0), element_count(&c.shape(0)[axis + 1..]));
    let kernel = Cumulate {
        combiner,
        outer: element_count(&shape[..axis]) * shape[axis].minimum(1),
        length: shape[axis].clone(),
        in_vectors: fills_vectors(c, &columns),
        columns,
    };
    Ok(c.choose_alone(Code::vector(kernel), &c.node.operands))
}

impl VectorKernel for Cumulate {
    fn name(&self) -> &'static str {
        "cumulate"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&self.outer) * &self.length * &self.columns
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        [&mut self.outer, &mut self.length].into_iter().for_each(open);
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (frame, e) = (&frame.vectorised_if(self.in_vectors), frame.e);
        let (x, result, width) = (frame.inputs[0], frame.output, &self.columns);
        let combine = |a, b| mlir::apply(&Op::Binary(self.combiner), &[a, b]);
        if width.is(1) {
            return e.each(frame.part(&self.outer), 1, |row| {
                let (start, first) = (row * &self.length, x.load(row * &self.length));
                result.store(start, first);
                e.fold((start + 1, start + &self.length), 1, vec![first], |at, so_far| {
                    let next = combine(so_far[0], x.load(at));
                    result.store(at, next);
                    vec![next]
                });
            });
        }
        frame.nested_part(&self.outer, &width.ceil_div(BLOCK_COLUMNS), |outer, (first, end)| {
            let (first, end) = (first * BLOCK_COLUMNS, (end * BLOCK_COLUMNS).min(width));
            let start = outer * &self.length * width + first;
            frame.each_vector(end - first, |at, mask| {
                result.store_masked(start + at, mask, x.load_masked(start + at, mask))
            });
            e.each((1, &self.length), 1, |step| {
                frame.each_vector(end - first, |at, mask| {
                    let at = start + step * width + at;
                    let next =
                        combine(result.load_masked(at - width, mask), x.load_masked(at, mask));
                    result.store_masked(at, mask, next);
                })
            });
        });
    }
}
