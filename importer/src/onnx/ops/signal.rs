//! Fourier transforms, their windows, and the mel scale.

use std::f64::consts::TAU;

use knok_run_ir::ElementType::{self, F32, F64};
use knok_run_ir::{Dim, Tensor, ValueId};

use crate::formula::{Formula, iota, v};
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

/// A transform up to this length is one matrix product. A longer one is split by its factors.
/// A complex signal is halved first, which halves the work. NumPy's transform starts so too, and
/// ONNX's tests expect the rounding error of that step.
const DIRECT_LENGTH: usize = 512;
const MAX_MATRIX_LENGTH: usize = 8192;

/// `cos(2 pi k / length)` and `sin` of the same for each `k`, exact at the quarter turns.
fn circle(length: usize) -> Vec<[f64; 2]> {
    let point = |k: usize| match (4 * k).is_multiple_of(length) {
        true => [[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0], [0.0, -1.0]][4 * k / length],
        false => [f64::cos, f64::sin].map(|part| part(TAU * k as f64 / length as f64)),
    };
    (0..length).map(point).collect()
}

struct Transform {
    element: ElementType,
    inverse: bool,
}

impl Transform {
    /// The roots of unity of order `length`, to the powers `row * column`, as `[rows, 2, columns, 2]`:
    /// the real matrix that multiplies complex numbers by them.
    fn roots(&self, length: usize, rows: usize, columns: usize) -> Result<Formula> {
        let sign = if self.inverse { 1.0 } else { -1.0 };
        let blocks =
            circle(length).into_iter().flat_map(|[cos, sin]| [cos, sign * sin, -sign * sin, cos]);
        let table = Tensor::from_floats(self.element, &[length, 2, 2], blocks)?;
        Ok(v(table).gather(iota(rows).insert_axis(1) * iota(columns) % length, 0).move_axis(2, 1))
    }

    /// The first `kept` frequencies of `[.., length, 1 or 2]`, as `[.., kept, 2]`.
    fn apply(&self, n: &mut Node, x: Formula, kept: usize) -> Result<Formula> {
        self.stage(n, x, kept, true)
    }

    fn stage(&self, n: &mut Node, x: Formula, kept: usize, is_whole: bool) -> Result<Formula> {
        let x = n.make(x)?;
        let mut outer = n.shape(x);
        let inner = outer.split_off(outer.len() - 2);
        let (length, parts) = (n.fixed("its length", &inner[0])?, n.fixed("its parts", &inner[1])?);
        let shaped = |x: Formula, sizes: &[usize]| {
            x.reshape(outer.iter().cloned().chain(sizes.iter().map(|&size| size.into())))
        };
        let largest_factor = match length {
            ..=DIRECT_LENGTH if is_whole && parts == 2 => 2.min(length.isqrt()),
            ..=DIRECT_LENGTH => 1,
            _ => length.isqrt(),
        };
        let Some(rows) = (2..=largest_factor).rev().find(|&rows| length.is_multiple_of(rows))
        else {
            let rule =
                format!("the length has a prime factor past the limit of {MAX_MATRIX_LENGTH}");
            n.ensure(length <= MAX_MATRIX_LENGTH, &rule)?;
            let matrix = self
                .roots(length, length, kept)?
                .slice(1, 0, parts)
                .reshape([length * parts, kept * 2]);
            return Ok(shaped(shaped(v(x), &[length * parts]).matmul(matrix), &[kept, 2]));
        };
        // Cooley and Tukey: transform the columns, turn each element, and transform the rows.
        let columns = length / rows;
        let first =
            self.stage(n, shaped(v(x), &[rows, columns, parts]).move_axis(-3, -2), rows, false)?;
        let turns = self.roots(length, columns, rows)?.move_axis(1, 2);
        let turned = (first.insert_axis(-1) * turns).sum([-2]);
        let second = self.stage(n, turned.move_axis(-3, -2), columns, false)?;
        Ok(shaped(second.move_axis(-3, -2), &[length, 2]).slice(-2, 0, kept))
    }
}

/// The last axis of a signal holds a real number or both parts of a complex one.
fn check_signal(n: &Node, x: ValueId) -> Result<()> {
    let parts = n.shape(x).pop().unwrap_or_default();
    n.ensure(
        matches!(n.fixed("whether it is complex", &parts)?, 1 | 2),
        "the last axis must have the size 1 or 2",
    )
}

fn length_of(n: &Node, size: &Dim) -> Result<usize> {
    const MAX_LENGTH: usize = 1 << 24;
    let length = n.fixed("its length", size)?;
    n.ensure((1..=MAX_LENGTH).contains(&length), &format!("the length must be 1 to {MAX_LENGTH}"))?;
    Ok(length)
}

