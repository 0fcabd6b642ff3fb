//! Convolution and pooling.

use knok_run_ir::{Dim, ValueId, Window, WindowAxis};

use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

pub fn conv(n: &mut Node) -> Outputs {
    let (x, weights, bias) = (n.input(0)?, n.input(1)?, n.optional_input(2));
    let sizes = n.shape(weights).get(2..).unwrap_or_default().to_vec();
    let declared = n.counts("kernel_shape")?.unwrap_or_default();
    for (declared, size) in declared.into_iter().zip(&sizes) {
        n.b.assume(&declared.into(), size, true)?;
    }
    let groups = usize::try_from(n.int("group")?.unwrap_or(1)).unwrap_or(0);
    let axes = window_axes(n, x, sizes)?;
    Ok(vec![n.b.conv(x, weights, bias, &window(&axes), groups)?])
}

pub fn max_pool(n: &mut Node) -> Outputs {
    // It orders the second output, which is refused.
    n.ignore("storage_order");
    let x = n.input(0)?;
    let pool = Pool::read(n, x)?;
    Ok(vec![n.b.max_pool(x, &pool.sizes, &window(&pool.extended))?])
}

pub fn average_pool(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    let (wide, pool) = (n.widened(x)?, Pool::read(n, x)?);
    let sums = n.b.sum_pool(wide, &pool.sizes, &window(&pool.extended))?;

    // The divisor is the same pool over ones, which cover the padding too if that counts.
    let (mut spatial, mut axes) = (n.shape(x).split_off(2), pool.extended);
    if n.flag("count_include_pad", false)? {
        for ((size, axis), declared) in spatial.iter_mut().zip(&mut axes).zip(&pool.declared) {
            *size = declared.padded(size);
            (axis.before, axis.after) = (0.into(), (&axis.after - &declared.after).maximum(0));
        }
    }
    let counts = if axes.iter().any(WindowAxis::is_padded) {
        let one = n.b.scalar_like(wide, 1.0)?;
        let ones = n.b.broadcast(one, [1.into(), 1.into()].into_iter().chain(spatial))?;
        n.b.sum_pool(ones, &pool.sizes, &window(&axes))?
    } else {
        n.b.scalar_like(wide, pool.sizes.iter().map(|&size| size as f64).product())?
    };
    let means = n.b.div(sums, counts)?;
    Ok(vec![n.b.convert(means, n.ty(x).element)?])
}

struct Pool {
    sizes: Vec<usize>,
    declared: Vec<WindowAxis>,
    /// With the padding that `ceil_mode` adds at the end.
    extended: Vec<WindowAxis>,
}

impl Pool {
    fn read(n: &mut Node, x: ValueId) -> Result<Self> {
        let sizes = n.counts("kernel_shape")?;
        let sizes = n.required("kernel_shape", sizes)?;
        let declared = window_axes(n, x, sizes.iter().map(|&size| size.into()).collect())?;
        let mut extended = declared.clone();
        if n.flag("ceil_mode", false)? {
            for (axis, size) in extended.iter_mut().zip(&n.shape(x)[2..]) {
                let rounded_up = (axis.padded(size) - axis.extent()).ceil_div(axis.stride) + 1;
                // A window that would start in the padding at the end does not count.
                let count = rounded_up.minimum((size + &axis.before).ceil_div(axis.stride));
                axis.after = (axis.reach(count) - size - &axis.before).maximum(0);
            }
        }
        Ok(Self { sizes, declared, extended })
    }
}

fn window_axes(n: &mut Node, x: ValueId, sizes: Vec<Dim>) -> Result<Vec<WindowAxis>> {
    let (shape, rank) = (n.shape(x), sizes.len());
    let mut list = |name: &str, default: usize, length: usize| {
        let values = n.counts(name)?.filter(|values| !values.is_empty());
        match values.unwrap_or_else(|| vec![default; length]) {
            values if values.len() == length => Ok(values),
            values => Err(n.error(format!("{name:?} is {values:?}, but needs {length} entries"))),
        }
    };
    let (strides, dilations) = (list("strides", 1, rank)?, list("dilations", 1, rank)?);
    let pads = list("pads", 0, 2 * rank)?;
    if shape.len() != rank + 2 {
        return Err(n.error(format!("a window of {rank} axes needs an input of {}", rank + 2)));
    }
    let mode = n.choice("auto_pad", &["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"])?;
    let axis = |(i, size): (usize, Dim)| {
        let (before, after) = (pads[i].into(), pads[rank + i].into());
        let axis = WindowAxis { size, stride: strides[i], dilation: dilations[i], before, after };
        let reach = axis.reach(shape[i + 2].ceil_div(axis.stride));
        // Spelled so that the padded size of a symbolic input simplifies to `reach`.
        let total = reach - &shape[i + 2];
        let may_be_negative = !Dim::from(axis.stride).always_at_most(&axis.extent());
        let total = if may_be_negative { total.maximum(0) } else { total };
        let (less, more) = (total.floor_div(2), &total - total.floor_div(2));
        match mode {
            "VALID" => WindowAxis { before: 0.into(), after: 0.into(), ..axis },
            "SAME_UPPER" => WindowAxis { before: less, after: more, ..axis },
            "SAME_LOWER" => WindowAxis { before: more, after: less, ..axis },
            _ => axis,
        }
    };
    Ok(sizes.into_iter().enumerate().map(axis).collect())
}

fn window(axes: &[WindowAxis]) -> Window {
    Window::new()
        .strides(axes.iter().map(|axis| axis.stride).collect::<Vec<_>>())
        .dilations(axes.iter().map(|axis| axis.dilation).collect::<Vec<_>>())
        .padding(axes.iter().map(|axis| (&axis.before, &axis.after)))
}
