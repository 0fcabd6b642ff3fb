//! Constants, and data movement with static indices.

use knok_run_ir::ElementType::{I32, I64};
use knok_run_ir::expr::{Expr, concat, stack, v, vector};
use knok_run_ir::{Dim, Op, SliceAxis, Tensor, TensorType, element_count};

use super::{computed_type, convert};
use crate::stablehlo::item::Array;
use crate::stablehlo::node::{Node, Outputs, give, sorting_order};
use crate::stablehlo::syntax::Attribute;
use crate::stablehlo::{Result, dense};

/// What MLIR prints in place of a constant that it leaves out.
const ELIDED: &str = "__elided__";

pub fn static_result(n: &Node, position: usize) -> Result<Vec<Dim>> {
    let shape = n.result_type(position)?.static_shape();
    let shape = shape.ok_or_else(|| n.error("its result must have constant sizes"))?;
    Ok(shape.into_iter().map(Dim::from).collect())
}

pub fn constant(n: &mut Node) -> Outputs {
    let ty = n.result_type(0)?;
    let value = match n.attribute("value") {
        Some(Attribute::Resource(name)) => match n.t.program.module.resources.get(&**name) {
            Some(data) => dense::from_raw(ty, data.clone()).map_err(|reason| n.error(reason))?,
            None if &**name == ELIDED => {
                return Err(n.error("its data was elided when the module was printed"));
            }
            None => return Err(n.error(format!("the file has no resource {name:?}"))),
        },
        value => value.cloned().unwrap_or(Attribute::Opaque),
    };
    let Attribute::Dense { values, shape } = value else {
        return Err(n.error("its value must be dense, and of a supported type"));
    };
    n.ensure(
        values.element_type().bits() == ty.stored().bits(),
        "its value has another type than its result",
    )?;
    let mut values = n.b().constant(values);
    if ty.quantisation.is_some() {
        values = n.make(v(values).broadcast(shape.clone()).convert(ty.stored()))?;
    }
    let values = n.t.unpacked(values, ty)?;
    give([n.each(values, |part| v(part).broadcast(shape.clone()))?])
}

pub fn constant_like(n: &mut Node) -> Outputs {
    let ([like], element) = (n.inputs()?, n.result_type(0)?.element);
    let value = match n.attribute("value") {
        Some(&Attribute::Integer(value)) => Tensor::scalar(value),
        Some(&Attribute::Float(value)) => Tensor::scalar(value),
        _ => return Err(n.error("its value must be a real number")),
    };
    let (value, shape) = (n.b().constant(value), n.shape(like));
    let value = convert(n, value.into(), element)?;
    give([n.each(value, |part| v(part).broadcast(&shape))?])
}

pub fn iota(n: &mut Node) -> Outputs {
    let shape = if n.operands.is_empty() {
        static_result(n, 0)?
    } else {
        n.result_shape(n.inputs::<1>()?[0])?
    };
    let (axis, element) = (n.axis("iota_dimension", shape.len())?, n.result_type(0)?.element);
    let ty = TensorType::new(computed_type(element.part().unwrap_or(element)), [&shape[axis]]);
    let positions = n.b().op(Op::Iota { ty, axis: 0 }, &[])?;
    let positions = convert(n, positions.into(), element)?;
    give([n.each(positions, |part| v(part).along(axis, shape.len()).broadcast(&shape))?])
}

pub fn reshape(n: &mut Node) -> Outputs {
    let ([x], shape) = (n.inputs()?, static_result(n, 0)?);
    give([if n.t.in_lanes { x } else { n.each(x, |part| v(part).reshape(&shape))? }])
}

pub fn dynamic_reshape(n: &mut Node) -> Outputs {
    let [x, shape] = n.inputs()?;
    let shape = n.result_shape(shape)?;
    give([n.each(x, |part| v(part).reshape(&shape))?])
}

