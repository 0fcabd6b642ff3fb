//! Selects the attention kernel, which reads and writes through the views around it.

use knok_run_ir::{Op, ValueId};

use super::{Attention, MAX_HEAD_ELEMENTS};
use crate::cpu::Cpu;
use crate::cpu::view::View;
use crate::kernel::{Code, Input};
use crate::plan::{Candidate, Miss, Selection};

/// How many views an operand is read through.
const MAX_VIEWS: usize = 16;

pub(in crate::cpu) fn select<'g>(cpu: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let (graph, &Op::Attention { scale, guarded }) = (c.graph, &c.node.op) else {
        return Err(Miss::NotApplicable);
    };
    c.require_f32("attention")?;
    // The scratch grows with the head sizes.
    let [key, value] = [0, 2].map(|operand| c.shape(operand).last().and_then(|x| x.as_usize()));
    if key.zip(value).is_none_or(|(key, value)| key + value > MAX_HEAD_ELEMENTS) {
        return Err("the head sizes are symbolic, or too large for the attention kernel".into());
    }

    let (sources, mut views): (Vec<_>, Vec<_>) =
        c.node.operands.iter().map(|&operand| viewed(c, operand)).unzip();
    let mut fusion = c.alone();
    let mut result = View::dense(&graph.ty(fusion.result).shape);
    if let Some(id) = c.uses.only_reader(fusion.result).filter(|&id| c.is_free(id))
        && let Op::Transpose(permutation) = &graph.node(id).op
        && permutation.last() == Some(&(permutation.len() - 1))
    {
        fusion.result = graph.node(id).results[0];
        fusion.members.push(id);
        result = View::dense(&graph.ty(fusion.result).shape).before_transpose(permutation);
    }
    views.push(result);
    let kernel = Attention::new([0, 1, 2].map(|i| c.shape(i)), &views, scale, guarded, cpu.target);
    // Probabilities are often subnormal.
    let code = Code::Vector { kernel: Box::new(kernel), flushes_subnormals: true };
    Ok(c.choose(fusion, code, Input::values(&sources)))
}

/// The earliest tensor in which the matrices of `operand` have plain strides, and their view.
fn viewed(c: &Candidate, operand: ValueId) -> (ValueId, View) {
    let graph = c.graph;
    // A node that another kernel has fused has no operand in memory.
    let before = |&value: &ValueId| {
        let id = graph.producer_id(value).filter(|&id| c.plan.step(id).is_none())?;
        graph.node(id).op.is_view().then(|| graph.node(id).operands[0])
    };
    let chain: Vec<_> = std::iter::successors(Some(operand), before).take(MAX_VIEWS).collect();
    let dense = |value: ValueId| View::dense(&graph.ty(value).shape);
    let from = |source: usize| {
        let mut moves = chain[..source].iter().rev();
        let view = moves.try_fold(dense(chain[source]), |view, &value| view.after(graph, value))?;
        let is_plain = view.axes.iter().rev().take(2).all(|axis| axis.stride().is_some());
        is_plain.then_some((chain[source], view))
    };
    (1..chain.len()).rev().find_map(from).unwrap_or_else(|| (operand, dense(operand)))
}
