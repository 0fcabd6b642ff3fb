//! Softmax and normalisation.

use knok_run_ir::ElementType::F32;
use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{Dim, Reduction, ValueId, Window, element_count};

use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

type AlongAxis = fn(&mut Node, ValueId, usize) -> Result<ValueId>;

pub fn along_axis(n: &mut Node, function: AlongAxis) -> Outputs {
    let (x, axis) = (n.input(0)?, n.axis(if n.opset >= 13 { -1 } else { 1 })?);
    Ok(vec![by_opset(n, x, n.opset, axis, function)?])
}

/// Before opset 13, a softmax or the like treats all axes from `axis` on as one.
pub fn by_opset(
    n: &mut Node,
    x: ValueId,
    opset: i64,
    axis: isize,
    function: AlongAxis,
) -> Result<ValueId> {
    let axis = n.b.axis(x, axis)?;
    if opset >= 13 {
        return function(n, x, axis);
    }
    let rows = n.make(merged_from(n, x, axis))?;
    let result = function(n, rows, axis)?;
    n.make(v(result).reshape(n.shape(x)))
}

fn merged_from(n: &Node, x: ValueId, axis: usize) -> Expr {
    let mut shape = n.shape(x);
    let trailing = shape.split_off(axis);
    shape.push(element_count(&trailing));
    v(x).reshape(shape)
}

pub fn softmax(n: &mut Node, x: ValueId, axis: usize) -> Result<ValueId> {
    n.make(v(x).softmax(axis))
}

pub fn log_softmax(n: &mut Node, x: ValueId, axis: usize) -> Result<ValueId> {
    let wide = n.widened(x)?;
    n.make(v(wide).log_softmax(axis).convert(n.element(x)))
}

/// The mean and the variance over `axes`, which are kept.
fn moments(n: &mut Node, x: ValueId, axes: &[isize]) -> Result<[ValueId; 2]> {
    let mean = n.b.reduce_mean(x, axes, true)?;
    Ok([mean, n.make((v(x) - mean).squared().reduce(Reduction::Mean, axes.to_vec(), true))?])
}

/// The mean and the reciprocal of the deviation from `axis` on, in `f32`.
pub fn statistics(n: &mut Node, x: ValueId, axis: usize, epsilon: f64) -> Result<[ValueId; 2]> {
    let (x, axes) = (n.make(v(x).convert(F32))?, axis as isize..n.ty(x).rank() as isize);
    let [mean, variance] = moments(n, x, &axes.collect::<Vec<_>>())?;
    Ok([mean, n.make(v(1) / (v(variance) + epsilon).sqrt())?])
}

pub fn layer_normalization(n: &mut Node) -> Outputs {
    let (x, scale, bias) = (n.wide_input(0)?, n.wide_input(1)?, n.optional_wide_input(2)?);
    let (axis, epsilon, shape) = (n.axis_of(x, -1)?, n.float_or("epsilon", 1e-5)?, n.shape(x));
    n.require_float_stash()?;
    let scaled =
        merged_from(n, x, axis).layer_norm(epsilon).reshape(&shape) * v(scale).broadcast(&shape);
    let mut outputs =
        n.give_like_input([scaled.plus(bias.map(|bias| v(bias).broadcast(&shape)))])?;
    if n.wants_output(1) || n.wants_output(2) {
        outputs.extend(statistics(n, x, axis, epsilon)?);
    }
    Ok(outputs)
}

fn root_of_mean_square(n: &Node, x: ValueId, axis: usize, epsilon: f64) -> Expr {
    (v(x).squared().reduce(Reduction::Mean, axis..n.ty(x).rank(), true) + epsilon).sqrt()
}

/// `x` over the root of its mean square from `axis` on, times `scale`, in the type of `scale`.
pub fn root_mean_square(
    n: &mut Node,
    x: ValueId,
    scale: ValueId,
    axis: usize,
    epsilon: f64,
) -> Result<ValueId> {
    let (x, element) = (n.widened(x)?, n.element(scale));
    let normal = (v(x) / root_of_mean_square(n, x, axis, epsilon)).convert(element.accumulator());
    let scale = v(n.widened(scale)?).broadcast(n.shape(x));
    n.make((normal * scale).convert(element))
}

/// The factor that [`root_mean_square`] applies before its scale, in `f32`.
pub fn reciprocal_root_mean_square(
    n: &mut Node,
    x: ValueId,
    axis: usize,
    epsilon: f64,
) -> Result<ValueId> {
    let x = n.widened(x)?;
    n.make((v(1) / root_of_mean_square(n, x, axis, epsilon)).convert(F32))
}

