//! Transcendental functions of `f32` and `f64`, from arithmetic alone.
//!
//! IREE lacks library functions for `f64`, and those of GPUs are coarse. One expansion serves all.
//! `docs/operators.md` states the accuracy of these.

use std::f64::consts::{
    FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, SQRT_2,
};

use knok_run_ir::ElementType;

use super::Number;

/// The layout of a float type, and the lengths of series that reach its precision.
pub(super) struct Format {
    bits: ElementType,
    pub fraction_bits: i64,
    pub bias: i64,
    exp_terms: usize,
    log_terms: usize,
    pub sine_terms: usize,
    atan_terms: usize,
}

pub(super) fn format(x: Number) -> Format {
    match x.element {
        ElementType::F64 => Format {
            bits: ElementType::I64,
            fraction_bits: 52,
            bias: 1023,
            exp_terms: 14,
            log_terms: 11,
            sine_terms: 9,
            atan_terms: 20,
        },
        _ => Format {
            bits: ElementType::I32,
            fraction_bits: 23,
            bias: 127,
            exp_terms: 8,
            log_terms: 5,
            sine_terms: 5,
            atan_terms: 9,
        },
    }
}

pub(super) fn inverse_factorial(n: usize) -> f64 {
    1.0 / (1..=n).map(|factor| factor as f64).product::<f64>()
}

pub(super) fn series(terms: usize, coefficient: impl Fn(usize) -> f64) -> Vec<f64> {
    (0..terms).map(coefficient).collect()
}

pub(super) fn bits_of(x: Number) -> Number {
    x.cast("arith.bitcast", format(x).bits)
}

fn with_sign_of<'c>(magnitude: Number<'c>, x: Number<'c>) -> Number<'c> {
    magnitude.unless(bits_of(x).less(0), -magnitude)
}

/// Adding this leaves a number's nearest integer in the low bits of the sum.
fn integer_shifter(x: Number) -> f64 {
    1.5 * (1_i64 << format(x).fraction_bits) as f64
}

/// The integer that is nearest to `x * factor`, and bits whose low ones hold that plus `offset`.
pub(super) fn nearest_integer<'c>(
    x: Number<'c>,
    factor: Option<f64>,
    offset: i64,
) -> (Number<'c>, Number<'c>) {
    let shifter = integer_shifter(x) + offset as f64;
    if x.e.is_algebraic {
        let n = round(factor.map_or(x, |factor| x * factor));
        return (n, bits_of(n + shifter));
    }
    let shifted = factor.map_or_else(|| x + shifter, |factor| x.mul_add(factor, shifter));
    (shifted - shifter, bits_of(shifted))
}

/// A small `x`, which no compiler merges with the terms that are added to it.
fn settled(x: Number) -> Number {
    if x.e.is_algebraic { x.at_most(1e10) } else { x }
}

/// Rounds halves to even.
pub(super) fn round(x: Number) -> Number {
    if x.e.is_algebraic {
        return x.unary("math.roundeven");
    }
    if x.lanes == 1 {
        // IREE can vectorise this in the body of a linalg operation.
        let whole_from = (1_i64 << format(x).fraction_bits) as f64;
        return x
            .unless(x.abs().less(whole_from), with_sign_of(x.abs() + whole_from - whole_from, x));
    }
    // IREE would expand MLIR's operation into many.
    let call = x.e.intrinsic("llvm.roundeven", &[x.value]);
    Number { value: call.result(x.e.number_type(x.element, x.lanes)), ..x }
}

/// `2^n` as a float like `like`, for an integer `n` within the exponent's range.
fn power_of_two<'c>(n: Number<'c>, like: Number<'c>) -> Number<'c> {
    let Format { fraction_bits, bias, .. } = format(like);
    (n + bias).binary("arith.shli", fraction_bits).cast("arith.bitcast", like.element)
}

/// `ln(2)` in two parts, of which the first has so few bits that its products are exact.
const LN_2_PARTS: [f64; 2] = [0.693_359_375, -2.121_944_400_546_905_8e-4];

/// `exp` between `-ln(2) / 2` and `ln(2) / 2`, with the least greatest relative error: 9.2e-8.
const SHORT_EXP: [f64; 6] =
    [1.0, 0.9999997072, 0.4999914953, 0.1666763618, 0.0418979293, 0.0082903159];

