//! Makes a graph safe for a device that holds 64-bit types in 32 bits, or has 32-bit addresses.
//!
//! The lowering does the demotion itself. This refuses what cannot be demoted, and guards each
//! integer that may outgrow its word, by computing it roughly in `f32` as well.

use knok_run_ir::ElementType::{F32, F64};
use knok_run_ir::rewrite::rewrite;
use knok_run_ir::{
    BinaryOp, Comparison, ElementType, Graph, GraphBuilder, GraphError, Op, Reduction, Result,
    Source, UnaryOp, ValueId,
};
use knok_run_runtime::{Backend, TypeEmulation};

use crate::Target;

/// The tensors of a call share one buffer, which SPIR-V and the interpreter address with 32 bits.
const MAX_TENSOR_BYTES: usize = 1 << 30;

/// The share of an integer type's range that an estimate may reach, after one rounding and after many.
const NEARLY_ALL: f64 = 1.0 - 1e-5;
const HALF: f64 = 0.5;

pub(super) fn run(graph: Graph, target: &Target) -> Result<Graph> {
    let emulation = target.machine.emulation();
    if matches!(target.backend(), Backend::LlvmCpu | Backend::Cuda) {
        return Ok(graph);
    }
    if emulation.f64 && !target.demotes_f64 {
        refuse_f64(&graph, target.backend())?;
    }
    refuse_large_constants(&graph, emulation)?;
    rewrite(&graph, &mut |b, op, operands| {
        let value = b.op(op.clone(), operands)?;
        let ty = b.ty(value)?.clone();
        if !matches!(op, Op::Constant(_) | Op::Broadcast(_)) {
            let most = MAX_TENSOR_BYTES / emulation.held(ty.element).bytes();
            b.assume(&ty.count(), &most.into(), false)
                .map_err(|_| b.error(format!("{ty} is past this backend's limit of 1 GB")))?;
        }
        let is_short = emulation.shortens(ty.element);
        match op {
            Op::Bitcast(to)
                if emulation.f64 && [*to, b.ty(operands[0])?.element].contains(&F64) =>
            {
                Err(b.error("the bits of an f64 are not at hand where it is held in 32"))
            }
            _ if is_short && ty.element.is_integer() => {
                guarded(b, op, operands, value, emulation).map(Some)
            }
            _ => Ok(Some(value)),
        }
    })
}

fn refuse_f64(graph: &Graph, backend: Backend) -> Result<()> {
    let has_f64 =
        |values: &[ValueId]| values.iter().any(|&v| graph.ty(v).in_parts().element == F64);
    let nodes = graph.walk(graph.body());
    let node = nodes.iter().find(|node| has_f64(&node.operands) || has_f64(&node.results));
    let source = node.map(|node| node.source.clone());
    let Some(source) = source.or_else(|| has_f64(&graph.body().parameters).then(Source::default))
    else {
        return Ok(());
    };
    let lack = match backend {
        Backend::MetalSpirv => "Metal has no f64",
        Backend::Vmvx => "the interpreter has no f64",
        _ => "this Vulkan target has no f64",
    };
    Err(GraphError::new(
        &source,
        format!("{lack}: `--demote-f64` computes it as f32, with less precision"),
    ))
}

fn refuse_large_constants(graph: &Graph, emulation: TypeEmulation) -> Result<()> {
    let nodes = graph.walk(graph.body());
    let regions = nodes.iter().flat_map(|node| &node.regions).chain([graph.body()]);
    let results = regions.flat_map(|region| &region.results).map(|&value| (value, None));
    let operands =
        nodes.iter().flat_map(|&node| node.operands.iter().map(move |&value| (value, Some(node))));
    for (value, user) in operands.chain(results) {
        let Some(tensor) = graph.constant(graph.before_broadcast(value)) else { continue };
        let Some(misfit) = emulation.misfit(tensor) else { continue };
        // A bound that no value reaches does the same when it saturates.
        let is_harmless = match (user.map(|node| &node.op), graph.splat(value)) {
            (Some(Op::Broadcast(_)), _) => true,
            (Some(Op::Binary(BinaryOp::Min)), Some(bound)) => bound > 0.0,
            (Some(Op::Binary(BinaryOp::Max)), Some(bound)) => bound < 0.0,
            _ => false,
        };
        if !is_harmless {
            let source = user.map(|node| node.source.clone()).unwrap_or_default();
            let held = emulation.held(tensor.element_type());
            let message = format!(
                "the constant {misfit} does not fit the {held} that this target computes with"
            );
            return Err(GraphError::new(&source, message));
        }
    }
    Ok(())
}

