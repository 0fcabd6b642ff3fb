//! Operators that find elements: by their order, or by a condition.

use knok_run_ir::ElementType::{Bool, I64};
use knok_run_ir::expr::{Expr, iota, stack, v, zeros};
use knok_run_ir::{BinaryOp, Dim, Reduction, ValueId, element_count, row_major_strides};

use super::gather::take_along;
use super::iterate::{Round, scan};
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

pub fn arg_extreme(n: &mut Node, extreme: Reduction) -> Outputs {
    let (x, last, keep_axis) =
        (n.input(0)?, n.flag("select_last_index", false)?, n.flag("keepdims", true)?);
    let axis = n.axis_of(x, 0)?;
    n.b.assume(&n.ty(x).shape[axis].minimum(1), &1.into(), true)?;
    let positions = v(x).position_of(extreme, axis, last);
    n.give(if keep_axis { positions } else { positions.pick(axis, 0) })
}

pub fn hardmax(n: &mut Node, x: ValueId, axis: usize) -> Result<ValueId> {
    let (ty, first) = (n.ty(x), v(x).position_of(Reduction::Max, axis, false));
    n.make(first.equal(iota(&ty.shape[axis]).along(axis, ty.rank())).convert(ty.element))
}

pub fn top_k(n: &mut Node) -> Outputs {
    // The results are always sorted.
    n.ignore("sorted");
    let (x, count, largest) = (n.input(0)?, n.int("k")?, n.flag("largest", true)?);
    let axis = n.axis_of(x, -1)?;
    let count = match count {
        Some(count) => count.into(),
        None => n.input(1).and_then(|count| n.size("its k", count))?,
    };
    let positions = n.make(v(x).move_axis(axis, -1).order(largest, count).move_axis(-1, axis))?;
    Ok(vec![take_along(n, x, positions, axis)?, positions])
}

/// The row-major positions of the true elements of `flags`.
pub fn true_positions(n: &mut Node, flags: impl Into<Expr>) -> Result<ValueId> {
    let flags = n.make(v(flags).convert(Bool).flat())?;
    let (size, count) = (n.ty(flags).count(), n.measure(v(flags).convert(I64).sum([0]))?);
    n.translation.counts.extend(count.as_symbol().map(str::to_owned));
    // False elements all land in one more slot at the end.
    let slots = v(flags).select(v(flags).convert(I64).cumulate(BinaryOp::Add, 0) - 1, &count);
    n.make(zeros(I64, [&count + 1]).scatter(None, slots, iota(size)).slice(0, 0, count))
}

/// The coordinates in `shape` of row-major positions.
pub fn coordinates(positions: ValueId, shape: &[Dim]) -> Vec<Expr> {
    let along = |(stride, size): (Dim, &Dim)| v(positions) / stride.maximum(1) % size.maximum(1);
    row_major_strides(shape).into_iter().zip(shape).map(along).collect()
}

pub fn non_zero(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    let (positions, shape) = (true_positions(n, x)?, n.shape(x));
    if shape.is_empty() {
        return n.give(zeros(I64, [0.into(), n.ty(positions).count()]));
    }
    n.give(stack(coordinates(positions, &shape), 0))
}

/// The input and the attribute `axis`. Without that, the input is flattened.
fn along_optional_axis(n: &mut Node) -> Result<(ValueId, usize)> {
    let x = n.input(0)?;
    match n.int("axis")? {
        Some(axis) => Ok((x, n.b.axis(x, axis as isize)?)),
        None => Ok((n.make(v(x).flat())?, 0)),
    }
}

pub fn compress(n: &mut Node) -> Outputs {
    let ((x, axis), condition) = (along_optional_axis(n)?, n.input(1)?);
    let usable = n.ty(condition).count().minimum(&n.shape(x)[axis]);
    let positions = true_positions(n, v(condition).slice(0, 0, usable))?;
    n.give(v(x).gather(positions, axis))
}

pub fn unique(n: &mut Node) -> Outputs {
    let ((x, axis), is_sorted) = (along_optional_axis(n)?, n.flag("sorted", true)?);
    distinct(n, x, axis, is_sorted)
}

/// The four outputs of `Unique`.
pub fn distinct(n: &mut Node, x: ValueId, axis: usize, is_sorted: bool) -> Outputs {
    let mut shape = n.shape(x);
    let size = shape.remove(axis);
    let rows = n.make(v(x).move_axis(axis, 0).reshape([size.clone(), element_count(&shape)]))?;

    // Stable sorts by each column, from the last to the first, order whole rows.
    let (columns, unsorted) =
        (n.make(v(rows).transpose([1, 0]).reversed(0))?, n.make(iota(&size))?);
    let order = scan(n, &[columns], &[unsorted], &|n, column, order| {
        let moves = v(column[0]).gather(order[0], 0).order(false, &size);
        Ok(Round::new(n.give(v(order[0]).gather(moves, 0))?, Vec::new()))
    })?
    .state[0];
    let sorted = n.make(v(rows).gather(order, 0))?;
    let previous = n.make(v(sorted).gather((iota(&size) - 1).maximum(0), 0))?;
    let same = v(sorted).equal(previous) | v(sorted).is_nan() & v(previous).is_nan();
    let starts = n.make(!same.reduce(Reduction::Min, [1], false) | iota(&size).equal(0))?;

    let groups = v(starts).convert(I64).cumulate(BinaryOp::Add, 0) - 1;
    let mut inverse = n.make(zeros(I64, [&size]).scatter(None, order, groups))?;
    let starts = true_positions(n, starts)?;
    let (count, mut firsts) = (n.ty(starts).count(), n.make(v(order).gather(starts, 0))?);
    if !is_sorted {
        let by_appearance = n.make(v(firsts).order(false, &count))?;
        firsts = n.make(v(firsts).gather(by_appearance, 0))?;
        inverse = n.make(v(by_appearance).order(false, &count).gather(inverse, 0))?;
    }
    let counts = zeros(I64, [count]).scatter(
        Some(BinaryOp::Add),
        inverse,
        v(1).convert(I64).broadcast([size]),
    );
    Ok(vec![n.make(v(x).gather(firsts, axis))?, firsts, inverse, n.make(counts)?])
}
