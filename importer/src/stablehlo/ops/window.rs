//! Reductions of windows, and their gradient.

use knok_run_ir::ElementType::{Bool, I64, U8};
use knok_run_ir::expr::{Expr, iota, v};
use knok_run_ir::{Dim, Layout, Op, Reduction, ValueId, WindowAxis, element_count};

use super::index::clamped;
use super::reduce::{Reducer, fold_rows, is_choice, scan_rows};
use super::rows::Rows;
use super::shape::{cropped, dilated, padded};
use crate::stablehlo::Result;
use crate::stablehlo::item::Array;
use crate::stablehlo::node::{Node, Outputs, give, other_axes};

/// The lists that say how a window moves.
pub struct Movement {
    pub sizes: Vec<Dim>,
    pub strides: Vec<Dim>,
    pub dilations: Vec<Dim>,
    /// Before and after each axis in turn.
    pub padding: Vec<Dim>,
}

impl Movement {
    fn of_attributes(n: &mut Node, rank: usize) -> Result<Self> {
        Ok(Self {
            sizes: n.dims("window_dimensions", rank, Some(1))?,
            strides: n.dims("window_strides", rank, Some(1))?,
            dilations: n.dims("window_dilations", rank, Some(1))?,
            padding: n.dims("padding", 2 * rank, Some(0))?,
        })
    }

    pub fn axes(self, n: &Node) -> Result<Vec<WindowAxis>> {
        let (strides, dilations) =
            (n.steps("a stride", &self.strides)?, n.steps("a dilation", &self.dilations)?);
        let axis = |(axis, size): (usize, Dim)| WindowAxis {
            size,
            stride: strides[axis],
            dilation: dilations[axis],
            before: self.padding[2 * axis].clone(),
            after: self.padding[2 * axis + 1].clone(),
        };
        Ok(self.sizes.iter().cloned().enumerate().map(axis).collect())
    }
}

fn padding(window: &[WindowAxis]) -> Vec<(Dim, Dim)> {
    window.iter().map(|axis| (axis.before.clone(), axis.after.clone())).collect()
}

fn is_idle(axis: &WindowAxis) -> bool {
    axis.size.is(1) && axis.stride == 1 && !axis.is_padded()
}

/// `x`, and a `window` over all its axes that has no negative padding.
pub fn without_cropping(
    n: &mut Node,
    x: Array,
    filler: Array,
    window: &[WindowAxis],
) -> Result<(Array, Vec<WindowAxis>)> {
    let (x, left) = cropped(n, x, filler, &padding(window))?;
    let axes = window.iter().zip(left).map(|(axis, (before, after))| WindowAxis {
        before,
        after,
        ..axis.clone()
    });
    Ok((x, axes.collect()))
}

pub fn reduce_window(n: &mut Node) -> Outputs {
    let reducer = Reducer::new(n, n.region(0)?, &n.arrays()?)?;
    let rank = n.shape(reducer.inputs[0]).len();
    let (movement, gaps) =
        (Movement::of_attributes(n, rank)?, n.dims("base_dilations", rank, Some(1))?);
    reduce_windows(n, reducer, movement, &gaps)
}

/// `gaps` are the distances that the input's neighbours are moved to.
pub fn reduce_windows<'p>(
    n: &mut Node<'_, 'p>,
    mut reducer: Reducer<'p>,
    movement: Movement,
    gaps: &[Dim],
) -> Outputs {
    let (mut window, gaps) = (movement.axes(n)?, n.steps("a dilation", gaps)?);
    let (reduction, pads_count) = (reducer.reduction(n), !is_idempotent(n, &reducer)?);
    for (x, &start) in reducer.inputs.iter_mut().zip(&reducer.starts) {
        *x = dilated(n, *x, start, &gaps)?;
    }
    let shape = n.shape(reducer.inputs[0]);
    let results = if let Some((axis, backwards)) =
        running_axis(&window, &shape).filter(|_| !pads_count)
    {
        running(n, &reducer, axis, backwards)?
    } else {
        if pads_count || reduction.is_none() {
            for (x, &start) in reducer.inputs.iter_mut().zip(&reducer.starts) {
                *x = padded(n, *x, start, &padding(&window))?;
            }
            window = window.iter().map(WindowAxis::unpadded).collect();
        }
        match reduction {
            Some(reduction) => {
                let (x, window) =
                    without_cropping(n, reducer.inputs[0], reducer.starts[0], &window)?;
                let (shape, element) = (n.shape(x), n.element(x));
                let numbers = if element == Bool { U8 } else { element };
                vec![n.each(x, |part| {
                    pool(v(part).convert(numbers), &shape, reduction, &window).convert(element)
                })?]
            }
            None => {
                let rows =
                    reducer.inputs.iter().map(|&x| taps(n, x, &window)).collect::<Result<_>>()?;
                fold_rows(n, rows, &|n, first, second| n.combine(reducer.region, first, second))?
            }
        }
    };
    give(reducer.finish(n, results)?)
}

/// Whether the initial values, which also fill the padding, give the same however often they count.
fn is_idempotent<'p>(n: &mut Node<'_, 'p>, reducer: &Reducer<'p>) -> Result<bool> {
    if n.combiner(reducer.region).is_some_and(is_choice) {
        return Ok(true);
    }
    let twice = n.combine(reducer.region, &reducer.starts, &reducer.starts)?;
    let mut pairs = Array::flatten(&twice).into_iter().zip(Array::flatten(&reducer.starts));
    let mut numbers = |value: ValueId| n.constant(value).map(|tensor| tensor.to_floats());
    Ok(pairs.all(|(a, b)| numbers(a).is_some_and(|a| Some(a) == numbers(b))))
}

