//! Exact integer GEMMs. A dot-product instruction multiplies the neighbours that share a 32-bit lane,
//! so the kernel counts the depth in such groups.

use knok_run_ir::ElementType::{self, I32};
use knok_run_ir::schedule::Processor;
use knok_run_ir::{Op, Tensor, ValueId, WindowAxis};
use knok_run_runtime::{CpuTarget, DotProduct};

use super::{Gemm, Weights, border};
use crate::cpu::Cpu;
use crate::kernel::{Code, Input};
use crate::plan::{Candidate, Miss, Selection};

pub(in crate::cpu) fn select<'g>(cpu: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let window = match &c.node.op {
        Op::IntegerGemm { window } => &window[..],
        Op::MatMul if c.element() == I32 => &[],
        Op::Conv { window, groups: 1, .. } if c.element() == I32 => window,
        Op::Conv { .. } if c.element() == I32 => {
            return Err("the integer GEMM kernel takes no groups".into());
        }
        _ => return Err(Miss::NotApplicable),
    };
    let weights = c.graph.constant(c.node.operands[1]);
    let weights = weights
        .filter(|weights| weights.shape().len() == window.len() + 2)
        .ok_or("the integer GEMM kernel needs one constant matrix of weights")?;
    if window.iter().any(|axis| axis.is_padded()) {
        return Err("the integer GEMM kernel takes no padding".into());
    }
    let (element, depth) = (c.element(), weights.shape()[window.len()]);
    let has_instruction =
        element == I32 || dot_product_for(weights, cpu.target, |data| data == element).is_some();
    let group = I32.bytes() / element.bytes();
    let is_empty = weights.is_empty() || c.graph.ty(c.node.operands[0]).is_empty();
    if is_empty || !has_instruction || !depth.is_multiple_of(group) {
        return Err("this CPU has no dot-product instruction for these operands".into());
    }

    let (data, window, filler) = match before_padding(c, window, depth / group) {
        Some((data, window, filler)) => (data, window, Some(filler)),
        None => (c.node.operands[0], window.to_vec(), None),
    };
    let mut shape = c.graph.ty(data).shape.clone();
    shape.last_mut().into_iter().for_each(|size| *size = (depth / group).into());
    let weights = Weights::Integers(interleaved(weights, element));
    let (fusion, hint) = (c.with_epilogue(|_| true), c.node.source.schedule(Processor::Cpu));
    let epilogue = fusion.epilogue.clone();
    let gemm = match window[..] {
        [] => Gemm::matmul(&shape, &weights, epilogue, hint, cpu.target),
        _ => Gemm::conv(&shape, &weights, &window, 1, epilogue, hint, cpu.target),
    };
    let weights = weights.packed_input(c.graph, &c.node.operands[1..], gemm.packing());
    let mut inputs = vec![Input::Value(data), weights];
    inputs.extend(filler.map(|pixel| border::filler(c.graph, pixel)));
    Ok(c.choose(fusion, Code::vector(gemm), inputs))
}

/// If the kernel can apply the padding of its data itself: what was padded, the window with that padding, and
/// a pixel of the filler.
fn before_padding(
    c: &Candidate,
    window: &[WindowAxis],
    words: usize,
) -> Option<(ValueId, Vec<WindowAxis>, Tensor)> {
    let (Op::Pad(padding), &[data, filler]) = c.graph.definition(c.node.operands[0])? else {
        return None;
    };
    let [batch, spatial @ .., channels] = &padding[..] else { return None };
    let is_spatial = [batch, channels].iter().all(|(before, after)| before.is(0) && after.is(0));
    let padded = window.iter().zip(spatial).map(|(axis, (before, after))| WindowAxis {
        before: before.clone(),
        after: after.clone(),
        ..axis.clone()
    });
    let (window, depth) = (Vec::from_iter(padded), c.shape(0).last()?.as_usize()?);
    let fits = is_spatial && border::needs_no_copy(words, &window) && !c.is_fused(data);
    let filler = c.graph.splat(filler).filter(|_| fits)?;
    Some((data, window, Tensor::from_floats(c.element(), &[depth], vec![filler; depth]).ok()?))
}

/// The fastest instruction of `cpu` that holds `weights` and takes a type of data that `suits`.
pub(crate) fn dot_product_for(
    weights: &Tensor,
    cpu: &CpuTarget,
    suits: impl Fn(ElementType) -> bool,
) -> Option<&'static DotProduct> {
    cpu.dot_products().filter(|dot| suits(dot.data)).find(|dot| {
        let (low, high) = dot.weight_range();
        integers(weights).all(|weight| (low..=high).contains(&weight.into()))
    })
}

/// The elements of an `i32` tensor, wherever its bytes lie.
pub(crate) fn integers(tensor: &Tensor) -> impl Iterator<Item = i32> {
    tensor.as_bytes().as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes))
}

/// `weights` cut to the width of `data`, with neighbours along the depth in one 32-bit lane.
fn interleaved(weights: &Tensor, data: ElementType) -> Tensor {
    let (mut shape, bytes) = (weights.shape().to_vec(), data.bytes());
    let (last, group) = (shape.len() - 1, I32.bytes() / bytes);
    let (elements, _) = weights.as_bytes().as_chunks::<4>();
    let mut joined = Vec::with_capacity(elements.len() * bytes);
    for rows in elements.chunks(group * shape[last]) {
        for column in 0..shape[last] {
            joined.extend(rows[column..].iter().step_by(shape[last]).flat_map(|own| &own[..bytes]));
        }
    }
    shape[last - 1] /= group;
    Tensor::from_bytes(I32, shape, joined).expect("the depth is whole groups")
}
