//! Reductions, with a combiner of the IR or with a closure.

use std::ops::RangeFull;

use super::{Operand, Trace, Var, Vars, ids};
use crate::ElementType::Bool;
use crate::expr::{tree, v};
use crate::text::list;
use crate::{
    BinaryOp, Dim, GraphBuilder, GraphError, Op, Reduction, Result, TensorType, ValueId,
    element_count,
};

/// The axes of a reduction: one, an array of them, or `..` for all.
#[derive(Clone, Debug)]
pub struct Axes {
    chosen: Option<Vec<isize>>,
    keep: bool,
}

impl Axes {
    /// These axes, which stay in the result with size one.
    #[doc(alias = "keepdims")]
    pub fn keep(axes: impl Into<Self>) -> Self {
        Self { keep: true, ..axes.into() }
    }

    /// Ascending.
    fn of(&self, b: &GraphBuilder, x: ValueId) -> Result<Vec<isize>> {
        let all = Vec::from_iter(0..b.ty(x)?.rank() as isize);
        let chosen = self.chosen.as_ref().unwrap_or(&all);
        let mut axes =
            chosen.iter().map(|&axis| Ok(all[b.axis(x, axis)?])).collect::<Result<Vec<_>>>()?;
        axes.sort_unstable();
        if !axes.is_sorted_by(|a, b| a < b) {
            return Err(b.error(format!("the axes {} repeat", list(chosen))));
        }
        Ok(axes)
    }
}

impl From<Vec<isize>> for Axes {
    fn from(axes: Vec<isize>) -> Self {
        Self { chosen: Some(axes), keep: false }
    }
}

impl<const N: usize> From<[isize; N]> for Axes {
    fn from(axes: [isize; N]) -> Self {
        axes.to_vec().into()
    }
}

impl From<isize> for Axes {
    fn from(axis: isize) -> Self {
        [axis].into()
    }
}

impl From<RangeFull> for Axes {
    fn from(_: RangeFull) -> Self {
        Self { chosen: None, keep: false }
    }
}

macro_rules! reductions {
    ($($(#[$doc:meta])* $method:ident => $variant:ident,)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self, axes: impl Into<Axes>) -> Result<Self> {
            let axes = axes.into();
            self.map(|b, x| v(x).reduce(Reduction::$variant, axes.of(b, x)?, axes.keep).build(b))
        }
    )*};
}

/// Reductions.
impl<'g> Var<'g> {
    reductions! {
        /// The sum.
        sum => Sum,
        /// The mean of floats.
        mean => Mean,
        /// The product.
        product => Product,
        /// The least element, or NaN if there is one.
        min => Min,
        /// The greatest element, or NaN if there is one.
        max => Max,
    }

    /// Whether any element is true, or not zero.
    #[track_caller]
    pub fn any(self, axes: impl Into<Axes>) -> Result<Self> {
        self.convert(Bool)?.max(axes)
    }

    /// Whether every element is true, or not zero.
    #[track_caller]
    pub fn all(self, axes: impl Into<Axes>) -> Result<Self> {
        self.convert(Bool)?.min(axes)
    }

    /// The `i64` position of the first greatest element, or of the first NaN.
    #[track_caller]
    pub fn argmax(self, axis: isize) -> Result<Self> {
        self.first_position_of(Reduction::Max, axis)
    }

    /// The `i64` position of the first least element, or of the first NaN.
    #[track_caller]
    pub fn argmin(self, axis: isize) -> Result<Self> {
        self.first_position_of(Reduction::Min, axis)
    }

    /// Each element plus all before it.
    #[track_caller]
    pub fn cumsum(self, axis: isize) -> Result<Self> {
        self.apply(|x| x.cumulate(BinaryOp::Add, axis))
    }

    /// The `count` greatest elements of the last axis in falling order, and their `i64` positions.
    /// Equal ones keep their order, and NaN is the greatest.
    #[track_caller]
    pub fn top_k(self, count: impl Into<Dim>) -> Result<[Self; 2]> {
        let positions = self.apply(|x| x.order(true, count))?;
        Ok([self.apply(|x| x.gather_in_rows(positions.id))?, positions])
    }

    /// [`Trace::reduce`] for one tensor.
    ///
    /// ```
    /// use knok_run::{GraphBuilder, Tensor};
    ///
    /// let graph = GraphBuilder::trace(|g| {
    ///     let x = g.input("x", "u8[n]".parse()?)?;
    ///     g.output("parity", x.reduce(0, 0, |a, b| a ^ b))
    /// })?;
    ///
    /// let outputs = graph.evaluate(&[Tensor::new([3], [1_u8, 3, 8])?])?;
    /// assert_eq!(outputs[0].as_slice::<u8>()?, [10]);
    /// # Ok::<(), knok_run::Error>(())
    /// ```
    #[track_caller]
    pub fn reduce(
        self,
        axes: impl Into<Axes>,
        start: impl Into<Operand>,
        combine: impl Fn(Self, Self) -> Result<Self>,
    ) -> Result<Self> {
        self.trace.reduce(self, axes, self.trace.scalar(self.ty().element, start)?, combine)
    }

