//! Reductions over adjacent axes.

use knok_run_ir::{Dim, ElementType, Op, Reduction, element_count};

use super::Cpu;
use crate::kernel::{Code, Frame, Mask, VectorKernel};
use crate::mlir::{self, Emitter, Index, Number};
use crate::plan::{Candidate, Miss, Selection};

/// Independent accumulators hide the latency of each.
const VECTORS: usize = 4;

/// Shorter runs leave most of a vector idle.
const LEAST_RUN: usize = 16;

/// From `[outer, count, inner]` to `[outer, inner]`.
#[derive(Clone, Debug)]
struct Reduce {
    reduction: Reduction,
    outer: Dim,
    count: Dim,
    inner: Dim,
}

pub(super) fn select<'g>(_: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let Op::Reduce { reduction, ref axes } = c.node.op else { return Err(Miss::NotApplicable) };
    c.require_f32("reduce")?;
    let (shape, first) = (c.shape(0), *axes.first().ok_or(Miss::NotApplicable)?);
    let end = first + axes.len();
    if axes.last() != Some(&(end - 1)) {
        return Err("the reduce kernel takes only adjacent axes".into());
    }
    let [outer, count, inner] =
        [0..first, first..end, end..shape.len()].map(|axes| element_count(&shape[axes]));
    let run = if inner.is(1) { &count } else { &inner };
    if run.as_usize().is_some_and(|run| run < LEAST_RUN) {
        return Err(Miss::Because(format!(
            "the innermost run is shorter than {LEAST_RUN} elements"
        )));
    }
    Ok(c.choose_alone(Code::vector(Reduce { reduction, outer, count, inner }), &c.node.operands))
}

impl Reduce {
    fn finished<'c>(&self, total: Number<'c>) -> Number<'c> {
        let count =
            || total.e.index(&self.count).to_i64().convert(total.element).spread(total.lanes);
        if self.reduction == Reduction::Mean { total / count() } else { total }
    }
}

/// `term` over `0..length`, combined and in every lane.
pub(super) fn total<'c>(
    frame: &Frame<'c>,
    length: Index<'c>,
    identity: f64,
    combine: impl Fn(Number<'c>, Number<'c>) -> Number<'c>,
    term: impl Fn(Index<'c>, Mask<'c>) -> Number<'c>,
) -> Number<'c> {
    let (identity, lanes) = (frame.splat(identity), frame.lanes);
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
    let vector = parts[1..].iter().fold(parts[0], |a, &b| combine(a, b));
    (0..lanes.ilog2()).rev().fold(vector, |vector, power| {
        let partners = Vec::from_iter((0..lanes).map(|lane| lane ^ 1 << power));
        combine(vector, vector.shuffle(vector, &partners))
    })
}

impl VectorKernel for Reduce {
    fn name(&self) -> &'static str {
        "reduce"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&self.outer) * &self.count * &self.inner
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, count, x) = (frame.e, frame.e.index(&self.count), frame.inputs[0]);
        let identity = self.reduction.identity(ElementType::F32);
        let combine = |a, b| mlir::apply(&Op::Binary(self.reduction.combiner()), &[a, b]);
        if self.inner.is(1) {
            return e.each(frame.part(&self.outer), 1, |row| {
                let term = |at: Index<'c>, mask| x.load_masked(row * count + at, mask);
                let result = self.finished(total(frame, count, identity, combine, term));
                frame.output.store_masked(row, Some(frame.first_lanes(e.index(1))), result);
            });
        }
        let width = VECTORS * frame.lanes;
        frame.nested_part(&self.outer, &self.inner.ceil_div(width), |outer, (first, end)| {
            let (first, end) = (first * width, (end * width).min(&self.inner));
            frame.fold_runs(end - first, VECTORS, Vec::new(), |at, vectors, mask, nothing| {
                let columns = || (0..vectors).map(|vector| first + at + vector * frame.lanes);
                let totals =
                    e.fold((0, count), 1, vec![frame.splat(identity); vectors], |row, totals| {
                        let start = (outer * count + row) * &self.inner;
                        let add =
                            |(column, total)| combine(total, x.load_masked(start + column, mask));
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
