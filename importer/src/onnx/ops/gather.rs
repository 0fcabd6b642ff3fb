//! Operators that read or write elements at indices that are data.

use knok_run_ir::ElementType::{Bool, I64};
use knok_run_ir::expr::{Expr, iota, v, zeros};
use knok_run_ir::{BinaryOp, Dim, Source, ValueId, element_count, row_major_strides};

use super::elementwise::floored_remainder;
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

/// A value whose first axes are merged into rows, and some of those rows.
struct Places {
    rows: ValueId,
    indices: ValueId,
}

impl Places {
    /// `coordinates` are for the first axes of `x`, and broadcast to `shape`.
    fn new(n: &mut Node, x: ValueId, coordinates: Vec<Expr>, shape: &[Dim]) -> Result<Self> {
        let mut indexed = n.shape(x);
        let rest = indexed.split_off(coordinates.len());
        let offsets = coordinates.into_iter().zip(row_major_strides(&indexed));
        let flat =
            offsets.fold(v(0).convert(I64), |sum, (coordinate, stride)| sum + coordinate * stride);
        let rows = v(x).reshape([element_count(&indexed)].into_iter().chain(rest));
        Ok(Self { rows: n.make(rows)?, indices: n.make(flat.broadcast(shape))? })
    }

    /// For each index, the element at its own position but for `axis`.
    fn of_elements(n: &mut Node, x: ValueId, indices: ValueId, axis: usize) -> Result<Self> {
        let (shape, picked) = (n.shape(x), n.shape(indices));
        n.ensure(picked.len() == shape.len(), "the data and the indices must have one rank")?;
        // PyTorch exports an index of whole rows as one that is expanded over the last axes.
        let source = n.b.graph().before_broadcast(indices);
        let small = n.shape(source);
        let small = [vec![1.into(); shape.len() - small.len()], small].concat();
        let is_whole = |&other: &usize| small[other].is(1) && picked[other] == shape[other];
        let rank = (axis + 1..shape.len()).rev().take_while(is_whole).last().unwrap_or(shape.len());
        let indices = n.make(v(source).reshape(&small[..rank]).broadcast(&picked[..rank]))?;
        let mut coordinates = Vec::new();
        for (other, size) in shape[..rank].iter().enumerate() {
            coordinates.push(if other == axis {
                checked(indices, size)
            } else {
                n.b.assume(&picked[other], size, false)?;
                iota(&picked[other]).along(other, rank)
            });
        }
        Self::new(n, x, coordinates, &picked[..rank])
    }

    /// The last axis of `indices` holds coordinates, which follow `batch_axes` shared axes.
    fn of_tuples(n: &mut Node, x: ValueId, indices: ValueId, batch_axes: usize) -> Result<Self> {
        let (shape, mut picked) = (n.shape(x), n.shape(indices));
        let depth = picked.pop().map(|depth| n.fixed("the length of its index tuples", &depth));
        let fits = |&depth: &usize| batch_axes <= picked.len() && batch_axes + depth <= shape.len();
        let depth = depth.transpose()?.filter(fits);
        let depth =
            depth.ok_or_else(|| n.error("the last axis of the indices does not fit the data"))?;
        let mut coordinates = Vec::new();
        for axis in 0..batch_axes {
            n.b.assume(&picked[axis], &shape[axis], true)?;
            coordinates.push(iota(&picked[axis]).along(axis, picked.len()));
        }
        let sizes = shape[batch_axes..][..depth].iter().enumerate();
        coordinates.extend(sizes.map(|(place, size)| checked(v(indices).pick(-1, place), size)));
        Self::new(n, x, coordinates, &picked)
    }

    fn read(self) -> Expr {
        v(self.rows).gather(self.indices, 0)
    }
}

/// Indices counted from the start. Gathering them checks each against its own axis.
pub fn checked(indices: impl Into<Expr>, size: &Dim) -> Expr {
    iota(size).gather(indices, 0)
}

/// `counts` as `i64`. One that is not from 0 to `most` fails the call with a message about `what`.
pub fn checked_count(n: &mut Node, what: &str, counts: Expr, most: &Dim) -> Result<ValueId> {
    let (counts, size) = (n.make(counts.convert(I64))?, most + 1);
    // A negative index would count from the end.
    let indices = n.make(v(counts).less(0).select(v(counts) - &size, counts))?;
    let rule = format!("{}, where {what} must fit its sequence", n.source.operator().unwrap_or(""));
    n.b.set_source(Source::new(n.source.name().unwrap_or(""), Some(&rule)));
    let counts = n.make(checked(indices, &size));
    n.b.set_source(n.source.clone());
    counts
}

/// NumPy's `take_along_axis`.
pub fn take_along(n: &mut Node, x: ValueId, indices: ValueId, axis: usize) -> Result<ValueId> {
    let places = Places::of_elements(n, x, indices, axis)?;
    n.make(places.read())
}

pub fn gather(n: &mut Node) -> Outputs {
    let (x, indices, axis) = (n.input(0)?, n.input(1)?, n.axis(0)?);
    Ok(vec![n.b.gather(x, indices, axis)?])
}

