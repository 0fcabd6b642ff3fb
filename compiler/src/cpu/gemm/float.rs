//! Selects the GEMM kernel for float data, with float or block-quantised weights.

use knok_run_ir::schedule::Processor;
use knok_run_ir::{ElementType, Op, Tensor};

use super::{Gemm, Weights, border};
use crate::cpu::{Cpu, Selected, pad, subnormals};
use crate::kernel::{Input, Pick};
use crate::plan::{Candidate, Miss, Selection};

pub(in crate::cpu) fn select<'g>(cpu: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    of_floats(cpu, c).map(|selected| selected.choice(c))
}

pub(in crate::cpu) fn of_floats<'g>(
    cpu: &Cpu,
    c: &Candidate<'_, 'g>,
) -> Result<Selected<'g, Gemm>, Miss> {
    let (graph, node) = (c.graph, c.node);
    let (weights, sources, picked) = match node.op {
        Op::MatMul | Op::Conv { .. } if c.element() != ElementType::I32 => {
            let is_one_product = node.op == Op::MatMul && c.shape(1).len() == 2;
            let picked = c
                .picked(node.operands[0])
                .filter(|own| is_one_product && graph.constant(own.stack).is_some());
            (Weights::floats(graph, node.operands[1]), node.operands[1..].to_vec(), picked)
        }
        Op::QuantisedMatMul { bits, rounds_data: false } => {
            let (sources, picked) = c.quantised_weights();
            let weights = Weights::quantised(graph, &sources, bits)
                .ok_or("the GEMM kernel needs constant codes, in blocks of a size that it takes")?;
            (weights, sources.to_vec(), picked)
        }
        _ => return Err(Miss::NotApplicable),
    };
    let (fusion, flushes_subnormals) = if node.op == Op::MatMul && c.element() == ElementType::F64 {
        c.require_elements()?;
        (c.with_epilogue(|_| true), false)
    } else {
        c.require_f32("GEMM")?;
        subnormals::fuse(c)
    };
    let (epilogue, hint) = (fusion.epilogue.clone(), node.source.schedule(Processor::Cpu));
    let (data, filler, mut gemm) = match &node.op {
        Op::Conv { window, groups, .. } => {
            let channels = c.shape(1)[window.len()].as_usize();
            let channels = channels.filter(|&channels| border::needs_no_copy(channels, window));
            let zeros = channels.and_then(|count| Tensor::new([count], vec![0.0_f32; count]).ok());
            let (data, window) = match zeros {
                Some(_) => (c.input(0), window.clone()),
                None => pad::zero_padded(graph, node.operands[0], window),
            };
            let shape = &data.ty(graph).shape;
            let gemm = Gemm::conv(shape, &weights, &window, *groups, epilogue, hint, cpu.target);
            (data, zeros, gemm)
        }
        _ => (c.input(0), None, Gemm::matmul(c.shape(0), &weights, epilogue, hint, cpu.target)),
    };
    let mut inputs = vec![data, weights.packed_input(graph, &sources, gemm.packing())];
    inputs.extend(filler.map(|pixel| border::filler(graph, pixel)));
    if let Some(picked) = picked {
        let is_of_weights = node.op != Op::MatMul;
        gemm.pick = Some(Pick { is_of_weights, input: inputs.len(), count: picked.count });
        inputs.push(Input::Value(picked.index));
        if !is_of_weights {
            inputs[0] = Input::Value(picked.stack);
        }
    }
    Ok(Selected { kernel: gemm, fusion, inputs, flushes_subnormals })
}
