//! Operations that combine many elements into each result.

use super::elementwise::Number;
use super::{constant, flatten, indices};
use crate::{AttentionGuard, BinaryOp, Layout, Op, Reduction, Result, Tensor, WindowAxis};

/// The elements and shape of an operand.
struct Array<'a, T> {
    values: Vec<T>,
    shape: &'a [usize],
}

impl<T: Copy> Array<'_, T> {
    fn at(&self, index: &[usize]) -> T {
        self.values[flatten(index, self.shape)]
    }
}

/// Computes a reduction, pool, matmul or convolution.
pub(super) fn accumulate(op: &Op, operands: &[Tensor], shape: &[usize]) -> Result<Tensor> {
    let element = operands[0].element_type();
    let reduction = match op {
        Op::Reduce { reduction, .. } | Op::Pool { reduction, .. } => *reduction,
        _ => Reduction::Sum,
    };
    let identity = Tensor::from_floats(element, &[], [reduction.identity(element)])?;
    if !element.is_float() {
        let values = sums(op, operands, &identity, shape, Tensor::to_integers);
        return Ok(Tensor::from_integers(element, shape, values)?);
    }
    let values = sums(op, operands, &identity, shape, Tensor::to_floats);
    let divisor = if reduction == Reduction::Mean { operands[0].len() / values.len() } else { 1 };
    Ok(Tensor::from_floats(element, shape, values.into_iter().map(|sum| sum / divisor as f64))?)
}

fn sums<T: Number>(
    op: &Op,
    operands: &[Tensor],
    identity: &Tensor,
    shape: &[usize],
    decode: fn(&Tensor) -> Vec<T>,
) -> Vec<T> {
    let array = |i: usize| Array { values: decode(&operands[i]), shape: operands[i].shape() };
    let (x, identity) = (array(0), decode(identity)[0]);
    match op {
        Op::Reduce { reduction, axes } => {
            let mut results = vec![identity; shape.iter().product()];
            for (index, &value) in indices(x.shape).zip(&x.values) {
                let kept = (0..index.len()).filter(|axis| !axes.contains(axis));
                let slot = flatten(&kept.map(|axis| index[axis]).collect::<Vec<_>>(), shape);
                results[slot] = results[slot].combine(reduction.combiner(), value);
            }
            results
        }
        Op::Pool { reduction, window, layout } => {
            let pool = |index: Vec<usize>| {
                let (&batch, position, &channel) = layout.split(&index);
                taps(window, position, layout.split(x.shape).1)
                    .into_iter()
                    .filter_map(|(_, source)| Some(x.at(&layout.join(batch, &source?, channel))))
                    .fold(identity, |result, value| result.combine(reduction.combiner(), value))
            };
            indices(shape).map(pool).collect()
        }
        Op::Conv { window, groups, layout } => conv(&x, &array(1), window, *groups, *layout, shape),
        _ => matmul(&x, &array(1), shape),
    }
}

/// For each element of the window at `position`: its place in the window, and its place in the
/// input unless it is padding.
fn taps(
    window: &[WindowAxis],
    position: &[usize],
    input: &[usize],
) -> Vec<(Vec<usize>, Option<Vec<usize>>)> {
    let sizes: Vec<usize> = window.iter().map(|axis| constant(&axis.size) as usize).collect();
    let source = |tap: &[usize]| {
        let along = |(i, axis): (usize, &WindowAxis)| {
            (position[i] * axis.stride + tap[i] * axis.dilation)
                .checked_sub(constant(&axis.before) as usize)
                .filter(|&place| place < input[i])
        };
        window.iter().enumerate().map(along).collect()
    };
    indices(&sizes).map(|tap| (tap.clone(), source(&tap))).collect()
}

fn dot<T: Number>(pairs: impl Iterator<Item = (T, T)>) -> T {
    pairs.fold(T::default(), |sum, (a, b)| sum.combine(BinaryOp::Add, a.combine(BinaryOp::Mul, b)))
}

fn conv<T: Number>(
    x: &Array<T>,
    weights: &Array<T>,
    window: &[WindowAxis],
    groups: usize,
    layout: Layout,
    shape: &[usize],
) -> Vec<T> {
    let (&outputs, _, &inputs) = layout.split_weights(weights.shape);
    let (input_shape, window_shape) =
        (layout.split(x.shape).1, layout.split_weights(weights.shape).1);
    let (pixels, taps_each) =
        (input_shape.iter().product(), window_shape.iter().product::<usize>());
    // How far apart neighbouring input channels lie, in `x` and in the weights.
    let (x_step, weight_step) = match layout {
        Layout::ChannelsFirst => (pixels, taps_each),
        Layout::ChannelsLast => (1, outputs),
    };
    let mut results = vec![T::default(); shape.iter().product()];
    let (&batches, positions, _) = layout.split(shape);
    for (batch, position) in (0..batches).flat_map(|b| indices(positions).map(move |p| (b, p))) {
        let starts = |(_, source): (_, Option<Vec<usize>>)| {
            Some(flatten(&layout.join(batch, &source?, 0), x.shape))
        };
        let starts = Vec::from_iter(taps(window, &position, input_shape).into_iter().map(starts));
        for output in 0..outputs {
            let first_channel = output / (outputs / groups) * inputs;
            let pairs = starts.iter().enumerate().flat_map(|(tap, start)| {
                let first_weight = match layout {
                    Layout::ChannelsFirst => output * inputs * taps_each + tap,
                    Layout::ChannelsLast => tap * inputs * outputs + output,
                };
                (0..inputs).map(move |input| {
                    let value = start.map_or(T::default(), |start| {
                        x.values[start + (first_channel + input) * x_step]
                    });
                    (value, weights.values[first_weight + input * weight_step])
                })
            });
            results[flatten(&layout.join(batch, &position, output), shape)] = dot(pairs);
        }
    }
    results
}

