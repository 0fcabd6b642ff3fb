//! The QR factorisation, in LAPACK's form: R, with the Householder reflectors that make up Q below it.

use knok_run_ir::BinaryOp::{Div, Mul, Sub};
use knok_run_ir::expr::{Expr, iota, v, zeros};
use knok_run_ir::{Dim, Reduction, ValueId};

use super::complex::conjugate;
use super::elementwise::binary;
use super::solve::{either, eliminated, line, row_numbers, sides};
use crate::stablehlo::Result;
use crate::stablehlo::item::Array;
use crate::stablehlo::node::{Node, Outputs, give};

/// `real` as an array that is complex if `like` is.
pub fn promoted(n: &mut Node, real: impl Into<Expr>, like: Array) -> Result<Array> {
    let real = n.make(v(real).convert(n.element(like)))?;
    let imaginary = like.imaginary.map(|_| n.make(zeros(n.element(like), n.shape(real))));
    Ok(Array { real, imaginary: imaginary.transpose()? })
}

/// The square of each element's magnitude.
pub fn squares(a: Array) -> Expr {
    v(a.real).squared().plus(a.imaginary.map(|part| v(part).squared()))
}

/// The greatest part over `axes`, or one where all are zero. Dividing by it keeps squares in range.
pub fn magnitude(n: &mut Node, a: Array, axes: &[isize]) -> Result<ValueId> {
    let parts = a.parts().map(|part| v(part).abs()).fold(v(0), Expr::maximum);
    let greatest = parts.reduce(Reduction::Max, axes.to_vec(), true);
    n.make(greatest.with(|own| v(own).less_or_equal(0).select(1, own)))
}

/// For each column, the sum of `conj(a) * b` down its rows.
pub fn column_products(n: &mut Node, a: Array, b: Array) -> Result<Array> {
    let a = conjugate(n.b(), a)?;
    let products = binary(n, Mul, a, b)?;
    n.each(products, |part| v(part).reduce(Reduction::Sum, [-2], true))
}

/// `(1 - tau * vector * vector^H) * a`, in the columns where `applies`.
fn reflected(n: &mut Node, a: Array, [vector, tau]: [Array; 2], applies: Expr) -> Result<Array> {
    let row = column_products(n, vector, a).and_then(|row| binary(n, Mul, row, tau))?;
    eliminated(n, a, [vector, row], applies)
}

/// The reflector of `step`, from a column that holds it below the diagonal.
fn reflector(n: &mut Node, column: Array, step: ValueId) -> Result<Array> {
    let [rows, _] = sides(n, column)?;
    let unit = promoted(n, row_numbers(&rows).equal(step), column)?;
    either(n, row_numbers(&rows).greater(step), column, unit)
}

/// The packed factors, and the scale `tau` of each reflector as a row.
pub fn factor(n: &mut Node, a: Array) -> Result<[Array; 2]> {
    let (a, [rows, columns], mut shape) = (n.widened(a)?, sides(n, a)?, n.shape(a));
    let steps = rows.minimum(&columns);
    shape.splice(shape.len() - 2.., [Dim::from(1), steps.clone()]);
    let taus = promoted(n, v(0).broadcast(shape), a)?;
    let results = n.count_up(&steps, &[a, taus], |n, step, state| {
        let column = line(n, state[0], -1, step)?;
        let x = n.each(column, |part| row_numbers(&rows).less(step).select(0, part))?;
        let (alpha, scale) = (line(n, x, -2, step)?, magnitude(n, x, &[-2])?);
        let norm =
            squares(n.each(x, |part| v(part) / scale)?).reduce(Reduction::Sum, [-2], true).sqrt()
                * scale;
        let beta = norm.with(move |norm| v(alpha.real).less(0).select(norm, -v(norm)));
        let beta = promoted(n, beta, a)?;
        // A column that is already real and triangular stays as it is.
        let rest = row_numbers(&rows).greater(step) & v(x.real).not_equal(0);
        let rest = x.imaginary.into_iter().fold(rest, |rest, part| rest | v(part).not_equal(0));
        let moves = n.make(rest.reduce(Reduction::Max, [-2], true))?;
        let (gap, zero) = (binary(n, Sub, alpha, beta)?, promoted(n, 0, a)?);
        let tau = binary(n, Sub, beta, alpha).and_then(|own| binary(n, Div, own, beta))?;
        let tau = either(n, v(moves), tau, zero)?;
        let below = binary(n, Div, x, gap)?;
        let new = either(n, row_numbers(&rows).equal(step), beta, below)?;
        let new = either(n, v(moves) & row_numbers(&rows).greater_or_equal(step), new, column)?;
        let mirror = [reflector(n, new, step)?, conjugate(n.b(), tau)?];
        let rest = reflected(n, state[0], mirror, iota(&columns).greater(step))?;
        Ok(vec![
            either(n, iota(&columns).equal(step), new, rest)?,
            either(n, iota(&steps).equal(step), tau, state[1])?,
        ])
    })?;
    Ok([results[0], results[1]])
}

/// The first `columns` of the product of the reflectors.
pub fn product(n: &mut Node, [packed, taus]: [Array; 2], columns: &Dim) -> Result<Array> {
    let ([rows, _], [_, steps], mut shape) = (sides(n, packed)?, sides(n, taus)?, n.shape(packed));
    shape.splice(shape.len() - 1.., [columns.clone()]);
    let identity = promoted(n, row_numbers(&rows).equal(iota(columns)).broadcast(shape), packed)?;
    let results = n.count_up(&steps, &[identity], |n, round, state| {
        let step = n.make(v(&steps - 1) - round)?;
        let column = line(n, packed, -1, step)?;
        let mirror = [reflector(n, column, step)?, line(n, taus, -1, step)?];
        Ok(vec![reflected(n, state[0], mirror, v(true))?])
    })?;
    Ok(results[0])
}

/// LAPACK's `geqrf`.
pub fn qr(n: &mut Node) -> Outputs {
    let [a] = n.inputs()?;
    let [packed, taus] = factor(n, a)?;
    give([packed, n.each(taus, |part| v(part).pick(-2, 0))?])
}

/// LAPACK's `orgqr`.
pub fn orthogonal_factor(n: &mut Node) -> Outputs {
    let [packed, taus] = n.inputs()?;
    let (packed, taus, [_, columns]) = (n.widened(packed)?, n.widened(taus)?, sides(n, packed)?);
    let taus = n.each(taus, |part| v(part).insert_axis(-2))?;
    give([product(n, [packed, taus], &columns)?])
}
