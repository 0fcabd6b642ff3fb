//! Kernels, plain linalg and the evaluator agree on products, windows and normalisations.

use knok_run::ElementType::{Bf16, F16, F32, F64, I8, I32, I64, U8};
use knok_run::{Dim, Tensor, ValueId, Window};
use knok_run_ir::Op;
use knok_run_ir::Reduction;

use crate::support::trial::{Route, Trial, compare};
use crate::support::{Built, Tolerance};

/// Some of what follows a layer in real models, which kernels take as their epilogue.
pub fn follow(t: &mut Trial, mut y: ValueId) -> Built {
    let shape = t.b.ty(y)?.shape.clone();
    for _ in 0..t.pick(..4) {
        y = match t.pick(..8) {
            0 => t.b.relu(y)?,
            1 => t.b.gelu(y)?,
            2 => {
                let residual = t.input(F32, &shape)?;
                t.b.sub(residual, y)?
            }
            3 => {
                let gate = t.b.sigmoid(y)?;
                t.b.mul(y, gate)?
            }
            4 => {
                let (zero, slope) = (t.b.scalar_like(y, 0.0)?, t.weights(&[])?);
                let (negative, scaled) = (t.b.less(y, zero)?, t.b.mul(y, slope)?);
                t.b.select(negative, scaled, y)?
            }
            5 => {
                t.check("a value inside an epilogue", y)?;
                t.b.neg(y)?
            }
            _ => {
                let mut small = vec![Dim::from(1); shape.len()];
                if let Some(axis) = t.random.choice(0..shape.len()) {
                    small[axis] = shape[axis].clone();
                }
                let bias = t.weights(&small)?;
                t.b.add(y, bias)?
            }
        };
    }
    Ok(y)
}

/// A window of `rank` axes: its sizes, its movement, and input sizes that it fits.
pub fn window(t: &mut Trial, rank: usize) -> (Vec<usize>, Window, Vec<Dim>) {
    let mut list = |low, high| (0..rank).map(|_| t.pick(low..=high)).collect::<Vec<_>>();
    let (sizes, strides, dilations) = (list(1, 3), list(1, 3), list(1, 2));
    let (before, after, slack) = (list(0, 2), list(0, 2), list(0, 24 / rank / rank));
    let input = |i: usize| {
        ((sizes[i] - 1) * dilations[i] + 1).saturating_sub(before[i] + after[i]).max(1) + slack[i]
    };
    let spatial = (0..rank).map(|i| t.size(input(i))).collect();
    (
        sizes,
        Window::new().strides(strides).dilations(dilations).padding(before.into_iter().zip(after)),
        spatial,
    )
}

pub fn dims(sizes: &[usize]) -> Vec<Dim> {
    sizes.iter().map(|&size| size.into()).collect()
}

#[test]
fn convolutions() {
    compare(Route::ALL, 10, |t, _| {
        let rank = t.one_of(&[1, 2, 2, 2, 3]);
        let window = window(t, rank);
        let channels = match t.pick(..4) {
            0 => [t.pick(2..70), 1, 1],
            1 => [t.pick(2..5), t.pick(1..6), t.pick(1..20)],
            _ => [1, t.pick(1..20), t.pick(1..70)],
        };
        check_convolution(t, window, channels)
    });
}

/// Takes a [`window`], and the channels of each group.
pub fn check_convolution(
    t: &mut Trial,
    (sizes, window, spatial): (Vec<usize>, Window, Vec<Dim>),
    [groups, inputs, outputs]: [usize; 3],
) -> Built<()> {
    let batch = t.any_size(1..3);
    let x = t.data(&[vec![batch, (groups * inputs).into()], spatial].concat())?;
    let weights = t.weights(&dims(&[&[groups * outputs, inputs], &sizes[..]].concat()))?;
    let bias = t.random.bool().then(|| t.weights(&[(groups * outputs).into()])).transpose()?;
    let y = t.b.conv(x, weights, bias, &window, groups)?;
    let y = follow(t, y)?;
    t.check(&format!("conv {sizes:?} {window:?} of {groups} groups"), y)
}