fn matmul<T: Number>(a: &Array<T>, b: &Array<T>, shape: &[usize]) -> Vec<T> {
    let (rows, columns) = (shape[shape.len() - 2], shape[shape.len() - 1]);
    let depth = a.shape[a.shape.len() - 1];
    let element = |flat: usize| {
        let (row, column) = (flat / columns, flat % columns);
        let matrix = if b.shape.len() == 2 { 0 } else { row / rows };
        let right = |k: usize| b.values[(matrix * depth + k) * columns + column];
        dot((0..depth).map(|k| (a.values[row * depth + k], right(k))))
    };
    (0..shape.iter().product()).map(element).collect()
}

fn softmax_of(row: &[f64]) -> Vec<f64> {
    let greatest = row.iter().fold(f64::NEG_INFINITY, |a, &b| a.combine(BinaryOp::Max, b));
    let total: f64 = row.iter().map(|x| (x - greatest).exp()).sum();
    row.iter().map(|x| (x - greatest).exp() / total).collect()
}

pub(super) fn softmax(x: &Tensor, axis: usize) -> Result<Tensor> {
    let size = x.shape()[axis];
    let stride: usize = x.shape()[axis + 1..].iter().product();
    let mut values = x.to_floats();
    for block in values.chunks_mut(size * stride) {
        for first in 0..stride {
            let row: Vec<f64> = block[first..].iter().step_by(stride).copied().collect();
            for (slot, value) in block[first..].iter_mut().step_by(stride).zip(softmax_of(&row)) {
                *slot = value;
            }
        }
    }
    Ok(Tensor::from_floats(x.element_type(), x.shape(), values)?)
}

/// The `[k, n]` weights that codes, scales and zeros stand for.
pub(super) fn dequantise(operands: &[Tensor], bits: usize) -> Result<Tensor> {
    let (codes, scales, zeros) = (&operands[0], operands[1].to_floats(), operands[2].to_floats());
    let (columns, depth) = (codes.shape()[0], codes.shape()[1] * 8 / bits);
    let block = columns * depth / scales.len();
    let weight = |index: Vec<usize>| {
        let place = index[1] * depth + index[0];
        let code = u32::from(codes.as_bytes()[place * bits / 8]) >> (place * bits % 8);
        (f64::from(code % (1 << bits)) - zeros[place / block]) * scales[place / block]
    };
    let shape = [depth, columns];
    Ok(Tensor::from_floats(operands[1].element_type(), &shape, indices(&shape).map(weight))?)
}

pub(super) fn normalise(x: &Tensor, epsilon: f64, centres: bool) -> Result<Tensor> {
    let size = x.shape()[x.shape().len() - 1];
    let mut values = x.to_floats();
    for row in values.chunks_mut(size) {
        let mean = if centres { row.iter().sum::<f64>() / size as f64 } else { 0.0 };
        let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / size as f64;
        row.iter_mut().for_each(|x| *x = (*x - mean) / (variance + epsilon).sqrt());
    }
    Ok(Tensor::from_floats(x.element_type(), x.shape(), values)?)
}

pub(super) fn attention(
    operands: &[Tensor],
    scale: f64,
    guard: AttentionGuard,
    shape: &[usize],
) -> Result<Tensor> {
    let [q, k, v] = [0, 1, 2].map(|i| operands[i].to_floats());
    let [mask, flags] = [3, 4].map(|i| operands.get(i).map(Tensor::to_floats));
    let last = shape.len() - 1;
    let (queries, width) = (shape[last - 1], shape[last]);
    let (keys, depth) = (operands[1].shape()[last - 1], operands[1].shape()[last]);
    let mut values = Vec::new();
    for query in 0..shape[..last].iter().product() {
        let first_key = query / queries * keys;
        let score = |key: usize| {
            let pairs =
                (0..depth).map(|d| (q[query * depth + d], k[(first_key + key) * depth + d]));
            let at = |values: &Vec<f64>| values[query * keys + key];
            let product =
                if flags.as_ref().map(at) == Some(0.0) { 0.0 } else { scale * dot(pairs) };
            product + mask.as_ref().map_or(0.0, at)
        };
        let scores = Vec::from_iter((0..keys).map(score));
        if guard == AttentionGuard::MaskedRows && scores.iter().all(|&x| x == f64::NEG_INFINITY) {
            values.resize(values.len() + width, 0.0);
            continue;
        }
        let (mut weights, drops_nan) = (softmax_of(&scores), guard == AttentionGuard::NanWeights);
        weights.iter_mut().filter(|weight| drops_nan && weight.is_nan()).for_each(|nan| *nan = 0.0);
        values.extend((0..width).map(|column| {
            dot((0..keys).map(|key| (weights[key], v[(first_key + key) * width + column])))
        }));
    }
    Ok(Tensor::from_floats(operands[0].element_type(), shape, values)?)
}
