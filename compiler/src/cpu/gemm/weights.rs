//! The right-hand side of a product as the graph holds it, and how compactly it can be stored.

use knok_run_ir::{Dim, ElementType, Graph, Node, Op, Tensor, ValueId, f16};
use knok_run_runtime::CpuTarget;

use super::codes::Codes;
use super::pack::Pack;

/// With more rows the arithmetic takes the time, and not fetching the weights.
const MAX_ROWS_OF_HALVES: usize = 32;

/// What the depth of 16-bit weights is a multiple of, so that it can be cut into even passes.
const HALF_UNIT: usize = 32;

/// How packed weights are held in memory.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Storage {
    /// `f32`, or a 16-bit type that holds every weight exactly.
    Floats(ElementType),
    Codes(Codes),
    /// Integers, as many to a word as those of the data.
    Words,
}

pub(crate) enum Weights<'g> {
    Floats { shape: &'g [Dim], constant: Option<&'g Tensor> },
    Quantised { format: Codes, codes: &'g Tensor, scales: &'g Tensor, zeros: &'g Tensor },
    Words(Tensor),
}

impl Storage {
    pub const PLAIN: Self = Self::Floats(ElementType::F32);

    /// If a pass is widened to `f32` before tiles read it: what its depth is a multiple of.
    pub(super) fn widened_in(self) -> Option<usize> {
        match self {
            Self::Floats(element) => (element != ElementType::F32).then_some(HALF_UNIT),
            Self::Codes(codes) => Some(codes.block),
            Self::Words => None,
        }
    }

    /// The length of one column over a unit of depth, in stored elements, and that unit.
    pub(super) fn density(self) -> (usize, usize) {
        match self {
            Self::Floats(_) | Self::Words => (1, 1),
            Self::Codes(codes) => (codes.words_in_a_block(), codes.block),
        }
    }

    pub(super) fn element(self) -> ElementType {
        match self {
            Self::Floats(element) => element,
            Self::Codes(_) | Self::Words => ElementType::I32,
        }
    }

    /// The type of the sums.
    pub(super) fn sums(self) -> ElementType {
        if matches!(self, Self::Words) { ElementType::I32 } else { ElementType::F32 }
    }
}

impl<'g> Weights<'g> {
    /// Those of a product or convolution that has a kernel.
    pub fn of(graph: &'g Graph, node: &Node) -> Self {
        let (shape, constant) =
            (&graph.ty(node.operands[1]).shape, graph.constant(node.operands[1]));
        match node.op {
            Op::QuantisedMatMul { bits } => Self::quantised(graph, &node.operands[1..], bits),
            _ => None,
        }
        .unwrap_or(Self::Floats { shape, constant })
    }

    /// Constant codes, scales and zeros, in blocks that the kernel takes.
    pub fn quantised(graph: &'g Graph, operands: &[ValueId], bits: usize) -> Option<Self> {
        let (codes, scales) = (graph.constant(operands[0])?, graph.constant(operands[1])?);
        let shared_zero = graph.splat(operands[2]);
        let zeros =
            graph.constant(if shared_zero.is_some() { operands[1] } else { operands[2] })?;
        let format = Codes::new(bits, codes.len() * 8 / bits / scales.len(), shared_zero)?;
        Some(Self::Quantised { format, codes, scales, zeros })
    }

    /// As that of plain weights, with the depth counted as the kernel does.
    pub(super) fn shape(&self) -> Vec<Dim> {
        match self {
            Self::Floats { shape, .. } => shape.to_vec(),
            Self::Quantised { format, scales, .. } => {
                vec![(scales.shape()[1] * format.block).into(), scales.shape()[0].into()]
            }
            Self::Words(words) => words.ty().shape,
        }
    }

    /// Few rows take as long as their weights take to fetch. Many models were trained in 16 bits,
    /// so half of what they hold as `f32` is zeros.
    pub(super) fn storage(&self, rows: &Dim, cpu: &CpuTarget) -> Storage {
        let weights = match self {
            Self::Quantised { format, .. } => return Storage::Codes(*format),
            Self::Floats { constant: Some(weights), .. }
                if rows.as_usize().is_none_or(|rows| rows <= MAX_ROWS_OF_HALVES)
                    && weights.shape()[weights.shape().len() - 2].is_multiple_of(HALF_UNIT) =>
            {
                weights
            }
            Self::Floats { .. } => return Storage::PLAIN,
            Self::Words(_) => return Storage::Words,
        };
        let values = || floats(weights);
        Storage::Floats(if values().all(|value| value.to_bits() as u16 == 0) {
            ElementType::Bf16
        } else if cpu.widens_f16() && values().all(|value| f16::from_f32(value).to_f32() == value) {
            ElementType::F16
        } else {
            ElementType::F32
        })
    }

    pub fn packed_length(&self, pack: &Pack) -> Dim {
        match self {
            Self::Quantised { format, .. } => {
                pack.length().floor_div(format.block) * format.words_in_a_block()
            }
            _ => pack.length(),
        }
    }

    /// The weights as `pack` lays them out. They must be constant.
    pub fn packed(&self, pack: &Pack) -> Tensor {
        match self {
            Self::Floats { constant, .. } => constant.and_then(|constant| pack.apply(constant)),
            Self::Words(words) => pack.apply(words),
            Self::Quantised { format, codes, scales, zeros } => {
                format.pack(codes, [scales, zeros], pack.width)
            }
        }
        .expect("the sizes of a constant are known")
    }
}

/// The elements of an `f32` tensor, wherever its bytes lie.
pub(crate) fn floats(tensor: &Tensor) -> impl Iterator<Item = f32> {
    tensor.as_bytes().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))
}

pub(crate) fn is_finite(weights: &Tensor) -> bool {
    floats(weights).all(f32::is_finite)
}
