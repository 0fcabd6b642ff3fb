//! The operators of ONNX Runtime's static quantiser. Most are a float operator between a dequantise and a quantise.

use knok_run_ir::ElementType::{F32, I64};
use knok_run_ir::expr::{Expr, concat, v};
use knok_run_ir::{BinaryOp, Op, Reduction, ValueId};

use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};
use crate::onnx::ops::activation::sloped;
use crate::onnx::ops::{broadcast, norm, pool, quantize};

/// Whether the zero point is added before the rounding, which decides where halves go.
#[derive(Clone, Copy, PartialEq)]
enum Rounds {
    First,
    Last,
}

/// The scale at `position` and the zero point after it, for codes like `like`.
fn parameters(n: &mut Node, position: usize, like: ValueId) -> Result<[Expr; 2]> {
    let zero = n
        .optional_input(position + 1)
        .map_or(v(0).convert(n.element(like)), |zero| v(zero).scalar());
    Ok([v(n.input(position)?).scalar(), zero])
}

/// The floats of the codes at `position`, whose parameters follow them.
fn floats(n: &mut Node, position: usize) -> Result<ValueId> {
    let codes = n.input(position)?;
    let [scale, zero] = parameters(n, position + 1, codes)?;
    n.make(v(codes).dequantize(scale, zero))
}

/// `values` as codes like those at `like`, by the parameters at `position`.
fn give(
    n: &mut Node,
    values: impl Into<Expr>,
    [like, position]: [usize; 2],
    rounds: Rounds,
) -> Outputs {
    let [scale, zero] = n.input(like).and_then(|like| parameters(n, position, like))?;
    n.give(Expr::elementwise(
        Op::Quantize { rounds_last: rounds == Rounds::Last },
        [v(values), scale, zero],
    ))
}

pub fn binary(n: &mut Node, op: BinaryOp) -> Outputs {
    let operands = vec![floats(n, 0)?, floats(n, 3)?];
    let operands = broadcast::stretched(n, operands, &mut [])?;
    give(n, Expr::binary(op, operands[0], operands[1]), [0, 6], Rounds::Last)
}

pub fn sigmoid(n: &mut Node) -> Outputs {
    let x = floats(n, 0)?;
    give(n, v(x).sigmoid(), [0, 3], Rounds::First)
}

pub fn leaky_relu(n: &mut Node) -> Outputs {
    let (x, alpha) = (floats(n, 0)?, n.float_or("alpha", 0.01)?);
    give(n, sloped(x, alpha), [0, 3], Rounds::First)
}

pub fn softmax(n: &mut Node) -> Outputs {
    let (x, opset, axis) = (floats(n, 0)?, n.int("opset")?, n.axis(-1)?);
    let shares = norm::by_opset(n, x, n.required("opset", opset)?, axis, norm::softmax)?;
    let [scale, zero] = n.input(0).and_then(|like| parameters(n, 3, like))?;
    // ONNX Runtime multiplies by a whole number of steps.
    n.give((v(shares) * (v(1) / scale).floor()).quantize(1, zero))
}

/// Runs `operator` with the channels of `x` second, wherever the attribute `channels_last` has them.
fn channels_first(
    n: &mut Node,
    x: ValueId,
    operator: impl FnOnce(&mut Node, ValueId) -> Outputs,
) -> Result<Expr> {
    let channels = if n.flag("channels_last", false)? { -1 } else { 1 };
    let x = n.make(v(x).move_axis(channels, 1))?;
    Ok(v(operator(n, x)?[0]).move_axis(1, channels))
}

pub fn average_pool(n: &mut Node) -> Outputs {
    let x = floats(n, 0)?;
    let means = channels_first(n, x, |n, x| n.as_if(&[Some(x)], pool::average_pool))?;
    give(n, means, [0, 3], Rounds::Last)
}

pub fn global_average_pool(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    let ([scale, zero], [new_scale, new_zero]) = (parameters(n, 1, x)?, parameters(n, 3, x)?);
    let steps = channels_first(n, x, |n, x| {
        let pixels = knok_run_ir::element_count(&n.image(x)?.2);
        // The sums are exact, so that halves stay halves.
        let sums =
            (v(x).convert(I64) - zero.convert(I64)).reduce(Reduction::Sum, 2..n.ty(x).rank(), true);
        n.give(sums.convert(F32) * (scale / (new_scale * pixels)))
    })?;
    n.give(steps.quantize(1, new_zero))
}

pub fn conv(n: &mut Node) -> Outputs {
    let mut inputs = Vec::from_iter((0..9).map(|position| n.optional_input(position)));
    let x = n.input(0)?;
    let codes = channels_first(n, x, |n, x| {
        inputs[0] = Some(x);
        n.as_if(&inputs, quantize::qlinear_conv)
    })?;
    n.give(codes)
}

pub fn nhwc_max_pool(n: &mut Node) -> Outputs {
    let x = n.input(0).and_then(|x| n.make(v(x).move_axis(-1, 1)))?;
    let greatest = n.as_if(&[Some(x)], pool::max_pool)?[0];
    n.give(v(greatest).move_axis(1, -1))
}

pub fn concatenate(n: &mut Node) -> Outputs {
    let (axis, mut parts) = (n.int("axis")?, Vec::new());
    for position in (2..n.proto.input.len()).step_by(3) {
        let part = floats(n, position)?;
        parts.extend(give(n, part, [position, 0], Rounds::First)?);
    }
    n.give(concat(parts, n.required("axis", axis)? as isize))
}

pub fn select(n: &mut Node) -> Outputs {
    let (condition, then, otherwise) = (n.input(0)?, floats(n, 1)?, floats(n, 4)?);
    give(n, v(condition).select(then, otherwise), [1, 7], Rounds::First)
}

pub fn gemm(n: &mut Node) -> Outputs {
    let [a, b] = [(0, "transA"), (3, "transB")].map(|(position, name)| {
        let x = n.input(position)?;
        if n.flag(name, false)? { n.make(v(x).t()) } else { Ok(x) }
    });
    let operands = [Some(a?), Some(b?), n.optional_input(2), n.optional_input(5)];
    let sums = v(n.as_if(&operands, quantize::matmul_integer)?[0]).plus(n.optional_input(6));
    let scale = v(n.input(1)?).scalar() * n.float_or("alpha", 1.0)? * n.input(4)?;
    match (n.optional_input(7), n.optional_input(8)) {
        (Some(step), Some(zero)) => {
            n.give(sums.dequantize(scale / v(step).scalar(), 0).quantize(1, v(zero).scalar()))
        }
        _ => n.give(sums.dequantize(scale, 0)),
    }
}
