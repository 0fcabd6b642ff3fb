//! Hermitian eigenproblems and the SVD, by Jacobi rotations. A round rotates disjoint pairs of columns at once.

use knok_run_ir::BinaryOp::{Add, Mul};
use knok_run_ir::ElementType::{F64, I64};
use knok_run_ir::expr::{Expr, iota, v};
use knok_run_ir::{Dim, Reduction, ValueId};

use super::complex::conjugate;
use super::elementwise::binary;
use super::householder::{self, column_products, magnitude, promoted, squares};
use super::index::clamped;
use super::solve::{either, row_numbers, sides, square, transposed};
use crate::stablehlo::Result;
use crate::stablehlo::item::Array;
use crate::stablehlo::node::Node;

/// Convergence is quadratic, and takes about ten.
const MAX_SWEEPS: usize = 60;

pub fn adjoint(n: &mut Node, a: Array) -> Result<Array> {
    transposed(n, a).and_then(|a| Ok(conjugate(n.b(), a)?))
}

/// The diagonal of the leading square, as a row.
fn diagonal(n: &mut Node, a: Array, size: &Dim) -> Result<Array> {
    at_rows(n, a, iota(size))
}

/// For each column, its element in the row that `places` names, as a row.
fn at_rows(n: &mut Node, a: Array, places: Expr) -> Result<Array> {
    let ([rows, columns], mut shape) = (sides(n, a)?, n.shape(a));
    shape.splice(shape.len() - 2.., [Dim::from(1), &rows * &columns]);
    let places = n.make(clamped(places * &columns + iota(&columns), &(rows * &columns)))?;
    n.each(a, |part| v(part).reshape(&shape).gather(places, -1))
}

/// Each new column is `cosines` times itself plus `sines` times its partner.
struct Rotation {
    partners: ValueId,
    cosines: ValueId,
    sines: Array,
    /// Whether any pair was not yet orthogonal.
    moves: ValueId,
}

impl Rotation {
    /// The one that diagonalises each pair's 2x2 block of a Hermitian matrix. `own` is that matrix's diagonal, and
    /// `across` holds the element in each column's row and its partner's column.
    fn new(
        n: &mut Node,
        partners: ValueId,
        own: ValueId,
        across: Array,
        tolerance: f64,
    ) -> Result<Self> {
        let epsilon = if n.element(own) == F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let (size, scale) = (n.shape(partners).remove(0), magnitude(n, across, &[])?);
        let (other, is_first) =
            (n.make(v(own).gather(partners, -1))?, n.make(iota(&size).less(partners))?);
        let length = squares(n.each(across, |part| v(part) / scale)?).sqrt() * scale;
        let negligible = (v(own).abs().sqrt() * v(other).abs().sqrt() * (epsilon * tolerance))
            .maximum(epsilon.powi(3));
        let length = n.make(length)?;
        let turns = n.make(v(is_first) & v(length).greater(negligible))?;
        let gap = n.make((v(other) - own) * 0.5)?;
        let tangent = v(1)
            / ((v(gap) / length).with(|ratio| v(ratio).abs() + (v(ratio).squared() + 1).sqrt()));
        let tangent = n.make(
            v(turns).select(tangent.with(move |own| v(gap).less(0).select(-v(own), own)), 0),
        )?;
        let cosines = n.make(v(1) / (v(tangent).squared() + 1).sqrt())?;
        let across = conjugate(n.b(), across)?;
        let sines =
            n.each(across, |part| v(turns).select(-v(tangent) * cosines * (v(part) / length), 0))?;
        // The second of a pair copies from the first, so that the rotation is unitary whatever the rounding.
        let mirrored = n
            .each(sines, |part| -v(part).gather(partners, -1))
            .and_then(|own| Ok(conjugate(n.b(), own)?))?;
        Ok(Self {
            partners,
            cosines: n.make(v(is_first).select(cosines, v(cosines).gather(partners, -1)))?,
            sines: either(n, v(is_first), sines, mirrored)?,
            moves: n.make(v(turns).flat().reduce(Reduction::Max, [0], false))?,
        })
    }

    fn of_columns(&self, n: &mut Node, a: Array) -> Result<Array> {
        let (own, other) = (
            n.each(a, |part| v(part) * self.cosines)?,
            n.each(a, |part| v(part).gather(self.partners, -1))?,
        );
        binary(n, Mul, other, self.sines).and_then(|other| binary(n, Add, own, other))
    }
}

