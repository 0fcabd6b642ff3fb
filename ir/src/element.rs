//! Element types, and the Rust types that hold them.

use std::fmt;

use half::{bf16, f16};
use num_complex::Complex;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ElementType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
    /// This and the following types are narrow: they can be stored, moved and converted, but take
    /// no part in arithmetic. Each element takes a byte.
    I2,
    I4,
    U2,
    U4,
    F4E2M1,
    F6E2M3,
    F6E3M2,
    F8E4M3Fn,
    F8E4M3Fnuz,
    F8E5M2,
    F8E5M2Fnuz,
    F8E8M0,
    /// A complex number of two `f32`. Graphs take and give these, and compute on their parts.
    C64,
    /// A complex number of two `f64`.
    C128,
}

/// How the bits of an element are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementKind {
    Bool,
    Signed,
    Unsigned,
    Float,
    Complex,
}

impl ElementType {
    /// The width of one stored element. A `bool` and a narrow type take a byte.
    pub fn bits(self) -> usize {
        self.value_bits().max(8)
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        self.kind() == ElementKind::Float
    }

    /// Whether this is a signed or unsigned integer type.
    pub fn is_integer(self) -> bool {
        matches!(self.kind(), ElementKind::Signed | ElementKind::Unsigned)
    }

    fn row(self) -> (&'static str, ElementKind, usize) {
        use ElementKind::{Bool, Float, Signed, Unsigned};
        match self {
            Self::Bool => ("bool", Bool, 8),
            Self::I8 => ("i8", Signed, 8),
            Self::I16 => ("i16", Signed, 16),
            Self::I32 => ("i32", Signed, 32),
            Self::I64 => ("i64", Signed, 64),
            Self::U8 => ("u8", Unsigned, 8),
            Self::U16 => ("u16", Unsigned, 16),
            Self::U32 => ("u32", Unsigned, 32),
            Self::U64 => ("u64", Unsigned, 64),
            Self::F16 => ("f16", Float, 16),
            Self::Bf16 => ("bf16", Float, 16),
            Self::F32 => ("f32", Float, 32),
            Self::F64 => ("f64", Float, 64),
            Self::I2 => ("i2", Signed, 2),
            Self::I4 => ("i4", Signed, 4),
            Self::U2 => ("u2", Unsigned, 2),
            Self::U4 => ("u4", Unsigned, 4),
            Self::F4E2M1 => ("f4e2m1", Float, 4),
            Self::F6E2M3 => ("f6e2m3", Float, 6),
            Self::F6E3M2 => ("f6e3m2", Float, 6),
            Self::F8E4M3Fn => ("f8e4m3fn", Float, 8),
            Self::F8E4M3Fnuz => ("f8e4m3fnuz", Float, 8),
            Self::F8E5M2 => ("f8e5m2", Float, 8),
            Self::F8E5M2Fnuz => ("f8e5m2fnuz", Float, 8),
            Self::F8E8M0 => ("f8e8m0", Float, 8),
            Self::C64 => ("c64", ElementKind::Complex, 64),
            Self::C128 => ("c128", ElementKind::Complex, 128),
        }
    }
}

#[doc(hidden)]
impl ElementType {
    /// The types that take part in arithmetic.
    pub const ORDINARY: &[Self] = {
        use ElementType::*;
        &[Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, Bf16, F32, F64]
    };

    pub const NARROW: &[Self] = {
        use ElementType::*;
        &[I2, I4, U2, U4, F4E2M1, F6E2M3, F6E3M2, F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F8E8M0]
    };

    pub const COMPLEX: &[Self] = &[Self::C64, Self::C128];

    /// The type of the real and the imaginary part of a complex type.
    pub fn part(self) -> Option<Self> {
        match self {
            Self::C64 => Some(Self::F32),
            Self::C128 => Some(Self::F64),
            _ => None,
        }
    }

    /// The complex type whose parts have this type.
    pub fn complex(self) -> Option<Self> {
        Self::COMPLEX.iter().copied().find(|complex| complex.part() == Some(self))
    }

    /// Whether it is a low-precision type that has no arithmetic: a float of up to 8 bits, or an integer
    /// of up to 4.
    pub fn is_narrow(self) -> bool {
        Self::NARROW.contains(&self)
    }

    /// The bits that make up a value. Signed integers fill the rest of their byte with their sign.
    pub fn value_bits(self) -> usize {
        self.row().2
    }

    pub fn kind(self) -> ElementKind {
        self.row().1
    }

    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn bytes(self) -> usize {
        self.bits() / 8
    }

    /// The accumulator type for sums of this type.
    pub fn accumulator(self) -> Self {
        if self.is_float() && self.bits() < 32 { Self::F32 } else { self }
    }

    /// The least and greatest value of an integer or `bool` type.
    pub fn integer_range(self) -> (i128, i128) {
        let bits = self.value_bits();
        match self.kind() {
            ElementKind::Bool => (0, 1),
            ElementKind::Unsigned => (0, (1 << bits) - 1),
            _ => (-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern + Send + Sync {}
}

/// A Rust type that a tensor can hold.
pub trait Element: sealed::Sealed {
    /// The matching element type.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($rust:ty => $variant:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const TYPE: ElementType = ElementType::$variant;
        }
    )*};
}
elements!(bool => Bool, i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16);
elements!(u32 => U32, u64 => U64, f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64);
elements!(Complex<f32> => C64, Complex<f64> => C128);
