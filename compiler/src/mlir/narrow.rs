//! Conversions of the types that are stored as their bits, and casts of bits.

use knok_run_ir::ElementType::{self, F16, F32, I8, I32, U8, U16};
use knok_run_ir::{ElementKind, Minifloat};

use super::{Number, math, stored_element};

const F32_BIAS: i64 = 127;
const F32_FRACTION_BITS: i64 = 23;

impl Number<'_> {
    /// As the IR's `bitcast`.
    pub(super) fn reinterpreted(self, to: ElementType) -> Self {
        let bits = self.convert(stored_element(self.element));
        let number = if self.e.storage(to) == self.e.storage(bits.element) {
            Self { element: stored_element(to), ..bits }
        } else {
            bits.cast("arith.bitcast", to)
        };
        let number = number.convert(to);
        if to.is_narrow() { number.with_spare_bits_filled() } else { number }
    }

    /// A narrow number as the same value of an ordinary type.
    pub(super) fn widened(self) -> Self {
        match format(self.element) {
            Some((format, bits)) => decode(Self { element: bits, ..self }.convert(I32), format),
            None => Self { element: I8, ..self },
        }
    }

    pub(super) fn narrowed(self, to: ElementType) -> Self {
        match format(to) {
            Some((format, bits)) => {
                Self { element: to, ..encode(self.convert(F32), format).convert(bits) }
            }
            None if self.element.is_float() => {
                self.convert(self.element.accumulator()).saturated(to)
            }
            None => Self { element: to, ..self.convert(I8) }.with_spare_bits_filled(),
        }
    }

    fn with_spare_bits_filled(self) -> Self {
        let holder = self.e.computed(I8);
        let spare = (holder.bits() - self.element.value_bits()) as i64;
        let signed = self.element.kind() == ElementKind::Signed;
        let raised = Self { element: holder, ..self }.binary("arith.shli", spare);
        Self {
            value: raised.binary(if signed { "arith.shrsi" } else { "arith.shrui" }, spare).value,
            ..self
        }
    }
}

/// The layout of a float that is stored as its bits, and the integer type of those.
fn format(element: ElementType) -> Option<(Minifloat, ElementType)> {
    if element == F16 { Some((Minifloat::F16, U16)) } else { Some((Minifloat::of(element)?, U8)) }
}

/// How many more fraction bits an `f32` has, and how much greater its bias is.
fn excess(format: Minifloat) -> (i64, i64) {
    (F32_FRACTION_BITS - i64::from(format.fraction_bits), F32_BIAS - i64::from(format.bias))
}

/// The distance between subnormal numbers.
fn unit(format: Minifloat) -> f64 {
    2_f64.powi(1 - format.bias - format.fraction_bits)
}

fn decode(code: Number, format: Minifloat) -> Number {
    let (size, (shift, bias)) = (code & i64::from(!format.sign), excess(format));
    let normal = size.binary("arith.shli", shift) + (bias << F32_FRACTION_BITS);
    // The least power of two is subnormal as an `f32`, and a GPU's arithmetic may flush it to zero.
    let small = if format.sign == 0 {
        code.like(1_i64 << 22).cast("arith.bitcast", F32)
    } else {
        size.convert(F32) * unit(format)
    };
    let mut magnitude = normal
        .cast("arith.bitcast", F32)
        .unless(size.less(1_i64 << format.fraction_bits), small)
        .unless(size.greater(i64::from(format.largest)), f64::NAN);
    if let Some(infinity) = format.infinity {
        magnitude = magnitude.unless(size.equals(i64::from(infinity)), f64::INFINITY);
    }
    let value = (-magnitude).unless(code.equals(size), magnitude);
    format.nan.map_or(value, |nan| value.unless(code.equals(i64::from(nan)), f64::NAN))
}

fn encode(x: Number, format: Minifloat) -> Number {
    let (signed_bits, (shift, bias)) = (x.cast("arith.bitcast", I32), excess(format));
    let bits = signed_bits & i64::from(i32::MAX);
    let is_odd =
        if format.sign == 0 { bits.like(1) } else { bits.binary("arith.shrui", shift) & 1 };
    let rounded = (bits + is_odd + ((1_i64 << (shift - 1)) - 1)).binary("arith.shrui", shift);
    let mut size = rounded - (bias << format.fraction_bits);
    if format.sign != 0 {
        let units = math::round(x.abs() * (1.0 / unit(format))).convert(I32);
        size = size.unless(x.abs().less(2_f64.powi(1 - format.bias)), units);
    }
    let size = size.unless(size.greater(i64::from(format.largest)), i64::from(format.overflow()));
    let mut code = size.unless(signed_bits.less(0), size | i64::from(format.sign));
    if !format.has_negative_zero() {
        code = code.unless(size.equals(0), 0);
    }
    code.unless(x.is_nan(), i64::from(format.nan.unwrap_or(0)))
}