/// Rotates `a` until no pair moves, and gives it with the product of the rotations. `round` gives a
/// round's rotation for the partners, and the matrix after it.
fn sweep(
    n: &mut Node,
    a: Array,
    round: impl Fn(&mut Node, Array, ValueId) -> Result<(Rotation, Array)>,
) -> Result<[Array; 2]> {
    let ([_, size], mut shape) = (sides(n, a)?, n.shape(a));
    shape.splice(shape.len() - 2.., [size.clone(), size.clone()]);
    let identity = promoted(n, row_numbers(&size).equal(iota(&size)).broadcast(shape), a)?;
    let start = [a, identity, n.make(true)?.into(), n.make(v(0).convert(I64))?.into()];
    let again =
        |_: &mut Node, state: &[Array]| Ok(v(state[2].real) & v(state[3].real).less(MAX_SWEEPS));
    let end = n.repeat(&start, again, |n, state| {
        let start = [state[0], state[1], n.make(false)?.into()];
        let mut next = n.count_up(&size, &start, |n, number, state| {
            let partners =
                n.make(clamped((v(number) + &size - iota(&size)) % size.maximum(1), &size))?;
            let (rotation, a) = round(n, state[0], partners)?;
            Ok(vec![
                a,
                rotation.of_columns(n, state[1])?,
                n.make(v(state[2].real) | rotation.moves)?.into(),
            ])
        })?;
        next.push(n.make(v(state[3].real) + 1)?.into());
        Ok(next)
    })?;
    Ok([end[0], end[1]])
}

/// The columns of each matrix in `order`, which is a row.
fn reordered(n: &mut Node, a: Array, order: ValueId) -> Result<Array> {
    let shape = n.shape(a);
    n.each(a, |part| v(part).gather_in_rows(v(order).broadcast(&shape)))
}

/// The eigenvectors as columns, and the eigenvalues in ascending order. Only one triangle is read.
pub fn eigenpairs(n: &mut Node, a: Array, is_lower: bool) -> Result<[Array; 2]> {
    let (a, size) = square(n, a)?;
    let (mirrored, reals) = (adjoint(n, a)?, promoted(n, a.real, a)?);
    let (lower, upper) = if is_lower { (a, mirrored) } else { (mirrored, a) };
    let a = either(n, row_numbers(&size).greater(iota(&size)), lower, upper)?;
    let a = either(n, row_numbers(&size).equal(iota(&size)), reals, a)?;
    let scale = magnitude(n, a, &[-2, -1])?;
    let a = n.each(a, |part| v(part) / scale)?;
    let [a, vectors] = sweep(n, a, |n, a, partners| {
        let across = at_rows(n, a, v(partners)).and_then(|own| Ok(conjugate(n.b(), own)?))?;
        let own = diagonal(n, a, &size)?.real;
        let rotation = Rotation::new(n, partners, own, across, 1.0)?;
        let half = rotation.of_columns(n, a).and_then(|half| adjoint(n, half))?;
        let a = rotation.of_columns(n, half)?;
        Ok((rotation, a))
    })?;
    let values = diagonal(n, a, &size).and_then(|own| n.make(v(own.real) * scale))?;
    let order = n.make(v(values).order(false, &size))?;
    // A matrix that is not finite has no eigenvectors either.
    let vectors = reordered(n, vectors, order)
        .and_then(|own| n.each(own, |part| v(part) * (v(scale) / scale)))?;
    Ok([vectors, n.make(v(values).gather_in_rows(order).pick(-2, 0))?.into()])
}

/// The singular values in descending order, `U` and `V^H`. With `is_full`, both are square.
pub fn singular(n: &mut Node, a: Array, is_full: bool) -> Result<[Array; 3]> {
    let (a, [rows, columns]) = (n.widened(a)?, sides(n, a)?);
    if rows != columns && rows.always_at_most(&columns) {
        let turned = adjoint(n, a)?;
        let [values, left, right] = singular(n, turned, is_full)?;
        return Ok([values, adjoint(n, right)?, adjoint(n, left)?]);
    }
    // Where symbols leave it open which side is longer, the surplus columns end up as zeros.
    let (count, scale) = (rows.minimum(&columns), magnitude(n, a, &[-2, -1])?);
    let a = n.each(a, |part| v(part) / scale)?;
    let tolerance = (rows.as_usize().unwrap_or(64) as f64).sqrt();
    let lengths = |a: Array| squares(a).reduce(Reduction::Sum, [-2], true);
    let [a, right] = sweep(n, a, |n, a, partners| {
        let (own, other) = (n.make(lengths(a))?, n.each(a, |part| v(part).gather(partners, -1))?);
        let across = column_products(n, a, other)?;
        let rotation = Rotation::new(n, partners, own, across, tolerance)?;
        let a = rotation.of_columns(n, a)?;
        Ok((rotation, a))
    })?;
    let values = n.make(lengths(a).sqrt() * scale)?;
    let order = n.make(v(values).order(true, &columns))?;
    // A QR factorisation normalises the orthogonal columns, and completes those of length zero.
    let a = reordered(n, a, order).and_then(|a| n.each(a, |part| v(part).slice(-1, 0, &count)))?;
    let (factors, width) = (householder::factor(n, a)?, if is_full { &rows } else { &count });
    let (left, signs) =
        (householder::product(n, factors, width)?, diagonal(n, factors[0], &count)?.real);
    let left = n.each(left, |part| {
        v(signs).padded(-1, 0, width - &count, 1).less(0).select(-v(part), part)
    })?;
    let right = reordered(n, right, order)?;
    let right = n.each(right, |part| {
        v(part).slice(-1, 0, if is_full { &columns } else { &count }) * (v(scale) / scale)
    })?;
    let values = n.make(v(values).gather_in_rows(order).pick(-2, 0).slice(-1, 0, &count))?;
    Ok([values.into(), left, adjoint(n, right)?])
}