    #[track_caller]
    fn first_position_of(self, extreme: Reduction, axis: isize) -> Result<Self> {
        let size = self.size(axis)?;
        self.map(|b, x| {
            b.assume(&1.into(), &size, false)?;
            v(x).position_of(extreme, axis, false).remove_axis(axis).build(b)
        })
    }
}

type Combine<'a, 'g> = &'a dyn Fn(Vec<Var<'g>>, Vec<Var<'g>>) -> Result<Vec<Var<'g>>>;

impl Trace {
    /// Reduces tensors of one shape together. The scalars `start` come before their elements.
    ///
    /// `combine` makes one element of two neighbours, and must be associative. It is traced a few
    /// times, on whole tensors of such pairs, so it may only use functions of single elements.
    #[track_caller]
    pub fn reduce<'g, V: Vars<'g>>(
        &'g self,
        values: V,
        axes: impl Into<Axes>,
        start: V,
        combine: impl Fn(V, V) -> Result<V>,
    ) -> Result<V> {
        let (values, starts, axes) = (values.into_vars(), start.into_vars(), axes.into());
        let types = |vars: &[Var]| Vec::from_iter(vars.iter().map(|var| var.ty()));
        let (given, found) = (types(&values), types(&starts));
        let scalars = Vec::from_iter(given.iter().map(|ty| TensorType::scalar(ty.element)));
        if given.is_empty() || given.iter().any(|ty| ty.shape != given[0].shape) || found != scalars
        {
            let (given, found) = (list(given), list(found));
            return self.refuse(format!("cannot reduce {given} together, starting from {found}"));
        }
        let combine =
            |first, second| Ok(combine(self.regroup(first)?, self.regroup(second)?)?.into_vars());
        let found = types(&combine(starts.clone(), starts.clone())?);
        if found != scalars {
            let (scalars, found) = (list(scalars), list(found));
            return self
                .refuse(format!("the closure must give {scalars} for scalars, not {found}"));
        }

        let (shape, chosen) = (&given[0].shape, self.build(|b| axes.of(b, values[0].id))?);
        let others =
            Vec::from_iter((0..shape.len() as isize).filter(|axis| !chosen.contains(axis)));
        let sizes =
            |axes: &[isize]| Vec::from_iter(axes.iter().map(|&axis| shape[axis as usize].clone()));
        let (kept, length) = (sizes(&others), element_count(&sizes(&chosen)));
        let mut columns = Vec::new();
        for (value, start) in values.into_iter().zip(starts) {
            let moved = value.transpose([&chosen[..], &others].concat())?;
            let flat = moved.reshape([&length, &element_count(&kept)])?;
            columns.push(flat.pad([(1, 0), (0, 0)], start)?);
        }
        self.check_elementwise(&columns, &combine)?;
        let closure = &mut Closure { trace: self, combine: &combine };
        let totals = self.vars(tree::reduce(closure, ids(&columns), 0)?);
        let one = |(axis, size): (isize, &Dim)| {
            if chosen.contains(&axis) { 1.into() } else { size.clone() }
        };
        let result = if axes.keep { (0..).zip(shape).map(one).collect() } else { kept };
        self.regroup(totals.into_iter().map(|x| x.reshape(&result)).collect::<Result<_>>()?)
    }

    #[track_caller]
    fn check_elementwise<'g>(
        &'g self,
        columns: &[Var<'g>],
        combine: Combine<'_, 'g>,
    ) -> Result<()> {
        let before = self.builder.borrow().nodes_since(0).len();
        combine(columns.to_vec(), columns.to_vec())?;
        self.build(|b| {
            let is_local = |op: &Op| {
                op.is_elementwise()
                    || matches!(
                        op,
                        Op::Constant(_) | Op::Size(_) | Op::Broadcast(_) | Op::Require { .. }
                    )
            };
            match b.nodes_since(before).iter().all(|node| is_local(&node.op)) {
                true => Ok(()),
                false => Err(b.error("the closure may only use functions of single elements")),
            }
        })
    }
}

struct Closure<'a, 'g> {
    trace: &'g Trace,
    combine: Combine<'a, 'g>,
}

impl tree::Combiner for Closure<'_, '_> {
    type Error = GraphError;

    fn with_builder<T>(&mut self, work: impl FnOnce(&mut GraphBuilder) -> Result<T>) -> Result<T> {
        work(&mut self.trace.builder.borrow_mut())
    }

    fn combine(&mut self, first: &[ValueId], second: &[ValueId]) -> Result<Vec<ValueId>> {
        let [first, second] = [first, second].map(|all| self.trace.vars(all.iter().copied()));
        Ok(ids(&(self.combine)(first, second)?))
    }
}