/// Sizes at which a product is cut into many workgroups, in both loop orders, and into passes.
#[test]
fn large_convolutions() {
    compare(&Route::ALL[1..4], 5, |t, case| {
        let (side, inputs, outputs, size) =
            [(29, 5, 37, 3), (7, 131, 70, 3), (15, 67, 130, 1), (3, 480, 35, 3), (3, 4400, 64, 1)]
                [case];
        let (height, width) = (t.size(side), t.size(side + 2));
        let x = t.data(&[1.into(), inputs.into(), height, width])?;
        let weights = t.weights(&dims(&[outputs, inputs, size, size]))?;
        let y =
            t.b.conv2d(x, weights, None, &Window::new().padding([(size / 2, size / 2); 2]), 1)?;
        let y = follow(t, y)?;
        t.check("conv", y)
    });
}

#[test]
fn a_weight_that_is_not_finite_meets_the_padding() {
    compare(Route::ALL, 2, |t, case| {
        let shape = [1.into(), 2.into(), t.any_size(3..6)];
        let x = t.input(F32, &shape)?;
        let values = crate::support::floats(&[2, 1, 2], &[f32::NAN, 1.0, 1.0, f32::INFINITY]);
        let weights =
            if case == 0 { t.b.constant(values) } else { t.given(&dims(&[2, 1, 2]), values)? };
        let y = t.b.conv(x, weights, None, &Window::new().padding([(1, 1)]), 2)?;
        t.check("depthwise", y)
    });
}

#[test]
fn windows_that_fit_once_and_leave_a_rest() {
    compare(Route::UNTILED, 4, |t, case| {
        let (size, dilation) = (1 + case % 2, 1 + case / 2);
        let shape =
            [t.any_size(1..3), 4.into(), t.any_size(3..6), ((size - 1) * dilation + 3).into()];
        let (x, weights) = (t.input(F32, &shape)?, t.weights(&dims(&[6, 2, 2, size]))?);
        let window = Window::new().strides([1, 3]).dilations([1, dilation]);
        let results =
            [t.b.conv2d(x, weights, None, &window, 2)?, t.b.sum_pool(x, &[2, size], &window)?];
        results.into_iter().try_for_each(|y| t.check("window", y))
    });
}

#[test]
fn pools() {
    compare(Route::ALL, 8, |t, _| {
        let rank = t.one_of(&[1, 2, 2, 3]);
        let (sizes, window, spatial) = window(t, rank);
        let outer = vec![t.any_size(1..3), t.any_size(1..90)];
        let x = t.data(&[outer, spatial].concat())?;
        let y = if t.random.bool() {
            t.b.max_pool(x, &sizes, &window)?
        } else {
            t.b.sum_pool(x, &sizes, &window)?
        };
        let y = follow(t, y)?;
        t.check(&format!("pool {sizes:?} {window:?}"), y)
    });
}

#[test]
fn matrix_products() {
    compare(Route::ALL, 12, |t, case| {
        let limit = if case == 0 { 200 } else { 40 };
        let (rows, depth, columns) =
            (t.any_size(1..limit), t.any_size(1..limit), t.any_size(1..2 * limit));
        let batch: Vec<Dim> = (0..t.pick(..3)).map(|_| t.any_size(1..4)).collect();
        let mut operand = |matrix: [&Dim; 2]| {
            let own = batch[t.pick(..=batch.len())..]
                .iter()
                .map(|size| if t.pick(..4) == 0 { 1.into() } else { size.clone() });
            let shape: Vec<Dim> = own.chain(matrix.map(Dim::clone)).collect();
            if case > 0 && t.pick(..6) == 0 { vec![depth.clone()] } else { shape }
        };
        let (left, right) = (operand([&rows, &depth]), operand([&depth, &columns]));
        let (a, b) = (t.data(&left)?, t.weights(&right)?);
        let y = t.b.matmul(a, b)?;
        let y = follow(t, y)?;
        // A result may be one sum whose terms cancel, so its own size says nothing of its error.
        t.check_within(&format!("{left:?} times {right:?}"), y, Tolerance::OfEach(1e-5, 2e-5))
    });
}

