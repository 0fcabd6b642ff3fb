//! Sines of any angle, and the `atan2` that PyTorch exports.

use std::f64::consts::FRAC_PI_2;

use knok_run::ElementType::{F16, F32, F64};
use knok_run::Tensor;
use knok_run_ir::{Op, UnaryOp};

use crate::support::onnx::Attribute::Int;
use crate::support::onnx::{Onnx, run};
use crate::support::trial::{Route, compare};
use crate::support::{Tolerance, difference, row};

#[test]
fn sines_are_accurate_at_every_magnitude() {
    let routes = [Route::Plain, Route::SymbolicKernels, Route::SymbolicVulkan];
    compare(&routes, 2, |t, case| {
        let (element, exponents, epsilon) =
            [(F32, 128, f64::from(f32::EPSILON)), (F64, 1024, f64::EPSILON)][case];
        // No `f32` comes closer to a multiple of a quarter turn than the last.
        let known = [1.7e12, f64::MAX, 16_367_173.0 * 2_f64.powi(72)];
        let draw = |random: &mut fastrand::Rng, i: usize| match known.get(i) {
            Some(&angle) => angle,
            None if i.is_multiple_of(5) => 8.0 * random.f64(),
            None => (random.f64() - 0.5) * 2.0 * 2_f64.powi(i as i32 / 3 % exponents),
        };
        let x = t.input_of(element, &[3100.into()], draw)?;
        [UnaryOp::Sin, UnaryOp::Cos].into_iter().try_for_each(|op| {
            let y = t.b.op(Op::Unary(op), &[x])?;
            t.check_within(op.word(), y, Tolerance::OfEach(4.0 * epsilon, 0.0))
        })
    });
}

/// The evaluator's library is several roundings off here, so the value is from exact arithmetic.
#[test]
fn the_double_that_is_closest_to_a_quarter_turn_keeps_its_digits() {
    let model = Onnx::new(17).input("x", "f64[]").nodes("y = Cos(x)").output("y");
    let x = Tensor::scalar(6_381_956_970_095_103.0 * 2_f64.powi(797));
    let found = run(&model.session(), &[x])[0].to_floats()[0];
    assert!((found / -4.687_165_924_254_628e-19 - 1.0).abs() < 4.0 * f64::EPSILON, "{found}");
}

/// `upper` and `lower` compute those quadrants from `a`, and `sign` is compared with zero to choose.
fn exported(element: &str, sign: &str, upper: &str, lower: &str) -> Onnx {
    let of_type = |value| {
        Tensor::from_floats(if element == "f16" { F16 } else { F32 }, &[], [value]).unwrap()
    };
    let model =
        Onnx::new(17).input("y", &format!("{element}[n]")).input("x", &format!("{element}[n]"));
    let model = model.constant("zero", of_type(0.0)).constant("pi", of_type(2.0 * FRAC_PI_2));
    model
        .nodes("slope = Div(y, x); a = Atan(slope); minus_pi = Neg(pi)")
        .node("copy = Cast(a)", &[("to", Int(1))])
        .node("same = CastLike(copy, a)", &[])
        .nodes(&format!("is_upper = Greater({sign}, zero); upper = {upper}; lower = {lower}"))
        .nodes("left = Where(is_upper, upper, lower); is_left = Less(x, zero); angle = Where(is_left, left, a)")
        .output("angle")
}

#[test]
fn an_exported_atan2_is_defined_at_the_origin_and_on_the_axes() {
    let values = [0.0, -0.0, 1.0, -2.0, 0.125, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let pairs = Vec::from_iter(values.iter().flat_map(|&y| values.map(|x| [y, x])));
    for (element, upper, lower, tolerance) in [
        (F32, "Add(a, pi)", "Sub(a, pi)", 1e-6),
        (F16, "Add(pi, same)", "Add(same, minus_pi)", 1e-3),
    ] {
        let column = |of: &dyn Fn(&[f64; 2]) -> f64| {
            Tensor::from_floats(element, &[pairs.len()], pairs.iter().map(of)).unwrap()
        };
        let session = exported(&element.to_string(), "y", upper, lower).session();
        let found = run(&session, &[column(&|pair| pair[0]), column(&|pair| pair[1])]);
        let expected = column(&|[y, x]| y.atan2(*x));
        assert_eq!(difference(&found[0], &expected, Tolerance::OfEach(tolerance, 0.0)), None);
    }
}

#[test]
fn what_only_resembles_atan2_is_computed_as_written() {
    for (sign, upper, lower) in
        [("x", "Add(a, pi)", "Sub(a, pi)"), ("y", "Sub(a, pi)", "Add(a, pi)")]
    {
        let found = exported("f32", sign, upper, lower).evaluate(&[row(&[1.0]), row(&[-1.0])]);
        assert!((found[0].to_floats()[0] + 2.5 * FRAC_PI_2).abs() < 1e-6, "{found:?}");
    }
}
