//! Operations that move elements without computing on them.

use crate::{Dim, ElementType, GraphBuilder, Op, Result, SliceAxis, TensorType, ValueId};

fn sizes(shape: impl IntoIterator<Item = impl Into<Dim>>) -> Vec<Dim> {
    shape.into_iter().map(Into::into).collect()
}

impl GraphBuilder {
    /// The same elements in another shape. One size may be -1, and takes what is left.
    pub fn reshape(
        &mut self,
        x: ValueId,
        shape: impl IntoIterator<Item = impl Into<Dim>>,
    ) -> Result<ValueId> {
        let ty = self.ty(x)?;
        let mut shape = sizes(shape);
        if let Some(open) = shape.iter().position(|size| size.is(-1)) {
            let others = [&shape[..open], &shape[open + 1..]].concat();
            let known = crate::element_count(&others);
            if known.is(0) || others.iter().any(|size| size.is(-1)) {
                let shape = crate::text::list(&shape);
                return Err(self.error(format!("the -1 in the shape {shape} is ambiguous")));
            }
            shape[open] =
                ty.count().exact_div(&known).unwrap_or_else(|| ty.count().floor_div(known));
        }
        if ty.shape == shape { Ok(x) } else { self.op(Op::Reshape(shape), &[x]) }
    }

    /// Adds leading axes and repeats axes of size one, to reach `shape`.
    pub fn broadcast(
        &mut self,
        x: ValueId,
        shape: impl IntoIterator<Item = impl Into<Dim>>,
    ) -> Result<ValueId> {
        let shape = sizes(shape);
        let mut own = self.ty(x)?.shape.clone();
        for (size, wanted) in own.iter_mut().rev().zip(shape.iter().rev()) {
            if size != wanted && size.is_usually_one() {
                self.assume(&std::mem::replace(size, 1.into()), &1.into(), true)?;
            }
        }
        let x = self.reshape(x, own)?;
        if self.ty(x)?.shape == shape { Ok(x) } else { self.op(Op::Broadcast(shape), &[x]) }
    }

    /// Axis `i` of the result is axis `permutation[i]` of `x`.
    pub fn transpose(&mut self, x: ValueId, permutation: &[usize]) -> Result<ValueId> {
        if permutation.iter().copied().eq(0..self.ty(x)?.rank()) {
            return Ok(x);
        }
        self.op(Op::Transpose(permutation.to_vec()), &[x])
    }

    /// Takes `size` elements of one axis, from `start` on, `step` apart. The step may be negative.
    pub fn slice(
        &mut self,
        x: ValueId,
        axis: isize,
        start: impl Into<Dim>,
        size: impl Into<Dim>,
        step: i64,
    ) -> Result<ValueId> {
        let axis = self.axis(x, axis)?;
        let mut axes: Vec<_> = self.ty(x)?.shape.iter().map(SliceAxis::whole).collect();
        let part = SliceAxis { start: start.into(), size: size.into(), step };
        if axes[axis] == part {
            return Ok(x);
        }
        axes[axis] = part;
        self.op(Op::Slice(axes), &[x])
    }

    /// Puts the scalar `value` before and after each axis.
    pub fn pad<D: Into<Dim>>(
        &mut self,
        x: ValueId,
        padding: impl IntoIterator<Item = (D, D)>,
        value: ValueId,
    ) -> Result<ValueId> {
        let padding = padding.into_iter().map(|(before, after)| (before.into(), after.into()));
        self.op(Op::Pad(padding.collect()), &[x, value])
    }

    /// Joins values along an axis.
    pub fn concat(&mut self, parts: &[ValueId], axis: isize) -> Result<ValueId> {
        let first = *parts.first().ok_or_else(|| self.error("there is nothing to join"))?;
        let axis = self.axis(first, axis)?;
        if parts.len() == 1 { Ok(first) } else { self.op(Op::Concat { axis }, parts) }
    }

    /// Picks positions of one axis. Negative indices count from the end, and one that is out of
    /// range fails the call.
    pub fn gather(&mut self, x: ValueId, indices: ValueId, axis: isize) -> Result<ValueId> {
        let axis = self.axis(x, axis)?;
        self.op(Op::Gather { axis }, &[x, indices])
    }

    /// The vector `0, 1, .., count - 1`.
    pub fn iota(&mut self, element: ElementType, count: impl Into<Dim>) -> Result<ValueId> {
        self.op(Op::Iota { ty: TensorType::new(element, [count]), axis: 0 }, &[])
    }

    /// A size, as an `i64` scalar.
    pub fn size(&mut self, size: impl Into<Dim>) -> Result<ValueId> {
        self.op(Op::Size(size.into()), &[])
    }

    /// The position of an axis of `x`. Negative ones count from the end.
    #[doc(hidden)]
    pub fn axis(&self, x: ValueId, axis: isize) -> Result<usize> {
        let ty = self.ty(x)?;
        let position =
            if axis < 0 { ty.rank().checked_add_signed(axis) } else { Some(axis as usize) };
        let position = position.filter(|&position| position < ty.rank());
        position.ok_or_else(|| self.error(format!("{ty} has no axis {axis}")))
    }

    /// Swaps the last two axes.
    #[doc(hidden)]
    pub fn transpose_matrices(&mut self, x: ValueId) -> Result<ValueId> {
        let rows = self.axis(x, -2)?;
        let permutation: Vec<usize> = (0..rows).chain([rows + 1, rows]).collect();
        self.transpose(x, &permutation)
    }
}
