//! Factorisations and triangular systems. Each is a loop that takes one column of all matrices in a round.

use knok_run_ir::BinaryOp::{Div, Mul, Sub};
use knok_run_ir::ElementType::I64;
use knok_run_ir::expr::{Expr, iota, v, zeros};
use knok_run_ir::{Dim, Reduction, ValueId};

use super::complex::conjugate;
use super::elementwise::binary;
use super::index::clamped;
use crate::stablehlo::Result;
use crate::stablehlo::item::Array;
use crate::stablehlo::node::{Node, Outputs, give};

/// How a matrix takes part in a triangular system.
pub struct Triangle {
    pub is_left: bool,
    pub is_lower: bool,
    pub has_unit_diagonal: bool,
    pub is_transposed: bool,
    pub is_conjugated: bool,
}

/// The rows and the columns of a batch of matrices.
pub fn sides(n: &Node, a: Array) -> Result<[Dim; 2]> {
    n.shape(a).last_chunk().cloned().ok_or_else(|| n.error("its operands must be matrices"))
}

/// The matrices in a type to compute with, and their order.
pub fn square(n: &mut Node, a: Array) -> Result<(Array, Dim)> {
    let [rows, _] = sides(n, a)?;
    let mut shape = n.shape(a);
    shape.pop();
    shape.push(rows.clone());
    n.ensure(n.element(a).is_float(), "its operands must be floats")?;
    Ok((n.fitted(a, &shape).and_then(|a| n.widened(a))?, rows))
}

pub fn transposed(n: &mut Node, a: Array) -> Result<Array> {
    n.each(a, |part| v(part).move_axis(-1, -2))
}

/// One row (axis -2) or column (-1), which keeps its axis.
pub fn line(n: &mut Node, a: Array, axis: isize, place: ValueId) -> Result<Array> {
    let size = sides(n, a)?[(axis + 2) as usize].clone();
    n.each(a, |part| v(part).gather(clamped(v(place).reshape([1]), &size), axis))
}

pub fn row_numbers(rows: &Dim) -> Expr {
    iota(rows).insert_axis(-1)
}

pub fn either(n: &mut Node, condition: Expr, then: Array, otherwise: Array) -> Result<Array> {
    Ok(n.choose(condition, &[then], &[otherwise])?[0])
}

/// `a - column * row` where `applies`. The rest of `a` stays, whatever the product is there.
pub fn eliminated(
    n: &mut Node,
    a: Array,
    [column, row]: [Array; 2],
    applies: Expr,
) -> Result<Array> {
    let rest = binary(n, Mul, column, row).and_then(|product| binary(n, Sub, a, product))?;
    either(n, applies, rest, a)
}

/// Cholesky's factor, with zeros in the other triangle. A matrix that has none gives NaN.
pub fn factor(n: &mut Node, a: Array, is_lower: bool) -> Result<Array> {
    let (a, size) = square(n, a)?;
    let a = if is_lower { a } else { transposed(n, a)? };
    let factor = n.count_up(&size, &[a], |n, step, state| {
        let column = line(n, state[0], -1, step)?;
        let pivot = line(n, column, -2, step)?.real;
        let root = n.make(v(pivot).greater(0).select(pivot, f64::NAN).sqrt())?;
        let column = n.each(column, |part| v(part) / root)?;
        let row = transposed(n, column).and_then(|row| Ok(conjugate(n.b(), row)?))?;
        let rest = eliminated(n, state[0], [column, row], iota(&size).greater(step))?;
        Ok(vec![either(n, iota(&size).equal(step), column, rest)?])
    })?;
    let lower = n.each(factor[0], |part| row_numbers(&size).less(iota(&size)).select(0, part))?;
    let imaginary =
        lower.imaginary.map(|part| n.make(row_numbers(&size).equal(iota(&size)).select(0, part)));
    let lower = Array { imaginary: imaginary.transpose()?, ..lower };
    if is_lower { Ok(lower) } else { transposed(n, lower) }
}

pub fn cholesky(n: &mut Node) -> Outputs {
    let ([a], is_lower) = (n.inputs()?, n.flag("lower")?);
    give([factor(n, a, is_lower)?])
}