/// The axis of a cumulative sum or its like, and whether that starts from the end.
fn running_axis(window: &[WindowAxis], shape: &[Dim]) -> Option<(usize, bool)> {
    let axis = window.iter().position(|axis| !is_idle(axis))?;
    let WindowAxis { size, stride: 1, dilation: 1, before, after } = &window[axis] else {
        return None;
    };
    let reaches_an_end = (before.is(0) || after.is(0)) && before + after + 1 == *size;
    (*size == shape[axis] && reaches_an_end && window[axis + 1..].iter().all(is_idle))
        .then(|| (axis, before.is(0)))
}

fn running<'p>(
    n: &mut Node<'_, 'p>,
    reducer: &Reducer<'p>,
    axis: usize,
    backwards: bool,
) -> Result<Vec<Array>> {
    let turned = |x: Expr| if backwards { x.reversed(axis) } else { x };
    if let Some(reduction) = reducer.reduction(n) {
        return n.all(&reducer.inputs, |part| {
            turned(turned(v(part)).cumulate(reduction.combiner(), axis))
        });
    }
    let rows = n.all(&reducer.inputs, |part| turned(v(part)).move_axis(axis, -1))?;
    let results = scan_rows(n, &rows, &|n, earlier, later| match backwards {
        true => n.combine(reducer.region, later, earlier),
        false => n.combine(reducer.region, earlier, later),
    })?;
    n.all(&results, |part| turned(v(part).move_axis(-1, axis)))
}

/// The IR's pool has a batch and channels, which are axes that the window does not move along.
fn pool(x: Expr, shape: &[Dim], reduction: Reduction, window: &[WindowAxis]) -> Expr {
    let Some(first) = window.iter().position(|axis| !is_idle(axis)) else { return x };
    let end = window.iter().rposition(|axis| !is_idle(axis)).map_or(first, |last| last + 1);
    let pool = |x, layout, axes: &[WindowAxis]| {
        Expr::node(Op::Pool { reduction, window: axes.to_vec(), layout }, [x])
    };
    if first >= 2 && end == shape.len() {
        return pool(x, Layout::ChannelsFirst, &window[2..]);
    }
    let first = first.min(1);
    let last = end.max(shape.len() - 1);
    let framed = Layout::ChannelsLast.join(
        element_count(&shape[..first]),
        &shape[first..last],
        element_count(&shape[last..]),
    );
    let positions = window.iter().zip(shape).map(|(axis, size)| axis.positions(size));
    pool(x.reshape(framed), Layout::ChannelsLast, &window[first..last]).reshape(positions)
}

/// The elements of each window along a new last axis. `x` holds its padding already.
fn taps(n: &mut Node, mut x: Array, window: &[WindowAxis]) -> Result<Array> {
    let shape = n.shape(x);
    let moving: Vec<usize> = (0..shape.len()).filter(|&axis| !is_idle(&window[axis])).collect();
    for &axis in moving.iter().rev() {
        let (own, size) = (&window[axis], &shape[axis]);
        let places = (iota(own.positions(size)) * own.stride).insert_axis(1)
            + iota(&own.size) * own.dilation;
        let places = n.make(clamped(places, size))?;
        x = n.each(x, |part| v(part).gather(places, axis))?;
    }
    let inner: Vec<usize> =
        moving.iter().enumerate().map(|(earlier, axis)| axis + earlier + 1).collect();
    let order = [other_axes(shape.len() + inner.len(), &[&inner]), inner].concat();
    let mut rows: Vec<Dim> =
        window.iter().zip(&shape).map(|(axis, size)| axis.positions(size)).collect();
    rows.push(window.iter().fold(1.into(), |count: Dim, axis| count * &axis.size));
    n.each(x, |part| v(part).transpose(order.clone()).reshape(&rows))
}

pub fn select_and_scatter(n: &mut Node) -> Outputs {
    let ([x, source, start], select, scatter) = (n.inputs()?, n.region(0)?, n.region(1)?);
    let shape = n.shape(x);
    let (window, count) =
        (Movement::of_attributes(n, shape.len())?.axes(n)?, element_count(&shape));
    let [source, start] = n.promoted(scatter, &[source, start])?[..] else {
        return Err(n.error("its region is not valid"));
    };
    if element_count(&n.shape(source)).is(0) {
        return give([n.each(start, |part| v(part).broadcast(&shape))?]);
    }
    // Padding has the place after the last element, and is never chosen over one.
    let (element, spare) = (n.element(x), n.make(v(&count).convert(I64))?);
    let (zero, places) =
        (n.each(x, |_| v(0).convert(element))?, n.make(iota(&count).reshape(&shape))?);
    let unpadded: Vec<_> = window.iter().map(WindowAxis::unpadded).collect();
    let rows = [(x, zero), (places.into(), spare.into())].map(|(x, filler)| {
        padded(n, x, filler, &padding(&window)).and_then(|x| taps(n, x, &unpadded))
    });
    let chosen = fold_rows(n, rows.into_iter().collect::<Result<_>>()?, &|n, first, second| {
        let stays = n.decide(select, &[first[0], second[0]])?;
        n.choose(
            v(second[1].real).equal(spare) | (v(first[1].real).not_equal(spare) & stays),
            first,
            second,
        )
    })?;
    let source = n.fitted(source, &n.shape(chosen[1]))?;
    let (indices, flags) = (clamped(chosen[1].real, &count), v(chosen[1].real).not_equal(spare));
    let rows = Rows { indices: n.make(indices)?, flags: Some(n.make(flags)?) };
    let empty = n.each(start, |part| v(part).broadcast([&count]))?;
    let results = rows.scatter(n, &[empty], &[source], Some(scatter))?;
    give(n.all(&results, |part| v(part).reshape(&shape))?)
}
