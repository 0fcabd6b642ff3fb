//! Fourier transforms, their windows, and the mel scale.

use std::f64::consts::TAU;

use knok_run_ir::ElementType::{F32, F64};
use knok_run_ir::expr::{Expr, iota, v};
use knok_run_ir::{Dim, ValueId};

use crate::fourier::Transform;
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

/// The last axis of a signal holds a real number or both parts of a complex one.
fn check_signal(n: &Node, x: ValueId) -> Result<()> {
    let parts = n.shape(x).pop().unwrap_or_default();
    n.ensure(
        matches!(n.fixed("whether it is complex", &parts)?, 1 | 2),
        "the last axis must have the size 1 or 2",
    )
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
        (n.fixed("its length", &length)?, Transform { element: n.element(x), inverse });
    let (half, x) = (length / 2 + 1, v(x).move_axis(axis, -2));
    let fitted = |x: Expr, size: usize| x.padded(-2, 0, Dim::from(size) - &shape[axis], 0);
    let result = if inverse && onesided {
        transform.real_signal(n.b, fitted(x, half), length)?
    } else {
        transform.apply(n.b, fitted(x, length), if onesided { half } else { length })?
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
        frames * v(window).convert(element).reshape([&length, &1.into()])
    });
    let length = n.fixed("its length", &length)?;
    let kept = if n.flag("onesided", true)? { length / 2 + 1 } else { length };
    let spectra = Transform { element, inverse: false }.apply(n.b, frames, kept)?;
    n.give_like_input([spectra])
}

/// The sum of `terms[k] * cos(2 pi k i / period)`.
pub fn cosine_window(n: &mut Node, terms: &[f64]) -> Outputs {
    let (size, element) = (n.input(0)?, n.element_type("output_datatype")?.unwrap_or(F32));
    let size = n.size("its size", size)?;
    let period = if n.flag("periodic", true)? { size.clone() } else { &size - 1 };
    let angles = n.make(iota(size).convert(F64) * TAU / period)?;
    let waves = terms.iter().enumerate().map(|(k, &term)| (v(angles) * k).cos() * term);
    n.give(waves.fold(v(0), |sum, wave| sum + wave).convert(element))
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
        n.input(position).and_then(|hertz| n.make((v(hertz).convert(F64) / 700).log1p()))
    });
    let (low, high) = (low?, high?);
    let hertz =
        (iota(&bands + 2).convert(F64) * ((v(high) - low) / (&bands + 2)) + low).expm1() * 700;
    let edges = n.make((hertz * (&length + 1) / v(rate).convert(F64)).floor())?;
    let [left, centre, right] = [0, 1, 2].map(|first| n.make(v(edges).slice(0, first, &bands)));
    let (left, centre, right) = (left?, centre?, right?);
    let bins = n.make(iota(length.floor_div(2) + 1).convert(F64).insert_axis(1))?;
    let slopes =
        ((v(bins) - left) / (v(centre) - left)).minimum((v(right) - bins) / (v(right) - centre));
    let weights = v(bins).equal(centre).select(1, slopes.maximum(0));
    let element = n.element_type("output_datatype")?.unwrap_or(F32);
    n.give(weights.convert(element))
}
