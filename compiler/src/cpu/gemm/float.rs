//! Selects the GEMM kernel for `f32` data, with float or block-quantised weights.

use knok_run_ir::schedule::Processor;
use knok_run_ir::{ElementType, Op};

use super::{Gemm, Weights};
use crate::cpu::{Cpu, pad, subnormals};
use crate::kernel::Code;
use crate::plan::{Candidate, Miss, Selection};

pub(in crate::cpu) fn select<'g>(cpu: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let (graph, node) = (c.graph, c.node);
    let weights = match node.op {
        Op::MatMul | Op::Conv { .. } if c.element() != ElementType::I32 => {
            Weights::floats(graph, node.operands[1])
        }
        Op::QuantisedMatMul { bits } => Weights::quantised(graph, &node.operands[1..], bits)
            .ok_or("the GEMM kernel needs constant codes, in blocks of a size that it takes")?,
        _ => return Err(Miss::NotApplicable),
    };
    c.require_f32("GEMM")?;
    let (fusion, flushes_subnormals) = subnormals::fuse(c);
    let (epilogue, hint) = (fusion.epilogue.clone(), node.source.schedule(Processor::Cpu));
    let (data, gemm) = match &node.op {
        Op::Conv { window, groups, .. } => {
            let data = pad::zero_padded(graph, node.operands[0], window);
            let shape = &data.ty(graph).shape;
            let gemm = Gemm::conv(shape, &weights, window, *groups, epilogue, hint, cpu.target);
            (data, gemm)
        }
        _ => (c.input(0), Gemm::matmul(c.shape(0), &weights, epilogue, hint, cpu.target)),
    };
    let inputs = vec![data, weights.packed_input(graph, node, gemm.packing())];
    Ok(c.choose(fusion, Code::Vector { kernel: Box::new(gemm), flushes_subnormals }, inputs))
}
