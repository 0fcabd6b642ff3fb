//! Operators, and the other functions of single elements.

use std::ops;

use super::{Expr, Kind, Literal, complex, v};
use crate::{BinaryOp, Comparison, ElementType, Op, UnaryOp};

macro_rules! functions {
    ($($method:ident => $variant:ident),*; $($pair:ident => $op:expr),*) => {
        $(pub fn $method(self) -> Self {
            Self::elementwise(Op::Unary(UnaryOp::$variant), [self])
        })*
        $(pub fn $pair(self, other: impl Into<Self>) -> Self {
            Self::elementwise($op, [self, other.into()])
        })*
    };
}

impl Expr {
    functions! {
        abs => Abs, sign => Sign, floor => Floor, ceil => Ceil, round => Round, sqrt => Sqrt,
        exp => Exp, expm1 => Expm1, log => Log, log1p => Log1p, sin => Sin, cos => Cos,
        atan => Atan, erf => Erf, erfc => Erfc, tanh => Tanh, sigmoid => Sigmoid, gelu => Gelu,
        gelu_tanh => GeluTanh;
        pow => Op::Binary(BinaryOp::Pow),
        maximum => Op::Binary(BinaryOp::Max),
        minimum => Op::Binary(BinaryOp::Min),
        equal => Op::Compare(Comparison::Equal),
        not_equal => Op::Compare(Comparison::NotEqual),
        less => Op::Compare(Comparison::Less),
        less_or_equal => Op::Compare(Comparison::LessOrEqual),
        greater => Op::Compare(Comparison::Greater),
        greater_or_equal => Op::Compare(Comparison::GreaterOrEqual)
    }

    /// Any elementwise operation but a select, with broadcasting.
    pub fn elementwise(op: Op, operands: impl IntoIterator<Item = Self> + 'static) -> Self {
        Self::of(move |b| {
            let operands = Self::build_alike(b, operands)?;
            complex::elementwise(b, &op, &operands)?
                .map_or_else(|| b.elementwise(op, &operands), Ok)
        })
    }

    pub fn binary(op: BinaryOp, a: impl Into<Self>, b: impl Into<Self>) -> Self {
        Self::elementwise(Op::Binary(op), [a.into(), b.into()])
    }

    pub fn compare(self, comparison: Comparison, other: impl Into<Self>) -> Self {
        Self::elementwise(Op::Compare(comparison), [self, other.into()])
    }

    /// `then` where this is true, and `otherwise` elsewhere.
    pub fn select(self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        let choices = [then.into(), otherwise.into()];
        self.then(|b, flags| {
            let choices = Self::build_alike(b, choices)?;
            complex::on_parts(b, &choices, |b, parts| b.select(flags, parts[0], parts[1]))
        })
    }

    pub fn convert(self, element: ElementType) -> Self {
        match (&self.0, element.part()) {
            (_, Some(part)) => self.then(move |b, x| complex::convert(b, x, part)),
            (Kind::Literal(Literal::Number(_) | Literal::Size(_)), _) => {
                Self::of(move |b| self.build_like(b, Some(element)))
            }
            _ => self.then(move |b, x| b.convert(x, element)),
        }
    }

    pub fn bitcast(self, element: ElementType) -> Self {
        Self::node(Op::Bitcast(element), [self])
    }

    /// `round(self / scale) + zero`, saturated to the type of `zero`.
    pub fn quantize(self, scale: impl Into<Self>, zero: impl Into<Self>) -> Self {
        Self::elementwise(Op::Quantize { rounds_last: false }, [self, scale.into(), zero.into()])
    }

    /// `(self - zero) * scale`, in the type of `scale`.
    pub fn dequantize(self, scale: impl Into<Self>, zero: impl Into<Self>) -> Self {
        Self::elementwise(Op::Dequantize, [self, scale.into(), zero.into()])
    }

    /// This with an optional term added.
    pub fn plus(self, term: Option<impl Into<Self>>) -> Self {
        term.into_iter().fold(self, ops::Add::add)
    }

    pub fn squared(self) -> Self {
        self.with(|x| v(x) * x)
    }

    pub fn is_nan(self) -> Self {
        self.with(|x| v(x).not_equal(x))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $variant:ident,)*) => {$(
        impl<T: Into<Expr>> ops::$trait<T> for Expr {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                Self::binary(BinaryOp::$variant, self, other)
            }
        }
    )*};
}

operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And,
    BitOr bitor Or, BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight,
}

impl ops::Neg for Expr {
    type Output = Self;

    fn neg(self) -> Self {
        Self::elementwise(Op::Unary(UnaryOp::Neg), [self])
    }
}

impl ops::Not for Expr {
    type Output = Self;

    fn not(self) -> Self {
        Self::elementwise(Op::Unary(UnaryOp::Not), [self])
    }
}