pub fn dft(n: &mut Node) -> Outputs {
    let (x, inverse, onesided) =
        (n.wide_input(0)?, n.flag("inverse", false)?, n.flag("onesided", false)?);
    check_signal(n, x)?;
    let axis = match n.optional_input(2) {
        Some(axis) => n.exact_int("its axis", axis)? as isize,
        None => n.axis(if n.opset < 20 { 1 } else { -2 })?,
    };
    let (axis, shape) = (n.b.axis(x, axis)?, n.shape(x));
    n.ensure(axis + 1 < shape.len(), "the last axis cannot be transformed")?;
    let length = match n.optional_input(1) {
        Some(length) => n.size("its length", length)?,
        None if inverse && onesided => &shape[axis] * 2 - 2,
        None => shape[axis].clone(),
    };
    let (length, transform) =
        (length_of(n, &length)?, Transform { element: n.element(x), inverse });
    let (half, x) = (length / 2 + 1, v(x).move_axis(axis, -2));
    let fitted = |x: Formula, size: usize| x.padded(-2, 0, Dim::from(size) - &shape[axis], 0);
    let result = if inverse && onesided {
        // Each frequency but the first and the middle one stands for its mirror image too.
        let counts = iota(half)
            .with(move |k| (v(k) * 2 % length).equals(0).choose(1, 2))
            .to(transform.element);
        let spectrum = (fitted(x, half) * counts.insert_axis(1)).padded(-2, 0, length - half, 0);
        transform.apply(n, spectrum, length)?.slice(-1, 0, 1)
    } else {
        transform.apply(n, fitted(x, length), if onesided { half } else { length })?
    };
    n.give_like_input([if inverse { result / length } else { result }.move_axis(-2, axis)])
}

pub fn stft(n: &mut Node) -> Outputs {
    let mut x = n.wide_input(0)?;
    if n.ty(x).rank() == 2 {
        // PyTorch leaves the last axis out.
        x = n.make(v(x).insert_axis(-1))?;
    }
    let ([_, samples, _], step, window) = (n.dims(x)?, n.input(1)?, n.optional_input(2));
    check_signal(n, x)?;
    let (step, element) = (n.size("its step", step)?, n.element(x));
    let length = match n.optional_input(3) {
        Some(length) => n.size("its length", length)?,
        None => window.map_or(samples.clone(), |window| n.ty(window).count()),
    };
    n.b.assume(&1.into(), &step, false)?;
    n.b.assume(&length, &samples, false)?;
    let starts = iota((samples - &length).floor_div(&step) + 1) * step;
    let frames = v(x).gather(starts.insert_axis(1) + iota(&length), 1);
    let frames = window.into_iter().fold(frames, |frames, window| {
        frames * v(window).to(element).reshape([&length, &1.into()])
    });
    let length = length_of(n, &length)?;
    let kept = if n.flag("onesided", true)? { length / 2 + 1 } else { length };
    let spectra = Transform { element, inverse: false }.apply(n, frames, kept)?;
    n.give_like_input([spectra])
}

/// The sum of `terms[k] * cos(2 pi k i / period)`.
pub fn cosine_window(n: &mut Node, terms: &[f64]) -> Outputs {
    let (size, element) = (n.input(0)?, n.element_type("output_datatype")?.unwrap_or(F32));
    let size = n.size("its size", size)?;
    let period = if n.flag("periodic", true)? { size.clone() } else { &size - 1 };
    let angles = n.make(iota(size).to(F64) * TAU / period)?;
    let waves = terms.iter().enumerate().map(|(k, &term)| (v(angles) * k).cos() * term);
    n.give(waves.fold(v(0), |sum, wave| sum + wave).to(element))
}

pub fn hamming_window(n: &mut Node) -> Outputs {
    let terms = match n.opset {
        ..29 => [25.0 / 46.0, -21.0 / 46.0],
        _ => [n.float_or("alpha", 0.54)?, -n.float_or("beta", 0.46)?],
    };
    cosine_window(n, &terms)
}

pub fn mel_weight_matrix(n: &mut Node) -> Outputs {
    let (bands, length, rate) = (n.input(0)?, n.input(1)?, n.input(2)?);
    let (bands, length) = (n.size("its bands", bands)?, n.size("its length", length)?);
    // Proportional to the mel scale, whose constant cancels.
    let [low, high] = [3, 4].map(|position| {
        n.input(position).and_then(|hertz| n.make((v(hertz).to(F64) / 700).log1p()))
    });
    let (low, high) = (low?, high?);
    let hertz = (iota(&bands + 2).to(F64) * ((v(high) - low) / (&bands + 2)) + low).expm1() * 700;
    let edges = n.make((hertz * (&length + 1) / v(rate).to(F64)).floor())?;
    let [left, centre, right] = [0, 1, 2].map(|first| n.make(v(edges).slice(0, first, &bands)));
    let (left, centre, right) = (left?, centre?, right?);
    let bins = n.make(iota(length.floor_div(2) + 1).to(F64).insert_axis(1))?;
    let slopes =
        ((v(bins) - left) / (v(centre) - left)).at_most((v(right) - bins) / (v(right) - centre));
    let weights = v(bins).equals(centre).choose(1, slopes.at_least(0));
    let element = n.element_type("output_datatype")?.unwrap_or(F32);
    n.give(weights.to(element))
}
