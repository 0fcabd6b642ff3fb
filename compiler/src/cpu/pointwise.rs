//! The CPU's loops for a [`Pointwise`] expression.

use knok_run_ir::{Dim, NodeId, element_count};

use super::Cpu;
use super::transpose::Transpose;
use crate::kernel::view::unflatten;
use crate::kernel::{Code, Frame, VectorKernel};
use crate::mlir::{Emitter, Index};
use crate::plan::{Candidate, Selection};
use crate::pointwise::{MOST_LANES, Mode, Piece, Pointwise, Row, Search, Term};

/// Long rows are handed out in stretches of this many elements.
const STRETCH: usize = 1 << 10;

const SHORT_ROW: usize = 64;

pub(super) fn select<'g>(_: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let (graph, search) = (c.graph, Search::new(c, true)?);
    let keeps_rows = |id: NodeId| Transpose::new(graph, graph.node(id).results[0]).is_none();
    let is_contiguous =
        |kernel: &Pointwise| kernel.pieces.iter().all(|piece| piece.mode == Mode::Contiguous);
    // A transpose that breaks up the rows is faster in its own kernel.
    let (mut kernel, inputs) = search
        .through(|_| true)
        .ok()
        .filter(|(kernel, _)| is_contiguous(kernel))
        .map_or_else(|| search.through(keeps_rows), Ok)
        .or_else(|miss| if keeps_rows(c.id) { search.alone() } else { Err(miss) })?;
    kernel.pieces.retain(|piece| {
        !matches!(piece.terms[..], [Term::Load { input, .. }] if c.plan.whole_of(inputs[input]).is_some())
    });
    Ok(c.choose_alone(Code::vector(kernel), &inputs))
}

impl VectorKernel for Pointwise {
    fn name(&self) -> &'static str {
        "pointwise"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        const COMPUTE_COST: usize = 4;
        self.pieces.iter().fold(e.index(0), |sum, piece| {
            let is_memory_bound = piece.mode == Mode::Contiguous && !piece.is_compute_bound();
            let each = if is_memory_bound { 1 } else { COMPUTE_COST };
            sum + &(element_count(&piece.counts) * each)
        })
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        for piece in &mut self.pieces {
            // A short row is best written out.
            let last = piece.counts.len() - 1;
            let is_short = piece.counts[last].as_usize().is_some_and(|length| length <= SHORT_ROW);
            piece.counts[..last + usize::from(!is_short)].iter_mut().for_each(&mut *open);
            for term in &mut piece.terms {
                if let Term::Lookup { count: Some(count), .. }
                | Term::Load { row: Some(Row { count, .. }), .. } = term
                {
                    open(count);
                }
            }
            let steps = piece
                .affines()
                .into_iter()
                .flat_map(|at| at.steps.iter_mut().chain([&mut at.start]));
            steps.filter(|size| !size.is(0) && !size.is(1)).for_each(&mut *open);
        }
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        for piece in &self.pieces {
            piece.emit(&frame.with_lanes(match piece.mode {
                Mode::Scalar => 1,
                // Several vectors at once hide the latency of a long chain of operations.
                Mode::Contiguous
                    if piece.is_compute_bound()
                        && piece.length().as_usize().is_none_or(|_| piece.is_long) =>
                {
                    MOST_LANES
                }
                _ => frame.lanes,
            }));
        }
    }
}

impl Piece {
    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, length) = (frame.e, frame.e.index(self.length()));
        let stretches = length.div_ceil(STRETCH);
        let Some((rows, outer)) = self.counts[..self.counts.len() - 1].split_last() else {
            let (start, end) = frame.part(stretches);
            return self.row(frame, &[], (start * STRETCH, (end * STRETCH).min(length)));
        };
        frame.nested_part(&element_count(outer), stretches * rows, |number, (start, end)| {
            let (positions, each) = (unflatten(number, outer), stretches.max(1));
            e.each((start / each, end.div_ceil(each)), 1, |row| {
                let within = |unit: Index<'c>| (unit - row * each) * STRETCH;
                let range = match stretches.as_constant() {
                    Some(1) => (e.index(0), length),
                    _ => (within(start).max(0), within(end).min(length)),
                };
                self.row(frame, &[&positions[..], &[row]].concat(), range)
            })
        });
    }
}
