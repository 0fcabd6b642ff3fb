//! What an operation takes, and how a number gets the type of the other side.

use super::Var;
use crate::{
    Complex, Dim, ElementKind, ElementType, GraphBuilder, GraphError, MAX_ELEMENTS, Result, Tensor,
    ValueId, bf16, f16,
};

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
    Number(Tensor),
    Size(Dim),
    Failed(GraphError),
}

impl Operand {
    /// `like` is the type that a number takes.
    pub(super) fn build(self, b: &mut GraphBuilder, like: Option<ElementType>) -> Result<ValueId> {
        match (self.0, like) {
            (Kind::Value(value), _) => b.ty(value).map(|_| value),
            (Kind::Failed(error), _) => Err(error),
            (Kind::Tensor(tensor), _) | (Kind::Number(tensor), None) => Ok(b.constant(tensor)),
            (Kind::Number(number), Some(element)) => match converted(&number, element) {
                Some(tensor) => Ok(b.constant(tensor)),
                None => Err(b.error(format!("{} is no {element}", spelling(&number)))),
            },
            (Kind::Size(size), _) if let Some(size) = size.as_constant() => {
                Self::from(size).build(b, like)
            }
            (Kind::Size(size), _) => {
                let (value, element) = (b.size(&size)?, like.unwrap_or(ElementType::I64));
                if element.is_integer() && element != ElementType::I64 {
                    let (low, high) = element.integer_range();
                    let [low, high] = [low, high].map(|end| end.min(MAX_ELEMENTS.into()) as i64);
                    b.assume(&low.into(), &size, false)?;
                    b.assume(&size, &high.into(), false)?;
                }
                b.convert(value, element)
            }
        }
    }

    /// The values of operands that share an element type.
    pub(super) fn build_alike(b: &mut GraphBuilder, operands: Vec<Self>) -> Result<Vec<ValueId>> {
        let of_tensor = operands.iter().find_map(|operand| match &operand.0 {
            Kind::Value(value) => b.ty(*value).ok().map(|ty| ty.element),
            Kind::Tensor(tensor) => Some(tensor.element_type()),
            _ => None,
        });
        let numbers = operands.iter().filter_map(|operand| match &operand.0 {
            Kind::Number(number) => Some(number.element_type()),
            _ => None,
        });
        let like = of_tensor.or(numbers.min_by_key(|element| element.is_integer()));
        operands.into_iter().map(|operand| operand.build(b, like)).collect()
    }
}

/// Floats are rounded, but never to an infinity.
fn converted(number: &Tensor, element: ElementType) -> Option<Tensor> {
    use ElementKind::{Bool, Complex, Float, Signed, Unsigned};
    let mut parts = number.to_floats();
    match (number.element_type().kind(), element.kind()) {
        (Bool, Bool) => return Some(number.clone()),
        (Signed | Unsigned, Signed | Unsigned) => {
            let (value, (low, high)) = (number.to_integers()[0], element.integer_range());
            let fits = (low..=high).contains(&value);
            return Tensor::from_integers(element, &[], [value]).ok().filter(|_| fits);
        }
        (Signed | Unsigned | Float, Complex) => parts.push(0.0),
        (Signed | Unsigned | Float, Float) | (Complex, Complex) => {}
        _ => return None,
    }
    let tensor = Tensor::from_floats(element, &[], parts.clone()).ok()?;
    let mut pairs = parts.iter().zip(tensor.to_floats());
    pairs.all(|(before, after)| before.is_finite() == after.is_finite()).then_some(tensor)
}

fn spelling(number: &Tensor) -> String {
    match (number.element_type().kind(), &number.to_floats()[..]) {
        (_, [real, imaginary]) => format!("{real:?}{imaginary:+?}i"),
        (ElementKind::Float, [value]) => format!("{value:?}"),
        (ElementKind::Bool, [value]) => (*value != 0.0).to_string(),
        _ => number.to_integers()[0].to_string(),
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
        Self(Kind::Size(size))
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
                Self(Kind::Number(Tensor::scalar(number)))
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
