//! Operations that read or write at positions that are data.
//!
//! A read moves its window inside the operand, and a scatter skips the elements outside.

use knok_run_ir::ElementType::{I64, U64};
use knok_run_ir::expr::{Expr, iota, v};
use knok_run_ir::{BinaryOp, Dim, Op, SliceAxis, ValueId, element_count, row_major_strides};

use super::bits::word;
use super::rows::Rows;
use super::shape::{slice_between, sliced};
use crate::stablehlo::Result;
use crate::stablehlo::item::Array;
use crate::stablehlo::node::{Node, Outputs, are_axes, give, other_axes, picked, sorting_order};
use crate::stablehlo::syntax::Block;

/// A window of an operand for each position of a batch.
struct Windows {
    batch: Vec<Dim>,
    axes: Vec<Axis>,
}

#[derive(Clone)]
struct Axis {
    size: Dim,
    length: Dim,
    /// An `i64` that broadcasts to the batch. Without one, the windows start at zero.
    start: Option<ValueId>,
    /// Whether the windows have this axis. If not, their length is one.
    is_kept: bool,
}

/// Within an axis of `size`. The compiler knows this form, and adds no check for it.
pub fn clamped(positions: impl Into<Expr>, size: &Dim) -> Expr {
    v(positions).minimum(size - 1).maximum(0)
}

fn signed(n: &mut Node, indices: Array) -> Result<ValueId> {
    let element = n.element(indices);
    n.ensure(element.is_integer(), "its indices must be integers")?;
    let indices = v(indices.real);
    n.make(
        if element == U64 { indices.minimum(word(U64, i64::MAX.into())) } else { indices }
            .convert(I64),
    )
}

impl Axis {
    fn is_whole(&self) -> bool {
        self.start.is_none() && self.length == self.size
    }
}

impl Windows {
    /// Those of a gather or scatter, with lengths of one. `names` are those of its attributes.
    fn of_indices(n: &mut Node, x: Array, indices: Array, names: [&str; 4]) -> Result<Self> {
        let (shape, mut batch, mut indices) = (n.shape(x), n.shape(indices), signed(n, indices)?);
        let vector_axis = n.count("index_vector_dim", Some(0))?;
        let [dropped, mapped, shared] = [0, 1, 2].map(|place| n.axes(names[place], shape.len()));
        let (dropped, mapped, shared, partners) =
            (dropped?, mapped?, shared?, n.axes(names[3], batch.len())?);
        if vector_axis == batch.len() {
            batch.push(1.into());
            indices = n.make(v(indices).insert_axis(-1))?;
        }
        let fits = batch.get(vector_axis) == Some(&mapped.len().into())
            && shared.len() == partners.len()
            && !partners.contains(&vector_axis)
            && [&dropped, &mapped]
                .iter()
                .all(|own| are_axes(&[&own[..], &shared].concat(), shape.len()));
        n.ensure(fits, "its dimension numbers do not fit its indices")?;
        batch.remove(vector_axis);
        let axis = |(axis, size)| Axis {
            size,
            length: 1.into(),
            start: None,
            is_kept: !dropped.contains(&axis) && !shared.contains(&axis),
        };
        let mut axes: Vec<_> = shape.into_iter().enumerate().map(axis).collect();
        for (place, axis) in mapped.into_iter().enumerate() {
            axes[axis].start = Some(n.make(v(indices).pick(vector_axis, place))?);
        }
        for (axis, partner) in shared.into_iter().zip(partners) {
            let partner = partner - usize::from(partner > vector_axis);
            n.b().assume(&batch[partner], &axes[axis].size, true)?;
            axes[axis].start = Some(n.make(iota(&batch[partner]).along(partner, batch.len()))?);
        }
        Ok(Self { batch, axes })
    }

    /// One window, whose start along each axis is a scalar.
    fn of_scalars(n: &mut Node, x: Array, starts: &[Array], lengths: Vec<Dim>) -> Result<Self> {
        let shape = n.shape(x);
        let fits = starts.len() == shape.len() && lengths.len() == shape.len();
        n.ensure(fits, "it needs a start and a size for each axis")?;
        let mut axes = Vec::new();
        for ((size, length), &start) in shape.into_iter().zip(lengths).zip(starts) {
            let start = signed(n, start).and_then(|start| n.make(v(start).scalar()))?;
            axes.push(Axis { size, length, start: Some(start), is_kept: true });
        }
        Ok(Self { batch: Vec::new(), axes })
    }

    /// Moves the windows inside. An axis that they fill, or where all start at zero, loses its start.
    fn clamp(&mut self, n: &mut Node) -> Result<()> {
        for Axis { size, length, start, .. } in &mut self.axes {
            n.b().assume(length, size, false)?;
            let places = &*size - &*length + 1;
            let moves = |&start: &ValueId| {
                !places.is(1) && !n.known_size(start).is_some_and(|start| start.is(0))
            };
            *start =
                start.filter(moves).map(|start| n.make(clamped(start, &places))).transpose()?;
        }
        Ok(())
    }

