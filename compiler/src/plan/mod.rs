//! The kernel plan: how each node of an optimised graph is computed.
//!
//! All choices are made here, by a [`KernelBackend`]. The lowering only emits them.

mod backend;
mod concat;
mod fusion;
mod hazards;
mod in_place;
mod loops;
mod report;
mod reuse;
mod uses;

use std::collections::{HashMap, HashSet};

use knok_run_ir::schedule::Schedule;
use knok_run_ir::{Graph, Node, NodeId, Op, Region, Source, ValueId};

use crate::Target;
use crate::cpu::is_depthwise;
use crate::kernel::{Call, Code};
pub(crate) use backend::{Candidate, Choice, KernelBackend, Miss, Rule, Selection, first_match};
pub(crate) use fusion::Fusion;
pub(crate) use hazards::{hazard, is_in_range};
pub(crate) use loops::Loop;
pub use report::{KernelPlan, PlanStep, StepKind};
use uses::Uses;

pub(crate) enum Step<'g> {
    /// At the last node of its group, where all that the kernel reads exists.
    Kernel(Box<Choice<'g>>),
    /// Kernels compute it as they go, so its result is in no buffer.
    Fused,
    /// IREE generates the code, for this reason.
    Linalg(String),
    Loop(Loop<'g>),
    /// A concatenation that extends the state of a loop in place.
    Append,
    /// It does no arithmetic: a constant, a reshape, a branch, a check, or a concatenation that is all in place.
    Structural,
}

#[derive(Default)]
pub(crate) struct Plan<'g> {
    steps: HashMap<NodeId, Step<'g>>,
    overwritable: HashSet<ValueId>,
    /// The results of GEMMs of constants, which are too large to fold. The first call computes and keeps them.
    kept: HashSet<ValueId>,
    /// For a kernel's result that is stored only as a part of a concatenation, the result of that.
    wholes: HashMap<ValueId, ValueId>,
    pub reuse: reuse::Reuse,
}

impl<'g> Plan<'g> {
    pub fn new(graph: &'g Graph, target: &Target) -> Self {
        let mut planner = Planner {
            has_host: target.has_own_launches(),
            graph,
            backend: backend::for_target(target),
            uses: Uses::new(graph),
            plan: Self {
                overwritable: in_place::overwritable(graph, &target.donated_inputs),
                ..Self::default()
            },
            reasons: HashMap::new(),
            needed: HashSet::new(),
            stored: HashSet::new(),
        };
        uses::regions(graph).into_iter().for_each(|region| planner.forwards(region));
        planner.backwards(graph.body());
        if planner.has_host {
            planner.plan.keep_constant_gemms(graph);
            loops::fuse(graph, &mut planner.plan);
            in_place::drop_needless_copies(graph, &planner.uses, &mut planner.plan);
            planner.plan.reuse =
                reuse::Reuse::new(graph, &planner.plan, !target.donated_inputs.is_empty());
        }
        planner.plan
    }

    /// Nothing only while the plan is being made.
    pub fn step(&self, node: NodeId) -> Option<&Step<'g>> {
        self.steps.get(&node)
    }

    /// Every kernel call, helpers included, in no particular order.
    pub fn calls(&self) -> impl Iterator<Item = &Call<'g>> {
        let outermost = self.steps.values().flat_map(|step| match step {
            Step::Kernel(choice) => vec![&choice.call],
            Step::Loop(repeat) => repeat.copies.iter().map(|(_, copy)| copy).collect(),
            _ => Vec::new(),
        });
        outermost.flat_map(Call::in_order)
    }

    /// The kernel whose result is `value`.
    pub fn kernel_of(&self, graph: &Graph, value: ValueId) -> Option<&Choice<'g>> {
        match self.step(graph.producer_id(value)?)? {
            Step::Kernel(choice) => Some(choice),
            _ => None,
        }
    }

    /// Whether a vector kernel writes `value`, so that IREE cannot fuse its producer with a reader.
    pub fn has_own_buffer(&self, graph: &Graph, value: ValueId) -> bool {
        let code = self.kernel_of(graph, value).map(|own| &own.call.code);
        matches!(code, Some(Code::Vector { .. })) && self.whole_of(value).is_none()
    }

    pub fn whole_of(&self, part: ValueId) -> Option<ValueId> {
        self.wholes.get(&part).copied()
    }

    /// Whether a scatter may write into the buffer of `value`.
    pub fn is_overwritable(&self, value: ValueId) -> bool {
        self.overwritable.contains(&value)
    }

    /// The schedule of each GEMM and convolution that has a kernel, in program order.
    pub fn schedules(&self, graph: &'g Graph) -> Vec<(&'g Source, Schedule)> {
        let nodes = graph.walk(graph.body()).into_iter();
        let choices = nodes.filter_map(|node| self.kernel_of(graph, *node.results.first()?));
        let schedule = |choice: &Choice| {
            let is_depthwise = |node: &Node| matches!(node.op, Op::Conv { groups, .. } if is_depthwise(&graph.ty(node.operands[1]).shape, groups));
            let mut members = choice.fusion.members.iter().map(|&id| graph.node(id));
            let scheduled = members.find(|node| node.op.is_gemm() && !is_depthwise(node))?;
            Some((&scheduled.source, choice.call.schedule()?))
        };
        choices.filter_map(schedule).collect()
    }

    pub fn has_linalg(&self) -> bool {
        self.steps.values().any(|step| matches!(step, Step::Linalg(_)))
    }

    pub fn is_kept(&self, value: ValueId) -> bool {
        self.kept.contains(&value)
    }

    fn keep_constant_gemms(&mut self, graph: &Graph) {
        for id in &graph.body().nodes {
            let Some(Step::Kernel(choice)) = self.steps.get(id) else { continue };
            let is_known =
                |&value: &ValueId| graph.constant(value).is_some() || self.is_kept(value);
            if graph.node(choice.fusion.anchor).op.is_gemm()
                && choice.call.result.static_shape().is_some()
                && choice.call.reads().iter().all(is_known)
                && self.whole_of(choice.fusion.result).is_none()
            {
                self.kept.insert(choice.fusion.result);
            }
        }
    }

    fn add(&mut self, graph: &Graph, choice: Choice<'g>) {
        self.steps.extend(choice.fusion.members.iter().map(|&member| (member, Step::Fused)));
        let last = graph.producer_id(choice.fusion.result);
        self.steps.extend(last.map(|last| (last, Step::Kernel(Box::new(choice)))));
    }
}

