//! How a backend chooses kernels.

use knok_run_ir::{ElementType, Graph, Node, NodeId, Op, Region, ValueId};

use super::uses::Uses;
use super::{Fusion, Plan, Step};
use crate::Target;
use crate::cpu::Cpu;
use crate::gpu::{Family, Gpu};
use crate::kernel::{Call, Code, Input};
use crate::scalar::{self, ScalarOnly};

/// Chooses a kernel, with its schedule and its epilogue, for a group of nodes.
pub(crate) trait KernelBackend {
    /// Asked of each node in program order. The kernel may fuse the nodes that follow.
    fn select<'g>(&self, candidate: &Candidate<'_, 'g>) -> Selection<'g>;

    /// Asked, in reverse order, of each remaining node whose result must be stored. The kernel may
    /// fuse the nodes before it.
    fn select_remaining<'g>(&self, candidate: &Candidate<'_, 'g>) -> Selection<'g>;

    /// Why a node that no kernel is meant for runs as plain linalg.
    fn default_reason(&self) -> &'static str;

    fn is_gpu(&self) -> bool;

    /// A copy of `value` that a kernel may overwrite.
    fn copy<'g>(&self, graph: &Graph, value: ValueId) -> Call<'g> {
        scalar::copy(graph, value, self.is_gpu())
    }
}

/// A backend serves one graph, and may keep its analyses.
pub(super) fn for_target(target: &Target) -> Box<dyn KernelBackend> {
    match target.cpu() {
        _ if !target.kernels => Box::new(ScalarOnly::new(target, "kernels are turned off")),
        Some(cpu) => Box::new(Cpu::new(cpu, target.winograd)),
        None if let Some(family) = Family::of(&target.machine) => {
            Box::new(Gpu { family, emulation: target.machine.emulation() })
        }
        None => Box::new(ScalarOnly::new(target, "the interpreter has no kernels")),
    }
}

/// A row of a backend's kernel table.
pub(crate) type Rule<B> = for<'g> fn(&B, &Candidate<'_, 'g>) -> Selection<'g>;

pub(crate) type Selection<'g> = Result<Choice<'g>, Miss>;

/// Why a kernel does not take a node.
pub(crate) enum Miss {
    /// It is meant for other nodes, or is a special case of a later kernel in the table.
    NotApplicable,
    /// The plan shows this if no other kernel takes the node.
    Because(String),
}

impl From<&str> for Miss {
    fn from(reason: &str) -> Self {
        Self::Because(reason.to_owned())
    }
}

/// The choice of the first rule that has one, or else the reasons of all.
pub(crate) fn first_match<'g, B>(
    rules: &[Rule<B>],
    backend: &B,
    candidate: &Candidate<'_, 'g>,
) -> Selection<'g> {
    let mut reasons = Vec::new();
    for rule in rules {
        match rule(backend, candidate) {
            Ok(choice) if choice.call.reads().into_iter().any(|x| candidate.is_fused(x)) => {
                reasons.push("an earlier kernel does not store what it would read".to_owned())
            }
            Ok(choice) => return Ok(choice),
            Err(Miss::Because(reason)) => reasons.push(reason),
            Err(Miss::NotApplicable) => {}
        }
    }
    Err(if reasons.is_empty() { Miss::NotApplicable } else { Miss::Because(reasons.join("; ")) })
}

/// A node that has no kernel yet, and its surroundings.
pub(crate) struct Candidate<'a, 'g> {
    pub graph: &'g Graph,
    pub id: NodeId,
    pub node: &'g Node,
    pub uses: &'a Uses,
    /// What has been chosen so far.
    pub plan: &'a Plan<'g>,
    pub(super) region: &'a Region,
}

/// A kernel, and the nodes that it computes.
pub(crate) struct Choice<'g> {
    pub fusion: Fusion,
    pub call: Call<'g>,
}

