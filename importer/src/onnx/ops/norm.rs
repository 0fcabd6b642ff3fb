//! Softmax and normalisation.

use knok_run_ir::{GraphBuilder, GraphError, ValueId, element_count};

use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

type AlongAxis = fn(&mut GraphBuilder, ValueId, isize) -> Result<ValueId, GraphError>;

pub fn over_one_axis(n: &mut Node, function: AlongAxis) -> Outputs {
    let (x, axis) = (n.input(0)?, n.axis(-1)?);
    Ok(vec![function(n.b, x, axis)?])
}

/// Before opset 13, a softmax treats all axes from `axis` on as one.
pub fn over_trailing_axes(n: &mut Node, function: AlongAxis) -> Outputs {
    let (x, axis) = (n.input(0)?, n.axis(1)?);
    let rows = merge_trailing_axes(n, x, axis)?;
    let result = function(n.b, rows, -1)?;
    Ok(vec![n.b.reshape(result, n.shape(x))?])
}

fn merge_trailing_axes(n: &mut Node, x: ValueId, axis: isize) -> Result<ValueId> {
    let mut shape = n.shape(x);
    let trailing = shape.split_off(n.b.axis(x, axis)?);
    shape.push(element_count(&trailing));
    Ok(n.b.reshape(x, shape)?)
}

pub fn log_softmax(b: &mut GraphBuilder, x: ValueId, axis: isize) -> Result<ValueId, GraphError> {
    let element = b.ty(x)?.element;
    let x = b.convert(x, element.accumulator())?;
    let greatest = b.reduce_max(x, &[axis], true)?;
    let shifted = b.sub(x, greatest)?;
    let logarithm = log_of_sum_of_exp(b, shifted, axis)?;
    let result = b.sub(shifted, logarithm)?;
    b.convert(result, element)
}

/// For elements whose greatest is zero. That one adds a one to the sum, beside which small terms
/// would be rounded away, so they are summed apart.
fn log_of_sum_of_exp(b: &mut GraphBuilder, x: ValueId, axis: isize) -> Result<ValueId, GraphError> {
    let (zero, powers) = (b.scalar_like(x, 0.0)?, b.exp(x)?);
    let is_greatest = b.equal(x, zero)?;
    let (large, small) =
        (b.select(is_greatest, powers, zero)?, b.select(is_greatest, zero, powers)?);
    let (large, small) = (b.reduce_sum(large, &[axis], true)?, b.reduce_sum(small, &[axis], true)?);
    let total = b.add(large, small)?;
    let kept = b.sub(total, large)?;
    let lost = b.sub(small, kept)?;
    let (logarithm, correction) = (b.log(total)?, b.div(lost, total)?);
    b.add(logarithm, correction)
}

pub fn layer_normalization(n: &mut Node) -> Outputs {
    let (x, scale, bias) = (n.input(0)?, n.input(1)?, n.optional_input(2));
    let (axis, epsilon) = (n.axis(-1)?, n.float_or("epsilon", 1e-5)?);
    n.require_float_stash()?;
    let rows = merge_trailing_axes(n, x, axis)?;
    let normal = n.b.layer_norm(rows, epsilon)?;
    let normal = n.b.reshape(normal, n.shape(x))?;
    let scale = n.b.broadcast(scale, n.shape(x))?;
    let mut outputs = vec![n.b.mul(normal, scale)?];
    if let Some(bias) = bias {
        let bias = n.b.broadcast(bias, n.shape(x))?;
        outputs[0] = n.b.add(outputs[0], bias)?;
    }
    if n.wants_output(1) || n.wants_output(2) {
        outputs.extend(statistics(n, x, axis, epsilon)?);
    }
    Ok(outputs)
}

/// The mean and the inverse of the standard deviation over the axes from `axis` on.
fn statistics(n: &mut Node, x: ValueId, axis: isize, epsilon: f64) -> Result<[ValueId; 2]> {
    let axes: Vec<isize> = (n.b.axis(x, axis)?..n.ty(x).rank()).map(|axis| axis as isize).collect();
    let x = n.b.convert(x, knok_run_ir::ElementType::F32)?;
    let mean = n.b.reduce_mean(x, &axes, true)?;
    let centred = n.b.sub(x, mean)?;
    let squares = n.b.mul(centred, centred)?;
    let variance = n.b.reduce_mean(squares, &axes, true)?;
    let (one, deviation) = (n.b.scalar_like(x, 1.0)?, deviation(n, variance, epsilon)?);
    Ok([mean, n.b.div(one, deviation)?])
}

fn deviation(n: &mut Node, variance: ValueId, epsilon: f64) -> Result<ValueId> {
    let epsilon = n.b.scalar_like(variance, epsilon)?;
    let variance = n.b.add(variance, epsilon)?;
    Ok(n.b.sqrt(variance)?)
}

pub fn batch_normalization(n: &mut Node) -> Outputs {
    n.ignore("momentum");
    if n.flag("training_mode", false)? || !n.flag("spatial", true)? {
        return Err(n.error("only inference with statistics for each channel is supported"));
    }
    let (x, epsilon) = (n.input(0)?, n.float_or("epsilon", 1e-5)?);
    let wide = n.widened(x)?;
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|position| -> Result<ValueId> {
        let vector = n.input(position)?;
        let vector = n.b.convert(vector, n.ty(wide).element)?;
        Ok(if n.ty(x).rank() == 1 { vector } else { n.b.per_channel(vector, x)? })
    });
    let deviation = deviation(n, variance?, epsilon)?;
    let factor = n.b.div(scale?, deviation)?;
    let centred = n.b.sub(wide, mean?)?;
    let scaled = n.b.mul(centred, factor)?;
    let result = n.b.add(scaled, bias?)?;
    Ok(vec![n.b.convert(result, n.ty(x).element)?])
}
