//! Reductions over any axes. Each thread accumulates in a register.

use knok_run_ir::{Dim, Op, Reduction, row_major_strides};

use super::team::Team;
use super::{Finish, Gpu, fused};
use crate::cpu::estimate_with;
use crate::kernel::view::Axes;
use crate::kernel::{Code, Frame, Memory, ScalarKernel};
use crate::mlir::{self, Index};
use crate::plan::{Candidate, Miss, Selection};

/// So many neighbouring results make their loads coalesce.
const COALESCED: usize = 16;

/// With so many results, a thread for each keeps a GPU busy.
const MANY_RESULTS: usize = 1 << 15;

#[derive(Debug)]
struct Reduce {
    reduction: Reduction,
    kept: Axes,
    reduced: Axes,
    team: Team,
    finish: Finish,
}

pub(super) fn select<'g>(gpu: &Gpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let Op::Reduce { reduction, ref axes } = c.node.op else { return Err(Miss::NotApplicable) };
    let [kept, reduced] = [false, true].map(|is_reduced| {
        let all = c.shape(0).iter().cloned().zip(row_major_strides(c.shape(0))).enumerate();
        Axes::merged(all.filter(|(axis, _)| axes.contains(axis) == is_reduced).map(|(_, own)| own))
    });
    let (threads, results) = (gpu.family.threads, estimate_with(&kept.count(), 1));
    let mut team = Team::along(&reduced.count(), threads);
    if kept.0.last().is_some_and(|(_, stride)| stride.is(1)) {
        let rows = if results < MANY_RESULTS {
            results.min(COALESCED).next_power_of_two()
        } else {
            threads
        };
        team = Team { threads, lanes: team.lanes.min(threads / rows), lanes_are_neighbours: false };
    }
    let fusion = fused(c);
    let kernel = Reduce { reduction, kept, reduced, team, finish: Finish::new(c, &fusion) };
    Ok(c.choose(fusion, Code::scalar(kernel), vec![c.input(0)]))
}

impl ScalarKernel for Reduce {
    fn name(&self) -> &'static str {
        "reduce"
    }

    fn items(&self) -> [Dim; 2] {
        [self.kept.count().ceil_div(self.team.rows()), 1.into()]
    }

    fn team(&self) -> Option<usize> {
        Some(self.team.threads)
    }

    fn loop_steps(&self) -> Option<Dim> {
        Some(self.reduced.count().ceil_div(self.team.lanes))
    }

    fn emit<'c>(&self, buffers: &[Memory<'c>], [workgroup, _]: [Index<'c>; 2]) {
        let (e, x, length) = (workgroup.e, buffers[0], self.reduced.count());
        let member = self.team.member(e, x.element());
        let result = member.row_among(workgroup, &self.kept.count());
        let (start, identity) = (self.kept.offset(result), self.reduction.identity(x.element()));
        let mut total = member.reduce(
            &length,
            e.splat(identity, x.element(), 1),
            |a, b| mlir::apply(&Op::Binary(self.reduction.combiner()), &[a, b]),
            |at| x.load(start + self.reduced.offset(at)),
        );
        if self.reduction == Reduction::Mean {
            let count = e.index(&length).to_i64().convert(x.element());
            total = mlir::apply(&Op::Binary(knok_run_ir::BinaryOp::Div), &[total, count]);
        }
        let store = || self.finish.store(&Frame::scalar(buffers), result, total);
        e.branch(member.lane.is_below(1), store, || ());
    }
}