    fn lengths(axes: &[Axis]) -> Vec<Dim> {
        axes.iter().filter(|axis| axis.is_kept).map(|axis| axis.length.clone()).collect()
    }

    /// For each of `axes`, the position of each element of `[batch.., lengths..]`.
    fn coordinates(n: &mut Node, axes: &[Axis]) -> Result<Vec<ValueId>> {
        let (rank, mut place) = (Self::lengths(axes).len(), 0);
        let coordinate = |axis: &Axis| {
            let start = axis.start.map(|start| v(start).along(0, rank + 1));
            let offset = (!axis.length.is(1)).then(|| iota(&axis.length).along(place, rank));
            place += usize::from(axis.is_kept);
            n.make(
                start.into_iter().chain(offset).reduce(|a, b| a + b).unwrap_or(v(0).convert(I64)),
            )
        };
        axes.iter().map(coordinate).collect()
    }

    /// The row-major positions of `coordinates`, and the count of all.
    fn flattened(&self, axes: &[Axis], coordinates: &[ValueId]) -> (Expr, Dim) {
        let sizes: Vec<Dim> = axes.iter().map(|axis| axis.size.clone()).collect();
        let steps = coordinates.iter().zip(row_major_strides(&sizes));
        let steps =
            steps.map(|(&place, stride)| if stride.is(1) { v(place) } else { v(place) * stride });
        let flat = steps.reduce(|a, b| a + b).unwrap_or(v(0).convert(I64));
        (flat.broadcast([self.batch.clone(), Self::lengths(axes)].concat()), element_count(&sizes))
    }

    /// The windows of `x`, with the axes of the batch at the places that are not among `window_places`.
    fn read(mut self, n: &mut Node, x: Array, window_places: &[usize]) -> Result<Array> {
        self.clamp(n)?;
        let mut fixed = Vec::new();
        for axis in &mut self.axes {
            let start = axis.start.map_or(Some(0.into()), |start| n.known_size(start));
            fixed.push(match start {
                Some(start) => {
                    (axis.size, axis.start) = (axis.length.clone(), None);
                    SliceAxis { start, size: axis.length.clone(), step: 1 }
                }
                None => SliceAxis::whole(&axis.size),
            });
        }
        let x = sliced(n, x, fixed)?;
        let first = self.axes.iter().position(|axis| !axis.is_whole()).unwrap_or(0);
        let end = self.axes.iter().rposition(|axis| !axis.is_whole()).map_or(0, |last| last + 1);
        let (before, span, after) = (
            Self::lengths(&self.axes[..first]),
            &self.axes[first..end],
            Self::lengths(&self.axes[end..]),
        );
        let whole = [&before[..], &self.batch, &Self::lengths(span), &after].concat();
        let windows = if span.is_empty() {
            n.each(x, |part| v(part).reshape(&after).broadcast(&whole))?
        } else {
            let (flat, count) = self.flattened(span, &Self::coordinates(n, span)?);
            let (flat, rows) =
                (n.make(clamped(flat, &count))?, [&before[..], &[count], &after].concat());
            n.each(x, |part| v(part).reshape(&rows).gather(flat, before.len()))?
        };
        let (earlier, later) = window_places.split_at(before.len());
        let places = [earlier, &other_axes(whole.len(), &[window_places]), later].concat();
        n.each(windows, |part| v(part).transpose(sorting_order(&places)))
    }

    /// `updates` are `[batch.., lengths..]`. Without a region they replace what is there.
    fn write<'p>(
        self,
        n: &mut Node<'_, 'p>,
        targets: &[Array],
        updates: &[Array],
        region: Option<&'p Block>,
        is_inside: bool,
    ) -> Result<Vec<Array>> {
        let shape = n.shape(targets[0]);
        let end = self.axes.iter().rposition(|axis| !axis.is_whole()).map_or(0, |last| last + 1);
        let (span, row) = (&self.axes[..end], &shape[end..]);
        let (coordinates, mut inside) = (Self::coordinates(n, span)?, None);
        for (axis, &place) in
            span.iter().zip(&coordinates).filter(|(axis, _)| axis.start.is_some() && !is_inside)
        {
            let fits = n.make(v(place).greater_or_equal(0) & v(place).less(&axis.size))?;
            if n.constant(fits).is_none_or(|fits| fits.as_bytes().contains(&0)) {
                inside = Some(inside.map_or(v(fits), |others: Expr| others & fits));
            }
        }
        let (flat, count) = self.flattened(span, &coordinates);
        let indices = n.make(clamped(flat, &count))?;
        let each_row = [&n.shape(indices), row].concat();
        let flags = inside.map(|inside| n.make(inside.broadcast(n.shape(indices)))).transpose()?;
        let targets = n.all(targets, |part| v(part).reshape([&count].into_iter().chain(row)))?;
        let updates = n.all(updates, |part| v(part).reshape(&each_row))?;
        let results = Rows { indices, flags }.scatter(n, &targets, &updates, region)?;
        n.all(&results, |part| v(part).reshape(&shape))
    }
}

