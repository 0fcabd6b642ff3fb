//! Operations that move elements.

use super::complex::on_parts;
use super::{Axis, Expr, iota, v};
use crate::{BinaryOp, Dim, Op, Result};

fn sizes(shape: impl IntoIterator<Item = impl Into<Dim>>) -> Vec<Dim> {
    shape.into_iter().map(Into::into).collect()
}

pub fn concat(parts: impl IntoIterator<Item = impl Into<Expr>>, axis: impl Axis) -> Expr {
    let parts: Vec<Expr> = parts.into_iter().map(v).collect();
    Expr::of(move |b| {
        let parts = Expr::build_alike(b, parts)?;
        on_parts(b, &parts, |b, parts| b.concat(parts, axis.signed()))
    })
}

/// Joins parts along a new axis.
pub fn stack(parts: impl IntoIterator<Item = impl Into<Expr>>, axis: impl Axis) -> Expr {
    let parts: Vec<Expr> = parts.into_iter().map(v).collect();
    Expr::of(move |b| {
        let parts = Expr::build_alike(b, parts)?;
        concat(parts.into_iter().map(|part| v(part).insert_axis(axis)), axis).build(b)
    })
}

/// The sizes as a vector.
pub fn vector(sizes: &[Dim]) -> Expr {
    if sizes.is_empty() { iota(0) } else { stack(sizes, 0) }
}

impl Expr {
    pub fn reshape(self, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        let shape = sizes(shape);
        self.on_parts(move |b, x| b.reshape(x, &shape))
    }

    pub fn scalar(self) -> Self {
        self.reshape([0; 0])
    }

    pub fn flat(self) -> Self {
        self.on_parts(|b, x| b.reshape(x, [b.ty(x)?.count()]))
    }

    /// Shapes a vector so that it broadcasts along `axis` of `rank` axes.
    pub fn along(self, axis: usize, rank: usize) -> Self {
        (axis + 1..rank).fold(self, |x, _| x.insert_axis(-1))
    }

    /// Adds an axis of size one, which is `axis` of the result.
    pub fn insert_axis(self, axis: impl Axis) -> Self {
        self.on_parts(move |b, x| {
            let mut shape = b.ty(x)?.shape.clone();
            let (axis, rank) = (axis.signed(), shape.len() as isize + 1);
            if !(-rank..rank).contains(&axis) {
                return Err(b.error(format!("there is no axis {axis} among {rank}")));
            }
            shape.insert(axis.rem_euclid(rank) as usize, 1.into());
            b.reshape(x, shape)
        })
    }

    /// Removes an axis of size one.
    pub fn remove_axis(self, axis: impl Axis) -> Self {
        self.on_parts(move |b, x| {
            let mut shape = b.ty(x)?.shape.clone();
            let size = shape.remove(b.axis(x, axis.signed())?);
            b.assume(&size, &1.into(), true)?;
            b.reshape(x, shape)
        })
    }

    pub fn broadcast(self, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        let shape = sizes(shape);
        self.on_parts(move |b, x| b.broadcast(x, &shape))
    }

    pub fn transpose(self, order: impl IntoIterator<Item = impl Axis>) -> Self {
        let order: Vec<isize> = order.into_iter().map(Axis::signed).collect();
        self.on_parts(move |b, x| {
            let order = order.iter().map(|&axis| b.axis(x, axis)).collect::<Result<Vec<_>>>()?;
            b.transpose(x, &order)
        })
    }

    /// Swaps the last two axes.
    pub fn t(self) -> Self {
        self.on_parts(|b, x| b.transpose_matrices(x))
    }

    pub fn move_axis(self, from: impl Axis, to: impl Axis) -> Self {
        self.on_parts(move |b, x| {
            let mut order: Vec<usize> = (0..b.ty(x)?.rank()).collect();
            let (from, to) = (b.axis(x, from.signed())?, b.axis(x, to.signed())?);
            order.remove(from);
            order.insert(to, from);
            b.transpose(x, &order)
        })
    }

    pub fn slice(self, axis: impl Axis, start: impl Into<Dim>, size: impl Into<Dim>) -> Self {
        self.strided(axis, start, size, 1)
    }

    pub fn strided(
        self,
        axis: impl Axis,
        start: impl Into<Dim>,
        size: impl Into<Dim>,
        step: i64,
    ) -> Self {
        let (start, size) = (start.into(), size.into());
        self.on_parts(move |b, x| b.slice(x, axis.signed(), &start, &size, step))
    }

    /// One position of `axis`, without that axis.
    pub fn pick(self, axis: impl Axis, position: impl Into<Dim>) -> Self {
        self.slice(axis, position, 1).remove_axis(axis)
    }

    pub fn reversed(self, axis: impl Axis) -> Self {
        self.on_parts(move |b, x| {
            let size = b.ty(x)?.shape[b.axis(x, axis.signed())?].clone();
            b.slice(x, axis.signed(), &size - 1, size, -1)
        })
    }

    /// Puts the scalar `value` before and after each axis.
    pub fn pad(self, padding: Vec<(Dim, Dim)>, value: impl Into<Self>) -> Self {
        let operands = [self, value.into()];
        Self::of(move |b| {
            let operands = Self::build_alike(b, operands)?;
            on_parts(b, &operands, |b, x| b.pad(x[0], padding.clone(), x[1]))
        })
    }

    /// [`Self::pad`] of one axis. `value` is converted, and a negative amount removes elements.
    pub fn padded(
        self,
        axis: impl Axis,
        before: impl Into<Dim>,
        after: impl Into<Dim>,
        value: impl Into<Self>,
    ) -> Self {
        let (before, after, value) = (before.into(), after.into(), value.into());
        self.then(move |b, x| {
            let (ty, axis) = (b.ty(x)?.clone(), b.axis(x, axis.signed())?);
            let mut padding = vec![(Dim::from(0), Dim::from(0)); ty.rank()];
            padding[axis] = (before.maximum(0), after.maximum(0));
            let size = &ty.shape[axis] + &before + after;
            v(x).pad(padding, value.convert(ty.element))
                .slice(axis, (-before).maximum(0), size)
                .build(b)
        })
    }

    pub fn gather(self, indices: impl Into<Self>, axis: impl Axis) -> Self {
        let indices = indices.into();
        self.then(move |b, x| {
            let indices = indices.build(b)?;
            on_parts(b, &[x], |b, x| b.gather(x[0], indices, axis.signed()))
        })
    }

    /// Writes or combines `updates` into the rows at `indices`, in order. `updates` broadcasts.
    pub fn scatter(
        self,
        combiner: Option<BinaryOp>,
        indices: impl Into<Self>,
        updates: impl Into<Self>,
    ) -> Self {
        let (indices, updates) = (indices.into(), updates.into());
        self.then(move |b, x| {
            let (indices, operands) = (indices.build(b)?, Self::build_alike(b, [v(x), updates])?);
            on_parts(b, &operands, |b, x| {
                let row = b.ty(x[0])?.shape.get(1..).unwrap_or_default();
                let updates = b.broadcast(x[1], [&b.ty(indices)?.shape, row].concat())?;
                b.op(Op::Scatter(combiner), &[x[0], indices, updates])
            })
        })
    }
}
