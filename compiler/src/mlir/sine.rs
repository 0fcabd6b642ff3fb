//! Sines and cosines, and the reduction of their angles.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4};

use knok_run_ir::ElementType::{F32, F64, I32, I64, U32, U64};

use super::Number;
use super::math::{Format, bits_of, format, inverse_factorial, nearest_integer, series};

/// The leading bits of `2 / pi`, enough for the largest `f64`.
const TWO_OVER_PI: [u64; 19] = [
    0xa2f9_836e_4e44_1529,
    0xfc27_57d1_f534_ddc0,
    0xdb62_9599_3c43_9041,
    0xfe51_63ab_debb_c561,
    0xb724_6e3a_424d_d2e0,
    0x0649_2eea_09d1_921c,
    0xfe1d_eb1c_b129_a73e,
    0xe882_35f5_2ebb_4484,
    0xe99c_7026_b45f_7e41,
    0x3991_d639_8353_39f4,
    0x9c84_5f8b_bdf9_283b,
    0x1ff8_97ff_de05_980f,
    0xef2f_118b_5a0a_6d1f,
    0x6d36_7ecf_27cb_09b7,
    0x4f46_3f66_9e5f_ea2d,
    0x7527_bac7_ebe5_f17b,
    0x3d07_39f7_8a52_92ea,
    0x6bfb_5fb1_1f8d_5d08,
    0x5603_3046_fc7b_6bab,
];

/// [`cody_waite`] serves angles below this.
const LARGE_ANGLE: f64 = (1_u64 << 33) as f64;

/// `sin(x + quarter_turns * pi / 2)`.
pub(super) fn sine(x: Number, quarter_turns: i64) -> Number {
    let [angle, quadrant] = reduced(x);
    let quadrant = quadrant + quarter_turns;
    let alternating = |first: usize| {
        let coefficient = |i: usize| {
            inverse_factorial(2 * i + first) * if i.is_multiple_of(2) { 1.0 } else { -1.0 }
        };
        (angle * angle).polynomial(&series(format(x).sine_terms + 1 - first, coefficient))
    };
    let value = alternating(0).unless((quadrant & 1).equals(0), angle * alternating(1));
    (-value).unless((quadrant & 2).equals(0), value).unless(x.abs().equals(f64::INFINITY), f64::NAN)
}

/// The angle from the nearest quarter turn, and an integer whose two low bits count that turn.
fn reduced(x: Number) -> [Number; 2] {
    // A branch would keep IREE from vectorising the body of a linalg operation.
    if x.lanes == 1 {
        return payne_hanek(x);
    }
    let small = cody_waite(x);
    let mixed = || {
        let (large, is_small) = (payne_hanek(x), x.abs().less(LARGE_ANGLE));
        [0, 1].map(|i| large[i].unless(is_small, small[i]))
    };
    x.e.replaced_if(x.abs().greatest_lane().less(LARGE_ANGLE).equals(0), small, mixed)
}

/// [`reduced`] by subtracting `pi / 2` in parts, in `f64`.
fn cody_waite(x: Number) -> [Number; 2] {
    // The leading parts have 20 bits, so their products with a count of quarter turns are exact.
    const PI_2_BEYOND_F64: f64 = 6.123_233_995_736_766e-17;
    let leading = |value: f64| f64::from_bits(value.to_bits() & !((1 << 33) - 1));
    let (first, rest) = (leading(FRAC_PI_2), FRAC_PI_2 - leading(FRAC_PI_2));
    let parts = [first, leading(rest), rest - leading(rest), PI_2_BEYOND_F64];

    let wide = x.convert(F64);
    let (turns, quadrant) = nearest_integer(wide, Some(FRAC_2_PI), 0);
    let angle = parts.iter().fold(wide, |angle, part| turns.mul_add(-part, angle));
    [angle.convert(x.element), quadrant.convert(if x.element == F32 { U32 } else { U64 })]
}

/// [`reduced`] for any angle, in integers as wide as `x`. It multiplies the significand by the three
/// words of `2 / pi` that give the last two bits of the quarter turns, and their fraction.
fn payne_hanek(x: Number) -> [Number; 2] {
    let (Format { fraction_bits, bias, .. }, width) = (format(x), x.element.bits() as i64);
    let (unsigned, signed) = if x.element == F32 { (U32, I32) } else { (U64, I64) };
    let (bits, unit) = (bits_of(x.abs()).convert(unsigned), 1_i64 << fraction_bits);
    let significand = (bits & (unit - 1)) | unit;
    let least_exponent = bias + fraction_bits + 2 - width;
    let place = bits.binary("arith.shrui", fraction_bits).at_least(least_exponent) - least_exponent;
    let [high, middle, low] = words_from(place, 2 * bias + 1 - least_exponent);

    let carried = high_half(significand, low);
    let fraction = significand * middle + carried;
    let whole = significand * high
        + high_half(significand, middle)
        + fraction.less(carried).convert(unsigned);
    let quadrant = (whole + (1_i64 << (width - 3))).binary("arith.shrui", width - 2);
    // Both words count as signed, so that nothing cancels beside a quarter turn.
    let rest = whole - quadrant.binary("arith.shli", width - 2)
        + fraction.binary("arith.shrui", width - 1);
    let [rest, fraction] = [rest, fraction].map(|word| word.convert(signed).convert(x.element));
    let last_bit = 0.5_f64.powi(width as i32);
    let angle = fraction.mul_add(last_bit, rest) * (FRAC_PI_2 * 4.0 * last_bit);

    let (is_negative, is_kept) = (x.less(0.0), x.abs().less(FRAC_PI_4) | x.is_nan());
    [
        angle.unless(is_negative, -angle).unless(is_kept, x),
        quadrant.unless(is_negative, -quadrant).unless(is_kept, 0),
    ]
}

/// Three words of `2 / pi` behind a word of zeros, from bit `place` on, which is at most `last`.
fn words_from(place: Number, last: i64) -> [Number; 3] {
    let width = place.element.bits() as i64;
    let digits = TWO_OVER_PI.iter().flat_map(|&digits| {
        (0..64 / width).map(move |part| (digits << (part * width) >> (64 - width)) as i64)
    });
    let table = [0].into_iter().chain(digits).take((last / width + 4) as usize);
    let mut words = Vec::from_iter(table.map(|word| place.like(word)));
    // A barrel shifter, since a vector cannot index a table.
    for step in (0..=(last / width).ilog2()).rev().map(|power| 1_usize << power) {
        let stays = (place & (step as i64 * width)).equals(0);
        let shifted =
            |i: usize| words.get(i + step).map_or(words[i], |far| far.unless(stays, words[i]));
        words = (0..step + 3).map(shifted).collect();
    }
    let shift = place & (width - 1);
    [0, 1, 2].map(|i| {
        let incoming = words[i + 1].binary("arith.shrui", 1);
        words[i].binary("arith.shli", shift)
            | incoming.binary("arith.shrui", shift.like(width - 1) - shift)
    })
}

/// The high word of the product of two unsigned words. Not every backend has an instruction for it.
fn high_half<'c>(a: Number<'c>, b: Number<'c>) -> Number<'c> {
    let half = a.element.bits() as i64 / 2;
    let high = |word: Number<'c>| word.binary("arith.shrui", half);
    let low = |word: Number<'c>| word & ((1_i64 << half) - 1);
    let first = high(a) * low(b) + high(low(a) * low(b));
    let second = low(a) * high(b) + low(first);
    high(a) * high(b) + high(first) + high(second)
}
