//! The float types of eight bits and fewer.

use crate::ElementType;

/// How the bits of a narrow float are read.
#[derive(Clone, Copy)]
pub struct Minifloat {
    pub fraction_bits: i32,
    pub bias: i32,
    /// The bit of the sign. It is zero for the one type that holds only powers of two.
    pub sign: u16,
    /// The code of the largest finite number. Greater ones are not finite.
    pub largest: u16,
    /// The code that a NaN becomes. Where it is the sign bit alone, there is no negative zero.
    pub nan: Option<u16>,
    pub infinity: Option<u16>,
}

impl Minifloat {
    /// For devices that lack the type.
    pub const F16: Self = Self {
        fraction_bits: 10,
        bias: 15,
        sign: 0x8000,
        largest: 0x7bff,
        nan: Some(0x7e00),
        infinity: Some(0x7c00),
    };

    pub fn of(element: ElementType) -> Option<Self> {
        let (fraction_bits, bias, sign, largest, nan, infinity) = match element {
            ElementType::F4E2M1 => (1, 1, 0x08, 0x07, None, None),
            ElementType::F6E2M3 => (3, 1, 0x20, 0x1f, None, None),
            ElementType::F6E3M2 => (2, 3, 0x20, 0x1f, None, None),
            ElementType::F8E4M3Fn => (3, 7, 0x80, 0x7e, Some(0x7f), None),
            ElementType::F8E4M3Fnuz => (3, 8, 0x80, 0x7f, Some(0x80), None),
            ElementType::F8E5M2 => (2, 15, 0x80, 0x7b, Some(0x7e), Some(0x7c)),
            ElementType::F8E5M2Fnuz => (2, 16, 0x80, 0x7f, Some(0x80), None),
            ElementType::F8E8M0 => (0, 127, 0, 0xfe, Some(0xff), None),
            _ => return None,
        };
        Some(Self { fraction_bits, bias, sign, largest, nan, infinity })
    }

    /// The code of what is too large for the type.
    pub fn overflow(self) -> u16 {
        self.infinity.or(self.nan).unwrap_or(self.largest)
    }

    pub fn has_negative_zero(self) -> bool {
        self.nan != Some(self.sign)
    }

    pub fn decode(self, code: u16) -> f64 {
        let size = code & !self.sign;
        let (exponent, fraction) =
            (i32::from(size) >> self.fraction_bits, i32::from(size) % (1 << self.fraction_bits));
        let unit = |exponent: i32| 2_f64.powi(exponent - self.bias - self.fraction_bits);
        let magnitude = match () {
            () if Some(size) == self.infinity => f64::INFINITY,
            () if size > self.largest || Some(code) == self.nan => return f64::NAN,
            () if exponent == 0 && self.sign != 0 => f64::from(fraction) * unit(1),
            () => f64::from(fraction + (1 << self.fraction_bits)) * unit(exponent),
        };
        if code & self.sign == 0 { magnitude } else { -magnitude }
    }

    /// The nearest code. Halves go to the even one, or for powers of two to the greater.
    pub fn encode(self, value: f32) -> u16 {
        if value.is_nan() {
            return self.nan.unwrap_or(0);
        }
        let exponent = (value.abs().to_bits() >> 23) as i32 - 127;
        let size = if self.sign == 0 {
            f64::from(exponent + self.bias) + f64::from(value.to_bits() >> 22 & 1)
        } else {
            let exponent = exponent.max(1 - self.bias);
            let units = f64::from(value.abs()) * 2_f64.powi(self.fraction_bits - exponent);
            f64::from((exponent + self.bias - 1) << self.fraction_bits) + units.round_ties_even()
        };
        let size = if size > f64::from(self.largest) { self.overflow() } else { size as u16 };
        let signed = value.is_sign_negative() && (size != 0 || self.has_negative_zero());
        if signed { size | self.sign } else { size }
    }
}
