//! The right-hand side of a GEMM as the graph holds it, and how compactly it can be stored.

use knok_run_ir::{Dim, ElementType, Graph, Tensor, TensorType, ValueId, f16};
use knok_run_runtime::CpuTarget;

use super::codes::{Codes, matrix_shape};
use super::pack::Pack;
use crate::kernel::{Call, Code, Input};

/// With more rows a GEMM is compute-bound, and smaller weights gain nothing.
const MAX_ROWS_OF_HALVES: usize = 32;

/// What the depth of 16-bit weights is a multiple of, so that it can be cut into even passes.
const HALF_UNIT: usize = 32;

/// How packed weights are held in memory.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Storage {
    /// Their own type, or for `f32` a 16-bit one that holds every weight exactly.
    Floats(ElementType),
    Codes(Codes),
    /// Integers, as many to a 32-bit lane as those of the data.
    Integers,
}

pub(crate) enum Weights<'g> {
    Floats { ty: &'g TensorType, constant: Option<&'g Tensor> },
    Quantised { format: Codes, codes: &'g Tensor, scales: &'g Tensor, zeros: &'g Tensor },
    Integers(Tensor),
}

impl Storage {
    pub const PLAIN: Self = Self::Floats(ElementType::F32);

    /// If a pass is widened to `f32` before tiles read it: what its depth is a multiple of.
    pub(super) fn widened_in(self) -> Option<usize> {
        match self {
            Self::Floats(element) => (element != element.accumulator()).then_some(HALF_UNIT),
            Self::Codes(codes) => Some(codes.block),
            Self::Integers => None,
        }
    }

    /// The length of one column over a unit of depth, in stored elements, and that unit.
    pub(super) fn density(self) -> (usize, usize) {
        match self {
            Self::Floats(_) | Self::Integers => (1, 1),
            Self::Codes(codes) => (codes.words_in_a_block(), codes.block),
        }
    }

    pub(super) fn element(self) -> ElementType {
        match self {
            Self::Floats(element) => element,
            Self::Codes(_) | Self::Integers => ElementType::I32,
        }
    }

    /// The type of the accumulators.
    pub(super) fn accumulators(self) -> ElementType {
        match self {
            Self::Codes(_) => ElementType::F32,
            Self::Floats(_) | Self::Integers => self.element().accumulator(),
        }
    }
}

impl<'g> Weights<'g> {
    pub fn floats(graph: &'g Graph, value: ValueId) -> Self {
        Self::Floats { ty: graph.ty(value), constant: graph.constant(value) }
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
            Self::Floats { ty, .. } => ty.shape.clone(),
            Self::Quantised { format, scales, .. } => {
                let [columns, blocks] = matrix_shape(scales);
                vec![(blocks * format.block).into(), columns.into()]
            }
            Self::Integers(integers) => integers.ty().shape,
        }
    }

    /// A GEMM of few rows is memory-bound. Many models were trained in 16 bits, so 16 bits hold
    /// their `f32` weights exactly.
    pub(super) fn storage(&self, rows: &Dim, cpu: &CpuTarget) -> Storage {
        let weights = match self {
            Self::Quantised { format, .. } => return Storage::Codes(*format),
            Self::Floats { ty, .. } if ty.element == ElementType::F64 => {
                return Storage::Floats(ty.element);
            }
            Self::Floats { constant: Some(weights), .. }
                if rows.as_usize().is_none_or(|rows| rows <= MAX_ROWS_OF_HALVES)
                    && weights.shape()[weights.shape().len() - 2].is_multiple_of(HALF_UNIT) =>
            {
                weights
            }
            Self::Floats { .. } => return Storage::PLAIN,
            Self::Integers(_) => return Storage::Integers,
        };
        Storage::Floats(narrowest_float(weights, cpu.widens_f16()))
    }

    /// The weights, which are `sources`, in panels: packed at compile time if they are constant, or else in each
    /// call.
    pub fn packed_input(self, graph: &Graph, sources: &[ValueId], pack: Pack) -> Input<'g> {
        let ty = TensorType::new(pack.element, [self.packed_length(&pack)]);
        if matches!(self, Self::Floats { constant: None, .. }) {
            let inputs = Input::values(sources);
            return Input::Call(Call { code: Code::vector(pack), inputs, result: ty });
        }
        let (recipe, form) = (format!("{pack:?}"), (ty, pack.layout()));
        Input::prepacked(graph, sources, &recipe, form, move || self.packed(&pack))
    }

    fn packed_length(&self, pack: &Pack) -> Dim {
        match self {
            Self::Quantised { format, scales, .. } => {
                let matrices = scales.len() / matrix_shape(scales).iter().product::<usize>();
                pack.length().floor_div(format.block) * format.words_in_a_block() * matrices
            }
            _ => pack.length(),
        }
    }

    /// The weights as `pack` lays them out. They must be constant.
    fn packed(&self, pack: &Pack) -> Tensor {
        match self {
            Self::Floats { constant, .. } => constant.and_then(|constant| pack.apply(constant)),
            Self::Integers(integers) => pack.apply(integers),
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

/// A type that holds every one of these `f32` exactly.
pub(crate) fn narrowest_float(weights: &Tensor, has_f16: bool) -> ElementType {
    if floats(weights).all(|value| value.to_bits() as u16 == 0) {
        ElementType::Bf16
    } else if has_f16 && floats(weights).all(|value| f16::from_f32(value).to_f32() == value) {
        ElementType::F16
    } else {
        ElementType::F32
    }
}

pub(crate) fn is_finite(weights: &Tensor) -> bool {
    floats(weights).all(f32::is_finite)
}