/// `value`, which `op` gave, with a guard if it may not fit.
fn guarded(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
    value: ValueId,
    emulation: TypeEmulation,
) -> Result<ValueId> {
    let (low, high) = emulation.held(b.ty(value)?.element).integer_range();
    let holds_all_of = |from: ElementType| {
        let (least, greatest) = from.integer_range();
        !from.is_float() && low <= least && greatest <= high
    };
    let fits = match op {
        Op::Size(size) => {
            b.assume(size, &i32::MAX.into(), false)?;
            return b.assume(&i32::MIN.into(), size, false).map(|()| value);
        }
        Op::Convert(_) if holds_all_of(b.ty(operands[0])?.element) => return Ok(value),
        // Rounding would hide a small difference below zero.
        Op::Binary(BinaryOp::Sub) if low == 0 => {
            b.op(Op::Compare(Comparison::GreaterOrEqual), operands)?
        }
        _ => {
            let Some((estimate, share)) = estimate(b, op, operands, low == 0)? else {
                return Ok(value);
            };
            let bounds =
                [(Comparison::Less, low), (Comparison::Greater, high)].map(|(beyond, bound)| {
                    let bound = b.scalar_like(estimate, bound as f64 * share)?;
                    b.elementwise(Op::Compare(beyond), &[estimate, bound])
                });
            let [below, above] = bounds;
            let outside = b.op(Op::Binary(BinaryOp::Or), &[below?, above?])?;
            b.op(Op::Unary(UnaryOp::Not), &[outside])?
        }
    };
    b.op(Op::Guard, &[value, fits])
}

/// An `f32` that is about as large as the result of `op`, and how much of the range it may take.
/// There is none if the result fits wherever the operands do.
fn estimate(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
    is_unsigned: bool,
) -> Result<Option<(ValueId, f64)>> {
    use BinaryOp::{Add, Div, Mul, Pow, ShiftLeft, Sub};
    let mut x = operands.to_vec();
    // The second operand of a scatter is its indices, and the fourth its flags.
    let numbers = (0..x.len()).filter(|i| !matches!(op, Op::Scatter(_)) || i % 2 == 0);
    for i in numbers.clone() {
        x[i] = b.convert(x[i], F32)?;
    }
    let summed = match op {
        Op::Binary(Add | Sub | Mul | Pow) | Op::Unary(UnaryOp::Neg) => {
            return Ok(Some((b.op(op.clone(), &x)?, NEARLY_ALL)));
        }
        Op::Convert(_) | Op::Bitcast(_) | Op::Unary(UnaryOp::Abs) => {
            return Ok(Some((x[0], NEARLY_ALL)));
        }
        Op::Binary(Div) if !is_unsigned => return Ok(Some((x[0], NEARLY_ALL))),
        Op::Unary(UnaryOp::Not) if is_unsigned => {
            let all_ones = b.scalar_like(x[0], u64::MAX as f64)?;
            return Ok(Some((b.sub(all_ones, x[0])?, NEARLY_ALL)));
        }
        Op::Binary(ShiftLeft) => {
            let two = b.scalar_like(x[1], 2.0)?;
            let factor = b.elementwise(Op::Binary(Pow), &[two, x[1]])?;
            return Ok(Some((b.mul(x[0], factor)?, NEARLY_ALL)));
        }
        Op::Reduce { reduction: Reduction::Mean, axes } => {
            Op::Reduce { reduction: Reduction::Sum, axes: axes.clone() }
        }
        Op::Reduce { reduction, .. } | Op::Pool { reduction, .. }
            if matches!(reduction.combiner(), Add | Mul) =>
        {
            op.clone()
        }
        Op::Cumulate { combiner: Add | Mul, .. }
        | Op::Scatter(Some(Add | Mul))
        | Op::MatMul
        | Op::Conv { .. } => op.clone(),
        _ => return Ok(None),
    };
    // With no signs nothing cancels, so rounding cannot hide much.
    for i in numbers {
        x[i] = b.op(Op::Unary(UnaryOp::Abs), &[x[i]])?;
    }
    Ok(Some((b.op(summed, &x)?, HALF)))
}