/// `exp(x)` as `fraction * 2^n`. The low bits of the second result hold `n + offset`.
fn exp_parts<'c>(x: Number<'c>, offset: i64, coefficients: &[f64]) -> (Number<'c>, Number<'c>) {
    let (rest, shifted) = reduced_by_ln_2(x, offset);
    (rest.polynomial(coefficients), shifted)
}

/// `x - n ln(2)` for the nearest `n`, and bits whose low ones hold `n + offset`.
fn reduced_by_ln_2(x: Number, offset: i64) -> (Number, Number) {
    let (n, shifted) = nearest_integer(x, Some(LOG2_E), offset);
    (n.mul_add(-LN_2_PARTS[1], settled(n.mul_add(-LN_2_PARTS[0], x))), shifted)
}

pub(super) fn exp(x: Number) -> Number {
    let Format { bias, fraction_bits, exp_terms, .. } = format(x);
    let limit = (bias + fraction_bits + 2) as f64 * LN_2;
    let (fraction, shifted) =
        exp_parts(x.at_least(-limit).at_most(limit), 0, &series(exp_terms, inverse_factorial));
    let n = shifted - bits_of(x.like(integer_shifter(x)));
    // An exact zero costs no time, where an underflow can cost a hundred cycles.
    let fraction = fraction.unless(x.less(-limit), 0.0);
    // In two steps, so that results near either end of the range overflow or vanish properly.
    let half = n.binary("arith.shrsi", 1);
    fraction * power_of_two(half, x) * power_of_two(n - half, x)
}

/// A shorter `exp` for `x <= 0` or NaN. Results too small for a normal float are about zero.
pub(crate) fn exp_of_nonpositive(x: Number) -> Number {
    exp_times_power_of_two(x, 0)
}

/// [`exp_of_nonpositive`] times a power of two, and that factor. It lifts subnormal results into the
/// normal range, so a quotient of such numbers underflows gradually.
pub(crate) fn scaled_exp_of_nonpositive(x: Number) -> (Number, f64) {
    let power = format(x).fraction_bits + 3;
    (exp_times_power_of_two(x, power), (1_i64 << power) as f64)
}

fn exp_times_power_of_two(x: Number, power: i64) -> Number {
    let Format { bias, fraction_bits, exp_terms, .. } = format(x);
    let coefficients = match x.element {
        ElementType::F64 => series(exp_terms - 1, inverse_factorial),
        _ => SHORT_EXP.to_vec(),
    };
    let offset = bias + power;
    let (fraction, exponent) = exp_parts(x.at_least(-offset as f64 * LN_2), offset, &coefficients);
    fraction * exponent.binary("arith.shli", fraction_bits).cast("arith.bitcast", x.element)
}

/// As [`exp_of_nonpositive`], for `f32` and the base two, which splits `x` without rounding.
fn two_to_nonpositive(x: Number) -> Number {
    let Format { bias, fraction_bits, .. } = format(x);
    let x = x.at_least(-bias as f64);
    let (n, shifted) = nearest_integer(x, None, bias);
    let coefficients = series(SHORT_EXP.len(), |i| SHORT_EXP[i] * LN_2.powi(i as i32));
    let power = shifted.binary("arith.shli", fraction_bits).cast("arith.bitcast", x.element);
    (x - n).polynomial(&coefficients) * power
}

/// `log((1 + r) / (1 - r))` for a small `r`.
fn log_of_ratio(r: Number) -> Number {
    r * (r * r).polynomial(&series(format(r).log_terms, |i| 2.0 / (2 * i + 1) as f64))
}

pub(super) fn log(x: Number) -> Number {
    let Format { fraction_bits, bias, .. } = format(x);
    // Subnormal numbers are scaled into the normal range first.
    let tiny = x.less(2_f64.powi(1 - bias as i32));
    let bits = bits_of(x.unless(tiny, x * (1_i64 << fraction_bits) as f64));
    let exponent = (bits.binary("arith.shrsi", fraction_bits) - bias)
        .convert(ElementType::I32)
        .convert(x.element);
    let exponent = exponent.unless(tiny, exponent - fraction_bits);
    let fraction = ((bits & ((1_i64 << fraction_bits) - 1)) | (bias << fraction_bits))
        .cast("arith.bitcast", x.element);
    let high = fraction.greater(SQRT_2);
    let (fraction, exponent) =
        (fraction.unless(high, fraction * 0.5), exponent.unless(high, exponent + 1.0));

    let log_fraction = log_of_ratio((fraction - 1.0) / (fraction + 1.0));
    let finite = exponent.mul_add(LN_2_PARTS[0], exponent.mul_add(LN_2_PARTS[1], log_fraction));
    finite
        .unless(x.equals(f64::INFINITY) | x.is_nan(), x)
        .unless(x.less(0.0), f64::NAN)
        .unless(x.equals(0.0), f64::NEG_INFINITY)
}

