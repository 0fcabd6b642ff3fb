//! Elementwise operations, with NumPy's broadcasting.

use crate::{
    BinaryOp, Comparison, Dim, ElementType, GraphBuilder, Op, Result, Tensor, UnaryOp, ValueId,
};

macro_rules! unary {
    ($($(#[$doc:meta])* $method:ident => $variant:ident,)*) => {$(
        $(#[$doc])*
        pub fn $method(&mut self, x: ValueId) -> Result<ValueId> {
            self.op(Op::Unary(UnaryOp::$variant), &[x])
        }
    )*};
}

macro_rules! binary {
    ($($(#[$doc:meta])* $method:ident => $op:expr,)*) => {$(
        $(#[$doc])*
        pub fn $method(&mut self, a: ValueId, b: ValueId) -> Result<ValueId> {
            self.elementwise($op, &[a, b])
        }
    )*};
}

impl GraphBuilder {
    unary! {
        /// `-x`.
        neg => Neg,
        /// The absolute value.
        abs => Abs,
        /// -1, 0 or 1. A NaN stays.
        sign => Sign,
        /// Logical or bitwise negation.
        not => Not,
        /// Rounds down.
        floor => Floor,
        /// Rounds up.
        ceil => Ceil,
        /// Rounds to the nearest integer, and halves to the even one.
        round => Round,
        /// The square root.
        sqrt => Sqrt,
        /// `e` to the power `x`.
        exp => Exp,
        /// The natural logarithm.
        log => Log,
        /// The sine.
        sin => Sin,
        /// The cosine.
        cos => Cos,
        /// The hyperbolic tangent.
        tanh => Tanh,
        /// The error function.
        erf => Erf,
        /// `1 / (1 + exp(-x))`.
        sigmoid => Sigmoid,
        /// GELU in its exact form.
        gelu => Gelu,
        /// GELU in its `tanh` approximation.
        gelu_tanh => GeluTanh,
    }

    binary! {
        /// `a + b`. Integers wrap around.
        add => Op::Binary(BinaryOp::Add),
        /// `a - b`.
        sub => Op::Binary(BinaryOp::Sub),
        /// `a * b`.
        mul => Op::Binary(BinaryOp::Mul),
        /// `a / b`. Integers round towards zero, and a zero divisor fails the call.
        div => Op::Binary(BinaryOp::Div),
        /// The remainder of [`Self::div`], with the sign of `a`.
        rem => Op::Binary(BinaryOp::Rem),
        /// `a` to the power `b`.
        pow => Op::Binary(BinaryOp::Pow),
        /// The smaller element, or NaN if either is.
        min => Op::Binary(BinaryOp::Min),
        /// The larger element, or NaN if either is.
        max => Op::Binary(BinaryOp::Max),
        /// Logical or bitwise and.
        and => Op::Binary(BinaryOp::And),
        /// Logical or bitwise or.
        or => Op::Binary(BinaryOp::Or),
        /// Logical or bitwise exclusive or.
        xor => Op::Binary(BinaryOp::Xor),
        /// `a == b`.
        equal => Op::Compare(Comparison::Equal),
        /// `a != b`.
        not_equal => Op::Compare(Comparison::NotEqual),
        /// `a < b`.
        less => Op::Compare(Comparison::Less),
        /// `a <= b`.
        less_or_equal => Op::Compare(Comparison::LessOrEqual),
        /// `a > b`.
        greater => Op::Compare(Comparison::Greater),
        /// `a >= b`.
        greater_or_equal => Op::Compare(Comparison::GreaterOrEqual),
    }

    /// `a` where `condition` is true, and `b` elsewhere.
    pub fn select(&mut self, condition: ValueId, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.elementwise(Op::Select, &[condition, a, b])
    }

    /// `max(x, 0)`.
    pub fn relu(&mut self, x: ValueId) -> Result<ValueId> {
        let zero = self.scalar_like(x, 0.0)?;
        self.max(x, zero)
    }

    /// Changes the element type. Integers wrap around. Floats become integers by truncating and
    /// saturating, with NaN as zero.
    pub fn convert(&mut self, x: ValueId, element: ElementType) -> Result<ValueId> {
        if self.ty(x)?.element == element { Ok(x) } else { self.op(Op::Convert(element), &[x]) }
    }

    /// A scalar constant with the element type of `like`.
    pub fn scalar_like(&mut self, like: ValueId, value: f64) -> Result<ValueId> {
        let tensor = Tensor::from_floats(self.ty(like)?.element, &[], [value])?;
        Ok(self.constant(tensor))
    }

    /// Broadcasts the operands to one shape and applies `op`.
    #[doc(hidden)]
    pub fn elementwise(&mut self, op: Op, operands: &[ValueId]) -> Result<ValueId> {
        let mut shape = Vec::new();
        for &operand in operands {
            shape = self.common_shape(&shape, &self.ty(operand)?.shape)?;
        }
        let operands = operands.iter().map(|&operand| self.broadcast(operand, &shape));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        self.op(op, &operands)
    }

    /// The shape that two shapes broadcast to. Only a size that is one stretches: broadcasting to
    /// the result requires that other symbolic sizes turn out equal.
    #[doc(hidden)]
    pub fn common_shape(&self, a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
        let (mut shape, shorter) =
            if a.len() >= b.len() { (a.to_vec(), b) } else { (b.to_vec(), a) };
        let simplicity = |size: &Dim| (size.as_constant().is_some(), size.as_symbol().is_some());
        for (size, other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
            if size == other || other.is(1) || (other.is_usually_one() && !size.is(1)) {
                continue;
            }
            if !size.is(1) && size.as_constant().is_some() && other.as_constant().is_some() {
                let (a, b) = (crate::text::list(a), crate::text::list(b));
                return Err(self.error(format!("the shapes {a} and {b} do not broadcast")));
            }
            if size.is_usually_one() || simplicity(other) > simplicity(size) {
                *size = other.clone();
            }
        }
        Ok(shape)
    }
}