/// The second output is that of `SimplifiedLayerNormalization`.
pub fn rms_normalization(n: &mut Node) -> Outputs {
    let (x, scale, epsilon) = (n.input(0)?, n.input(1)?, n.float_or("epsilon", 1e-5)?);
    n.require_float_stash()?;
    let axis = n.axis_of(x, -1)?;
    let mut outputs = vec![root_mean_square(n, x, scale, axis, epsilon)?];
    if n.wants_output(1) {
        outputs.push(reciprocal_root_mean_square(n, x, axis, epsilon)?);
    }
    Ok(outputs)
}

pub fn instance_normalization(n: &mut Node) -> Outputs {
    let channels = n.input(0).and_then(|x| n.image(x))?.1;
    normalise_groups(n, channels, false)
}

pub fn group_normalization(n: &mut Node) -> Outputs {
    n.require_float_stash()?;
    let groups = n.positive("num_groups", None)?;
    normalise_groups(n, groups.into(), n.opset < 21)
}

fn normalise_groups(n: &mut Node, groups: Dim, scaled_by_group: bool) -> Outputs {
    let (x, epsilon) = (n.wide_input(0)?, n.float_or("epsilon", 1e-5)?);
    let (batch, channels, spatial) = n.image(x)?;
    let members = channels.exact_div(&groups).unwrap_or_else(|| channels.floor_div(&groups));
    let normal =
        v(x).reshape([batch, groups, members * element_count(&spatial)]).layer_norm(epsilon);
    let normal = n.make(if scaled_by_group { normal } else { normal.reshape(n.shape(x)) })?;
    let [scale, bias] = [1, 2].map(|i| -> Result<_> {
        let vector = n.wide_input(i)?;
        Ok(n.b.per_channel(vector, normal)?)
    });
    n.give_like_input([(v(normal) * scale? + bias?).reshape(n.shape(x))])
}

pub fn batch_normalization(n: &mut Node) -> Outputs {
    let (x, epsilon, momentum) =
        (n.wide_input(0)?, n.float_or("epsilon", 1e-5)?, n.float_or("momentum", 0.9)?);
    let per_channel = n.flag("spatial", true)? && n.ty(x).rank() > 1;
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|position| -> Result<ValueId> {
        let vector = n.input(position)?;
        let vector = n.b.convert(vector, n.element(x))?;
        Ok(if per_channel { n.b.per_channel(vector, x)? } else { vector })
    });
    let (stored, mut running) = ([mean?, variance?], Vec::new());
    let mut used = stored;
    if n.flag("training_mode", false)? {
        used = moments(
            n,
            x,
            &(0..n.ty(x).rank() as isize).filter(|&axis| axis != 1).collect::<Vec<_>>(),
        )?;
        let element = n.input(3).map(|mean| n.element(mean))?;
        for (old, new) in stored.into_iter().zip(used) {
            running.push(
                n.make((v(old) * momentum + v(new) * (1.0 - momentum)).flat().convert(element))?,
            );
        }
    }
    let factor = v(scale?) / (v(used[1]) + epsilon).sqrt();
    Ok([n.give_like_input([(v(x) - used[0]) * factor + bias?])?, running].concat())
}

pub fn mean_variance_normalization(n: &mut Node) -> Outputs {
    let (x, epsilon) = (n.wide_input(0)?, n.float_or("epsilon", 1e-9)?);
    let mut axes = n.axes()?.unwrap_or_else(|| vec![0, 2, 3]);
    if axes.is_empty() {
        axes.extend(0..n.ty(x).rank() as isize);
    }
    let [mean, variance] = moments(n, x, &axes)?;
    n.give_like_input([(v(x) - mean) / (v(variance).sqrt() + epsilon)])
}

pub fn lp_normalization(n: &mut Node) -> Outputs {
    let (x, axis) = (n.wide_input(0)?, n.axis(-1)?);
    let norm = match n.positive("p", Some(2))? {
        1 => v(x).abs().reduce(Reduction::Sum, [axis], true),
        2 => v(x).squared().reduce(Reduction::Sum, [axis], true).sqrt(),
        _ => return Err(n.error("p must be 1 or 2")),
    };
    n.give_like_input([norm.with(move |norm| v(norm).equal(0).select(0, v(x) / norm))])
}

pub fn local_response_normalization(n: &mut Node) -> Outputs {
    let (x, size) = (n.wide_input(0)?, n.positive("size", None)?);
    let (alpha, beta, bias) =
        (n.float_or("alpha", 1e-4)?, n.float_or("beta", 0.75)?, n.float_or("bias", 1.0)?);
    let (batch, channels, spatial) = n.image(x)?;
    // The pool runs along the channels, with the pixels in their place.
    let squares = n.make(
        v(x).squared().reshape([batch, channels, element_count(&spatial)]).transpose([0, 2, 1]),
    )?;
    let sums =
        n.b.sum_pool(squares, &[size], &Window::new().padding([((size - 1) / 2, size / 2)]))?;
    let sums = v(sums).transpose([0, 2, 1]).reshape(n.shape(x));
    n.give_like_input([v(x) / (sums * (alpha / size as f64) + bias).pow(beta)])
}
