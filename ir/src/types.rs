//! The type of a value: an element type and a shape.

use std::fmt;

use crate::{Bindings, Dim, ElementType};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 16;

/// The most elements that a tensor may have, and so the largest size of one axis.
pub const MAX_ELEMENTS: i64 = 1 << 36;

/// The largest data-dependent size. The product of two still fits an `i64`.
pub const MAX_MEASURED: i64 = i32::MAX as i64;

/// An element type and a shape, printed as `f32[batch,3,224,224]`.
#[derive(Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TensorType {
    pub element: ElementType,
    pub shape: Vec<Dim>,
}

impl TensorType {
    /// A type whose sizes are integers or [`Dim`]s.
    pub fn new(element: ElementType, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        Self { element, shape: shape.into_iter().map(Into::into).collect() }
    }

    /// A type with no axes and one element.
    pub fn scalar(element: ElementType) -> Self {
        Self { element, shape: Vec::new() }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The shape, if every size is a constant.
    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(Dim::as_usize).collect()
    }
}

#[doc(hidden)]
impl TensorType {
    pub fn count(&self) -> Dim {
        element_count(&self.shape)
    }

    /// Whether the type has no elements, whatever its symbols are.
    pub fn is_empty(&self) -> bool {
        self.shape.iter().any(|size| size.is(0))
    }

    pub fn with_element(&self, element: ElementType) -> Self {
        Self { element, shape: self.shape.clone() }
    }

    /// A complex type as floats, with a last axis for the two parts. Any other stays as it is.
    pub fn in_parts(&self) -> Self {
        match self.element.part() {
            Some(part) => Self::new(part, self.shape.iter().chain([&2.into()])),
            None => self.clone(),
        }
    }

    /// The axes whose size is one bare symbol, with its name.
    pub fn symbolic_axes(&self) -> impl Iterator<Item = (usize, &str)> {
        self.shape.iter().enumerate().filter_map(|(axis, size)| Some((axis, size.as_symbol()?)))
    }

    pub fn substitute(&self, bindings: &Bindings) -> Self {
        Self::new(self.element, self.shape.iter().map(|size| size.substitute(bindings)))
    }
}

/// The product of some sizes.
pub fn element_count(shape: &[Dim]) -> Dim {
    shape.iter().fold(Dim::from(1), |count, size| count * size)
}

/// The distance in elements between neighbours along each axis.
pub fn row_major_strides(shape: &[Dim]) -> Vec<Dim> {
    (0..shape.len()).map(|axis| element_count(&shape[axis + 1..])).collect()
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.element, crate::text::list(&self.shape))
    }
}

impl fmt::Debug for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