/// Whether `target` has a kernel for the node that gives `value`, whatever surrounds that node.
pub(crate) fn has_kernel(graph: &Graph, value: ValueId, target: &Target) -> bool {
    graph.producer_id(value).is_some_and(|id| {
        let (uses, plan, region) = (&Uses::default(), &Plan::default(), &Region::default());
        let candidate = Candidate { graph, id, node: graph.node(id), uses, plan, region };
        backend::for_target(target).select(&candidate).is_ok()
    })
}

struct Planner<'g> {
    graph: &'g Graph,
    backend: Box<dyn KernelBackend>,
    /// Whether the lowering allocates the buffers itself.
    has_host: bool,
    uses: Uses,
    plan: Plan<'g>,
    /// Why nodes got no kernel in the forward pass.
    reasons: HashMap<NodeId, String>,
    /// The values that a later step reads and does not compute itself.
    needed: HashSet<ValueId>,
    /// Those among them that linalg cannot read through an indexing map.
    stored: HashSet<ValueId>,
}

impl<'g> Planner<'g> {
    fn candidate<'a>(&'a self, id: NodeId, region: &'a Region) -> Candidate<'a, 'g> {
        let (graph, uses, plan) = (self.graph, &self.uses, &self.plan);
        Candidate { graph, id, node: graph.node(id), uses, plan, region }
    }

    fn forwards(&mut self, region: &Region) {
        for &id in &region.nodes {
            if self.plan.step(id).is_some() {
                continue;
            }
            if self.has_host {
                let appends = loops::appends(self.graph, self.graph.node(id));
                self.plan.steps.extend(appends.into_iter().map(|id| (id, Step::Append)));
            }
            match self.backend.select(&self.candidate(id, region)) {
                Ok(choice) => self.plan.add(self.graph, choice),
                Err(Miss::Because(reason)) => drop(self.reasons.insert(id, reason)),
                Err(Miss::NotApplicable) => {}
            }
        }
    }

    fn backwards(&mut self, region: &Region) {
        let graph = self.graph;
        self.store(&region.results);
        for &id in region.nodes.iter().rev() {
            let node = graph.node(id);
            node.regions.iter().for_each(|inner| self.backwards(inner));
            if self.plan.step(id).is_none() {
                let step = self.remaining(id, region);
                self.plan.steps.insert(id, step);
            }
            match &self.plan.steps[&id] {
                Step::Kernel(choice) => self.store(&choice.call.reads()),
                Step::Fused => {}
                Step::Linalg(_) => {
                    let sources = node.operands.iter().map(|&x| graph.before_broadcast(x));
                    self.needed.extend(sources.chain(node.operands.iter().copied()))
                }
                Step::Loop(repeat) => {
                    let end = repeat.counter.map(|(_, end)| end);
                    self.store(&[&node.operands, end.as_slice()].concat())
                }
                Step::Append | Step::Structural => self.store(&node.operands),
            }
            if hazard(graph, node).is_some() {
                // The check reads it apart from the node.
                self.needed.insert(graph.before_broadcast(node.operands[1]));
            }
        }
    }

    fn store(&mut self, values: &[ValueId]) {
        self.needed.extend(values);
        self.stored.extend(values);
    }

    fn remaining(&mut self, id: NodeId, region: &Region) -> Step<'g> {
        let (graph, node) = (self.graph, self.graph.node(id));
        match node.op {
            Op::While(_) => Step::Loop(Loop::new(graph, node, &self.plan, &*self.backend)),
            Op::If(_) | Op::Require { .. } | Op::Measure(_) => Step::Structural,
            _ if !self.needed.contains(&node.results[0]) => Step::Fused,
            Op::Concat { .. }
                if std::ptr::eq(region, graph.body())
                    && let Some(step) = self.concat_in_place(id) =>
            {
                step
            }
            Op::Broadcast(_) if self.stored.contains(&node.results[0]) => {
                match self.backend.select_remaining(&self.candidate(id, region)) {
                    Ok(choice) => Step::Kernel(Box::new(choice)),
                    Err(_) => Step::Linalg("its reader needs the broadcast in memory".to_owned()),
                }
            }
            Op::Constant(_) | Op::Broadcast(_) | Op::Reshape(_) | Op::CallNumber => {
                Step::Structural
            }
            Op::Parts | Op::Complex | Op::Guard => Step::Structural,
            _ => match self.backend.select_remaining(&self.candidate(id, region)) {
                Ok(choice) => Step::Kernel(Box::new(choice)),
                Err(Miss::Because(reason)) => Step::Linalg(reason),
                Err(Miss::NotApplicable) => Step::Linalg(
                    self.reasons
                        .remove(&id)
                        .unwrap_or_else(|| self.backend.default_reason().into()),
                ),
            },
        }
    }
}
