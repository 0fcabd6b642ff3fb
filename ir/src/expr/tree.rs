//! Reductions and scans by any associative combiner, which is applied to whole tensors.
//!
//! Only neighbours are combined, so the combiner need not commute.

use super::{Expr, concat, iota, v};
use crate::ElementType::I64;
use crate::{Dim, GraphBuilder, GraphError, Op, Region, ValueId};

/// A combiner, and the graph that it adds its nodes to.
pub trait Combiner {
    type Error: From<GraphError>;

    fn with_builder<T>(
        &mut self,
        work: impl FnOnce(&mut GraphBuilder) -> Result<T, GraphError>,
    ) -> Result<T, Self::Error>;

    /// One set of tensors from two that follow each other.
    fn combine(&mut self, first: &[ValueId], second: &[ValueId]) -> Values<Self>;
}

type Values<C> = Result<Vec<ValueId>, <C as Combiner>::Error>;

fn build_all<C: Combiner>(c: &mut C, all: impl IntoIterator<Item = Expr>) -> Values<C> {
    c.with_builder(|b| all.into_iter().map(|expr| expr.build(b)).collect())
}

/// The position of `axis`, its size, and the rank.
fn measure<C: Combiner>(
    c: &mut C,
    x: ValueId,
    axis: isize,
) -> Result<(usize, Dim, usize), C::Error> {
    c.with_builder(|b| {
        let (ty, axis) = (b.ty(x)?, b.axis(x, axis)?);
        Ok((axis, ty.shape[axis].clone(), ty.rank()))
    })
}

/// Reduces `axis`, which is not empty, of tensors that have one shape.
pub fn reduce<C: Combiner>(c: &mut C, mut tensors: Vec<ValueId>, axis: isize) -> Values<C> {
    let (_, size, _) = measure(c, tensors[0], axis)?;
    let Some(mut count) = size.as_usize() else {
        let running = scan(c, &tensors, axis)?;
        return build_all(c, running.into_iter().map(|x| v(x).pick(axis, &size - 1)));
    };
    while count > 1 {
        let [even, odd] = [0, 1].map(|start| {
            build_all(c, tensors.iter().map(|&x| v(x).strided(axis, start, count / 2, 2)))
        });
        let pairs = c.combine(&even?, &odd?)?.into_iter().zip(tensors);
        let with_any_rest = pairs.map(|(pairs, all)| match count % 2 {
            0 => v(pairs),
            _ => concat([v(pairs), v(all).slice(axis, count - 1, 1)], axis),
        });
        (tensors, count) = (build_all(c, with_any_rest)?, count.div_ceil(2));
    }
    build_all(c, tensors.into_iter().map(|x| v(x).pick(axis, 0)))
}

/// Combines each element along `axis` with all before it. Each round doubles how far that reaches.
pub fn scan<C: Combiner>(c: &mut C, tensors: &[ValueId], axis: isize) -> Values<C> {
    let (axis, size, rank) = measure(c, tensors[0], axis)?;
    let start = [&build_all(c, [v(1).convert(I64)])?, tensors].concat();
    let condition = region(c, &start, |c, state| build_all(c, [v(state[0]).less(&size)]))?;
    let body = region(c, &start, |c, state| {
        let (reach, tensors) = (state[0], &state[1..]);
        // Clamped at both ends, so that the gathers need no bounds check.
        let places = build_all(c, [(iota(&size) - reach).minimum(&size - 1).maximum(0)])?[0];
        let earlier = build_all(c, tensors.iter().map(|&x| v(x).gather(places, axis)))?;
        let longer = c.combine(&earlier, tensors)?.into_iter().zip(tensors);
        let is_complete = || iota(&size).less(reach).along(axis, rank);
        let next = longer.map(|(longer, &old)| is_complete().select(old, longer));
        build_all(c, [v(reach) * 2].into_iter().chain(next))
    })?;
    let repeat = |b: &mut GraphBuilder| {
        b.node(Op::While(b.graph().types(&start)), &start, vec![condition, body])
    };
    Ok(c.with_builder(repeat)?.split_off(1))
}

/// A region whose parameters have the types of `like`.
fn region<C: Combiner>(
    c: &mut C,
    like: &[ValueId],
    body: impl FnOnce(&mut C, &[ValueId]) -> Values<C>,
) -> Result<Region, C::Error> {
    let parameters = c.with_builder(|b| b.open_region(&b.graph().types(like)))?;
    let results = body(c, &parameters);
    let yielded = results.as_ref().map_or(Vec::new(), Vec::clone);
    let region = c.with_builder(|b| b.close_region(yielded));
    results.and(region)
}
