//! What a value of the module stands for in the graph.

use knok_run_ir::expr::Expr;
use knok_run_ir::{GraphBuilder, Result, ValueId};

/// A tensor. A complex one is two of floats, and a quantised one is the numbers that it stands for.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Array {
    pub real: ValueId,
    pub imaginary: Option<ValueId>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Item {
    Array(Array),
    Tuple(Vec<Item>),
    Token,
}

impl Array {
    pub fn parts(self) -> impl Iterator<Item = ValueId> {
        [self.real].into_iter().chain(self.imaginary)
    }

    /// Does the same to each part.
    pub fn map(self, b: &mut GraphBuilder, mut step: impl FnMut(ValueId) -> Expr) -> Result<Self> {
        let real = step(self.real).build(b)?;
        Ok(Self { real, imaginary: self.imaginary.map(|part| step(part).build(b)).transpose()? })
    }

    /// Joins the real parts of `arrays`, and then any imaginary ones.
    pub fn zip(
        b: &mut GraphBuilder,
        arrays: &[Self],
        mut join: impl FnMut(&[ValueId]) -> Expr,
    ) -> Result<Self> {
        let real: Vec<_> = arrays.iter().map(|array| array.real).collect();
        let imaginary: Vec<_> = arrays.iter().filter_map(|array| array.imaginary).collect();
        if ![0, real.len()].contains(&imaginary.len()) {
            return Err(b.error("only some of the operands are complex"));
        }
        let real = join(&real).build(b)?;
        let imaginary = (!imaginary.is_empty()).then(|| join(&imaginary).build(b)).transpose()?;
        Ok(Self { real, imaginary })
    }

    pub fn flatten(arrays: &[Self]) -> Vec<ValueId> {
        arrays.iter().flat_map(|array| array.parts()).collect()
    }

    /// The inverse of [`Self::flatten`], for arrays that are complex where `like` are.
    pub fn regroup(like: &[Self], values: &[ValueId]) -> Vec<Self> {
        let mut values = values.iter().copied();
        let next = |like: &Self| {
            Some(Self {
                real: values.next()?,
                imaginary: like.imaginary.and_then(|_| values.next()),
            })
        };
        like.iter().map_while(next).collect()
    }
}

impl From<ValueId> for Array {
    fn from(real: ValueId) -> Self {
        Self { real, imaginary: None }
    }
}

impl Item {
    pub fn flatten(items: &[Self]) -> Vec<Array> {
        let arrays = |item: &Self| match item {
            Self::Array(array) => vec![*array],
            Self::Tuple(items) => Self::flatten(items),
            Self::Token => Vec::new(),
        };
        items.iter().flat_map(arrays).collect()
    }

    /// Items like `like`, of as many `arrays` as those have.
    pub fn regroup(like: &[Self], arrays: &mut impl Iterator<Item = Array>) -> Vec<Self> {
        let next = |like: &Self| match like {
            Self::Array(own) => Self::Array(arrays.next().unwrap_or(*own)),
            Self::Tuple(items) => Self::Tuple(Self::regroup(items, arrays)),
            Self::Token => Self::Token,
        };
        like.iter().map(next).collect()
    }
}
