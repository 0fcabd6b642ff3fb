//! Cuts an expression into boxes in which each concatenation is just one of its parts.

use knok_run_ir::{BinaryOp, Dim, Op, UnaryOp};

use super::inline::{Affine, Expression, Term};
use crate::plan::Miss;

pub(crate) const MAX_PIECES: usize = 12;

/// Shorter rows leave most of a vector idle.
const LEAST_ROW: usize = 4;

/// The `f32` of the widest vector of any CPU.
pub(crate) const MOST_LANES: usize = 16;

/// How the last loop of a piece runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    /// In vectors, which are loaded and stored whole.
    Contiguous,
    /// In vectors, some of which are loaded or stored lane by lane. That pays for long arithmetic.
    Lanewise,
    Scalar,
}

/// A loop nest.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub counts: Vec<Dim>,
    /// None is [`Term::Parts`], and the last is the result.
    pub terms: Vec<Term>,
    pub output: Affine,
    pub mode: Mode,
    /// Whether the last loop is known to fill a vector of any CPU.
    pub is_long: bool,
}

/// A box of the loops, and the term that each concatenation stands for in it.
#[derive(Clone)]
struct Part {
    ranges: Vec<(Dim, Dim)>,
    choices: Vec<Option<usize>>,
}

/// The pieces that cover `shape`, if they are few.
pub(crate) fn pieces(expression: &Expression, shape: &[Dim]) -> Result<Vec<Piece>, Miss> {
    let ranges = shape.iter().map(|size| (0.into(), size.clone())).collect();
    let mut waiting = vec![Part { ranges, choices: vec![None; expression.terms.len()] }];
    let mut pieces = Vec::new();
    while let Some(part) = waiting.pop() {
        let live = part.live(&expression.terms);
        let undecided = |&i: &usize| {
            matches!(expression.terms[i], Term::Parts { .. }) && part.choices[i].is_none()
        };
        match live.iter().copied().rfind(undecided) {
            Some(position) => waiting.extend(part.split(position, &expression.terms[position])),
            None => pieces.push(part.piece(expression, &live)?),
        }
        if waiting.len() + pieces.len() > MAX_PIECES {
            return Err(Miss::Because(format!("it joins more than {MAX_PIECES} pieces")));
        }
    }
    Ok(pieces)
}

impl Part {
    /// The terms that the result needs here, in order.
    fn live(&self, terms: &[Term]) -> Vec<usize> {
        let mut live = vec![false; terms.len()];
        live[terms.len() - 1] = true;
        for position in (0..terms.len()).rev() {
            let operands = match &terms[position] {
                _ if !live[position] => &[],
                Term::Apply(_, operands) => operands.as_slice(),
                Term::Lookup { index, .. } => std::slice::from_ref(index),
                _ => self.choices[position].as_slice(),
            };
            operands.iter().for_each(|&operand| live[operand] = true);
        }
        (0..terms.len()).filter(|&position| live[position]).collect()
    }

    fn split(&self, position: usize, term: &Term) -> Vec<Self> {
        let Term::Parts { along, parts } = term else { return Vec::new() };
        let (mut first, last) = self.ranges[*along].clone();
        let mut boxes = Vec::new();
        for (term, end) in parts {
            let mut part = self.clone();
            (part.ranges[*along], part.choices[position]) =
                ((first.clone(), end.minimum(&last)), Some(*term));
            if !end.always_at_most(&first) && !last.always_at_most(&first) {
                boxes.push(part);
            }
            first = self.ranges[*along].0.maximum(end);
        }
        boxes
    }

    fn piece(&self, expression: &Expression, live: &[usize]) -> Result<Piece, Miss> {
        let (mut terms, mut new_positions) = (Vec::new(), vec![0; expression.terms.len()]);
        for &position in live {
            if let Some(chosen) = self.choices[position] {
                new_positions[position] = new_positions[chosen];
                continue;
            }
            new_positions[position] = terms.len();
            let mut term = expression.terms[position].clone();
            term.operands_mut().iter_mut().for_each(|operand| *operand = new_positions[*operand]);
            terms.push(term);
        }
        let counts = self.ranges.iter().map(|(first, end)| (end - first).maximum(0)).collect();
        let mut piece = Piece {
            counts,
            terms,
            output: expression.output.clone(),
            mode: Mode::Scalar,
            is_long: false,
        };
        for affine in piece.affines() {
            let moves =
                affine.steps.iter().zip(&self.ranges).map(|(step, (first, _))| step * first);
            affine.start = moves.fold(affine.start.clone(), |start, distance| start + distance);
        }
        piece.merge_loops();
        if expression.is_vectorisable {
            piece.vectorise();
        }
        piece.check_sizes().map(|()| piece)
    }
}

