//! One pass over memory for elementwise operations and the moves among them.
//!
//! A rotary embedding, and its concatenation with the cache, become one such kernel. IREE's own
//! code for run-time sizes takes a dispatch for each part, and long to compile.

mod inline;
mod piece;

use std::collections::HashSet;

use knok_run_ir::{Dim, Graph, NodeId, ValueId, element_count};

use super::schedule::LEAST_ELEMENTS;
use super::view::unflatten;
use super::{Frame, Kernel};
use crate::mlir::{self, Emitter, Index, Number};
use inline::{Affine, Term};
use piece::Piece;

/// IREE passes a dispatch 64 words, and each buffer's place and size take some.
const MAX_INPUTS: usize = 8;

#[derive(Debug)]
pub(crate) struct Pointwise {
    pieces: Vec<Piece>,
}

/// How a piece is handed out: in stretches of its rows, and so many of those to a workgroup.
struct Stretches<'c> {
    in_a_row: Index<'c>,
    total: Index<'c>,
    share: Index<'c>,
}

impl Pointwise {
    /// The kernel that gives `root`, and its inputs. It computes only `owned` nodes, and reads
    /// through any move that `is_open`.
    pub fn new(
        graph: &Graph,
        root: ValueId,
        is_open: &dyn Fn(NodeId) -> bool,
        owned: &HashSet<NodeId>,
    ) -> Option<(Self, Vec<ValueId>)> {
        let expression = inline::expression(graph, root, is_open, owned)?;
        let pieces = piece::pieces(&expression, &graph.ty(root).shape)?;
        (expression.inputs.len() <= MAX_INPUTS).then_some((Self { pieces }, expression.inputs))
    }
}

impl Kernel for Pointwise {
    fn name(&self) -> &'static str {
        "pointwise"
    }

    fn grid<'c>(&self, e: &'c Emitter<'c>) -> [Index<'c>; 2] {
        let counts = self.pieces.iter().map(|piece| piece.stretches(e).workgroups());
        [counts.fold(e.index(0), |sum, count| sum + count), e.index(1)]
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, mut workgroup) = (frame.e, frame.workgroup[0]);
        for piece in &self.pieces {
            let stretches = piece.stretches(e);
            let work = || {
                let first = workgroup * stretches.share;
                e.each((first, (first + stretches.share).min(stretches.total)), 1, |stretch| {
                    piece.emit(frame, stretch / stretches.in_a_row, stretch % stretches.in_a_row)
                });
            };
            e.branch(workgroup.is_below(stretches.workgroups()), work, || ());
            workgroup = workgroup - stretches.workgroups();
        }
    }
}

impl<'c> Stretches<'c> {
    fn workgroups(&self) -> Index<'c> {
        self.total.div_ceil(self.share)
    }
}

impl Piece {
    /// The loops that count rows, and the length of one.
    fn rows(&self) -> (&[Dim], &Dim) {
        let last = self.counts.len() - 1;
        (&self.counts[..last], &self.counts[last])
    }

    fn stretches<'c>(&self, e: &'c Emitter<'c>) -> Stretches<'c> {
        let (rows, length) = (element_count(self.rows().0), e.index(self.rows().1));
        let in_a_row = length.div_ceil(LEAST_ELEMENTS);
        Stretches {
            in_a_row,
            total: in_a_row * &rows,
            share: (e.index(LEAST_ELEMENTS) / length.max(1)).max(1),
        }
    }

    fn emit<'c>(&self, frame: &Frame<'c>, row: Index<'c>, stretch: Index<'c>) {
        let (e, (outer, length), lanes) = (frame.e, self.rows(), frame.lanes);
        let (mut positions, first) = (unflatten(row, outer), stretch * LEAST_ELEMENTS);
        positions.push(first);
        let origin = |at: &Affine| {
            let moves = positions.iter().zip(&at.steps).map(|(&position, step)| position * step);
            moves.fold(e.index(&at.start), |sum, distance| sum + distance)
        };
        let origin_of = |term: &Term| match term {
            Term::Position(at, _) | Term::Load { at, row: None, .. } => origin(at),
            Term::Load { at, row: Some(row), .. } => {
                let index = frame.inputs[row.input].load_scalar(origin(&row.at));
                origin(at) + index.place_within(e.index(&row.count)) * &row.stride
            }
            _ => e.index(0),
        };
        let (origins, output): (Vec<_>, _) =
            (self.terms.iter().map(origin_of).collect(), origin(&self.output));

        frame.each_vector((e.index(length) - first).min(LEAST_ELEMENTS), |offset, mask| {
            let mut values: Vec<Number<'c>> = Vec::new();
            for (term, &origin) in self.terms.iter().zip(&origins) {
                values.push(match term {
                    Term::Literal(tensor) => e.literal(tensor, lanes),
                    Term::Position(at, element) => {
                        let step = e.index(&at.steps[outer.len()]);
                        let [first, step] =
                            [origin + offset * step, step].map(|x| x.to_i64().spread(lanes));
                        (first + step * e.lane_numbers(lanes)).convert(*element)
                    }
                    Term::Load { input, at, .. } if at.steps[outer.len()].is(0) => {
                        frame.inputs[*input].load_spread(origin)
                    }
                    Term::Load { input, .. } => {
                        frame.inputs[*input].load_masked(origin + offset, mask)
                    }
                    Term::Apply(op, operands) => {
                        mlir::apply(op, &operands.iter().map(|&i| values[i]).collect::<Vec<_>>())
                    }
                    Term::Parts { .. } => unreachable!("a piece lies within one part"),
                });
            }
            frame.output.store_masked(output + offset, mask, values[values.len() - 1]);
        });
    }
}