pub(super) fn log1p(x: Number) -> Number {
    if x.e.is_algebraic {
        let near_zero = log_of_ratio(x / (x + 2.0));
        return log(x + 1.0).unless(x.abs().less(0.25), near_zero);
    }
    // The quotient makes up for what the sum rounded away.
    let sum = x + 1.0;
    (log(sum) * (x / (sum - 1.0))).unless(sum.equals(1.0) | sum.equals(f64::INFINITY), x)
}

/// `exp(x) - 1` for `|x| <= 0.5`.
fn expm1_near_zero(x: Number) -> Number {
    x * x.polynomial(&series(format(x).exp_terms, |i| inverse_factorial(i + 1)))
}

pub(super) fn expm1(x: Number) -> Number {
    (exp(x) - 1.0).unless(x.abs().less(0.5), expm1_near_zero(x))
}

pub(super) fn atan(x: Number) -> Number {
    // Turning by an eighth or a quarter of a circle leaves a tangent of at most sqrt(2) - 1.
    let size = x.abs();
    let (middle, far) = (size.greater(SQRT_2 - 1.0), size.greater(SQRT_2 + 1.0));
    let rise = size.unless(middle, size - 1.0).unless(far, -1.0);
    let rest = rise / x.like(1.0).unless(middle, size + 1.0).unless(far, size);
    let coefficient = |i: usize| (-1_f64).powi(i as i32) / (2 * i + 1) as f64;
    let angle = rest * (rest * rest).polynomial(&series(format(x).atan_terms, coefficient));
    with_sign_of(angle + x.like(0.0).unless(middle, FRAC_PI_4).unless(far, FRAC_PI_2), x)
}

/// C's `pow`, with its special cases.
pub(super) fn pow<'c>(base: Number<'c>, exponent: Number<'c>) -> Number<'c> {
    let is_whole = |x: Number<'c>| x.unary("math.floor").equals(x);
    let is_not = |condition: Number<'c>| condition.equals(0);
    let magnitude = pow_of_magnitude(base.abs(), exponent)
        .unless(base.abs().equals(1.0) & is_not(exponent.is_nan()), 1.0);
    let odd = is_whole(exponent) & is_not(is_whole(exponent * 0.5));
    let has_no_root = base.less(0.0) & base.greater(f64::NEG_INFINITY) & is_not(is_whole(exponent));
    magnitude
        .unless(odd, with_sign_of(magnitude, base))
        .unless(has_no_root, f64::NAN)
        .unless(exponent.equals(0.0) | base.equals(1.0), 1.0)
}

/// Exact where the common powers are, since `pow(10, 2)` may be compared or cast to an integer.
fn pow_of_magnitude<'c>(base: Number<'c>, exponent: Number<'c>) -> Number<'c> {
    const BITS: i64 = 6;
    if base.element == ElementType::F32 && !base.e.is_algebraic {
        let [base, exponent] = [base, exponent].map(|x| x.convert(ElementType::F64));
        return exp(exponent * log(base)).convert(ElementType::F32);
    }
    // Whole and half exponents, by squaring.
    let halves = (exponent.abs() * 2.0).at_most(((2 << BITS) - 1) as f64).convert(ElementType::I32);
    let has = |bit: i64| (halves & (1_i64 << bit)).greater(0);
    let (mut power, mut square) = (base.like(1.0).unless(has(0), base.unary("math.sqrt")), base);
    for bit in 1..=BITS {
        (power, square) = (power.unless(has(bit), power * square), square * square);
    }
    let least_normal = 2_f64.powi(1 - format(base).bias as i32);
    let is_in_range = power.greater(least_normal) & power.less(1.0 / least_normal);
    let is_exact = halves.convert(base.element).equals(exponent.abs() * 2.0) & is_in_range;
    let power = power.unless(exponent.less(0.0), base.like(1.0) / power);
    exp(exponent * log(base)).unless(is_exact, power)
}

