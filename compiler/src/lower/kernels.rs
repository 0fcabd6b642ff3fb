//! Turns each fused group of the CPU plan into kernel calls.

use knok_run_ir::schedule::Processor;
use knok_run_ir::{ElementType, Node, Op, Tensor, TensorType, ValueId, WindowAxis};
use knok_run_runtime::CpuTarget;
use knok_run_runtime::bundle::Panels;

use super::Lowering;
use super::dispatch::Operand;
use crate::cpu::{
    Attention, Expansion, Flushing, Fusion, Gemm, Kernel, Pack, Pad, Reduce, RowKernel, RowOp,
    Sliding, SlidingOp, Transpose, Weights, Winograd, Words, is_depthwise, is_finite,
};
use crate::mlir::Value;

impl<'c, 'g> Lowering<'c, 'g, '_> {
    pub(super) fn kernel(&mut self, fusion: &Fusion, cpu: &CpuTarget) -> Value<'c> {
        let (graph, node) = (self.graph, self.graph.node(fusion.anchor));
        self.locate(node);
        let shape = |position: usize| &graph.ty(node.operands[position]).shape[..];
        let (x, epilogue) = (node.operands[0], fusion.epilogue.clone());
        let wish = node.source.schedule(Processor::Cpu);
        let (mut kernel, mut inputs): (Box<dyn Kernel>, _) = match &node.op {
            _ if let Some(first) = &fusion.producer
                && let Some(expansion) = Expansion::new(graph, first, fusion, cpu) =>
            {
                let wide = graph.node(first.anchor);
                let mut inputs = vec![
                    self.operand(wide.operands[0]),
                    self.packed(wide, Weights::of(graph, wide), expansion.packing()),
                ];
                inputs.extend(self.buffers(&[&first.side_inputs, &node.operands[1..]].concat()));
                (Box::new(expansion), inputs)
            }
            op if let Some(words) = Words::new(graph, op, &node.operands, cpu) => {
                let (shape, weights) = (words.data_shape(graph), Weights::Words(words.weights()));
                let gemm = match op {
                    Op::Conv { window, .. } => {
                        Gemm::conv(&shape, &weights, window, 1, epilogue, wish, cpu)
                    }
                    _ => Gemm::matmul(&shape, &weights, epilogue, wish, cpu),
                };
                let inputs =
                    vec![self.operand(words.data), self.packed(node, weights, gemm.packing())];
                (Box::new(gemm), inputs)
            }
            Op::Reduce { reduction, axes }
                if let Some(reduce) = Reduce::new(*reduction, shape(0), axes) =>
            {
                (Box::new(reduce), vec![self.operand(x)])
            }
            _ if let Some(transpose) = Transpose::new(graph, node.results[0]) => {
                (Box::new(transpose), vec![self.operand(x)])
            }
            Op::MatMul | Op::QuantisedMatMul { .. } => {
                let weights = Weights::of(graph, node);
                let gemm = Gemm::matmul(shape(0), &weights, epilogue, wish, cpu);
                let inputs = vec![self.operand(x), self.packed(node, weights, gemm.packing())];
                (Box::new(gemm), inputs)
            }
            Op::Conv { window, groups, .. } if is_depthwise(shape(1), *groups) => {
                let (input, window) = self.depthwise_input(x, node.operands[1], window);
                let sliding = Sliding::new(SlidingOp::Depthwise, &input.1.shape, &window, epilogue);
                (Box::new(sliding), vec![input, self.operand(node.operands[1])])
            }
            Op::Conv { window, groups: 1, .. }
                if let Some(weights) =
                    graph.constant(node.operands[1]).filter(|_| self.winograd)
                    && let is_sensitive = self.sensitive.contains(&node.results[0])
                    && let Some(winograd) = Winograd::new(
                        shape(0),
                        weights,
                        window,
                        &epilogue,
                        is_sensitive,
                        wish,
                        cpu,
                    ) =>
            {
                let (ty, own) = (winograd.transformed_type(), winograd.clone());
                let transformed =
                    self.made_from(node, "winograd", ty, None, move || own.transform(weights));
                let layout = Some(Winograd::layout(weights));
                let original = self.made_from(node, "", weights.ty(), layout, || weights.clone());
                (Box::new(winograd), vec![self.operand(x), transformed, original])
            }
            Op::Conv { window, groups, .. } => {
                let (padded, weights) = (self.zero_padded(x, window), Weights::of(graph, node));
                let gemm =
                    Gemm::conv(&padded.1.shape, &weights, window, *groups, epilogue, wish, cpu);
                let inputs = vec![padded, self.packed(node, weights, gemm.packing())];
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
        let product = fusion.producer.as_ref().map_or(node, |first| graph.node(first.anchor));
        self.out.schedules.extend(kernel.schedule().map(|own| (product.source.clone(), own)));
        if fusion.flushes {
            kernel = Box::new(Flushing { kernel, architecture: cpu.architecture });
        }
        let (result, _) = self.dispatch(&mut *kernel, &inputs, graph.ty(fusion.result));
        if let Some(site) = self.out.sites.last_mut() {
            let anchors =
                fusion.producer.iter().map(|first| graph.node(first.anchor)).chain([node]);
            site.products = anchors.filter_map(|node| graph.products(node)).collect();
        }
        result
    }

    pub(super) fn buffers(&mut self, values: &[ValueId]) -> Vec<Operand<'c>> {
        values.iter().map(|&value| self.operand(value)).collect()
    }

    /// Constants are always arguments here, since a kernel reads them from a buffer.
    pub(super) fn operand(&mut self, value: ValueId) -> Operand<'c> {
        let tensor = match self.graph.constant(value) {
            Some(constant) => self.weight(constant),
            None => self.tensor(value),
        };
        (tensor, self.graph.ty(value).clone())
    }

    /// The weights of `node` in panels: packed once if they are constant, or else in each call.
    fn packed(&mut self, node: &Node, weights: Weights<'g>, mut pack: Pack) -> Operand<'c> {
        let ty = TensorType::new(pack.element, [weights.packed_length(&pack)]);
        if matches!(weights, Weights::Floats { constant: None, .. }) {
            let input = self.operand(node.operands[1]);
            return self.dispatch(&mut pack, &[input], &ty);
        }
        let (recipe, layout) = (format!("{pack:?}"), pack.layout());
        self.made_from(node, &recipe, ty, layout, move || weights.packed(&pack))
    }

    /// What `make` gives by `recipe` from the constants of `node`. `layout` tells a bundle how the
    /// graph's own constant follows from it.
    fn made_from(
        &mut self,
        node: &Node,
        recipe: &str,
        ty: TensorType,
        layout: Option<Panels>,
        make: impl FnOnce() -> Tensor + 'g,
    ) -> Operand<'c> {
        // The text of a large constant is its hash.
        let constant = |&value: &ValueId| self.graph.constant(self.graph.before_broadcast(value));
        let origin =
            format!("{recipe} {:?}", Vec::from_iter(node.operands[1..].iter().map(constant)));
        let (position, argument) = (self.out.weights.len(), self.derived_weight(&ty, origin, make));
        let is_new = position < self.out.weights.len();
        self.out.panels.extend(layout.filter(|_| is_new).map(|layout| (position, layout)));
        (argument, ty)
    }

    /// The depthwise kernel skips padding, which equals multiplying by zero only for finite weights.
    /// Any others get an input that holds its padding, and a window that adds none.
    fn depthwise_input(
        &mut self,
        x: ValueId,
        weights: ValueId,
        window: &[WindowAxis],
    ) -> (Operand<'c>, Vec<WindowAxis>) {
        if self.graph.constant(weights).is_some_and(is_finite) {
            return (self.operand(x), window.to_vec());
        }
        (self.zero_padded(x, window), window.iter().map(WindowAxis::unpadded).collect())
    }

    fn zero_padded(&mut self, x: ValueId, window: &[WindowAxis]) -> Operand<'c> {
        let input = self.operand(x);
        if !window.iter().any(WindowAxis::is_padded) {
            return input;
        }
        let mut pad = Pad::new(&input.1.shape, window);
        let ty = TensorType::new(ElementType::F32, pad.padded_shape());
        self.dispatch(&mut pad, &[input], &ty)
    }
}