/// `x` with its axes at `axes` among `rank`. The others have the size one.
pub fn placed(n: &mut Node, x: Array, axes: &[usize], rank: usize) -> Result<Array> {
    let (own, mut shape) = (n.shape(x), vec![Dim::from(1); rank]);
    n.ensure(axes.len() == own.len(), "it needs a place for each axis of its operand")?;
    axes.iter().zip(&own).for_each(|(&axis, size)| shape[axis] = size.clone());
    // Leading ones come with the broadcast.
    let first = axes.iter().copied().min().unwrap_or(rank);
    n.each(x, |part| v(part).transpose(sorting_order(axes)).reshape(&shape[first..]))
}

fn spread(n: &mut Node, x: Array, shape: &[Dim]) -> Outputs {
    let axes = n.axes("broadcast_dimensions", shape.len())?;
    if n.t.in_lanes {
        return give([x]);
    }
    let x = placed(n, x, &axes, shape.len())?;
    give([n.each(x, |part| v(part).broadcast(shape))?])
}

pub fn broadcast_in_dim(n: &mut Node) -> Outputs {
    let ([x], shape) = (n.inputs()?, static_result(n, 0)?);
    spread(n, x, &shape)
}

pub fn dynamic_broadcast_in_dim(n: &mut Node) -> Outputs {
    let [x, shape] = n.inputs()?;
    n.result_shape(shape).and_then(|shape| spread(n, x, &shape))
}

pub fn broadcast(n: &mut Node) -> Outputs {
    let [x] = n.inputs()?;
    let added = n.result_type(0)?.shape.len().saturating_sub(n.shape(x).len());
    let shape = [n.dims("broadcast_sizes", added, None)?, n.shape(x)].concat();
    give([n.each(x, |part| v(part).broadcast(&shape))?])
}

pub fn transpose(n: &mut Node) -> Outputs {
    let [x] = n.inputs()?;
    let order = n.axes("permutation", n.shape(x).len())?;
    give([n.each(x, |part| v(part).transpose(order.clone()))?])
}

pub fn reverse(n: &mut Node) -> Outputs {
    let [x] = n.inputs()?;
    let axes = n.axes("dimensions", n.shape(x).len())?;
    give([n.each(x, |part| axes.iter().fold(v(part), |x, &axis| x.reversed(axis)))?])
}

pub fn concatenate(n: &mut Node) -> Outputs {
    let arrays = n.arrays()?;
    let axis = n.axis("dimension", n.result_type(0)?.shape.len())?;
    give([n.zip(&arrays, |parts| concat(parts.to_vec(), axis))?])
}

pub fn sliced(n: &mut Node, x: Array, axes: Vec<SliceAxis>) -> Result<Array> {
    if axes.iter().cloned().eq(n.shape(x).iter().map(SliceAxis::whole)) {
        return Ok(x);
    }
    n.each(x, |part| Expr::node(Op::Slice(axes.clone()), [v(part)]))
}

pub fn slice_between(n: &mut Node, x: Array, [starts, limits, steps]: [Vec<Dim>; 3]) -> Outputs {
    let steps = n.steps("a stride", &steps)?;
    let axis = |((start, limit), step): ((Dim, Dim), usize)| SliceAxis {
        size: (limit - &start).ceil_div(step),
        start,
        step: step as i64,
    };
    give([sliced(n, x, starts.into_iter().zip(limits).zip(steps).map(axis).collect())?])
}

pub fn slice(n: &mut Node) -> Outputs {
    let [x] = n.inputs()?;
    let rank = n.shape(x).len();
    let [starts, limits, steps] =
        ["start_indices", "limit_indices", "strides"].map(|name| n.dims(name, rank, None));
    slice_between(n, x, [starts?, limits?, steps?])
}