impl Triangle {
    /// The `x` of `a * x = b`, or of `x * a = b`, which is the same for the transposes.
    pub fn solve(&self, n: &mut Node, a: Array, b: Array) -> Result<Array> {
        let ((mut a, size), mut b) = (square(n, a)?, n.widened(b)?);
        let turns = self.is_transposed == self.is_left;
        if turns {
            a = transposed(n, a)?;
        }
        if self.is_conjugated {
            a = conjugate(n.b(), a)?;
        }
        if !self.is_left {
            b = transposed(n, b)?;
        }
        let mut shape = n.shape(a);
        shape.pop();
        shape.push(sides(n, b)?[1].clone());
        let (b, is_lower) = (n.fitted(b, &shape)?, self.is_lower != turns);
        let x = n.count_up(&size, &[b], |n, round, state| {
            let step = if is_lower { round } else { n.make(v(&size - 1) - round)? };
            let (column, mut row) = (line(n, a, -1, step)?, line(n, state[0], -2, step)?);
            if !self.has_unit_diagonal {
                row = line(n, column, -2, step).and_then(|pivot| binary(n, Div, row, pivot))?;
            }
            let is_open = if is_lower {
                row_numbers(&size).greater(step)
            } else {
                row_numbers(&size).less(step)
            };
            let rest = eliminated(n, state[0], [column, row], is_open)?;
            Ok(vec![either(n, row_numbers(&size).equal(step), row, rest)?])
        })?;
        if self.is_left { Ok(x[0]) } else { transposed(n, x[0]) }
    }
}

pub fn triangular_solve(n: &mut Node) -> Outputs {
    let ([a, b], transpose) = (n.inputs()?, n.text("transpose_a", None)?);
    n.ensure(
        ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"].contains(&transpose),
        "its transpose_a is not valid",
    )?;
    let triangle = Triangle {
        is_left: n.flag("left_side")?,
        is_lower: n.flag("lower")?,
        has_unit_diagonal: n.flag("unit_diagonal")?,
        is_transposed: transpose != "NO_TRANSPOSE",
        is_conjugated: transpose == "ADJOINT",
    };
    give([triangle.solve(n, a, b)?])
}

/// Both factors in one matrix, and the row that each step swapped its own with.
pub fn lu(n: &mut Node, a: Array) -> Result<(Array, ValueId)> {
    let (a, [rows, columns], mut shape) = (n.widened(a)?, sides(n, a)?, n.shape(a));
    let steps = rows.minimum(&columns);
    shape.truncate(shape.len() - 2);
    shape.push(steps.clone());
    let pivots = n.make(zeros(I64, shape))?;
    let results = n.count_up(&steps, &[a, pivots.into()], |n, step, state| {
        let (a, numbers) = (state[0], n.make(row_numbers(&rows))?);
        let sizes = line(n, a, -1, step)?.parts().map(|part| v(part).abs()).reduce(|a, b| a + b);
        let sizes = n.make(v(numbers).less(step).select(-1, sizes.unwrap_or(v(0))))?;
        let wins = v(sizes).equal(v(sizes).reduce(Reduction::Max, [-2], true)) | v(sizes).is_nan();
        let chosen = n.make(wins.select(numbers, &rows).reduce(Reduction::Min, [-2], true))?;
        let is_chosen = n.make(v(numbers).equal(chosen))?;
        let (own, row) = (
            line(n, a, -2, step)?,
            n.each(a, |part| v(is_chosen).select(part, 0).reduce(Reduction::Sum, [-2], true))?,
        );
        let a = either(n, v(is_chosen), own, a)
            .and_then(|a| either(n, v(numbers).equal(step), row, a))?;
        let (column, pivot) = (line(n, a, -1, step)?, line(n, row, -1, step)?);
        let is_singular = pivot.parts().map(|part| v(part).equal(0)).fold(v(true), |a, b| a & b);
        let column = binary(n, Div, column, pivot)
            .and_then(|scaled| either(n, is_singular, column, scaled))?;
        let below = || v(numbers).greater(step);
        let rest = eliminated(n, a, [column, row], below() & iota(&columns).greater(step))?;
        let pivots =
            n.make(iota(&steps).equal(step).select(v(chosen).pick(-1, 0), state[1].real))?;
        Ok(vec![either(n, below() & iota(&columns).equal(step), column, rest)?, pivots.into()])
    })?;
    Ok((results[0], results[1].real))
}
