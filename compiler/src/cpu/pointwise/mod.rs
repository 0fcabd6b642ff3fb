//! One pass over memory for elementwise operations and the data movement among them.
//!
//! A rotary embedding, and its concatenation with the cache, become one such kernel. IREE's own
//! code for run-time sizes takes a dispatch for each part, and long to compile.

mod inline;
mod piece;
mod select;

use std::collections::HashSet;

use knok_run_ir::{Dim, Graph, NodeId, ValueId, element_count};

use super::view::unflatten;
use crate::kernel::{Frame, VectorKernel};
use crate::mlir::{self, Emitter, Index, Number};
use crate::plan::Miss;
use inline::{Affine, Term};
use piece::Piece;
pub(super) use select::select;

/// IREE passes a dispatch 64 words, and each buffer's place and size take some.
const MAX_INPUTS: usize = 12;

/// Long rows are handed out in stretches of this many elements.
const STRETCH: usize = 1 << 10;

const SHORT_ROW: usize = 64;

#[derive(Clone, Debug)]
struct Pointwise {
    pieces: Vec<Piece>,
}

impl Pointwise {
    /// The kernel that gives `root`, and its inputs. It computes only `private` nodes, and reads
    /// through any view that `is_open`.
    fn new(
        graph: &Graph,
        root: ValueId,
        is_open: &dyn Fn(NodeId) -> bool,
        private: &HashSet<NodeId>,
    ) -> Result<(Self, Vec<ValueId>), Miss> {
        let expression =
            inline::expression(graph, root, is_open, private).ok_or(Miss::NotApplicable)?;
        let pieces = piece::pieces(&expression, &graph.ty(root).shape)?;
        if expression.inputs.len() > MAX_INPUTS {
            return Err(Miss::Because(format!(
                "the pointwise kernel takes at most {MAX_INPUTS} inputs"
            )));
        }
        Ok((Self { pieces }, expression.inputs))
    }
}

impl VectorKernel for Pointwise {
    fn name(&self) -> &'static str {
        "pointwise"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        self.pieces.iter().fold(e.index(0), |sum, piece| sum + &element_count(&piece.counts))
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        for piece in &mut self.pieces {
            // A short row is best written out.
            let last = piece.counts.len() - 1;
            let is_short = piece.counts[last].as_usize().is_some_and(|length| length <= SHORT_ROW);
            piece.counts[..last + usize::from(!is_short)].iter_mut().for_each(&mut *open);
            let steps = piece
                .affines()
                .into_iter()
                .flat_map(|at| at.steps.iter_mut().chain([&mut at.start]));
            steps.filter(|size| !size.is(0) && !size.is(1)).for_each(&mut *open);
        }
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        for piece in &self.pieces {
            let (e, (rows, length)) = (frame.e, piece.rows());
            let in_a_row = e.index(length).div_ceil(STRETCH);
            e.each(frame.part(in_a_row * &element_count(rows)), 1, |stretch| {
                piece.emit(frame, stretch / in_a_row, stretch % in_a_row)
            });
        }
    }
}

impl Piece {
    /// The loops that count rows, and the length of one.
    fn rows(&self) -> (&[Dim], &Dim) {
        let last = self.counts.len() - 1;
        (&self.counts[..last], &self.counts[last])
    }

    fn emit<'c>(&self, frame: &Frame<'c>, row: Index<'c>, stretch: Index<'c>) {
        let (e, (outer, length), lanes) = (frame.e, self.rows(), frame.lanes);
        let (mut positions, first) = (unflatten(row, outer), stretch * STRETCH);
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

        frame.each_vector((e.index(length) - first).min(STRETCH), |offset, mask| {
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
