//! What a method of [`Var`] takes.

use super::Var;
use crate::expr::{Expr, Literal, v};
use crate::{Complex, Dim, GraphError, Result, Tensor, ValueId, bf16, f16};

/// What an operation takes: a [`Var`], the `Result` of one, a [`Tensor`], a number, or a [`Dim`].
///
/// A number or a size takes the element type of the other operands, or else keeps its own. It is an
/// error if that type cannot hold it, and for a float beside integers. No tensor is ever converted.
#[derive(Clone, Debug)]
pub struct Operand(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Value(ValueId),
    Tensor(Tensor),
    Literal(Literal),
    Failed(GraphError),
}

impl From<Operand> for Expr {
    fn from(operand: Operand) -> Self {
        match operand.0 {
            Kind::Value(value) => v(value),
            Kind::Tensor(tensor) => v(tensor),
            Kind::Literal(literal) => Self::literal(literal),
            Kind::Failed(error) => Self::of(|_| Err(error)),
        }
    }
}

impl From<Var<'_>> for Operand {
    fn from(var: Var) -> Self {
        Self(Kind::Value(var.id))
    }
}

impl From<Result<Var<'_>>> for Operand {
    fn from(result: Result<Var>) -> Self {
        result.map_or_else(|error| Self(Kind::Failed(error)), Self::from)
    }
}

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Self {
        Self(Kind::Tensor(tensor))
    }
}

impl From<Dim> for Operand {
    fn from(size: Dim) -> Self {
        Self(Kind::Literal(Literal::CheckedSize(size)))
    }
}

impl From<usize> for Operand {
    fn from(number: usize) -> Self {
        (number as u64).into()
    }
}

impl<T: Clone + Into<Operand>> From<&T> for Operand {
    fn from(operand: &T) -> Self {
        operand.clone().into()
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl From<$number> for Operand {
            fn from(number: $number) -> Self {
                Self(Kind::Literal(Literal::CheckedNumber(Tensor::scalar(number))))
            }
        }
    )*};
}
numbers!(
    bool,
    i8,
    i16,
    i32,
    i64,
    u8,
    u16,
    u32,
    u64,
    f16,
    bf16,
    f32,
    f64,
    Complex<f32>,
    Complex<f64>
);