pub fn gather_elements(n: &mut Node) -> Outputs {
    let (x, indices) = (n.input(0)?, n.input(1)?);
    let axis = n.axis_of(x, 0)?;
    Ok(vec![take_along(n, x, indices, axis)?])
}

pub fn gather_nd(n: &mut Node) -> Outputs {
    let (x, indices, batch_axes) = (n.input(0)?, n.input(1)?, n.nonzero("batch_dims")?);
    let places = Places::of_tuples(n, x, indices, batch_axes.unwrap_or(0))?;
    n.give(places.read())
}

pub fn scatter_elements(n: &mut Node) -> Outputs {
    let (x, indices) = (n.input(0)?, n.input(1)?);
    let axis = n.axis_of(x, 0)?;
    Places::of_elements(n, x, indices, axis).and_then(|places| scatter(n, places))
}

pub fn scatter_nd(n: &mut Node) -> Outputs {
    let (x, indices) = (n.input(0)?, n.input(1)?);
    Places::of_tuples(n, x, indices, 0).and_then(|places| scatter(n, places))
}

fn scatter(n: &mut Node, Places { rows, indices }: Places) -> Outputs {
    let (x, updates, element) = (n.input(0)?, n.input(2)?, n.element(rows));
    let wanted = [n.shape(indices), n.shape(rows).split_off(1)].concat();
    n.ensure(n.ty(updates).rank() == wanted.len(), "the updates do not fit the indices")?;
    for (size, wanted) in n.shape(updates).iter().zip(&wanted) {
        n.b.assume(size, wanted, true)?;
    }
    let updates = v(updates).reshape(wanted);
    let combiner = match n.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])? {
        "none" => None,
        "add" if element != Bool => Some(BinaryOp::Add),
        "mul" if element != Bool => Some(BinaryOp::Mul),
        "add" | "max" => Some(BinaryOp::Max),
        "mul" | "min" => Some(BinaryOp::Min),
        _ => {
            let means = scatter_mean(n, rows, indices, updates)?;
            return n.give(means.convert(element).reshape(n.shape(x)));
        }
    };
    n.give(v(rows).scatter(combiner, indices, updates).reshape(n.shape(x)))
}

/// The old value counts once. Integers round down.
fn scatter_mean(n: &mut Node, rows: ValueId, indices: ValueId, updates: Expr) -> Result<Expr> {
    let (ty, add) = (n.ty(rows), Some(BinaryOp::Add));
    let wide = if ty.element.is_integer() && ty.element.bits() < 64 {
        I64
    } else {
        ty.element.accumulator()
    };
    let ones = |shape: &[Dim]| v(1).convert(I64).broadcast(shape);
    let counts = ones(&ty.shape[..1]).scatter(add, indices, ones(&n.shape(indices)));
    let counts = n.make(counts.convert(wide).along(0, ty.rank()))?;
    let sums = n.make(v(rows).convert(wide).scatter(add, indices, updates.convert(wide)))?;
    Ok(if wide.is_float() { v(sums) } else { v(sums) - floored_remainder(sums, counts) } / counts)
}

pub fn tensor_scatter(n: &mut Node) -> Outputs {
    let (cache, updates, starts) = (n.input(0)?, n.input(1)?, n.optional_input(2));
    let (axis, shape, written) = (n.axis_of(cache, -2)?, n.shape(cache), n.shape(updates));
    n.ensure(axis > 0 && written.len() == shape.len(), "the update does not fit the cache")?;
    let starts = starts.map_or(zeros(I64, [1]), v).along(0, axis + 1);
    let mut places = starts + iota(&written[axis]);
    if n.choice("mode", &["linear", "circular"])? == "circular" {
        places = floored_remainder(places, n.make(&shape[axis])?);
    }
    let mut coordinates: Vec<_> = (0..axis).map(|i| iota(&shape[i]).along(i, axis + 1)).collect();
    coordinates.push(checked(places, &shape[axis]));
    let places = Places::new(n, cache, coordinates, &written[..=axis])?;
    n.give(v(places.rows).scatter(None, places.indices, updates).reshape(shape))
}

pub fn reverse_sequence(n: &mut Node) -> Outputs {
    let (x, lengths) = (n.input(0)?, n.input(1)?);
    let (batch_axis, time_axis) =
        (n.int("batch_axis")?.unwrap_or(1), n.int("time_axis")?.unwrap_or(0));
    n.ensure(
        matches!((batch_axis, time_axis), (0, 1) | (1, 0)),
        "the batch and time must be the first two axes",
    )?;
    let (first, second, _) = n.image(x)?;
    let (sizes, time) = ([first, second], time_axis as usize);
    let lengths = n.make(checked(lengths, &(&sizes[time] + 1)).along(1 - time, 2))?;
    let steps = n.make(iota(&sizes[time]).along(time, 2))?;
    let mut coordinates = vec![iota(&sizes[1 - time]).along(1 - time, 2)];
    coordinates.insert(time, v(steps).less(lengths).select(v(lengths) - 1 - steps, steps));
    let places = Places::new(n, x, coordinates, &sizes)?;
    n.give(places.read())
}
