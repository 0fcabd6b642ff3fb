//! How a GEMM's weights are held. Constants have the depth last, so that a load takes several steps of it.

use knok_run_ir::ElementType::{self, F32, I32, U32};
use knok_run_ir::{Op, Tensor, TensorType};

use super::Gemm;
use crate::cpu::{Pack, integers, narrowest_float};
use crate::gpu::Gpu;
use crate::kernel::Input;
use crate::mlir::QUAD;
use crate::plan::{Candidate, Miss};

/// What a block of codes is a multiple of. They fill whole words.
const CODE_UNIT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Storage {
    /// As the graph has them.
    Plain,
    /// In quads of a type that holds each exactly.
    Floats(ElementType),
    /// Integers less `least`, four to a word.
    Bytes { least: i32 },
    /// The codes of a quantised matmul as they are. Its scales follow, and its zeros unless all are the same.
    Codes { bits: usize, block: usize, zero: Option<f64> },
}

impl Storage {
    /// The storage, and the kernel's inputs that hold the weights.
    pub fn choose<'g>(
        gemm: &Gemm,
        gpu: &Gpu,
        c: &Candidate<'_, 'g>,
    ) -> Result<(Self, Vec<Input<'g>>), Miss> {
        let (graph, sources) = (c.graph, &c.node.operands[1..2]);
        if let Op::QuantisedMatMul { bits, .. } = c.node.op {
            return Self::codes(bits, c).ok_or(
                "the GEMM kernel needs constant codes, in blocks of a multiple of 16".into(),
            );
        }
        let has_quads = gemm.depth().as_usize().is_some_and(|depth| depth.is_multiple_of(QUAD));
        let Some(weights) = graph.constant(sources[0]).filter(|own| has_quads && !own.is_empty())
        else {
            return Ok((Self::Plain, vec![c.input(1)]));
        };
        let pack = |element| Pack {
            batches: gemm.batches.clone(),
            depth: gemm.depth(),
            groups: gemm.groups,
            columns: gemm.columns.clone(),
            width: 1,
            element,
        };
        let transposed =
            move |pack: &Pack| pack.apply(weights).expect("a constant's sizes are known");
        if gemm.element == F32 {
            let pack =
                pack(if gpu.emulation.bits_16 { F32 } else { narrowest_float(weights, true) });
            let (storage, recipe) = (Self::Floats(pack.element), format!("{pack:?}"));
            let form = (TensorType::new(pack.element, [weights.len()]), pack.layout());
            return Ok((
                storage,
                vec![Input::prepacked(graph, sources, &recipe, form, move || transposed(&pack))],
            ));
        }
        let least = integers(weights).min().unwrap_or(0);
        if integers(weights).any(|weight| weight.abs_diff(least) > u8::MAX.into()) {
            return Ok((Self::Plain, vec![c.input(1)]));
        }
        let (pack, words) = (pack(I32), weights.len() / QUAD);
        let (recipe, form) = (format!("bytes {pack:?}"), (TensorType::new(U32, [words]), None));
        let bytes = Input::prepacked(graph, sources, &recipe, form, move || {
            let bytes =
                Vec::from_iter(integers(&transposed(&pack)).map(|own| own.abs_diff(least) as u8));
            Tensor::from_bytes(U32, [words], bytes).expect("the depth is whole words")
        });
        Ok((Self::Bytes { least }, vec![bytes]))
    }

    fn codes<'g>(bits: usize, c: &Candidate<'_, 'g>) -> Option<(Self, Vec<Input<'g>>)> {
        let (graph, operands) = (c.graph, c.quantised_weights().0);
        let (codes, zero) = (graph.constant(operands[0])?, graph.splat(operands[2]));
        let block =
            (codes.len() * 8 / bits).checked_div(graph.ty(operands[1]).count().as_usize()?)?;
        let words = codes.len() / U32.bytes();
        let as_words = move || {
            Tensor::from_blob(U32, vec![words], codes.blob().clone())
                .expect("blocks are whole words")
        };
        let form = (TensorType::new(U32, [words]), None);
        let mut inputs = vec![
            Input::prepacked(graph, &operands[..1], "words", form, as_words),
            Input::Value(operands[1]),
        ];
        inputs.extend(zero.is_none().then_some(Input::Value(operands[2])));
        (block > 0 && block.is_multiple_of(CODE_UNIT))
            .then_some((Self::Codes { bits, block, zero }, inputs))
    }

    /// The steps of the depth that a thread loads at once.
    pub fn unit(self) -> usize {
        if matches!(self, Self::Codes { .. }) { CODE_UNIT } else { QUAD }
    }

    pub fn bits(self) -> usize {
        match self {
            Self::Plain => F32.bits(),
            Self::Floats(element) => element.bits(),
            Self::Bytes { .. } => 8,
            Self::Codes { bits, .. } => bits,
        }
    }
}
