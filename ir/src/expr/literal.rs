//! Numbers and sizes, which take the element type of the tensors beside them.

use crate::{Dim, ElementKind, ElementType, GraphBuilder, MAX_ELEMENTS, Result, Tensor, ValueId};

#[derive(Clone, Debug)]
pub(crate) enum Literal {
    /// It saturates, as an operator's definition may need: an infinity is the greatest integer.
    Number(f64),
    Size(Dim),
    /// A user's number, in its Rust type. It is an error if the other type cannot hold it.
    CheckedNumber(Tensor),
    /// A user's size. Each call checks that the other type holds it.
    CheckedSize(Dim),
}

impl Literal {
    pub(super) fn own_type(&self) -> Option<ElementType> {
        if let Self::CheckedNumber(number) = self { Some(number.element_type()) } else { None }
    }

    pub(super) fn build(self, b: &mut GraphBuilder, like: Option<ElementType>) -> Result<ValueId> {
        let for_a_size = like.unwrap_or(ElementType::I64);
        let tensor = match self {
            Self::Number(number) => {
                Tensor::from_floats(like.unwrap_or(ElementType::F32), &[], [number])?
            }
            Self::Size(size) => match size.as_constant() {
                Some(size) => Tensor::from_integers(for_a_size, &[], [size.into()])?,
                None => return b.size(size).and_then(|size| b.convert(size, for_a_size)),
            },
            Self::CheckedNumber(number) => match like {
                Some(element) => converted(&number, element)
                    .ok_or_else(|| b.error(format!("{} is no {element}", spelling(&number))))?,
                None => number,
            },
            Self::CheckedSize(size) if let Some(size) = size.as_constant() => {
                return Self::CheckedNumber(Tensor::scalar(size)).build(b, like);
            }
            Self::CheckedSize(size) => {
                if for_a_size.is_integer() && for_a_size != ElementType::I64 {
                    let (low, high) = for_a_size.integer_range();
                    let [low, high] = [low, high].map(|end| end.min(MAX_ELEMENTS.into()) as i64);
                    b.assume(&low.into(), &size, false)?;
                    b.assume(&size, &high.into(), false)?;
                }
                return Self::Size(size).build(b, like);
            }
        };
        Ok(b.constant(tensor))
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
