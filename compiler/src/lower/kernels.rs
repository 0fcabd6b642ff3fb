//! Turns each fused group of the CPU plan into kernel calls.

use knok_run_ir::{ElementType, Op, TensorType, ValueId, WindowAxis};
use knok_run_runtime::CpuTarget;

use super::dispatch::Operand;
use super::{Lowering, work};
use crate::cpu::{
    Attention, Fusion, Gemm, Kernel, Pad, RowKernel, RowOp, Sliding, SlidingOp, Weights,
    is_depthwise,
};
use crate::mlir::Value;

impl<'c> Lowering<'c, '_> {
    pub(super) fn kernel(&mut self, fusion: &Fusion, cpu: &CpuTarget) -> Value<'c> {
        let (graph, node) = (self.graph, self.graph.node(fusion.anchor));
        self.locate(node);
        let shape = |position: usize| &graph.ty(node.operands[position]).shape[..];
        let (x, epilogue) = (node.operands[0], fusion.epilogue.clone());
        let (kernel, mut inputs): (Box<dyn Kernel>, _) = match &node.op {
            Op::MatMul | Op::QuantisedMatMul { .. } => {
                let weights = Weights::of(graph, node);
                let gemm = Gemm::matmul(shape(0), &weights, epilogue, cpu);
                let inputs = vec![self.operand(x), self.packed(node.operands[1], &weights, &gemm)];
                (Box::new(gemm), inputs)
            }
            Op::Conv { window, groups, .. } if is_depthwise(shape(1), *groups) => {
                let (input, window) = self.depthwise_input(x, node.operands[1], window);
                let sliding = Sliding::new(SlidingOp::Depthwise, &input.1.shape, &window, epilogue);
                (Box::new(sliding), vec![input, self.operand(node.operands[1])])
            }
            Op::Conv { window, groups, .. } => {
                let padded = self.zero_padded(x, window);
                let gemm = Gemm::conv(&padded.1.shape, shape(1), window, *groups, epilogue, cpu);
                let inputs =
                    vec![padded, self.packed(node.operands[1], &Weights::of(graph, node), &gemm)];
                (Box::new(gemm), inputs)
            }
            Op::Pool { reduction, window, .. } => (
                Box::new(Sliding::new(SlidingOp::Pool(*reduction), shape(0), window, epilogue)),
                vec![self.operand(x)],
            ),
            Op::Attention { scale, guarded } => {
                let shapes = [shape(0), shape(1), shape(2)];
                let attention = Attention::new(shapes, &fusion.views, *scale, *guarded, cpu);
                (Box::new(attention), self.buffers(&fusion.viewed))
            }
            op => {
                let row_op = match *op {
                    Op::LayerNorm { epsilon } => RowOp::Norm { epsilon, centres: true },
                    Op::RmsNorm { epsilon } => RowOp::Norm { epsilon, centres: false },
                    _ => RowOp::Softmax,
                };
                (Box::new(RowKernel::new(row_op, shape(0), epilogue)), vec![self.operand(x)])
            }
        };
        inputs.extend(self.buffers(&fusion.side_inputs));
        let (result, _) = self.dispatch(&*kernel, &inputs, graph.ty(fusion.result));
        if let Some(site) = self.sites.last_mut() {
            site.products = work::products(graph, node);
        }
        result
    }

    pub(super) fn buffers(&mut self, values: &[ValueId]) -> Vec<Operand<'c>> {
        values.iter().map(|&value| self.operand(value)).collect()
    }

    /// Constants are always arguments here, since a kernel reads them from a buffer.
    fn operand(&mut self, value: ValueId) -> Operand<'c> {
        let tensor = match self.graph.constant(value) {
            Some(constant) => self.weight(constant),
            None => self.tensor(value),
        };
        (tensor, self.graph.ty(value).clone())
    }

    /// The right-hand side of `gemm` in panels: packed now if it is constant, or else in each call.
    fn packed(&mut self, value: ValueId, weights: &Weights, gemm: &Gemm) -> Operand<'c> {
        let pack = gemm.packing();
        match weights.packed(&pack) {
            Some(packed) => {
                let (position, argument) = (self.weights.len(), self.weight(&packed));
                let is_new = position < self.weights.len();
                self.panels
                    .extend(pack.layout().filter(|_| is_new).map(|layout| (position, layout)));
                (argument, packed.ty())
            }
            None => {
                let input = self.operand(value);
                self.dispatch(&pack, &[input], &TensorType::new(ElementType::F32, [pack.length()]))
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
        let pad = Pad::new(&input.1.shape, window);
        self.dispatch(&pad, &[input], &TensorType::new(ElementType::F32, pad.padded_shape()))
    }
}
