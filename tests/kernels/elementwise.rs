//! Compiled elementwise operations agree with the evaluator, on every type and on awkward values.

use std::f64::consts::PI;

use knok_run::ElementType::{self, Bf16, Bool, F16, F32, F64};
use knok_run::{Dim, Tensor};
use knok_run_ir::{BinaryOp, Comparison, Op, UnaryOp};

use crate::support::trial::{Route, Trial, compare};
use crate::support::{Built, Tolerance};

/// As scalars, as vectors in the pointwise kernel, and with short types held in words.
const ROUTES: &[Route] = &[Route::Plain, Route::Kernels("x86-64-v3"), Route::SymbolicVulkan];

fn awkward(element: ElementType) -> Tensor {
    if element.is_float() {
        let sizes = [
            0.0,
            1e-4,
            0.3,
            0.5,
            1.0,
            1.5,
            2.0,
            2.5,
            3.0,
            PI,
            7.0,
            20.0,
            80.0,
            300.0,
            6e4,
            3e9,
            f64::INFINITY,
        ];
        let values: Vec<f64> =
            sizes.iter().flat_map(|&size| [size, -size]).chain([f64::NAN]).collect();
        return Tensor::from_floats(element, &[values.len()], values).unwrap();
    }
    let (low, high) = element.integer_range();
    let values = [0, 1, -1, 2, -2, 3, 7, -7, 64, 100, low, low + 1, high, high - 1, high / 3];
    Tensor::from_integers(element, &[values.len()], values).unwrap()
}

/// A few roundings of the type. A GPU may flush results below the normal range to zero.
fn tolerance(element: ElementType, roundings: f64) -> Tolerance {
    match element {
        F16 => Tolerance::OfEach(1e-3, 1e-7),
        Bf16 => Tolerance::OfEach(8e-3, 2e-38),
        F64 => Tolerance::OfEach(roundings * f64::EPSILON, f64::MIN_POSITIVE),
        _ => Tolerance::OfEach(roundings * f64::from(f32::EPSILON), 2e-38),
    }
}

fn check_unary(t: &mut Trial, x: knok_run::ValueId) -> Built<()> {
    let element = t.b.ty(x)?.element;
    for &op in UnaryOp::ALL {
        let Ok(y) = t.b.op(Op::Unary(op), &[x]) else { continue };
        let tolerance = match (op, tolerance(element, 4.0)) {
            // The far tail is accurate in absolute terms, as it is in `x / 2 * (1 + erf(..))`.
            (UnaryOp::Gelu | UnaryOp::GeluTanh, Tolerance::OfEach(fraction, _)) => {
                Tolerance::OfEach(fraction, fraction.min(5e-7))
            }
            (_, tolerance) => tolerance,
        };
        t.check_within(op.word(), y, tolerance)?;
    }
    Ok(())
}

#[test]
fn unary_operations_on_awkward_values() {
    compare(ROUTES, ElementType::ORDINARY.len(), |t, case| {
        let values = awkward(ElementType::ORDINARY[case]);
        let x = t.given(&[values.len().into()], values)?;
        check_unary(t, x)
    });
}

#[test]
fn functions_are_accurate_over_their_range() {
    compare(&[Route::Plain, Route::SymbolicKernels], 2, |t, case| {
        let shape = [t.size(4001)];
        let draw = |random: &mut fastrand::Rng, _| {
            (2.0 * random.f64() - 1.0) * 2_f64.powi(random.i32(-12..8))
        };
        let x = t.input_of([F32, F64][case], &shape, draw)?;
        check_unary(t, x)
    });
}

#[test]
fn binary_operations_on_every_pair_of_awkward_values() {
    compare(ROUTES, ElementType::ORDINARY.len(), |t, case| {
        let (element, values) = (ElementType::ORDINARY[case], awkward(ElementType::ORDINARY[case]));
        let b = t.given(&[values.len().into()], values)?;
        let a = t.b.reshape(b, [-1, 1])?;
        let (zero, one) = (t.b.scalar_like(b, 0.0)?, t.b.scalar_like(b, 1.0)?);
        let is_zero = t.b.equal(b, zero)?;
        let divisor = if element.is_float() { b } else { t.b.select(is_zero, one, b)? };
        for &op in BinaryOp::ALL {
            let right = if matches!(op, BinaryOp::Div | BinaryOp::Rem) { divisor } else { b };
            let Ok(y) = t.b.elementwise(Op::Binary(op), &[a, right]) else { continue };
            // The error of a power grows with the logarithm of its result.
            let roundings = if op == BinaryOp::Pow { 16.0 * element.bits() as f64 } else { 1.0 };
            t.check_within(op.word(), y, tolerance(element, roundings))?;
        }
        for &comparison in Comparison::ALL {
            let y = t.b.elementwise(Op::Compare(comparison), &[a, b])?;
            t.check(&format!("{} of {element}", comparison.word()), y)?;
        }
        Ok(())
    });
}

