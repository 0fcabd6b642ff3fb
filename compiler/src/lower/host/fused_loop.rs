//! A counted loop as one kernel, such as a recurrent layer.
//!
//! The body is lowered once, before the loop, and its launches are collected. So each buffer is allocated
//! once, and the kernel calls no host code between its steps.

use knok_run_ir::{Dim, Node};
use melior::ir::ValueLike;

use crate::kernel::{Code, Frame, VectorKernel};
use crate::lower::Lowering;
use crate::lower::dispatch::Operand;
use crate::mlir::{Emitter, Index, Value};
use crate::plan::Step;

/// A costlier round gains more from several threads than it loses to its launches.
const MOST_COST: usize = 48 << 10;

/// The call can be interrupted between two launches.
const ROUNDS_PER_LAUNCH: usize = 1 << 10;

/// No model's symbol has a NUL.
const ROUNDS: &str = "\0rounds";

/// A kernel with the positions of its inputs and its result among the buffers of the loop.
#[derive(Debug)]
struct Stage {
    kernel: Box<dyn VectorKernel>,
    inputs: Vec<usize>,
    output: usize,
}

/// What the body of a loop launches.
#[derive(Default)]
pub(super) struct Recording<'c> {
    buffers: Vec<Operand<'c>>,
    stages: Vec<Stage>,
}

#[derive(Clone, Debug)]
struct Rounds {
    stages: std::rc::Rc<[Stage]>,
    /// What ends a round: the source, the target and the elements of each copy.
    copies: Vec<(usize, usize, Dim)>,
}

impl<'c> Recording<'c> {
    fn position(&mut self, operand: &Operand<'c>) -> usize {
        let is_it = |(buffer, _): &Operand| buffer.to_raw().ptr == operand.0.to_raw().ptr;
        self.buffers.iter().position(is_it).unwrap_or_else(|| {
            self.buffers.push(operand.clone());
            self.buffers.len() - 1
        })
    }

    pub fn add(&mut self, kernel: &dyn VectorKernel, inputs: &[Operand<'c>], output: &Operand<'c>) {
        let inputs = inputs.iter().map(|input| self.position(input)).collect();
        let output = self.position(output);
        self.stages.push(Stage { kernel: kernel.cloned(), inputs, output });
    }
}

impl VectorKernel for Rounds {
    fn name(&self) -> &'static str {
        "loop"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(0)
    }

    fn is_in_place(&self) -> bool {
        true
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, buffers) = (frame.e, &frame.inputs);
        let (workgroup, grid) = ([e.index(0); 2], [e.index(1); 2]);
        e.each((0, &Dim::symbol(ROUNDS)), 1, |_| {
            for Stage { kernel, inputs, output } in self.stages.iter() {
                let inputs = inputs.iter().map(|&position| buffers[position]).collect();
                kernel.emit(&Frame { inputs, output: buffers[*output], workgroup, grid, ..*frame });
            }
            for (source, target, count) in &self.copies {
                let frame = frame.vectorised_if(count.as_usize().is_none_or(|n| n >= frame.lanes));
                frame.each_vector(e.index(count), |at, mask| {
                    frame.inputs[*target].store_masked(
                        at,
                        mask,
                        frame.inputs[*source].load_masked(at, mask),
                    )
                });
            }
        });
    }
}

impl<'c> Lowering<'c, '_, '_> {
    /// The cost of a round, and the most that the fused loop is for.
    pub(in crate::lower) fn round_cost(&self, node: &Node) -> (Index<'c>, usize) {
        let steps = node.regions[1].nodes.iter().filter_map(|&id| self.plan.step(id));
        let calls = steps.flat_map(|step| match step {
            Step::Kernel(choice) => choice.call.in_order(),
            _ => Vec::new(),
        });
        let cost = calls.fold(self.e.index(0), |sum, call| match &call.code {
            Code::Vector { kernel, .. } => sum + kernel.cost(self.e),
            _ => sum,
        });
        (cost, MOST_COST)
    }

    /// Runs the rounds `first..end` on the buffers that the body's parameters have, and returns those of
    /// the results.
    pub(in crate::lower) fn fused_loop(
        &mut self,
        node: &Node,
        [first, end]: [Index<'c>; 2],
    ) -> Vec<Value<'c>> {
        let (e, graph, body) = (self.e, self.graph, &node.regions[1]);
        let mut state: Vec<Operand<'c>> = Vec::new();
        for &parameter in &body.parameters {
            let (ty, mut buffer) = (graph.ty(parameter), self.tensors[&parameter]);
            if !self.plan.is_overwritable(parameter) {
                let given = std::mem::replace(&mut buffer, self.new_buffer(ty));
                self.copy(given, buffer, e.index(0), self.bytes(ty));
            }
            self.tensors.insert(parameter, buffer);
            state.push((buffer, ty.clone()));
        }
        self.host().recording = Some(Recording::default());
        self.nodes(body);
        let results = Vec::from_iter(body.results.iter().map(|&result| self.operand(result)));
        let mut recording = self.host().recording.take().unwrap_or_default();
        let mut copies = Vec::new();
        for (new, old) in results.iter().zip(&state).filter(|(new, _)| !new.1.is_empty()) {
            let (source, target) = (recording.position(new), recording.position(old));
            copies.extend((source != target).then(|| (source, target, old.1.count())));
        }

        let kernel = Rounds { stages: recording.stages.into(), copies };
        let first_type = recording.buffers[0].1.clone();
        self.locate(node);
        let launches = e.scope(&[e.ty("index")], |start| {
            e.bind_symbol(ROUNDS, (end - start[0]).min(ROUNDS_PER_LAUNCH).value());
            self.launch_vector(&kernel, false, &recording.buffers, (&first_type, None));
            self.end_region();
        });
        let bounds = [first, end, e.index(ROUNDS_PER_LAUNCH)].map(Index::value);
        e.op("scf.for", &bounds).region(launches).done();
        state.into_iter().map(|(buffer, _)| buffer).collect()
    }
}
