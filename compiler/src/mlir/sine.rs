//! Sines and cosines, and the reduction of their angles.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4};

use knok_run_ir::Comparison;
use knok_run_ir::ElementType::{F32, F64, I32, U32, U64};

use super::Number;
use super::math::{bits_of, format, inverse_factorial, nearest_integer, series, settled};

/// Past this many quarter turns an angle has no useful digits.
const MOST_QUARTER_TURNS: f64 = (1_u64 << 33) as f64;

/// `sin(x + quarter_turns * pi / 2)`, or NaN for an angle that is too large.
pub(super) fn sine(x: Number, quarter_turns: i64) -> Number {
    let (angle, quadrant) =
        if x.e.is_algebraic && x.element == F32 { reduced_in_words(x) } else { reduced(x) };
    let quadrant = quadrant + quarter_turns;
    let alternating = |first: usize| {
        let coefficient = |i: usize| {
            inverse_factorial(2 * i + first) * if i.is_multiple_of(2) { 1.0 } else { -1.0 }
        };
        (angle * angle).polynomial(&series(format(x).sine_terms + 1 - first, coefficient))
    };
    let value = alternating(0).unless((quadrant & 1).equals(0), angle * alternating(1));
    let too_large = x.abs().compare(Comparison::GreaterOrEqual, MOST_QUARTER_TURNS * FRAC_PI_2);
    (-value).unless((quadrant & 2).equals(0), value).unless(too_large, f64::NAN)
}

/// The angle from the nearest quarter turn, and an integer whose two low bits count that turn.
fn reduced(x: Number) -> (Number, Number) {
    // pi / 2 in parts of 20 bits, whose products with a count of quarter turns are exact.
    const PI_2_BEYOND_F64: f64 = 6.123_233_995_736_766e-17;
    let leading = |value: f64| f64::from_bits(value.to_bits() & !((1 << 33) - 1));
    let (first, rest) = (leading(FRAC_PI_2), FRAC_PI_2 - leading(FRAC_PI_2));
    let parts = [first, leading(rest), rest - leading(rest), PI_2_BEYOND_F64];

    let wide = x.convert(F64);
    let (turns, quadrant) = nearest_integer(wide, Some(FRAC_2_PI), 0);
    (
        parts
            .iter()
            .fold(wide, |angle, part| settled(turns.mul_add(-part, angle)))
            .convert(x.element),
        quadrant,
    )
}

/// [`reduced`] for a device that may have no 64-bit types. It multiplies the significand by those
/// digits of `2 / pi` that make the last two whole quarter turns and 62 bits of one.
fn reduced_in_words(x: Number) -> (Number, Number) {
    const DIGITS: [i64; 5] = [0, 0xa2f9_836e, 0x4e44_1529, 0xfc27_57d1, 0xf534_ddc0];
    let bits = bits_of(x.abs()).convert(U32);
    let significand = (bits & 0x7f_ffff) | 0x80_0000;
    let place = (bits.binary("arith.shrui", 23).at_least(120) - 120).at_most(63);
    let (is_second_word, shift) = (place.greater(31), place & 31);
    let word = |i: usize| bits.like(DIGITS[i]).unless(is_second_word, DIGITS[i + 1]);
    let [high, middle, low] = [0, 1, 2].map(|i| {
        let incoming =
            word(i + 1).binary("arith.shrui", 1).binary("arith.shrui", bits.like(31) - shift);
        word(i).binary("arith.shli", shift) | incoming
    });

    let carried = high_half(significand, low);
    let fraction = significand * middle + carried;
    let whole =
        significand * high + high_half(significand, middle) + fraction.less(carried).convert(U32);
    let quadrant = (whole + (1_i64 << 29)).binary("arith.shrui", 30);
    // Both words count as signed, so that nothing cancels beside a quarter turn.
    let rest = whole - quadrant.binary("arith.shli", 30) + fraction.binary("arith.shrui", 31);
    let [rest, fraction] = [rest, fraction].map(|word| word.convert(I32).convert(F32));
    let angle = fraction.mul_add(0.5_f64.powi(32), rest) * (FRAC_PI_2 * 0.5_f64.powi(30));

    let (is_negative, is_kept) = (x.less(0.0), x.abs().less(FRAC_PI_4) | x.is_nan());
    (
        angle.unless(is_negative, -angle).unless(is_kept, x),
        quadrant.unless(is_negative, -quadrant).unless(is_kept, 0),
    )
}

fn high_half<'c>(a: Number<'c>, b: Number<'c>) -> Number<'c> {
    // The interpreter lacks the instruction below.
    if a.e.is_interpreted() {
        return (a.convert(U64) * b.convert(U64)).binary("arith.shrui", 32).convert(U32);
    }
    let word = a.e.number_type(U32, 1);
    Number {
        value: a.e.op("arith.mului_extended", &[a.value, b.value]).results(&[word; 2])[1],
        ..a
    }
}