#[test]
fn conversions_between_all_types() {
    compare(ROUTES, ElementType::ORDINARY.len(), |t, case| {
        let (from, values) = (ElementType::ORDINARY[case], awkward(ElementType::ORDINARY[case]));
        let x = t.given(&[values.len().into()], values)?;
        ElementType::ORDINARY.iter().try_for_each(|&to| {
            let y = t.b.convert(x, to)?;
            t.check_within(&format!("from {from}"), y, Tolerance::OfEach(0.0, 0.0))
        })
    });
}

#[test]
fn narrow_types_convert_every_value_and_every_tie() {
    compare(ROUTES, ElementType::NARROW.len(), |t, case| {
        let (narrow, exactly) = (ElementType::NARROW[case], Tolerance::OfEach(0.0, 0.0));
        let patterns: Vec<u8> = (0..=u8::MAX >> (8 - narrow.value_bits())).collect();
        let all = Tensor::from_bytes(narrow, [patterns.len()], patterns)?;
        // A GPU may take subnormal `f32` numbers as zero.
        let mut values = all.to_floats();
        values.retain(|&value| value == 0.0 || (value as f32).is_normal());
        let ties = values.windows(2).map(|pair| (pair[0] + pair[1]) / 2.0);
        let near = ties.flat_map(|tie| [tie * 0.999, tie, tie * 1.001]);
        let wide: Vec<f64> = near.chain(awkward(F32).to_floats()).collect();

        let x = t.given(&[all.len().into()], all)?;
        let widened = t.b.convert(x, F64)?;
        t.check_within(&format!("from {narrow}"), widened, Tolerance::OfEach(0.0, 2e-38))?;
        let y = t.input_of(F32, &[wide.len().into()], |_, i| wide[i])?;
        let narrowed = t.b.convert(y, narrow)?;
        t.check_within(&format!("to {narrow}"), narrowed, exactly)
    });
}

#[test]
fn bitcasts_between_all_types_of_one_width() {
    let types = [&ElementType::ORDINARY[1..], ElementType::NARROW].concat();
    compare(ROUTES, types.len(), |t, case| {
        let (from, values) = (types[case], awkward(types[case]));
        let x = t.given(&[values.len().into()], values)?;
        types.iter().filter(|to| to.value_bits() == from.value_bits()).try_for_each(|&to| {
            let y = t.b.op(Op::Bitcast(to), &[x])?;
            t.check_within(&format!("from {from}"), y, Tolerance::OfEach(0.0, 0.0))
        })
    });
}

#[test]
fn operands_broadcast_as_in_numpy() {
    compare(&Route::ALL[2..], 16, |t, _| {
        let shape: Vec<Dim> = (0..t.pick(..5)).map(|_| t.any_size(1..6)).collect();
        let element = t.one_of(ElementType::ORDINARY);
        let [condition, a, b] = [Bool, element, element].map(|element| {
            let own = shape[t.pick(..=shape.len())..]
                .iter()
                .map(|size| if t.pick(..3) == 0 { 1.into() } else { size.clone() });
            let own: Vec<Dim> = own.collect();
            t.input(element, &own).unwrap()
        });
        let (greater, less) = (t.b.max(a, b)?, t.b.less(a, b)?);
        let either = t.b.xor(condition, less)?;
        let y = t.b.select(either, greater, b)?;
        t.check("select", y)
    });
}

#[test]
fn remainders_of_doubles_are_exact_across_all_exponents() {
    compare(ROUTES, 1, |t, _| {
        let values: Vec<f64> = (0..150)
            .map(|_| (1.0 + t.random.f64()) * 2_f64.powi(t.random.i32(-950..1023)))
            .collect();
        let b = t.given(&[150.into()], Tensor::new([150], values).unwrap())?;
        let a = t.b.reshape(b, [-1, 1])?;
        let y = t.b.elementwise(Op::Binary(BinaryOp::Rem), &[a, b])?;
        t.check_within("remainder", y, Tolerance::OfEach(0.0, 0.0))
    });
}

#[test]
fn powers_that_a_float_holds_are_exact() {
    compare(ROUTES, 2, |t, case| {
        let pairs = [
            [10.0, 2.0],
            [10.0, 9.0],
            [2.0, 40.0],
            [2.0, -7.0],
            [-3.0, 5.0],
            [7.0, 1.0],
            [1e4, 0.5],
            [4.0, -1.5],
        ];
        let [base, exponent] = [0, 1]
            .map(|side| t.input_of([F32, F64][case], &[pairs.len().into()], |_, i| pairs[i][side]));
        let y = t.b.pow(base?, exponent?)?;
        t.check_within("power", y, Tolerance::OfEach(0.0, 0.0))
    });
}