pub fn gather(n: &mut Node) -> Outputs {
    let (x, indices, lengths) = if n.op.name == "stablehlo.gather" {
        let [x, indices] = n.inputs()?;
        (x, indices, n.dims("slice_sizes", n.shape(x).len(), None)?)
    } else {
        let [x, indices, lengths] = n.inputs()?;
        (x, indices, n.sizes(lengths, n.shape(x).len())?)
    };
    let names = [
        "collapsed_slice_dims",
        "start_index_map",
        "operand_batching_dims",
        "start_indices_batching_dims",
    ];
    let mut windows = Windows::of_indices(n, x, indices, names)?;
    for (axis, length) in windows.axes.iter_mut().zip(lengths).filter(|(axis, _)| axis.is_kept) {
        axis.length = length;
    }
    let kept = Windows::lengths(&windows.axes).len();
    let places = n.axes("offset_dims", windows.batch.len() + kept)?;
    n.ensure(places.len() == kept, "its offset_dims do not fit its operand")?;
    give([windows.read(n, x, &places)?])
}

fn slice_at(n: &mut Node, x: Array, starts: &[Array], lengths: Vec<Dim>) -> Outputs {
    let places = Vec::from_iter(0..lengths.len());
    give([Windows::of_scalars(n, x, starts, lengths)?.read(n, x, &places)?])
}

pub fn dynamic_slice(n: &mut Node) -> Outputs {
    let arrays = n.arrays()?;
    let (&x, starts) = arrays.split_first().ok_or_else(|| n.error("it has no operands"))?;
    n.dims("slice_sizes", starts.len(), None).and_then(|lengths| slice_at(n, x, starts, lengths))
}

/// JAX writes a `dynamic_slice` of a symbolic size so, with `start + size` as the limit.
pub fn real_dynamic_slice(n: &mut Node) -> Outputs {
    let [x, starts, limits, steps] = n.inputs()?;
    let rank = n.shape(x).len();
    let steps = n.sizes(steps, rank)?;
    let sizes = match n.t.b.graph().definition(limits.real) {
        Some((Op::Binary(BinaryOp::Add), &[first, sizes])) if first == starts.real => Some(sizes),
        _ => None,
    };
    if let Some(sizes) = sizes.filter(|_| steps.iter().all(|step| step.is(1))) {
        let starts = (0..rank)
            .map(|axis| n.each(starts, |all| v(all).pick(0, axis)))
            .collect::<Result<Vec<_>>>()?;
        return n.sizes(sizes.into(), rank).and_then(|lengths| slice_at(n, x, &starts, lengths));
    }
    let bounds = [n.sizes(starts, rank)?, n.sizes(limits, rank)?, steps];
    slice_between(n, x, bounds)
}

pub fn dynamic_update_slice(n: &mut Node) -> Outputs {
    let arrays = n.arrays()?;
    let [x, update, ref starts @ ..] = arrays[..] else {
        return Err(n.error("it has too few operands"));
    };
    let lengths = n.shape(update);
    if element_count(&lengths).is(0) {
        return give([x]);
    }
    let mut windows = Windows::of_scalars(n, x, starts, lengths)?;
    windows.clamp(n)?;
    give(windows.write(n, &[x], &[update], None, true)?)
}

pub fn scatter(n: &mut Node) -> Outputs {
    let (arrays, region) = (n.arrays()?, n.region(0)?);
    let count = arrays.len() / 2;
    n.ensure(count > 0 && arrays.len() % 2 == 1, "it takes indices, and updates for each operand")?;
    let (targets, updates) =
        (n.promoted(region, &arrays[..count])?, n.promoted(region, &arrays[count + 1..])?);
    let names = [
        "inserted_window_dims",
        "scatter_dims_to_operand_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
    ];
    let (mut windows, shape) =
        (Windows::of_indices(n, targets[0], arrays[count], names)?, n.shape(updates[0]));
    let window_places = n.axes("update_window_dims", shape.len())?;
    let batch_places = other_axes(shape.len(), &[&window_places]);
    n.ensure(
        window_places.len() == Windows::lengths(&windows.axes).len(),
        "its update_window_dims do not fit its operand",
    )?;
    n.assume_equal(&picked(&shape, &batch_places), &windows.batch)?;
    if element_count(&shape).is(0) {
        return give(targets);
    }
    for (axis, length) in
        windows.axes.iter_mut().filter(|axis| axis.is_kept).zip(picked(&shape, &window_places))
    {
        n.b().assume(&length, &axis.size, false)?;
        axis.length = length;
    }
    for Axis { size, length, start, .. } in &mut windows.axes {
        // Far from the ends of `i64`, which an offset could pass.
        let tamed = start
            .filter(|_| !length.is(1))
            .map(|start| v(start).minimum(&*size).maximum(-length.clone()));
        *start = tamed.map(|start| n.make(start)).transpose()?.or(*start);
    }
    let targets = n.fitted_like(&targets, &vec![targets[0]; count])?;
    let updates = n.fitted_like(&updates, &vec![updates[0]; count])?;
    let updates =
        n.all(&updates, |part| v(part).transpose([&batch_places[..], &window_places].concat()))?;
    give(windows.write(n, &targets, &updates, Some(region), false)?)
}
