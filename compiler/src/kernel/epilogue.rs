//! The elementwise operations that a kernel applies to its results before it stores them.

use knok_run_ir::{BinaryOp, Dim, ElementType, Op, Tensor, UnaryOp};

use super::{Frame, Mask, Memory};
use crate::mlir::{self, Index, Number};

/// Whether kernels compute on vectors of it.
pub(crate) fn is_vectorisable(element: ElementType) -> bool {
    !element.is_narrow()
}

/// An operand of a step. Side inputs are numbered after the kernel's own inputs.
#[derive(Clone, Debug)]
pub(crate) enum Term {
    /// The kernel's result for zero, and otherwise the result of that step, counted from one.
    Result(usize),
    Constant(Tensor),
    /// A side input with one element.
    Scalar(usize),
    /// A side input with one element for each column, such as a bias.
    Column(usize),
    /// A side input as large as the result, such as a residual.
    Whole(usize),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Epilogue {
    pub steps: Vec<(Op, Vec<Term>)>,
    pub side_inputs: usize,
    pub place: Place,
}

/// Where the rows of a result lie in its buffer, which may be that of a concatenation.
#[derive(Clone, Debug, Default)]
pub(crate) struct Place {
    pub start: Dim,
    /// The elements between one row and the next.
    pub gap: Dim,
}

impl Place {
    pub fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        [&mut self.start, &mut self.gap].into_iter().for_each(open);
    }
}

impl Epilogue {
    /// Whether it is short enough to be written out for every accumulator of a tile.
    pub fn is_light(&self) -> bool {
        use BinaryOp::{Pow, Rem};
        let is_cheap = |op: &Op| match op {
            Op::Unary(op) => matches!(op, UnaryOp::Neg | UnaryOp::Abs),
            Op::Convert(element) => *element == ElementType::F32,
            op => !matches!(op, Op::Binary(Pow | Rem)),
        };
        self.steps.len() <= 6 && self.steps.iter().all(|(op, _)| is_cheap(op))
    }

    /// Whether it is at most a bias and then bounds, which count as part of a GEMM or convolution.
    pub fn is_bias_and_clamp(&self) -> bool {
        use BinaryOp::{Add, Max, Min};
        use Term::{Column, Constant, Result};
        self.steps.iter().enumerate().all(|(position, (op, terms))| match (op, &terms[..]) {
            (Op::Binary(Add), [Result(_), Column(_)] | [Column(_), Result(_)]) => position == 0,
            (
                Op::Binary(Max | Min),
                [Result(_), Constant(bound)] | [Constant(bound), Result(_)],
            ) => !(bound.to_floats()[0] as f32).is_subnormal(),
            _ => false,
        })
    }

    /// Finishes `vector`, which starts at `column` of the row that starts at `row`, and stores it.
    pub fn store<'c>(
        &self,
        frame: &Frame<'c>,
        row: Index<'c>,
        column: Index<'c>,
        mask: Mask<'c>,
        vector: Number<'c>,
    ) {
        let at = row + column;
        frame.output.store_masked(at, mask, self.apply(frame, at, column, mask, vector));
    }

    /// [`Self::store`] at its [`Place`]. `row` counts rows of `length` elements.
    pub fn store_in_row<'c>(
        &self,
        frame: &Frame<'c>,
        (row, length): (Index<'c>, &Dim),
        column: Index<'c>,
        mask: Mask<'c>,
        vector: Number<'c>,
    ) {
        let result = self.apply(frame, row * length + column, column, mask, vector);
        let start = row * (frame.e.index(length) + &self.place.gap) + &self.place.start;
        frame.output.store_masked(start + column, mask, result);
    }

    /// Asks for `length` elements of each residual.
    pub fn prefetch<'c>(&self, frame: &Frame<'c>, at: Index<'c>, length: usize) {
        for term in self.steps.iter().flat_map(|(_, terms)| terms) {
            if let Term::Whole(input) = *term {
                self.side(frame)[input].prefetch_run(at, length);
            }
        }
    }

    fn side<'a, 'c>(&self, frame: &'a Frame<'c>) -> &'a [Memory<'c>] {
        &frame.inputs[frame.inputs.len() - self.side_inputs..]
    }

    fn apply<'c>(
        &self,
        frame: &Frame<'c>,
        at: Index<'c>,
        column: Index<'c>,
        mask: Mask<'c>,
        vector: Number<'c>,
    ) -> Number<'c> {
        let side = self.side(frame);
        let mut results = vec![vector];
        for (op, terms) in &self.steps {
            let operand = |term: &Term| match *term {
                Term::Result(step) => results[step],
                Term::Constant(ref value) => frame.e.literal(value, frame.lanes),
                Term::Scalar(input) => side[input].load_spread(frame.e.index(0)),
                Term::Column(input) => side[input].load_masked(column, mask),
                Term::Whole(input) => side[input].load_masked(at, mask),
            };
            let operands: Vec<_> = terms.iter().map(operand).collect();
            let is_bounded =
                matches!(&terms[..], [_, Term::Constant(bound)] if !bound.to_floats()[0].is_nan());
            results.push(match op {
                // A bound that is no NaN takes one instruction, where the general form takes five.
                Op::Binary(BinaryOp::Max) if is_bounded => operands[0].at_least(operands[1]),
                Op::Binary(BinaryOp::Min) if is_bounded => operands[0].at_most(operands[1]),
                &Op::Convert(to) if let Some((step, zero)) = self.rounded(&terms[0], to) => {
                    results[step].quantised(zero, to)
                }
                _ => mlir::apply(op, &operands),
            });
        }
        results[self.steps.len()]
    }

    /// If `term` is a rounded result plus a zero point of the byte type `to`: those two.
    fn rounded(&self, term: &Term, to: ElementType) -> Option<(usize, i64)> {
        let step_of = |term: &Term| match *term {
            Term::Result(step) => self.steps.get(step.checked_sub(1)?),
            _ => None,
        };
        let (Op::Binary(BinaryOp::Add), terms) = step_of(term)? else { return None };
        let [rounded, Term::Constant(zero)] = &terms[..] else { return None };
        let (Op::Unary(UnaryOp::Round), terms) = step_of(rounded)? else { return None };
        let (&Term::Result(step), value) = (&terms[0], zero.to_floats()[0]) else { return None };
        let is_byte = matches!(to, ElementType::U8 | ElementType::I8);
        let fits = is_byte && zero.element_type() == ElementType::F32 && value.abs() <= 255.0;
        (fits && value.fract() == 0.0).then_some((step, value as i64))
    }
}