/// `x * y` modulo `modulus`, for significands of `float`. That gives the quotient to within 32, and
/// what is left after that fits their type although the products wrap around.
fn modular_product<'c>([x, y, modulus]: [Number<'c>; 3], float: ElementType) -> Number<'c> {
    let [a, b, divisor] = [x, y, modulus].map(|n| n.cast("arith.sitofp", float));
    let quotient = (a * b / divisor).cast("arith.fptosi", x.element);
    (x * y - (quotient - 32) * modulus).binary("arith.remsi", modulus)
}

/// C's `fmod`. IREE links it only for a CPU's `f32`. The rest works on the significands, exactly.
pub(super) fn remainder<'c>(a: Number<'c>, b: Number<'c>) -> Number<'c> {
    if a.element == ElementType::F32 && !a.e.is_algebraic {
        if a.lanes == 1 {
            return a.binary("arith.remf", b);
        }
        // Below this quotient, every step is exact in `f64`. The library's takes one lane at a time.
        let [x, y] = [a, b].map(|own| own.abs().convert(ElementType::F64));
        let quotient = (x / y).unary("math.floor");
        let is_exact = quotient.less(f64::from(1 << f32::MANTISSA_DIGITS)) & y.less(f64::INFINITY);
        let usual = with_sign_of((x - quotient * y).convert(ElementType::F32), a);
        return a.e.replaced_if(is_exact.equals(0).any(), [usual], || [a.binary("arith.remf", b)])
            [0];
    }
    let unit = 1_i64 << format(a).fraction_bits;
    // A subnormal has the exponent of the least normal number, and no leading one.
    let exponent =
        |x: Number<'c>| bits_of(x.abs()).binary("arith.shrsi", format(x).fraction_bits).at_least(1);
    let significand = |x: Number<'c>| bits_of(x.abs()) - (exponent(x) - 1) * unit;
    let (modulus, gap) = (significand(b).at_least(1), (exponent(a) - exponent(b)).at_least(0));
    let reduced = |n: Number<'c>| n.binary("arith.remsi", modulus);

    // Two to the power of the gap, by squaring. A body of `linalg.generic` cannot hold a loop.
    let start = reduced(gap.like(1).binary("arith.shli", gap.binary("arith.shrsi", 6)));
    let power = (0..6_i64).rev().fold(start, |power, bit| {
        let doubles = gap.binary("arith.shrsi", bit) & 1;
        reduced(modular_product([power, power, modulus], a.element).binary("arith.shli", doubles))
    });
    let rest = modular_product([reduced(significand(a)), power, modulus], a.element);
    let scale = (exponent(b) * unit).cast("arith.bitcast", a.element);
    let size = rest.cast("arith.sitofp", a.element) * (1.0 / unit as f64) * scale;
    let is_undefined = a.abs().equals(f64::INFINITY) | a.is_nan() | b.is_nan() | b.equals(0.0);
    with_sign_of(size, a).unless(a.abs().less(b.abs()), a).unless(is_undefined, f64::NAN)
}

pub(super) fn sigmoid(x: Number) -> Number {
    let (small, one) = scaled_exp_of_nonpositive(-x.abs());
    x.like(one).unless(x.less(0.0), small) / (small + one)
}

pub(super) fn tanh(x: Number) -> Number {
    // tanh(|x|) = -m / (2 + m) for m = exp(-2|x|) - 1, which is 2^n (exp(rest) - 1) + 2^n - 1.
    let Format { bias, fraction_bits, exp_terms, .. } = format(x);
    let (rest, exponent) = reduced_by_ln_2((x.abs() * -2.0).at_least(-fraction_bits as f64), bias);
    let power = exponent.binary("arith.shli", fraction_bits).cast("arith.bitcast", x.element);
    let small = rest * rest.polynomial(&series(exp_terms - 1, |i| inverse_factorial(i + 1)));
    let m = small.mul_add(power, power - 1.0);
    with_sign_of(m.abs() / (m + 2.0), x)
}

