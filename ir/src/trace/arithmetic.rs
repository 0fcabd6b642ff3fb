//! Operators, and the other functions of single elements.

use std::ops;

use super::{Operand, Trace, Var};
use crate::expr::{Expr, v};
use crate::{ElementType, Op, Result, Tensor};

impl Trace {
    #[doc(hidden)]
    #[track_caller]
    pub fn elementwise(&self, op: Op, operands: Vec<Operand>) -> Result<Var<'_>> {
        self.expr(Expr::elementwise(op, operands.into_iter().map(v)))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident,)*) => {$(
        impl<'g, T: Into<Operand>> ops::$trait<T> for Var<'g> {
            type Output = Result<Var<'g>>;

            #[track_caller]
            fn $method(self, other: T) -> Self::Output {
                self.apply(|x| ops::$trait::$method(x, other.into()))
            }
        }
        // With one type for each kind of literal, the result's type is known before a `?`.
        operators!(@left $trait $method: Result<Var<'g>>, f64, i64, Tensor, &Tensor);
    )*};
    (@left $trait:ident $method:ident: $($left:ty),*) => {$(
        impl<'g> ops::$trait<Var<'g>> for $left {
            type Output = Result<Var<'g>>;

            #[track_caller]
            fn $method(self, other: Var<'g>) -> Self::Output {
                other.apply(|y| ops::$trait::$method(v(Operand::from(self)), y))
            }
        }
    )*};
}

operators! {
    Add add,
    Sub sub,
    Mul mul,
    Div div,
    Rem rem,
    BitAnd bitand,
    BitOr bitor,
    BitXor bitxor,
    Shl shl,
    Shr shr,
}

impl<'g> ops::Neg for Var<'g> {
    type Output = Result<Var<'g>>;

    #[track_caller]
    fn neg(self) -> Self::Output {
        self.apply(|x| -x)
    }
}

impl<'g> ops::Not for Var<'g> {
    type Output = Result<Var<'g>>;

    #[track_caller]
    fn not(self) -> Self::Output {
        self.apply(|x| !x)
    }
}

macro_rules! unary {
    ($($(#[$doc:meta])* $method:ident,)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self) -> Result<Self> {
            self.apply(Expr::$method)
        }
    )*};
}

macro_rules! binary {
    ($($(#[$doc:meta])* $method:ident,)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self, other: impl Into<Operand>) -> Result<Self> {
            self.apply(|x| x.$method(other.into()))
        }
    )*};
}

/// Functions of each element.
impl Var<'_> {
    unary! {
        /// The magnitude.
        abs,
        /// -1, 0 or 1. A NaN stays.
        sign,
        /// Rounds down.
        floor,
        /// Rounds up.
        ceil,
        /// Rounds to the nearest integer, and halves to the even one.
        round,
        /// The square root.
        sqrt,
        /// The exponential function.
        exp,
        /// `exp(x) - 1`, without losing a small `x`.
        expm1,
        /// The natural logarithm.
        log,
        /// `log(1 + x)`, without losing a small `x`.
        log1p,
        /// The sine.
        sin,
        /// The cosine.
        cos,
        /// The inverse tangent.
        atan,
        /// The hyperbolic tangent.
        tanh,
        /// The error function.
        erf,
        /// `1 - erf(x)`, without losing its tail.
        erfc,
        /// The logistic function.
        sigmoid,
        /// GELU in its exact form.
        gelu,
        /// GELU in its `tanh` approximation.
        gelu_tanh,
    }

    binary! {
        /// Raises it to the power `other`.
        pow,
        /// The smaller element, or NaN if either is.
        minimum,
        /// The larger element, or NaN if either is.
        maximum,
        /// `==`, as `bool`s.
        equal,
        /// `!=`, as `bool`s.
        not_equal,
        /// `<`, as `bool`s.
        less,
        /// `<=`, as `bool`s.
        less_or_equal,
        /// `>`, as `bool`s.
        greater,
        /// `>=`, as `bool`s.
        greater_or_equal,
    }

    /// Zero in place of what is negative.
    #[track_caller]
    pub fn relu(self) -> Result<Self> {
        self.maximum(0)
    }

    /// Limits each element to the range from `low` to `high`.
    #[track_caller]
    pub fn clamp(self, low: impl Into<Operand>, high: impl Into<Operand>) -> Result<Self> {
        self.maximum(low)?.minimum(high)
    }

    /// Which elements are NaN.
    #[track_caller]
    pub fn is_nan(self) -> Result<Self> {
        self.apply(Expr::is_nan)
    }

    /// NumPy's `where`: `then` where this is true, and `otherwise` elsewhere.
    #[doc(alias = "where")]
    #[track_caller]
    pub fn select(self, then: impl Into<Operand>, otherwise: impl Into<Operand>) -> Result<Self> {
        self.apply(|flags| flags.select(then.into(), otherwise.into()))
    }

    /// Changes the element type. Integers wrap around. Floats become integers by truncating and
    /// saturating, with NaN as zero. Real numbers become complex, but not the other way round.
    #[doc(alias = "astype", alias = "cast")]
    #[track_caller]
    pub fn convert(self, element: ElementType) -> Result<Self> {
        self.apply(|x| x.convert(element))
    }

    /// The same bits as another type of the same width.
    #[track_caller]
    pub fn bitcast(self, element: ElementType) -> Result<Self> {
        self.apply(|x| x.bitcast(element))
    }
}
