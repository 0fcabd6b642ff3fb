//! Operations that move elements.

use std::ops::{Bound, RangeBounds};

use super::complex::on_parts;
use super::{Operand, Trace, Var};
use crate::{BinaryOp, Dim, GraphBuilder, Op, Result, ValueId};

impl Trace {
    /// Joins tensors along an axis.
    #[track_caller]
    pub fn concat(
        &self,
        parts: impl IntoIterator<Item = impl Into<Operand>>,
        axis: isize,
    ) -> Result<Var<'_>> {
        let parts = parts.into_iter().map(Into::into).collect();
        self.var(|b| {
            let parts = Operand::build_alike(b, parts)?;
            on_parts(b, &parts, |b, parts| b.concat(parts, axis))
        })
    }

    /// Joins tensors of one shape along a new axis.
    #[track_caller]
    pub fn stack(
        &self,
        parts: impl IntoIterator<Item = impl Into<Operand>>,
        axis: isize,
    ) -> Result<Var<'_>> {
        let parts = parts.into_iter().map(Into::into).collect();
        self.var(|b| {
            let parts = Operand::build_alike(b, parts)?;
            on_parts(b, &parts, |b, parts| {
                let parts = parts.iter().map(|&part| insert_axis(b, part, axis));
                parts.collect::<Result<Vec<_>>>().and_then(|parts| b.concat(&parts, axis))
            })
        })
    }
}

fn insert_axis(b: &mut GraphBuilder, x: ValueId, axis: isize) -> Result<ValueId> {
    let mut shape = b.ty(x)?.shape.clone();
    let longer = b.reshape(x, shape.iter().chain([&1.into()]))?;
    shape.insert(b.axis(longer, axis)?, 1.into());
    b.reshape(x, shape)
}

fn sizes(shape: impl IntoIterator<Item = impl Into<Dim>>) -> Vec<Dim> {
    shape.into_iter().map(Into::into).collect()
}

/// Changes of shape.
impl Var<'_> {
    /// The same elements in another shape. One size may be -1, and takes what is left.
    #[track_caller]
    pub fn reshape(self, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Result<Self> {
        let shape = sizes(shape);
        self.map_parts(|b, x| b.reshape(x, &shape))
    }

    /// Adds leading axes and repeats axes of size one, to reach `shape`.
    #[track_caller]
    pub fn broadcast(self, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Result<Self> {
        let shape = sizes(shape);
        self.map_parts(|b, x| b.broadcast(x, &shape))
    }

    /// Adds an axis of size one, which is `axis` of the result.
    #[doc(alias = "unsqueeze", alias = "expand_dims")]
    #[track_caller]
    pub fn insert_axis(self, axis: isize) -> Result<Self> {
        self.map_parts(|b, x| insert_axis(b, x, axis))
    }

    /// Removes an axis of size one.
    #[doc(alias = "squeeze")]
    #[track_caller]
    pub fn remove_axis(self, axis: isize) -> Result<Self> {
        self.map_parts(|b, x| {
            let mut shape = b.ty(x)?.shape.clone();
            let size = shape.remove(b.axis(x, axis)?);
            b.assume(&size, &1.into(), true)?;
            b.reshape(x, shape)
        })
    }

    /// Axis `i` of the result is axis `order[i]` of this.
    #[doc(alias = "permute")]
    #[track_caller]
    pub fn transpose(self, order: impl IntoIterator<Item = isize>) -> Result<Self> {
        let order = Vec::from_iter(order);
        self.map_parts(|b, x| {
            let order = order.iter().map(|&axis| b.axis(x, axis)).collect::<Result<Vec<_>>>()?;
            b.transpose(x, &order)
        })
    }

    /// Swaps the last two axes.
    #[track_caller]
    pub fn t(self) -> Result<Self> {
        self.map_parts(GraphBuilder::transpose_matrices)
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
        let (start, count) = (start.into(), count.into());
        self.map_parts(|b, x| b.slice(x, axis, &start, &count, step))
    }

    /// Puts the scalar `value` before and after each axis.
    #[track_caller]
    pub fn pad<D: Into<Dim>>(
        self,
        padding: impl IntoIterator<Item = (D, D)>,
        value: impl Into<Operand>,
    ) -> Result<Self> {
        let padding: Vec<(Dim, Dim)> =
            padding.into_iter().map(|(before, after)| (before.into(), after.into())).collect();
        let operands = vec![self.into(), value.into()];
        self.trace.var(|b| {
            let operands = Operand::build_alike(b, operands)?;
            on_parts(b, &operands, |b, x| b.pad(x[0], padding.clone(), x[1]))
        })
    }

    /// Picks positions of one axis, whose place the shape of `indices` takes. Negative ones count
    /// from the end, and one that is out of range fails the call.
    #[doc(alias = "take")]
    #[track_caller]
    pub fn gather(self, axis: isize, indices: impl Into<Operand>) -> Result<Self> {
        let indices = self.trace.constant(indices)?;
        self.map_parts(|b, x| b.gather(x, indices.id, axis))
    }

    /// Replaces the rows at `indices` of the first axis, in order. `rows` broadcasts.
    #[track_caller]
    pub fn scatter(self, indices: impl Into<Operand>, rows: impl Into<Operand>) -> Result<Self> {
        self.scatter_with(None, indices.into(), rows.into())
    }

    /// [`Self::scatter`] that adds to the rows.
    #[track_caller]
    pub fn scatter_add(
        self,
        indices: impl Into<Operand>,
        rows: impl Into<Operand>,
    ) -> Result<Self> {
        self.scatter_with(Some(BinaryOp::Add), indices.into(), rows.into())
    }

    #[track_caller]
    fn scatter_with(
        self,
        combiner: Option<BinaryOp>,
        indices: Operand,
        rows: Operand,
    ) -> Result<Self> {
        self.trace.var(|b| {
            let indices = indices.build(b, None)?;
            let operands = Operand::build_alike(b, vec![self.into(), rows])?;
            on_parts(b, &operands, |b, x| {
                let replaced = b.gather(x[0], indices, 0)?;
                let rows = b.broadcast(x[1], b.ty(replaced)?.shape.clone())?;
                b.op(Op::Scatter(combiner), &[x[0], indices, rows])
            })
        })
    }
}
