//! Exact products of integers. One instruction multiplies the neighbours that share a 32-bit word,
//! so the kernel sees the depth as a run of words.

use knok_run_ir::ElementType::{self, I8, I16, I32, U8};
use knok_run_ir::{Dim, Graph, Op, Tensor, ValueId};
use knok_run_runtime::{CpuTarget, IntegerDot};

/// An `i32` product or convolution with constant weights.
pub(crate) struct Words<'g> {
    /// What the left operand is read from.
    pub data: ValueId,
    element: ElementType,
    weights: &'g Tensor,
}

/// The narrowest type for 8-bit data that `cpu` can multiply by `weights`.
pub(crate) fn narrowest_data(weights: &Tensor, cpu: &CpuTarget) -> ElementType {
    let fit = |element: ElementType| {
        let (low, high) = element.integer_range();
        integers(weights).all(|weight| (low..=high).contains(&weight.into()))
    };
    match cpu.integer_dot {
        IntegerDot::Bytes if fit(I8) => U8,
        IntegerDot::Bytes | IntegerDot::Pairs if fit(I16) => I16,
        _ => I32,
    }
}

pub(crate) fn integers(tensor: &Tensor) -> impl Iterator<Item = i32> {
    tensor.as_bytes().as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes))
}

impl<'g> Words<'g> {
    pub fn new(graph: &'g Graph, op: &Op, operands: &[ValueId], cpu: &CpuTarget) -> Option<Self> {
        let weights = graph.constant(*operands.get(1)?).filter(|weights| !weights.is_empty())?;
        let has_kernel = match op {
            Op::MatMul => weights.shape().len() == 2,
            Op::Conv { window, groups: 1, .. } => !window.iter().any(|axis| axis.is_padded()),
            _ => false,
        };
        if !has_kernel || weights.element_type() != I32 || graph.ty(operands[0]).is_empty() {
            return None;
        }
        let narrow = match graph.definition(operands[0]) {
            Some((Op::Convert(_), &[narrow])) => narrow,
            _ => operands[0],
        };
        let element = narrowest_data(weights, cpu);
        let words = Self { data: narrow, element, weights };
        let depth = weights.shape()[weights.shape().len() - 2];
        Some(if graph.ty(narrow).element == element && depth.is_multiple_of(words.in_a_word()) {
            words
        } else {
            Self { data: operands[0], element: I32, weights }
        })
    }

    fn in_a_word(&self) -> usize {
        I32.bytes() / self.element.bytes()
    }

    /// The shape of the data in words.
    pub fn data_shape(&self, graph: &Graph) -> Vec<Dim> {
        let mut shape = graph.ty(self.data).shape.clone();
        let depth = self.weights.shape()[self.weights.shape().len() - 2];
        shape.last_mut().into_iter().for_each(|size| *size = (depth / self.in_a_word()).into());
        shape
    }

    /// The weights, with neighbours along the depth in one word.
    pub fn weights(&self) -> Tensor {
        let (mut shape, count, bytes) =
            (self.weights.shape().to_vec(), self.in_a_word(), self.element.bytes());
        let (last, (words, _)) = (shape.len() - 1, self.weights.as_bytes().as_chunks::<4>());
        let mut joined = Vec::with_capacity(words.len() * bytes);
        for rows in words.chunks(count * shape[last]) {
            for column in 0..shape[last] {
                joined.extend(
                    rows[column..].iter().step_by(shape[last]).flat_map(|word| &word[..bytes]),
                );
            }
        }
        shape[last - 1] /= count;
        Tensor::from_bytes(I32, shape, joined).expect("the depth is whole words")
    }
}
