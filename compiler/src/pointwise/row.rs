//! The last loop of a piece.

use knok_run_ir::ElementType::I64;

use super::inline::{Affine, Term};
use super::piece::{Mode, Piece};
use crate::kernel::{Frame, Mask, Range};
use crate::mlir::{self, Index, Number};

/// A piece at one position of its outer loops.
struct Row<'a, 'c> {
    piece: &'a Piece,
    positions: &'a [Index<'c>],
    /// For each term, where the row starts. An index that the whole row shares is included.
    origins: Vec<Index<'c>>,
    output: Index<'c>,
}

impl Piece {
    /// Computes the one element at `positions`.
    pub fn element<'c>(&self, frame: &Frame<'c>, positions: &[Index<'c>]) {
        let last = positions.len() - 1;
        Row::new(self, frame, &positions[..last]).compute(frame, positions[last], None)
    }

    /// The vector that starts at `positions`.
    pub fn value<'c>(
        &self,
        frame: &Frame<'c>,
        positions: &[Index<'c>],
        mask: Mask<'c>,
    ) -> Number<'c> {
        let last = positions.len() - 1;
        Row::new(self, frame, &positions[..last]).value(frame, positions[last], mask)
    }

    pub fn row<'c>(&self, frame: &Frame<'c>, positions: &[Index<'c>], (start, end): Range<'c>) {
        let (e, lanes, length) = (frame.e, frame.lanes, frame.e.index(self.length()));
        let row = Row::new(self, frame, positions);
        if lanes == 1 {
            return e.each((start, end), 1, |at| row.compute(frame, at, None));
        }
        // The last vector moves back, and computes some elements again. That takes no mask.
        let long = || {
            let is_even = length.as_constant().is_some_and(|length| length % lanes as i64 == 0);
            e.each((start, end), lanes, |at| {
                row.compute(frame, if is_even { at } else { at.min(length - lanes) }, None)
            })
        };
        let short = || match self.mode {
            Mode::Contiguous => {
                let mask = frame.first_lanes(length);
                e.each((start, end), lanes, |at| row.compute(frame, at, Some(mask)))
            }
            _ => e.each((start, end), 1, |at| row.compute(&frame.vectorised_if(false), at, None)),
        };
        if self.is_long { long() } else { e.by_count(length, lanes - 1, short, long) }
    }
}

impl<'a, 'c> Row<'a, 'c> {
    fn new(piece: &'a Piece, frame: &Frame<'c>, positions: &'a [Index<'c>]) -> Self {
        let mut row = Self { piece, positions, origins: Vec::new(), output: frame.e.index(0) };
        row.origins = piece.terms.iter().map(|term| row.origin_of(frame, term)).collect();
        row.output = row.origin(frame, &piece.output);
        row
    }

    fn origin(&self, frame: &Frame<'c>, at: &Affine) -> Index<'c> {
        let moves = self.positions.iter().zip(&at.steps).map(|(&position, step)| position * step);
        moves.fold(frame.e.index(&at.start), |sum, distance| sum + distance)
    }

    fn origin_of(&self, frame: &Frame<'c>, term: &Term) -> Index<'c> {
        match term {
            Term::Load { at, row: Some(row), .. } if row.at.lane_step() == Some(0) => {
                self.origin(frame, at) + self.gathered(frame, row, frame.e.index(0))
            }
            Term::Position(at, _) | Term::Load { at, .. } => self.origin(frame, at),
            _ => frame.e.index(0),
        }
    }

    /// How far the index for `offset` moves a load.
    fn gathered(
        &self,
        frame: &Frame<'c>,
        row: &super::inline::Row,
        offset: Index<'c>,
    ) -> Index<'c> {
        let at = self.origin(frame, &row.at) + offset * &row.at.steps[self.positions.len()];
        frame.inputs[row.input].load_scalar(at).place_within(frame.e.index(&row.count))
            * &row.stride
    }

    fn value(&self, frame: &Frame<'c>, offset: Index<'c>, mask: Mask<'c>) -> Number<'c> {
        let (e, lanes, last) = (frame.e, frame.lanes, self.positions.len());
        let mut values: Vec<Number<'c>> = Vec::new();
        for (term, &origin) in self.piece.terms.iter().zip(&self.origins) {
            values.push(match term {
                Term::Literal(tensor) => e.literal(tensor, lanes),
                Term::Position(at, element) => {
                    let step = e.index(&at.steps[last]);
                    let [first, step] =
                        [origin + offset * step, step].map(|x| x.to_i64().spread(lanes));
                    let numbers =
                        if lanes == 1 { e.splat(0.0, I64, 1) } else { e.lane_numbers(lanes) };
                    (first + step * numbers).convert(*element)
                }
                Term::Load { input, at, row } => {
                    let memory = frame.inputs[*input];
                    let row = row.as_ref().filter(|row| row.at.lane_step() != Some(0));
                    let lane = |lane: usize| {
                        let moved =
                            row.map_or(e.index(0), |row| self.gathered(frame, row, offset + lane));
                        memory.load_scalar(origin + (offset + lane) * &at.steps[last] + moved)
                    };
                    match (at.lane_step(), row) {
                        (Some(0), None) => memory.load_spread(origin),
                        (Some(1), None) => memory.load_masked(origin + offset, mask),
                        _ => Number::from_lanes(&Vec::from_iter((0..lanes).map(lane))),
                    }
                }
                Term::Apply(op, operands) => {
                    mlir::apply(op, &Vec::from_iter(operands.iter().map(|&i| values[i])))
                }
                Term::Lookup { input, count, index } => {
                    let lane = |lane: usize| {
                        let index = values[*index].lane(lane);
                        let at = count.as_ref().map_or_else(
                            || index.to_index(),
                            |count| index.place_within(e.index(count)),
                        );
                        input.map_or_else(
                            || at.to_i64(),
                            |input| frame.inputs[input].load_scalar(at),
                        )
                    };
                    Number::from_lanes(&Vec::from_iter((0..lanes).map(lane)))
                }
                Term::Parts { .. } => unreachable!("a piece lies within one part"),
            });
        }
        values[values.len() - 1]
    }

    /// Computes and stores the vector at `offset`.
    fn compute(&self, frame: &Frame<'c>, offset: Index<'c>, mask: Mask<'c>) {
        let (result, step) =
            (self.value(frame, offset, mask), &self.piece.output.steps[self.positions.len()]);
        if step.is(1) {
            return frame.output.store_masked(self.output + offset, mask, result);
        }
        for lane in 0..frame.lanes {
            frame.output.store(self.output + (offset + lane) * step, result.lane(lane));
        }
    }
}
