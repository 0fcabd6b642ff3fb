//! Reductions, with a combiner of the IR or with a closure.

use std::ops::RangeFull;

use super::{Operand, Trace, Var, Vars};
use crate::ElementType::{Bool, I64};
use crate::text::list;
use crate::{
    BinaryOp, Dim, GraphBuilder, Op, Reduction, Result, TensorType, ValueId, element_count,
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
    ($($(#[$doc:meta])* $method:ident => $map:ident $variant:ident,)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self, axes: impl Into<Axes>) -> Result<Self> {
            let axes = axes.into();
            self.$map(|b, x| b.reduce(Reduction::$variant, x, &axes.of(b, x)?, axes.keep))
        }
    )*};
}

/// Reductions.
impl<'g> Var<'g> {
    reductions! {
        /// The sum.
        sum => map_parts Sum,
        /// The mean of floats.
        mean => map_parts Mean,
        /// The product.
        product => map Product,
        /// The least element, or NaN if there is one.
        min => map Min,
        /// The greatest element, or NaN if there is one.
        max => map Max,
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
        self.first_place_of(self.max(Axes::keep(axis))?, axis)
    }

    /// The `i64` position of the first least element, or of the first NaN.
    #[track_caller]
    pub fn argmin(self, axis: isize) -> Result<Self> {
        self.first_place_of(self.min(Axes::keep(axis))?, axis)
    }

    /// Each element plus all before it.
    #[track_caller]
    pub fn cumsum(self, axis: isize) -> Result<Self> {
        let combiner = BinaryOp::Add;
        self.map_parts(|b, x| b.op(Op::Cumulate { combiner, axis: b.axis(x, axis)? }, &[x]))
    }

    /// The `count` greatest elements of the last axis in falling order, and their `i64` positions.
    /// Equal ones keep their order, and NaN is the greatest.
    #[track_caller]
    pub fn top_k(self, count: impl Into<Dim>) -> Result<[Self; 2]> {
        let (mut rows, length, count) = (self.ty().shape, self.size(-1)?, count.into());
        let places = self.map(|b, x| b.op(Op::Sort { descending: true, count }, &[x]))?;
        rows.pop();
        let starts = (self.trace.iota(I64, element_count(&rows))? * length)?;
        let places_in_all = places + starts.reshape(rows)?.insert_axis(-1);
        Ok([self.reshape([self.ty().count()])?.gather(0, places_in_all)?, places])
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
    fn first_place_of(self, extremes: Self, axis: isize) -> Result<Self> {
        let size = self.size(axis)?;
        let places = self.map(|b, x| {
            b.assume(&1.into(), &size, false)?;
            b.op(Op::Iota { ty: b.ty(x)?.with_element(I64), axis: b.axis(x, axis)? }, &[])
        })?;
        (self.equal(extremes)? | self.is_nan())?.select(places, size)?.min(axis)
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
        let firsts = match (&length + 1).as_usize() {
            Some(count) => self.halve(columns, count, &combine)?,
            None => self.double(columns, &(length + 1), &combine)?,
        };
        let one = |(axis, size): (isize, &Dim)| {
            if chosen.contains(&axis) { 1.into() } else { size.clone() }
        };
        let result = if axes.keep { (0..).zip(shape).map(one).collect() } else { kept };
        self.regroup(each(&firsts, |x| x.slice(0, ..1)?.reshape(&result))?)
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

    /// Combines neighbours along the first axis until one row is left.
    fn halve<'g>(
        &'g self,
        mut columns: Vec<Var<'g>>,
        mut count: usize,
        combine: Combine<'_, 'g>,
    ) -> Result<Vec<Var<'g>>> {
        while count > 1 {
            let [even, odd] =
                [0, 1].map(|start| each(&columns, |x| x.strided(0, start, count / 2, 2)));
            let mut pairs = combine(even?, odd?)?;
            for (pair, column) in pairs.iter_mut().zip(&columns).filter(|_| count % 2 == 1) {
                *pair = self.concat([*pair, column.slice(0, -1..)?], 0)?;
            }
            (columns, count) = (pairs, count.div_ceil(2));
        }
        Ok(columns)
    }

    /// For a count that only the call tells: each round doubles how many rows the first stands for.
    fn double<'g>(
        &'g self,
        columns: Vec<Var<'g>>,
        count: &Dim,
        combine: Combine<'_, 'g>,
    ) -> Result<Vec<Var<'g>>> {
        let round = |state: Vec<Var<'g>>| {
            let (reach, columns) = (state[0], &state[1..]);
            let places = (self.iota(I64, count)? + reach)?;
            let later = each(columns, |x| x.gather(0, places.minimum(count - 1)))?;
            let is_inside = places.less(count)?.insert_axis(1)?;
            let longer = combine(columns.to_vec(), later)?.into_iter().zip(columns);
            let columns = longer.map(|(longer, own)| is_inside.select(longer, own));
            std::iter::once(reach * 2).chain(columns).collect()
        };
        let state = [vec![self.constant(1_i64)?], columns].concat();
        Ok(self.while_loop(state, |state| state[0].less(count), round)?.split_off(1))
    }
}

fn each<'g>(vars: &[Var<'g>], work: impl Fn(Var<'g>) -> Result<Var<'g>>) -> Result<Vec<Var<'g>>> {
    vars.iter().copied().map(work).collect()
}