#[test]
fn softmax_and_norms() {
    compare(Route::ALL, 10, |t, case| {
        let mut shape: Vec<Dim> = (0..t.pick(..3)).map(|_| t.any_size(1..12)).collect();
        shape.push(t.any_size(3..150));
        let x = t.data(&shape)?;
        let y = if case % 2 == 0 {
            // Far past where `exp` overflows.
            let spread = t.one_of(&[4.0, 4096.0]);
            let spread = t.b.scalar_like(x, spread)?;
            let (x, axis) = (t.b.mul(x, spread)?, t.random.isize(-2..shape.len() as isize).max(-1));
            t.b.softmax(x, axis)?
        } else {
            t.b.op(
                [Op::LayerNorm { epsilon: 1e-5 }, Op::RmsNorm { epsilon: 1e-5 }][case / 2 % 2]
                    .clone(),
                &[x],
            )?
        };
        let y = follow(t, y)?;
        t.check(["softmax", "norm"][case % 2], y)
    });
}

#[test]
fn gelu_by_itself() {
    compare(Route::ALL, 2, |t, case| {
        let shape = [t.any_size(1..9), t.any_size(1..3000)];
        let x = t.data(&shape)?;
        let y = if case == 0 { t.b.gelu(x)? } else { t.b.gelu_tanh(x)? };
        let y = follow(t, y)?;
        t.check("gelu", y)
    });
}

#[test]
fn attention() {
    compare(Route::ALL, 6, |t, case| {
        let (batch, heads, queries) = (t.any_size(1..3), t.any_size(1..4), t.any_size(1..40));
        // The first cases take several blocks of keys.
        let keys = t.any_size(if case < 3 { 241..600 } else { 1..40 });
        let (key_size, value_size) = (Dim::from(t.pick(1..20)), Dim::from(t.pick(1..20)));
        let operand = |t: &mut Trial, length: &Dim, size: &Dim| match t.pick(..3) {
            0 => t.data(&[&batch, &heads, length, size].map(Dim::clone)),
            1 => {
                let x = t.input(F32, &[&batch, length, &heads, &(size + 3)].map(Dim::clone))?;
                let x = t.b.slice(x, 3, 2, size, 1)?;
                t.b.transpose(x, &[0, 2, 1, 3])
            }
            _ => {
                let x = t.input(F32, &[&batch, &1.into(), size, length].map(Dim::clone))?;
                let x = t.b.transpose(x, &[0, 1, 3, 2])?;
                t.b.broadcast(x, [&batch, &heads, length, size])
            }
        };
        let operands = [
            operand(t, &queries, &key_size)?,
            operand(t, &keys, &key_size)?,
            operand(t, &keys, &value_size)?,
        ];

        let (length, hidden) = (t.value_of(&keys), t.one_of(&[f64::NEG_INFINITY, f32::MIN.into()]));
        let first_seen = t.one_of(&[0, length - 1, length]);
        let fill = |random: &mut fastrand::Rng, i: usize| {
            if i % length < first_seen || random.u8(..4) == 0 { hidden } else { random.f64() }
        };
        let mask = match case % 3 {
            0 => None,
            1 => Some(t.input_of(F32, &[batch.clone(), 1.into(), 1.into(), keys.clone()], fill)?),
            _ => Some(t.input_of(F32, &[queries.clone(), keys.clone()], fill)?),
        };
        let y = t.b.attention(operands, mask, 1.7)?;
        let y = if t.random.bool() { t.b.transpose(y, &[0, 2, 1, 3])? } else { y };
        t.check(&format!("attention over {length} keys"), y)
    });
}