impl Piece {
    /// The loops of `shape` as they are, if the last one can run in whole or masked vectors.
    pub(super) fn whole(expression: &Expression, shape: &[Dim]) -> Option<Self> {
        let (terms, output) = (expression.terms.clone(), expression.output.clone());
        let mut piece =
            Self { counts: shape.to_vec(), terms, output, mode: Mode::Contiguous, is_long: false };
        let is_contiguous = expression.is_vectorisable && piece.terms.iter().all(loads_well);
        (is_contiguous && piece.check_sizes().is_ok()).then_some(piece)
    }

    pub fn affines(&mut self) -> Vec<&mut Affine> {
        let own = self.terms.iter_mut().flat_map(|term| match term {
            Term::Position(at, _) => vec![at],
            Term::Load { at, row, .. } => {
                [at].into_iter().chain(row.as_mut().map(|row| &mut row.at)).collect()
            }
            _ => Vec::new(),
        });
        own.chain([&mut self.output]).collect()
    }

    /// Drops loops of one round, and joins neighbours that every access runs through evenly.
    fn merge_loops(&mut self) {
        for outer in (0..self.counts.len()).rev() {
            let inner_count = self.counts.get(outer + 1).cloned();
            let is_even = inner_count.is_some_and(|count| {
                self.affines().iter().all(|at| at.steps[outer] == &count * &at.steps[outer + 1])
            });
            if is_even || self.counts[outer].is(1) {
                let count = self.counts.remove(outer);
                self.counts.get_mut(outer).into_iter().for_each(|inner| *inner = &*inner * &count);
                self.affines().into_iter().for_each(|at| drop(at.steps.remove(outer)));
            }
        }
        if self.counts.is_empty() {
            self.counts.push(1.into());
            self.affines().into_iter().for_each(|at| at.steps.push(0.into()));
        }
    }

    pub fn length(&self) -> &Dim {
        &self.counts[self.counts.len() - 1]
    }

    pub fn is_compute_bound(&self) -> bool {
        self.terms.iter().any(is_transcendental)
    }

    fn vectorise(&mut self) {
        let reaches = |length: &Dim, least| length.as_usize().is_none_or(|length| length >= least);
        let is_contiguous = self.output.lane_step() == Some(1) && self.terms.iter().all(loads_well);
        let last = self.counts.len() - 1;
        if is_contiguous && reaches(self.length(), LEAST_ROW) {
            self.mode = Mode::Contiguous;
        } else if self.is_compute_bound()
            && let Some(along) = self.counts.iter().rposition(|count| reaches(count, MOST_LANES))
        {
            self.mode = Mode::Lanewise;
            self.counts[along..].rotate_left(1);
            self.affines().into_iter().for_each(|at| at.steps[along..].rotate_left(1));
        }
        self.is_long = self.counts[last].as_usize().is_some_and(|length| length >= MOST_LANES);
    }

    fn check_sizes(&mut self) -> Result<(), Miss> {
        let overflows = |at: &&mut Affine| at.steps.iter().chain([&at.start]).any(Dim::overflowed);
        match self.counts.iter().any(Dim::overflowed) || self.affines().iter().any(overflows) {
            true => Err("its index expressions are too complex".into()),
            false => Ok(()),
        }
    }
}

fn loads_well(term: &Term) -> bool {
    match term {
        Term::Load { at, row, .. } => {
            matches!(at.lane_step(), Some(0 | 1))
                && row.iter().all(|row| row.at.lane_step() == Some(0))
        }
        // Few CPUs have vector instructions for the 64-bit arithmetic of indices.
        Term::Lookup { .. } | Term::Parts { .. } => false,
        _ => true,
    }
}

fn is_transcendental(term: &Term) -> bool {
    use UnaryOp::{Abs, Ceil, Floor, Neg, Not, Round, Sign, Sqrt};
    match term {
        Term::Apply(Op::Unary(op), _) => {
            ![Neg, Abs, Sign, Not, Floor, Ceil, Round, Sqrt].contains(op)
        }
        term => matches!(term, Term::Apply(Op::Binary(BinaryOp::Pow), _)),
    }
}
