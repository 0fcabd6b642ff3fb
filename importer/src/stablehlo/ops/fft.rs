//! Fourier transforms over the last axes.

use knok_run_ir::expr::{stack, v};

use super::complex::Complex;
use crate::fourier::Transform;
use crate::stablehlo::node::{Node, Outputs, give};
use crate::stablehlo::syntax::Attribute;

pub fn fft(n: &mut Node) -> Outputs {
    let ([x], kind) = (n.inputs()?, n.text("fft_type", None)?);
    let (shape, count) = (
        n.shape(x),
        n.attribute("fft_length").and_then(Attribute::integers).map_or(0, |all| all.len()),
    );
    let fits = ["FFT", "IFFT", "RFFT", "IRFFT"].contains(&kind)
        && (1..=shape.len()).contains(&count)
        && x.imaginary.is_none() == (kind == "RFFT");
    n.ensure(fits, "its type and lengths do not fit its operand")?;
    let (stated, last) = (n.dims("fft_length", count, None)?, shape.len() - 1);
    let lengths = n.steps("a length", &stated)?;
    let (mut expected, length) =
        ([&shape[..shape.len() - count], &stated].concat(), lengths[count - 1]);
    if kind == "IRFFT" {
        expected[last] = (length / 2 + 1).into();
    }
    let (x, inverse) = (n.fitted(x, &expected)?, kind.starts_with('I'));
    let (transform, mut pairs) =
        (Transform { element: n.element(x), inverse }, stack(x.parts(), -1));
    if kind == "RFFT" {
        pairs = transform.apply(n.b(), pairs, length / 2 + 1)?;
    }
    let complex_axes = count - usize::from(kind.contains('R'));
    for (axis, &length) in (shape.len() - count..).zip(&lengths[..complex_axes]) {
        pairs = transform.apply(n.b(), pairs.move_axis(axis, last), length)?.move_axis(last, axis);
    }
    if kind == "IRFFT" {
        pairs = transform.real_signal(n.b(), pairs, length)?;
    }
    let pairs = n.make(if inverse {
        pairs / lengths.iter().map(|&length| length as f64).product::<f64>()
    } else {
        pairs
    })?;
    match kind {
        "IRFFT" => n.give(v(pairs).pick(-1, 0)),
        _ => give([Complex::new(n.b(), v(pairs).pick(-1, 0), v(pairs).pick(-1, 1))?.into()]),
    }
}