#[test]
fn reductions() {
    compare(Route::UNTILED, 20, |t, case| {
        let reduction = Reduction::ALL[case % Reduction::ALL.len()];
        let shape: Vec<Dim> = (0..t.pick(1..5)).map(|_| t.any_size(1..6)).collect();
        let element = if reduction == Reduction::Mean {
            t.one_of(&[F32, F16, F64])
        } else {
            t.one_of(&[F32, F32, F64, I64, I8, U8])
        };
        let x = if element == F32 { t.data(&shape)? } else { t.input(element, &shape)? };
        let axes: Vec<isize> = (0..t.pick(1..4)).map(|_| t.pick(..shape.len()) as isize).collect();
        let y = t.b.reduce(reduction, x, &axes, case % 2 == 0)?;
        t.check_within(
            &format!("{reduction:?} over {axes:?}"),
            y,
            Tolerance::OfEach(if element == F16 { 1e-3 } else { 1e-5 }, 1e-5),
        )
    });
}

#[test]
fn matmuls_of_doubles() {
    compare(Route::KERNELS, 4, |t, case| {
        let (depth, columns) = [(1, 1), (9, 37), (1100, 70), (40, 64)][case];
        let shape = [t.any_size(1..3), t.any_size(1..30), depth.into()];
        let x = t.input(F64, &shape)?;
        let weights = match case {
            0 | 1 => {
                let columns = t.size(columns);
                t.input(F64, &[shape[0].clone(), depth.into(), columns])?
            }
            _ => {
                let values = (0..depth * columns).map(|_| t.random.f64() - 0.5);
                t.b.constant(Tensor::from_floats(F64, &[depth, columns], values)?)
            }
        };
        let (y, bias) = (t.b.matmul(x, weights)?, t.input(F64, &[])?);
        let y = t.b.add(y, bias)?;
        let y = if case % 2 == 0 { t.b.tanh(y)? } else { y };
        t.check(&format!("case {case}"), y)
    });
}

#[test]
fn matmuls_of_one_column() {
    compare(&Route::KERNELS[1..], 4, |t, case| {
        let shape = [t.any_size(1..4), t.any_size(1..90), t.any_size(32..300)];
        let (x, weights) = (t.data(&shape)?, t.weights(&[shape[2].clone(), 1.into()])?);
        let y = t.b.matmul(x, weights)?;
        let y = follow(t, y)?;
        t.check(&format!("case {case}"), y)
    });
}

#[test]
fn a_large_tensor_is_reduced_in_parts() {
    compare(&Route::KERNELS[2..], 4, |t, case| {
        let shape = [t.any_size(1..3), 259.into(), 255.into()];
        let x = t.input_of(F32, &shape, |random, _| random.f64())?;
        let reduction = [Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min][case];
        let y = t.b.op(Op::Reduce { reduction, axes: vec![0, 1, 2] }, &[x])?;
        t.check(&format!("{reduction:?}"), y)
    });
}

#[test]
fn layers_of_other_element_types() {
    compare(&[Route::Kernels("x86-64-v3"), Route::SymbolicPlain], 6, |t, case| {
        let element = [F16, Bf16, F64, I32, I64, U8][case];
        let shape = [1.into(), 4.into(), t.any_size(3..8), t.any_size(3..8)];
        let (x, weights) = (t.input(element, &shape)?, t.input(element, &dims(&[6, 2, 2, 3]))?);
        let matrix = t.input(element, &[shape[3].clone(), 5.into()])?;
        let window = Window::new().padding([(1, 0), (0, 2)]);
        let mut results = vec![
            t.b.conv2d(x, weights, None, &window, 2)?,
            t.b.matmul(x, matrix)?,
            t.b.max_pool(x, &[2, 3], &window)?,
        ];
        if element.is_float() {
            results.extend([
                t.b.softmax(x, 1)?,
                t.b.layer_norm(x, 1e-3)?,
                t.b.attention([x; 3], None, 0.5)?,
            ]);
        }
        results.into_iter().enumerate().try_for_each(|(i, y)| t.check(&format!("layer {i}"), y))
    });
}

