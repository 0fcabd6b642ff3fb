//! Reductions over adjacent axes.

use knok_run_ir::{BinaryOp, Dim, Op, Reduction, element_count};

use super::Cpu;
use crate::kernel::{Code, Frame, Mask, VectorKernel};
use crate::mlir::{self, Emitter, Index, Number};
use crate::plan::{Candidate, Miss, Selection};

/// Independent accumulators hide the latency of each.
const VECTORS: usize = 4;

/// Shorter runs leave most of a vector idle.
const LEAST_ROW: usize = 16;
const LEAST_COLUMNS: usize = 4;

/// From `[outer, count, inner]` to `[outer, inner]`.
#[derive(Clone, Debug)]
struct Reduce {
    reduction: Reduction,
    outer: Dim,
    count: Dim,
    inner: Dim,
    in_vectors: bool,
}

pub(super) fn select<'g>(_: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let Op::Reduce { reduction, ref axes } = c.node.op else { return Err(Miss::NotApplicable) };
    if c.element() != c.element().accumulator() || c.element().is_narrow() {
        return Err(Miss::Because(format!("the reduce kernel does not take {}", c.element())));
    }
    let (shape, first) = (c.shape(0), *axes.first().ok_or(Miss::NotApplicable)?);
    let end = first + axes.len();
    if axes.last() != Some(&(end - 1)) {
        return Err("the reduce kernel takes only adjacent axes".into());
    }
    let [outer, count, inner] =
        [0..first, first..end, end..shape.len()].map(|axes| element_count(&shape[axes]));
    let run = if inner.is(1) { &count } else { &inner };
    let least = if inner.is(1) { LEAST_ROW } else { LEAST_COLUMNS };
    let in_vectors = run.as_usize().is_none_or(|run| run >= least);
    let kernel = Reduce { reduction, outer, count, inner, in_vectors };
    Ok(c.choose_alone(Code::vector(kernel), &c.node.operands))
}

impl Reduce {
    fn finished<'c>(&self, total: Number<'c>) -> Number<'c> {
        let count =
            || total.e.index(&self.count).to_i64().convert(total.element).spread(total.lanes);
        match self.reduction {
            Reduction::Mean => mlir::apply(&Op::Binary(BinaryOp::Div), &[total, count()]),
            _ => total,
        }
    }
}

/// `term` over `0..length`, combined and in every lane.
pub(super) fn total<'c>(
    frame: &Frame<'c>,
    length: Index<'c>,
    identity: Number<'c>,
    combine: impl Fn(Number<'c>, Number<'c>) -> Number<'c>,
    term: impl Fn(Index<'c>, Mask<'c>) -> Number<'c>,
) -> Number<'c> {
    let lanes = frame.lanes;
    let parts = frame.fold_runs(
        length,
        VECTORS,
        vec![identity; VECTORS],
        |at, vectors, mask, mut parts| {
            for (vector, part) in parts[..vectors].iter_mut().enumerate() {
                let term = term(at + vector * lanes, mask);
                *part = combine(*part, mask.map_or(term, |mask| identity.unless(mask, term)));
            }
            parts
        },
    );
    parts[1..].iter().fold(parts[0], |a, &b| combine(a, b)).all_reduce(&combine)
}

impl VectorKernel for Reduce {
    fn name(&self) -> &'static str {
        "reduce"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&self.outer) * &self.count * &self.inner
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        open(&mut self.outer);
        let run = if self.inner.is(1) { &mut self.count } else { &mut self.inner };
        if run.as_constant().is_none() {
            open(run);
        }
        if !self.inner.is(1) {
            open(&mut self.count);
        }
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let frame = &frame.vectorised_if(self.in_vectors);
        let (e, count, x) = (frame.e, frame.e.index(&self.count), frame.inputs[0]);
        let identity = e.splat(self.reduction.identity(x.element()), x.element(), frame.lanes);
        let combine = |a: Number<'c>, b| a.reduced(self.reduction, b);
        if self.inner.is(1) {
            return e.each(frame.part(&self.outer), 1, |row| {
                let term = |at: Index<'c>, mask| x.load_masked(row * count + at, mask);
                let total = match self.in_vectors {
                    true => total(frame, count, identity, combine, term).lane(0),
                    false => e.fold((0, count), 1, vec![identity], |at, so_far| {
                        vec![combine(so_far[0], term(at, None))]
                    })[0],
                };
                frame.output.store(row, self.finished(total));
            });
        }
        let width = VECTORS * frame.lanes;
        frame.nested_part(&self.outer, &self.inner.ceil_div(width), |outer, (first, end)| {
            let (first, end) = (first * width, (end * width).min(&self.inner));
            frame.fold_runs(end - first, VECTORS, Vec::new(), |at, vectors, mask, nothing| {
                let columns = || (0..vectors).map(|vector| first + at + vector * frame.lanes);
                let totals = e.fold((0, count), 1, vec![identity; vectors], |row, totals| {
                    let start = (outer * count + row) * &self.inner;
                    let add = |(column, total)| combine(total, x.load_masked(start + column, mask));
                    columns().zip(totals).map(add).collect()
                });
                for (column, total) in columns().zip(totals) {
                    frame.output.store_masked(
                        outer * &self.inner + column,
                        mask,
                        self.finished(total),
                    );
                }
                nothing
            });
        });
    }
}
