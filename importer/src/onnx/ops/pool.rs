//! Pools.

use knok_run_ir::ElementType::{F32, F64, I64};
use knok_run_ir::expr::{Expr, iota, v, zeros};
use knok_run_ir::{Dim, Reduction, ValueId, WindowAxis, element_count, row_major_strides};

use super::search::coordinates;
use super::window::{declared_axes, positions_or_spare, tap_coordinates, window, window_axes};
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

struct Pool {
    sizes: Vec<usize>,
    declared: Vec<WindowAxis>,
    /// With the padding that `ceil_mode` adds at the end.
    extended: Vec<WindowAxis>,
}

fn kernel_shape(n: &mut Node) -> Result<Vec<usize>> {
    n.counts("kernel_shape").and_then(|sizes| n.required("kernel_shape", sizes))
}

impl Pool {
    fn read(n: &mut Node, x: ValueId) -> Result<Self> {
        let sizes = kernel_shape(n)?;
        let declared = window_axes(n, x, sizes.iter().map(|&size| size.into()).collect())?;
        let mut extended = declared.clone();
        if n.flag("ceil_mode", false)? {
            for (axis, size) in extended.iter_mut().zip(&n.shape(x)[2..]) {
                let rounded_up = (axis.padded(size) - axis.extent()).ceil_div(axis.stride) + 1;
                // A window that would start in the padding at the end does not count.
                let count = rounded_up.minimum((size + &axis.before).ceil_div(axis.stride));
                axis.after = if size.as_constant().is_none() && axis.dilation == 1 {
                    // As many windows, by a padding that is the same for every size.
                    (&axis.after + (axis.stride - 1)).minimum(axis.extent() - 1)
                } else {
                    (axis.reach(count) - size - &axis.before).maximum(0)
                };
            }
        }
        Ok(Self { sizes, declared, extended })
    }

    /// The result's shape, if a window is just one stride too long to have a place. Past that the
    /// specification gives a negative size, and short of it ONNX Runtime differs.
    fn empty_shape(&self, n: &mut Node, x: ValueId) -> Option<Vec<Dim>> {
        let (mut shape, spatial, mut is_empty) = (n.shape(x), n.shape(x).split_off(2), false);
        for (size, axis) in shape[2..].iter_mut().zip(&self.extended) {
            let excess = axis.extent() - axis.padded(size);
            if excess.is(axis.stride as _) {
                is_empty = true;
            } else if excess.as_constant().is_some_and(|excess| excess > 0) {
                return None;
            }
            *size = axis.positions(size);
        }
        let fits = |(axis, size): (&WindowAxis, &Dim)| {
            size.as_constant().is_some()
                || n.b.assume(&axis.extent(), &axis.padded(size), false).is_ok()
        };
        (is_empty && self.extended.iter().zip(&spatial).all(fits)).then_some(shape)
    }

    fn sums(&self, n: &mut Node, x: impl Into<Expr>) -> Result<ValueId> {
        let x = n.make(x)?;
        match self.empty_shape(n, x) {
            Some(shape) => n.make(zeros(n.element(x), shape)),
            None => Ok(n.b.sum_pool(x, &self.sizes, &window(&self.extended))?),
        }
    }
}

