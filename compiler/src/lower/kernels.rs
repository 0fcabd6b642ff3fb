//! Turns each fused group of the CPU plan into kernel calls.

use knok_run_ir::{Dim, Op, ValueId, WindowAxis};
use knok_run_runtime::CpuTarget;

use super::Lowering;
use super::dispatch::Operand;
use crate::cpu::{
    Attention, Fusion, Gemm, Kernel, Map, Pad, RowKernel, RowOp, Sliding, SlidingOp, is_depthwise,
};
use crate::mlir::Value;

impl<'c> Lowering<'c, '_> {
    pub(super) fn kernel(&mut self, fusion: &Fusion, cpu: &CpuTarget) -> Value<'c> {
        let (graph, node) = (self.graph, self.graph.node(fusion.anchor));
        self.e.locate(&node.source);
        let shape = |position: usize| &graph.ty(node.operands[position]).shape[..];
        let (x, epilogue) = (node.operands[0], fusion.epilogue.clone());
        let (kernel, mut inputs): (Box<dyn Kernel>, _) = match &node.op {
            Op::MatMul => {
                let gemm = Gemm::matmul(shape(0), shape(1), epilogue, cpu);
                let inputs = vec![self.operand(x), self.packed(node.operands[1], &gemm)];
                (Box::new(gemm), inputs)
            }
            Op::Conv { window, groups, .. } if is_depthwise(shape(1), *groups) => {
                let (input, window) = self.depthwise_input(x, node.operands[1], window);
                let sliding = Sliding::new(SlidingOp::Depthwise, &input.1, &window, epilogue);
                (Box::new(sliding), vec![input, self.operand(node.operands[1])])
            }
            Op::Conv { window, groups, .. } => {
                let padded = self.zero_padded(x, window);
                let gemm = Gemm::conv(&padded.1, shape(1), window, *groups, epilogue, cpu);
                let inputs = vec![padded, self.packed(node.operands[1], &gemm)];
                (Box::new(gemm), inputs)
            }
            Op::Pool { reduction, window, .. } => (
                Box::new(Sliding::new(SlidingOp::Pool(*reduction), shape(0), window, epilogue)),
                vec![self.operand(x)],
            ),
            Op::Softmax { .. } => (
                Box::new(RowKernel::new(RowOp::Softmax, shape(0), epilogue)),
                vec![self.operand(x)],
            ),
            Op::LayerNorm { epsilon } => (
                Box::new(RowKernel::new(
                    RowOp::LayerNorm { epsilon: *epsilon },
                    shape(0),
                    epilogue,
                )),
                vec![self.operand(x)],
            ),
            Op::Attention { scale } => {
                let attention =
                    Attention::new([shape(0), shape(1), shape(2)], &fusion.views, *scale, cpu);
                (
                    Box::new(attention),
                    fusion.viewed.iter().map(|&value| self.operand(value)).collect(),
                )
            }
            op => (Box::new(Map::new(op, shape(0), epilogue)), vec![self.operand(x)]),
        };
        inputs.extend(fusion.side_inputs.iter().map(|&value| self.operand(value)));
        self.dispatch(&*kernel, &inputs, &graph.ty(fusion.result).shape).0
    }

    /// Constants are always arguments here, since a kernel reads them from a buffer.
    fn operand(&mut self, value: ValueId) -> Operand<'c> {
        let tensor = match self.graph.constant(value) {
            Some(constant) => self.weight(constant),
            None => self.tensor(value),
        };
        (tensor, self.graph.ty(value).shape.clone())
    }

    /// The right-hand side of `gemm` in panels: packed now if it is constant, or else in each call.
    fn packed(&mut self, value: ValueId, gemm: &Gemm) -> Operand<'c> {
        let pack = gemm.packing();
        let shape: [Dim; 1] = [pack.length()];
        match self.graph.constant(value).and_then(|constant| pack.apply(constant)) {
            Some(packed) => (self.weight(&packed), shape.to_vec()),
            None => {
                let input = self.operand(value);
                self.dispatch(&pack, &[input], &shape)
            }
        }
    }

    /// The depthwise kernel skips padding, which equals multiplying by zero only for finite weights.
    /// Any others get an input that holds its padding, and a window that adds none.
    fn depthwise_input(
        &mut self,
        x: ValueId,
        weights: ValueId,
        window: &[WindowAxis],
    ) -> (Operand<'c>, Vec<WindowAxis>) {
        let constant = self.graph.constant(weights);
        if constant.is_some_and(|tensor| tensor.to_floats().into_iter().all(f64::is_finite)) {
            return (self.operand(x), window.to_vec());
        }
        let bare =
            |axis: &WindowAxis| WindowAxis { before: 0.into(), after: 0.into(), ..axis.clone() };
        (self.zero_padded(x, window), window.iter().map(bare).collect())
    }

    fn zero_padded(&mut self, x: ValueId, window: &[WindowAxis]) -> Operand<'c> {
        let input = self.operand(x);
        if !window.iter().any(WindowAxis::is_padded) {
            return input;
        }
        let pad = Pad::new(&input.1, window);
        self.dispatch(&pad, &[input], &pad.padded_shape())
    }
}
