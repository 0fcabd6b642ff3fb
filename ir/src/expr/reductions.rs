//! Reductions, scans and sorts.

use super::{Axis, Expr, iota, v};
use crate::{BinaryOp, Dim, Op, Reduction, element_count};

impl Expr {
    pub fn reduce(
        self,
        reduction: Reduction,
        axes: impl IntoIterator<Item = impl Axis>,
        keep_axes: bool,
    ) -> Self {
        let axes: Vec<isize> = axes.into_iter().map(Axis::signed).collect();
        let reduce = move |b: &mut crate::GraphBuilder, x| b.reduce(reduction, x, &axes, keep_axes);
        match reduction {
            Reduction::Sum | Reduction::Mean => self.on_parts(reduce),
            _ => self.then(reduce),
        }
    }

    pub fn sum(self, axes: impl IntoIterator<Item = impl Axis>) -> Self {
        self.reduce(Reduction::Sum, axes, false)
    }

    pub fn cumulate(self, combiner: BinaryOp, axis: impl Axis) -> Self {
        let scan = move |b: &mut crate::GraphBuilder, x| {
            b.op(Op::Cumulate { combiner, axis: b.axis(x, axis.signed())? }, &[x])
        };
        if combiner == BinaryOp::Add { self.on_parts(scan) } else { self.then(scan) }
    }

    /// The first or `last` position of the `extreme` element along `axis`, which is kept. A NaN wins.
    pub fn position_of(self, extreme: Reduction, axis: impl Axis, last: bool) -> Self {
        self.then(move |b, x| {
            let (shape, axis) = (&b.ty(x)?.shape, b.axis(x, axis.signed())?);
            let wins = v(x).equal(v(x).reduce(extreme, [axis], true)) | v(x).is_nan();
            let positions = iota(&shape[axis]).along(axis, shape.len());
            let (none, pick) = if last {
                (Dim::from(0), Reduction::Max)
            } else {
                (&shape[axis] - 1, Reduction::Min)
            };
            wins.select(positions, none).reduce(pick, [axis], true).build(b)
        })
    }

    /// The positions of the first `count` elements of the last axis, in sorted order.
    pub fn order(self, descending: bool, count: impl Into<Dim>) -> Self {
        Self::node(Op::Sort { descending, count: count.into() }, [self])
    }

    /// For each row of the last axis, its elements at that row's `positions`.
    pub fn gather_in_rows(self, positions: impl Into<Self>) -> Self {
        let positions = positions.into();
        self.then(|b, x| {
            let (rows, length) = b.ty(x)?.shape.split_at(b.axis(x, -1)?);
            let starts = (iota(element_count(rows)) * &length[0]).reshape(rows).insert_axis(-1);
            v(x).flat().gather(positions + starts, 0).build(b)
        })
    }
}