pub fn max_pool(n: &mut Node) -> Outputs {
    let (x, column_major) = (n.input(0)?, n.flag("storage_order", false)?);
    let pool = Pool::read(n, x)?;
    if let Some(shape) = pool.empty_shape(n, x) {
        return [n.element(x), I64]
            .into_iter()
            .map(|element| n.make(zeros(element, &shape)))
            .collect();
    }
    let greatest = n.b.max_pool(x, &pool.sizes, &window(&pool.extended))?;
    // A dilated window can hold only padding. ONNX Runtime gives it the lowest `f32` or `f64`.
    let may_miss = pool.extended.iter().any(|axis| axis.dilation > 1 && axis.is_padded());
    let result = n.make(match n.element(x) {
        F32 if may_miss => v(greatest).maximum(f64::from(f32::MIN)),
        F64 if may_miss => v(greatest).maximum(f64::MIN),
        _ => v(greatest),
    })?;
    if !n.wants_output(1) {
        return Ok(vec![result]);
    }
    let (batch, channels, spatial) = n.image(x)?;
    let (planes, pixels) = (batch * channels, element_count(&spatial));
    let taps = tap_coordinates(n, &pool.extended, &spatial)?;
    let (places, [_, windows]) = (n.make(positions_or_spare(&taps, &spatial))?, n.dims(taps[0])?);
    let values = n.make(v(x).reshape([&planes, &pixels]).padded(1, 0, 1, 0).gather(places, 1))?;
    let wins =
        v(values).equal(v(greatest).reshape([&planes, &1.into(), &windows])) | v(values).is_nan();
    let mut first = n.make(wins.select(places, &pixels).reduce(Reduction::Min, [1], false))?;
    if column_major {
        let reversed: Vec<Dim> = spatial.iter().rev().cloned().collect();
        let parts =
            coordinates(first, &spatial).into_iter().rev().zip(row_major_strides(&reversed));
        first = n.make(parts.fold(v(0), |sum, (place, stride)| sum + place * stride))?;
    }
    let indices = (iota(planes) * pixels).insert_axis(1) + first;
    Ok(vec![result, n.make(indices.reshape(n.shape(greatest)))?])
}

pub fn average_pool(n: &mut Node) -> Outputs {
    let x = n.wide_input(0)?;
    let mut pool = Pool::read(n, x)?;
    let sums = pool.sums(n, x)?;

    // The divisor is the same pool over ones, which cover the padding too if that counts.
    let mut spatial = n.shape(x).split_off(2);
    if n.flag("count_include_pad", false)? {
        for ((size, axis), declared) in
            spatial.iter_mut().zip(&mut pool.extended).zip(&pool.declared)
        {
            *size = declared.padded(size);
            (axis.before, axis.after) = (0.into(), (&axis.after - &declared.after).maximum(0));
            if axis.dilation > 1 && n.fixed("whether a window passes the padding", &axis.after)? > 0
            {
                return Err(n.error(
                    "a dilated window passes the end of the padding, and ONNX and ONNX Runtime \
                     disagree on its divisor",
                ));
            }
        }
    }
    let counts = if pool.extended.iter().any(WindowAxis::is_padded) {
        let ones =
            v(1).convert(n.element(x)).broadcast([1.into(), 1.into()].into_iter().chain(spatial));
        v(pool.sums(n, ones)?)
    } else {
        v(pool.sizes.iter().map(|&size| size as f64).product::<f64>())
    };
    n.give_like_input([v(sums) / counts])
}

pub fn lp_pool(n: &mut Node) -> Outputs {
    let (x, power) = (n.wide_input(0)?, n.positive("p", Some(2))? as f64);
    let sums = Pool::read(n, x)?.sums(n, v(x).abs().pow(power))?;
    n.give_like_input([v(sums).pow(1.0 / power)])
}

pub fn max_unpool(n: &mut Node) -> Outputs {
    let (x, indices, sizes) = (n.input(0)?, n.input(1)?, kernel_shape(n)?);
    let axes = declared_axes(n, sizes.into_iter().map(Into::into).collect())?;
    let (batch, channels, spatial) = n.image(x)?;
    n.ensure(axes.len() == spatial.len(), "the kernel_shape does not fit the input")?;
    let unpooled =
        axes.iter().zip(spatial).map(|(axis, size)| axis.reach(size) - &axis.before - &axis.after);
    let shape = match n.optional_input(2) {
        Some(shape) => n.sizes("its shape", shape)?,
        None => [batch, channels].into_iter().chain(unpooled).collect(),
    };
    let empty = zeros(n.element(x), [element_count(&shape)]);
    n.give(empty.scatter(None, v(indices).flat(), v(x).flat()).reshape(shape))
}
