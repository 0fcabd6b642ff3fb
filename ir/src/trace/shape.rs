//! Operations that move elements.

use std::ops::{Bound, RangeBounds};

use super::{Operand, Trace, Var};
use crate::expr::{self, Expr};
use crate::{BinaryOp, Dim, Result};

impl Trace {
    /// Joins tensors along an axis.
    #[track_caller]
    pub fn concat(
        &self,
        parts: impl IntoIterator<Item = impl Into<Operand>>,
        axis: isize,
    ) -> Result<Var<'_>> {
        self.expr(expr::concat(parts.into_iter().map(Into::<Operand>::into), axis))
    }

    /// Joins tensors of one shape along a new axis.
    #[track_caller]
    pub fn stack(
        &self,
        parts: impl IntoIterator<Item = impl Into<Operand>>,
        axis: isize,
    ) -> Result<Var<'_>> {
        self.expr(expr::stack(parts.into_iter().map(Into::<Operand>::into), axis))
    }
}

/// Changes of shape.
impl Var<'_> {
    /// The same elements in another shape. One size may be -1, and takes what is left.
    #[track_caller]
    pub fn reshape(self, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Result<Self> {
        self.apply(|x| x.reshape(shape))
    }

    /// Adds leading axes and repeats axes of size one, to reach `shape`.
    #[track_caller]
    pub fn broadcast(self, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Result<Self> {
        self.apply(|x| x.broadcast(shape))
    }

    /// Adds an axis of size one, which is `axis` of the result.
    #[doc(alias = "unsqueeze", alias = "expand_dims")]
    #[track_caller]
    pub fn insert_axis(self, axis: isize) -> Result<Self> {
        self.apply(|x| x.insert_axis(axis))
    }

    /// Removes an axis of size one.
    #[doc(alias = "squeeze")]
    #[track_caller]
    pub fn remove_axis(self, axis: isize) -> Result<Self> {
        self.apply(|x| x.remove_axis(axis))
    }

    /// Axis `i` of the result is axis `order[i]` of this.
    #[doc(alias = "permute")]
    #[track_caller]
    pub fn transpose(self, order: impl IntoIterator<Item = isize>) -> Result<Self> {
        self.apply(|x| x.transpose(order))
    }

    /// Swaps the last two axes.
    #[track_caller]
    pub fn t(self) -> Result<Self> {
        self.apply(Expr::t)
    }

    /// A part of one axis. As in NumPy, negative ends count from the back, and both are clamped.
    #[track_caller]
    pub fn slice(self, axis: isize, range: impl RangeBounds<isize>) -> Result<Self> {
        let size = self.size(axis)?;
        let place = |&index: &isize, offset: i32| {
            let start = if index < 0 { size.clone() } else { 0.into() };
            (start + index as i64 + offset).maximum(0).minimum(&size)
        };
        let end_of = |bound, unbounded: Dim, [included, excluded]: [i32; 2]| match bound {
            Bound::Included(index) => place(index, included),
            Bound::Excluded(index) => place(index, excluded),
            Bound::Unbounded => unbounded,
        };
        let start = end_of(range.start_bound(), 0.into(), [0, 1]);
        let end = end_of(range.end_bound(), size.clone(), [1, 0]);
        self.strided(axis, &start, (end - &start).maximum(0), 1)
    }

    /// `count` elements of one axis, from `start` on, `step` apart. The step may be negative.
    #[track_caller]
    pub fn strided(
        self,
        axis: isize,
        start: impl Into<Dim>,
        count: impl Into<Dim>,
        step: i64,
    ) -> Result<Self> {
        self.apply(|x| x.strided(axis, start, count, step))
    }

    /// Puts the scalar `value` before and after each axis.
    #[track_caller]
    pub fn pad<D: Into<Dim>>(
        self,
        padding: impl IntoIterator<Item = (D, D)>,
        value: impl Into<Operand>,
    ) -> Result<Self> {
        let padding = padding.into_iter().map(|(before, after)| (before.into(), after.into()));
        self.apply(|x| x.pad(padding.collect(), value.into()))
    }

    /// Picks positions of one axis, whose place the shape of `indices` takes. Negative ones count
    /// from the end, and one that is out of range fails the call.
    #[doc(alias = "take")]
    #[track_caller]
    pub fn gather(self, axis: isize, indices: impl Into<Operand>) -> Result<Self> {
        self.apply(|x| x.gather(indices.into(), axis))
    }

    /// Replaces the rows at `indices` of the first axis, in order. `rows` broadcasts.
    #[track_caller]
    pub fn scatter(self, indices: impl Into<Operand>, rows: impl Into<Operand>) -> Result<Self> {
        self.apply(|x| x.scatter(None, indices.into(), rows.into()))
    }

    /// [`Self::scatter`] that adds to the rows.
    #[track_caller]
    pub fn scatter_add(
        self,
        indices: impl Into<Operand>,
        rows: impl Into<Operand>,
    ) -> Result<Self> {
        self.apply(|x| x.scatter(Some(BinaryOp::Add), indices.into(), rows.into()))
    }
}
