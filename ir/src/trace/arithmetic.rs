//! Operators, and the other functions of single elements.

use std::ops;

use super::{Operand, Trace, Var, complex};
use crate::{
    BinaryOp, Comparison, ElementType, GraphBuilder, Op, Result, Tensor, UnaryOp, ValueId,
};

impl Trace {
    #[doc(hidden)]
    #[track_caller]
    pub fn elementwise(&self, op: Op, operands: Vec<Operand>) -> Result<Var<'_>> {
        self.var(|b| {
            let operands = Operand::build_alike(b, operands)?;
            apply(b, op, &operands)
        })
    }
}

fn apply(b: &mut GraphBuilder, op: Op, operands: &[ValueId]) -> Result<ValueId> {
    match complex::elementwise(b, &op, operands)? {
        Some(value) => Ok(value),
        None => b.elementwise(op, operands),
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $variant:ident,)*) => {$(
        impl<'g, T: Into<Operand>> ops::$trait<T> for Var<'g> {
            type Output = Result<Var<'g>>;

            #[track_caller]
            fn $method(self, other: T) -> Self::Output {
                let operands = vec![self.into(), other.into()];
                self.trace.elementwise(Op::Binary(BinaryOp::$variant), operands)
            }
        }
        // With one type for each kind of literal, the result's type is known before a `?`.
        operators!(@left $trait $method $variant: Result<Var<'g>>, f64, i64, Tensor, &Tensor);
    )*};
    (@left $trait:ident $method:ident $variant:ident: $($left:ty),*) => {$(
        impl<'g> ops::$trait<Var<'g>> for $left {
            type Output = Result<Var<'g>>;

            #[track_caller]
            fn $method(self, other: Var<'g>) -> Self::Output {
                let operands = vec![self.into(), other.into()];
                other.trace.elementwise(Op::Binary(BinaryOp::$variant), operands)
            }
        }
    )*};
}

operators! {
    Add add Add,
    Sub sub Sub,
    Mul mul Mul,
    Div div Div,
    Rem rem Rem,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
    Shl shl ShiftLeft,
    Shr shr ShiftRight,
}

impl<'g> ops::Neg for Var<'g> {
    type Output = Result<Var<'g>>;

    #[track_caller]
    fn neg(self) -> Self::Output {
        self.map_parts(GraphBuilder::neg)
    }
}

impl<'g> ops::Not for Var<'g> {
    type Output = Result<Var<'g>>;

    #[track_caller]
    fn not(self) -> Self::Output {
        self.map(GraphBuilder::not)
    }
}

macro_rules! unary {
    ($($(#[$doc:meta])* $method:ident => $variant:ident,)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self) -> Result<Self> {
            self.trace.elementwise(Op::Unary(UnaryOp::$variant), vec![self.into()])
        }
    )*};
}

macro_rules! binary {
    ($($(#[$doc:meta])* $method:ident => $op:expr,)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self, other: impl Into<Operand>) -> Result<Self> {
            self.trace.elementwise($op, vec![self.into(), other.into()])
        }
    )*};
}

/// Functions of each element.
impl Var<'_> {
    unary! {
        /// The magnitude.
        abs => Abs,
        /// -1, 0 or 1. A NaN stays.
        sign => Sign,
        /// Rounds down.
        floor => Floor,
        /// Rounds up.
        ceil => Ceil,
        /// Rounds to the nearest integer, and halves to the even one.
        round => Round,
        /// The square root.
        sqrt => Sqrt,
        /// The exponential function.
        exp => Exp,
        /// `exp(x) - 1`, without losing a small `x`.
        expm1 => Expm1,
        /// The natural logarithm.
        log => Log,
        /// `log(1 + x)`, without losing a small `x`.
        log1p => Log1p,
        /// The sine.
        sin => Sin,
        /// The cosine.
        cos => Cos,
        /// The inverse tangent.
        atan => Atan,
        /// The hyperbolic tangent.
        tanh => Tanh,
        /// The error function.
        erf => Erf,
        /// `1 - erf(x)`, without losing its tail.
        erfc => Erfc,
        /// The logistic function.
        sigmoid => Sigmoid,
        /// GELU in its exact form.
        gelu => Gelu,
        /// GELU in its `tanh` approximation.
        gelu_tanh => GeluTanh,
    }

    binary! {
        /// Raises it to the power `other`.
        pow => Op::Binary(BinaryOp::Pow),
        /// The smaller element, or NaN if either is.
        minimum => Op::Binary(BinaryOp::Min),
        /// The larger element, or NaN if either is.
        maximum => Op::Binary(BinaryOp::Max),
        /// `==`, as `bool`s.
        equal => Op::Compare(Comparison::Equal),
        /// `!=`, as `bool`s.
        not_equal => Op::Compare(Comparison::NotEqual),
        /// `<`, as `bool`s.
        less => Op::Compare(Comparison::Less),
        /// `<=`, as `bool`s.
        less_or_equal => Op::Compare(Comparison::LessOrEqual),
        /// `>`, as `bool`s.
        greater => Op::Compare(Comparison::Greater),
        /// `>=`, as `bool`s.
        greater_or_equal => Op::Compare(Comparison::GreaterOrEqual),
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
        self.not_equal(self)
    }

    /// NumPy's `where`: `then` where this is true, and `otherwise` elsewhere.
    #[doc(alias = "where")]
    #[track_caller]
    pub fn select(self, then: impl Into<Operand>, otherwise: impl Into<Operand>) -> Result<Self> {
        self.map(|b, flags| {
            let choices = Operand::build_alike(b, vec![then.into(), otherwise.into()])?;
            apply(b, Op::Select, &[flags, choices[0], choices[1]])
        })
    }

    /// Changes the element type. Integers wrap around. Floats become integers by truncating and
    /// saturating, with NaN as zero. Real numbers become complex, but not the other way round.
    #[doc(alias = "astype", alias = "cast")]
    #[track_caller]
    pub fn convert(self, element: ElementType) -> Result<Self> {
        self.map(|b, x| match element.part() {
            Some(part) => complex::convert(b, x, part),
            None => b.convert(x, element),
        })
    }

    /// The same bits as another type of the same width.
    #[track_caller]
    pub fn bitcast(self, element: ElementType) -> Result<Self> {
        self.map(|b, x| b.op(Op::Bitcast(element), &[x]))
    }
}