/// One entry of a constant that data chooses, such as an expert's weights. A kernel reads it in place.
#[derive(Clone, Copy)]
pub(crate) struct Picked {
    pub stack: ValueId,
    /// A scalar.
    pub index: ValueId,
    pub count: usize,
}

impl<'g> Candidate<'_, 'g> {
    /// The only node that reads `value`, if it may still join this kernel.
    pub fn only_reader(&self, value: ValueId) -> Option<Self> {
        let id = self.uses.only_reader(value).filter(|&id| self.is_free(id))?;
        Some(Self { id, node: self.graph.node(id), ..*self })
    }

    pub fn picked(&self, value: ValueId) -> Option<Picked> {
        let graph = self.graph;
        let (Op::Gather { axis: 0 }, &[stack, index]) = graph.definition(value)? else {
            return None;
        };
        let is_fixed = graph.constant(stack).is_some() || graph.splat(stack).is_some();
        let count = graph.ty(stack).shape[0].as_usize().filter(|&count| count > 0)?;
        (is_fixed && graph.ty(index).rank() == 0).then_some(Picked { stack, index, count })
    }

    /// The codes, scales and zeros of a quantised matmul, or their stacks if one index picks all three.
    pub fn quantised_weights(&self) -> ([ValueId; 3], Option<Picked>) {
        let own = [1, 2, 3].map(|position| self.node.operands[position]);
        match own.map(|value| self.picked(value)) {
            [Some(codes), Some(scales), Some(zeros)]
                if [scales, zeros]
                    .iter()
                    .all(|x| (x.index, x.count) == (codes.index, codes.count)) =>
            {
                ([codes, scales, zeros].map(|x| x.stack), Some(codes))
            }
            _ => (own, None),
        }
    }

    /// The shape of an operand.
    pub fn shape(&self, position: usize) -> &'g [knok_run_ir::Dim] {
        &self.graph.ty(self.node.operands[position]).shape
    }

    /// The element type of the first operand.
    pub fn element(&self) -> ElementType {
        self.graph.ty(self.node.operands[0]).element
    }

    pub fn input(&self, position: usize) -> Input<'g> {
        Input::Value(self.node.operands[position])
    }

    /// Misses unless the first operand is `f32`, and no operand is empty.
    pub fn require_f32(&self, kernel: &str) -> Result<(), Miss> {
        self.require_elements()?;
        match self.element() {
            ElementType::F32 => Ok(()),
            other => Err(Miss::Because(format!("the {kernel} kernel takes f32, not {other}"))),
        }
    }

    /// Misses if an operand is empty.
    pub fn require_elements(&self) -> Result<(), Miss> {
        let is_empty = self.node.operands.iter().any(|&x| self.graph.ty(x).is_empty());
        if is_empty { Err("an operand is empty".into()) } else { Ok(()) }
    }

    pub fn is_in_region(&self, node: NodeId) -> bool {
        self.region.nodes.binary_search(&node).is_ok()
    }

    /// Whether `value` exists only inside an earlier kernel.
    pub fn is_fused(&self, value: ValueId) -> bool {
        let step = self.graph.producer_id(value).and_then(|id| self.plan.step(id));
        matches!(step, Some(Step::Fused))
    }

    /// Whether `node` may still join this kernel.
    pub fn is_free(&self, node: NodeId) -> bool {
        self.plan.step(node).is_none() && self.is_in_region(node)
    }

    /// `code` for the nodes of `fusion`. The side inputs of the epilogue follow `inputs`.
    pub fn choose(&self, fusion: Fusion, code: Code, mut inputs: Vec<Input<'g>>) -> Choice<'g> {
        inputs.extend(Input::values(&fusion.side_inputs));
        let result = self.graph.ty(fusion.result).clone();
        Choice { fusion, call: Call { code, inputs, result } }
    }

    /// `code` for this node and no later one.
    pub fn choose_alone(&self, code: Code, inputs: &[ValueId]) -> Choice<'g> {
        self.choose(self.alone(), code, Input::values(inputs))
    }
}
