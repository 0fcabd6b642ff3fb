//! Discrete Fourier transforms, as matmuls. An inverse one is not divided by its length.

use std::f64::consts::TAU;

use knok_run_ir::expr::{Expr, iota, v};
use knok_run_ir::{ElementType, GraphBuilder, Result, Tensor};

/// A transform up to this length is one matmul. A longer one is split by its factors.
/// A complex signal is halved first, which halves the work. NumPy's transform starts so too, and
/// ONNX's tests expect the rounding error of that step.
const DIRECT_LENGTH: usize = 512;
const MAX_MATRIX_LENGTH: usize = 8192;
const MAX_LENGTH: usize = 1 << 24;

/// `cos(2 pi k / length)` and `sin` of the same for each `k`, exact at the quarter turns.
fn circle(length: usize) -> Vec<[f64; 2]> {
    let point = |k: usize| match (4 * k).is_multiple_of(length) {
        true => [[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0], [0.0, -1.0]][4 * k / length],
        false => [f64::cos, f64::sin].map(|part| part(TAU * k as f64 / length as f64)),
    };
    (0..length).map(point).collect()
}

pub(crate) struct Transform {
    pub element: ElementType,
    pub inverse: bool,
}

impl Transform {
    /// The roots of unity of order `length`, to the powers `row * column`, as `[rows, 2, columns, 2]`:
    /// the real matrix that multiplies complex numbers by them.
    fn roots(&self, length: usize, rows: usize, columns: usize) -> Result<Expr> {
        let sign = if self.inverse { 1.0 } else { -1.0 };
        let blocks =
            circle(length).into_iter().flat_map(|[cos, sin]| [cos, sign * sin, -sign * sin, cos]);
        let table = Tensor::from_floats(self.element, &[length, 2, 2], blocks)?;
        Ok(v(table).gather(iota(rows).insert_axis(1) * iota(columns) % length, 0).move_axis(2, 1))
    }

    /// The first `kept` frequencies of `[.., length, 1 or 2]`, as `[.., kept, 2]`.
    pub fn apply(&self, b: &mut GraphBuilder, x: Expr, kept: usize) -> Result<Expr> {
        self.stage(b, x, kept, true)
    }

    /// The `[.., length, 1]` signal whose first frequencies are `[.., length / 2 + 1, 2]`.
    pub fn real_signal(&self, b: &mut GraphBuilder, spectrum: Expr, length: usize) -> Result<Expr> {
        // Each frequency but the first and the middle one stands for its mirror image too.
        let half = length / 2 + 1;
        let counts = iota(half)
            .with(move |k| (v(k) * 2 % length).equal(0).select(1, 2))
            .convert(self.element);
        let spectrum =
            (spectrum * counts.insert_axis(1)).padded(-2, 0, length.saturating_sub(half), 0);
        Ok(self.apply(b, spectrum, length)?.slice(-1, 0, 1))
    }

    fn stage(&self, b: &mut GraphBuilder, x: Expr, kept: usize, is_whole: bool) -> Result<Expr> {
        let x = x.build(b)?;
        let mut outer = b.ty(x)?.shape.clone();
        let inner = outer.split_off(outer.len() - 2);
        let (Some(length @ 1..=MAX_LENGTH), Some(parts)) =
            (inner[0].as_usize(), inner[1].as_usize())
        else {
            return Err(b.error(format!("the length must be 1 to {MAX_LENGTH}")));
        };
        let shaped = |x: Expr, sizes: &[usize]| {
            x.reshape(outer.iter().cloned().chain(sizes.iter().map(|&size| size.into())))
        };
        let largest_factor = match length {
            ..=DIRECT_LENGTH if is_whole && parts == 2 => 2.min(length.isqrt()),
            ..=DIRECT_LENGTH => 1,
            _ => length.isqrt(),
        };
        let Some(rows) = (2..=largest_factor).rev().find(|&rows| length.is_multiple_of(rows))
        else {
            if length > MAX_MATRIX_LENGTH {
                return Err(b.error(format!(
                    "the length has a prime factor past the limit of {MAX_MATRIX_LENGTH}"
                )));
            }
            let matrix = self
                .roots(length, length, kept)?
                .slice(1, 0, parts)
                .reshape([length * parts, kept * 2]);
            return Ok(shaped(shaped(v(x), &[length * parts]).matmul(matrix), &[kept, 2]));
        };
        // Cooley and Tukey: transform the columns, turn each element, and transform the rows.
        let columns = length / rows;
        let first =
            self.stage(b, shaped(v(x), &[rows, columns, parts]).move_axis(-3, -2), rows, false)?;
        let turns = self.roots(length, columns, rows)?.move_axis(1, 2);
        let turned = (first.insert_axis(-1) * turns).sum([-2]);
        let second = self.stage(b, turned.move_axis(-3, -2), columns, false)?;
        Ok(shaped(second.move_axis(-3, -2), &[length, 2]).slice(-2, 0, kept))
    }
}