/// Layout changes and fusion between layers, with values that have several readers.
#[test]
fn chains_of_layers() {
    compare(&Route::ALL[1..5], 2, |t, _| {
        let shape = [t.any_size(1..3), 5.into(), t.any_size(6..12), t.any_size(6..12)];
        let x = t.input(F32, &shape)?;
        let conv = |t: &mut Trial, x, inputs, outputs, size: usize| {
            let (weights, bias) =
                (t.weights(&dims(&[outputs, inputs, size, size]))?, t.weights(&dims(&[outputs]))?);
            t.b.conv2d(x, weights, Some(bias), &Window::new().padding([(size / 2, size / 2); 2]), 1)
        };
        let stem = conv(t, x, 5, 12, 3)?;
        let stem = t.b.relu(stem)?;
        let (main, shortcut) = (conv(t, stem, 12, 12, 3)?, conv(t, stem, 12, 12, 1)?);
        let sum = t.b.add(main, shortcut)?;
        let squeezed = t.b.reduce_mean(sum, &[2, 3], true)?;
        let gate = t.b.tanh(squeezed)?;
        let gated = t.b.mul(sum, gate)?;
        let joined = t.b.concat(&[gated, x, stem], 1)?;
        let (part, zero) = (t.b.slice(joined, 1, 3, 20, 1)?, t.b.scalar_like(x, 0.5)?);
        let padded = t.b.pad(part, [(0, 0), (1, 0), (0, 2), (3, 0)], zero)?;
        let pooled = t.b.max_pool(padded, &[2, 2], &Window::new().strides([2, 1]))?;
        let (columns, channels) =
            (t.b.reduce_max(pooled, &[2], false)?, t.b.reduce_sum(pooled, &[1], false)?);
        [pooled, columns, channels, main].into_iter().try_for_each(|y| t.check("chain", y))
    });
}

#[test]
fn sums_of_terms_that_are_all_equal() {
    compare(&Route::ALL[3..], 4, |t, case| {
        let shape = [1.into(), 2.into(), t.any_size(3..9), t.one_of(&[3, 8]).into()];
        let (x, two) = (t.input(I64, &shape)?, t.b.constant(Tensor::scalar(2.0_f32)));
        let uniform = match case {
            0 => two,
            1 => t.b.size(shape[2].clone()).and_then(|size| t.b.convert(size, F32))?,
            2 => t.b.equal(x, x).and_then(|always| t.b.convert(always, F32))?,
            _ => {
                let (table, places) = (t.b.broadcast(two, [20])?, t.b.abs(x)?);
                t.b.gather(table, places, 0)?
            }
        };
        let uniform = t.b.broadcast(uniform, &shape)?;
        let (turned, weights) =
            (t.b.transpose(uniform, &[0, 1, 3, 2])?, t.b.broadcast(two, [2; 4])?);
        let results = [
            t.b.reduce_sum(uniform, &[0, 1, 2, 3], false)?,
            t.b.reduce_mean(uniform, &[3], false)?,
            t.b.reduce(Reduction::Product, uniform, &[3], false)?,
            t.b.sum_pool(uniform, &[2, 2], &Window::new())?,
            t.b.matmul(uniform, turned)?,
            t.b.conv2d(uniform, weights, None, &Window::new(), 1)?,
        ];
        results
            .into_iter()
            .enumerate()
            .try_for_each(|(i, y)| t.check(&format!("case {case}, result {i}"), y))
    });
}