/// Puts `steps - 1` times the scalar `filler` between the neighbours along each axis.
pub fn dilated(n: &mut Node, mut x: Array, filler: Array, steps: &[usize]) -> Result<Array> {
    for (axis, &step) in steps.iter().enumerate().filter(|&(_, &step)| step > 1) {
        let mut shape = n.shape(x);
        if !shape[axis].is(0) {
            shape[axis] = &shape[axis] * step;
            x = n.zip(&[x, filler], |parts| {
                let runs =
                    v(parts[0]).insert_axis(axis + 1).padded(axis + 1, 0, step - 1, parts[1]);
                runs.reshape(&shape).slice(axis, 0, &shape[axis] - (step - 1))
            })?;
        }
    }
    Ok(x)
}

/// What is left of `x` and of the padding, once the negative amounts have removed elements.
pub fn cropped(
    n: &mut Node,
    x: Array,
    filler: Array,
    padding: &[(Dim, Dim)],
) -> Result<(Array, Vec<(Dim, Dim)>)> {
    // A symbolic amount is taken not to be negative, which becomes a condition.
    let removes = |amount: &Dim| amount.as_constant().is_some_and(|amount| amount < 0);
    if !padding.iter().any(|(before, after)| removes(before) || removes(after)) {
        return Ok((x, padding.to_vec()));
    }
    Ok((padded(n, x, filler, padding)?, vec![Default::default(); padding.len()]))
}

/// A negative amount removes elements.
pub fn padded(n: &mut Node, x: Array, filler: Array, padding: &[(Dim, Dim)]) -> Result<Array> {
    let added: Vec<_> =
        padding.iter().map(|(before, after)| (before.maximum(0), after.maximum(0))).collect();
    let kept = |(size, (before, after)): (Dim, &(Dim, Dim))| SliceAxis {
        start: before.maximum(0) - before,
        size: size + before + after,
        step: 1,
    };
    let kept = n.shape(x).into_iter().zip(padding).map(kept).collect();
    let x = match added.iter().all(|(before, after)| before.is(0) && after.is(0)) {
        true => x,
        false => n.zip(&[x, filler], |parts| {
            Expr::node(Op::Pad(added.clone()), [v(parts[0]), v(parts[1])])
        })?,
    };
    sliced(n, x, kept)
}

pub fn pad(n: &mut Node) -> Outputs {
    let (x, filler, [before, after, gaps]) = if n.op.name == "stablehlo.pad" {
        let [x, filler] = n.inputs()?;
        let names = ["edge_padding_low", "edge_padding_high", "interior_padding"];
        (x, filler, names.map(|name| n.dims(name, n.shape(x).len(), None)))
    } else {
        let [x, filler, amounts @ ..] = n.inputs::<5>()?;
        (x, filler, amounts.map(|amounts| n.sizes(amounts, n.shape(x).len())))
    };
    let steps = n.steps(
        "the padding inside, plus one",
        &Vec::from_iter(gaps?.into_iter().map(|gap| gap + 1)),
    )?;
    let x = dilated(n, x, filler, &steps)?;
    give([padded(n, x, filler, &Vec::from_iter(before?.into_iter().zip(after?)))?])
}

pub fn get_dimension_size(n: &mut Node) -> Outputs {
    let shape = n.inputs().map(|[x]| n.shape(x))?;
    let axis = n.axis("dimension", shape.len())?;
    n.give(v(&shape[axis]).convert(I32))
}

pub fn set_dimension_size(n: &mut Node) -> Outputs {
    let [x, size] = n.inputs()?;
    let (axis, size) = (n.axis("dimension", n.shape(x).len())?, element_count(&n.sizes(size, 1)?));
    give([n.each(x, |part| v(part).slice(axis, 0, &size))?])
}

pub fn shape_of(n: &mut Node) -> Outputs {
    n.inputs().and_then(|[x]| n.give(vector(&n.shape(x))))
}

pub fn dim(n: &mut Node) -> Outputs {
    let [x, axis] = n.inputs()?;
    n.give(vector(&n.shape(x)).convert(I64).gather(axis.real, 0))
}

pub fn from_elements(n: &mut Node) -> Outputs {
    let (elements, shape) = (n.arrays()?, static_result(n, 0)?);
    give([n.zip(&elements, |parts| stack(parts.to_vec(), 0).reshape(&shape))?])
}