/// `erfc(x) * exp(x^2) * (1 + 2 x)` as a polynomial in `(x - 4) / (x + 4)`: Chebyshev fits for `f32`
/// and `f64`, up to where the result vanishes.
const SCALED_ERFC: [&[f64]; 2] = [
    &[
        1.23299508,
        -0.139620587,
        0.0153831716,
        0.0680774755,
        -0.101106663,
        0.0938988901,
        -0.0658287193,
        0.0368321089,
        -0.0176038995,
        0.00465118672,
    ],
    &[
        1.2329951186255526,
        -0.1396211168405626,
        0.015379652102606335,
        0.06809705425470826,
        -0.10103906603558883,
        0.09373283499780011,
        -0.06633036582719405,
        0.03716751554495891,
        -0.016197733896081708,
        0.0050319699333652435,
        -0.000757774311953688,
        -0.00019925661348791846,
        0.00015062572040252812,
        -2.4398824898573882e-05,
        -1.1232269801279568e-05,
        5.707145040289054e-06,
        3.103102566197293e-07,
        -8.189831956867985e-07,
        5.845493461944841e-08,
        1.0181275012136232e-07,
        -9.297814102078909e-09,
        -8.85115922344989e-09,
    ],
];

pub(super) fn erfc(x: Number) -> Number {
    let (size, coefficients) =
        (x.abs().at_most(28.0), SCALED_ERFC[usize::from(x.element == ElementType::F64)]);
    let scaled = ((size - 4.0) / (size + 4.0)).polynomial(coefficients) / size.mul_add(2.0, 1.0);
    // The square of the leading bits is exact, and the exponential would magnify a rounding.
    let leading = (bits_of(size) & (-1_i64 << (format(x).fraction_bits / 2 + 1)))
        .cast("arith.bitcast", x.element);
    let tail = scaled * exp(settled(leading - size) * (leading + size)) * exp(leading * -leading);
    tail.unless(x.less(0.0), x.like(2.0) - tail)
}

/// `erfc(x)` for `x >= 0`. For `f32` only the absolute error is small, 1.5e-7 (Abramowitz and Stegun,
/// formula 7.1.26).
fn erfc_of_positive(x: Number) -> Number {
    if x.element == ElementType::F64 {
        return erfc(x);
    }
    let bell = exp_of_nonpositive(x * -x);
    let t = x.like(1.0) / x.mul_add(0.327_591_1, 1.0);
    t * t.polynomial(&[0.254_829_592, -0.284_496_736, 1.421_413_741, -1.453_152_027, 1.061_405_429])
        * bell
}

/// Taylor's series, for `|x| < 1`.
fn erf_series(x: Number, terms: usize) -> Number {
    let coefficient = |i: usize| {
        FRAC_2_SQRT_PI * (-1_f64).powi(i as i32) * inverse_factorial(i) / (2 * i + 1) as f64
    };
    x * (x * x).polynomial(&series(terms, coefficient))
}

pub(super) fn erf(x: Number) -> Number {
    let size = x.abs();
    let near_zero = erf_series(size, if x.element == ElementType::F64 { 19 } else { 10 });
    with_sign_of((x.like(1.0) - erfc_of_positive(size)).unless(size.less(1.0), near_zero), x)
}

/// The base-two logarithm of the normal distribution's tail beyond `x`. The tail is within 4e-8,
/// and past six the polynomial goes on falling.
const LOG2_OF_TAIL: [f64; 9] = [
    -1.0,
    -1.151_108_403_2,
    -0.459_171_904_9,
    -0.052_627_791_58,
    7.278_481_859e-3,
    -3.165_971_349e-4,
    -1.069_601_930e-4,
    2.192_976_797e-5,
    -1.331_070_415e-6,
];

pub(super) fn gelu(x: Number) -> Number {
    let tail = match x.element {
        ElementType::F32 => two_to_nonpositive(x.abs().polynomial(&LOG2_OF_TAIL)),
        _ => erfc_of_positive(x.abs() * FRAC_1_SQRT_2) * 0.5,
    };
    x * (x.like(1.0) - tail).unless(x.less(0.0), tail)
}

pub(super) fn gelu_tanh(x: Number) -> Number {
    // (1 + tanh(y)) / 2 = sigmoid(2 y)
    let slope = 2.0 * FRAC_2_PI.sqrt();
    x * sigmoid(x * (x * x).mul_add(slope * 0.044715, slope))
}
