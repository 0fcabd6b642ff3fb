//! The plan as users read it.

use std::collections::BTreeSet;
use std::fmt;

use knok_run_ir::{Graph, Node, NodeId, Op, Region, TensorType, ValueId, text};
use knok_run_runtime::Hazard;

use super::{Choice, Plan, Step, hazard};
use crate::Target;
use crate::kernel::{Call, Code};

/// Which kernel computes each group of nodes, in the order in which they run.
///
/// It is for reading, and changes between releases. `Display` prints a line for each step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelPlan {
    /// The backend, and for a CPU its instruction set.
    pub target: String,
    /// Constants, reshapes and size checks do no work, and have no step.
    pub steps: Vec<PlanStep>,
}

/// One step of a [`KernelPlan`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlanStep {
    /// What runs.
    pub kind: StepKind,
    /// How many loops and branches surround it.
    pub depth: usize,
    /// The types of its results.
    pub results: Vec<TensorType>,
    /// The IR operations that it computes, fused ones included.
    pub operations: Vec<&'static str>,
    /// The names of the model's nodes that those came from.
    pub nodes: Vec<String>,
}

/// What a [`PlanStep`] runs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum StepKind {
    /// Generated kernels.
    #[non_exhaustive]
    Kernels {
        /// In order. Helpers, such as one that pads the input, come with the main kernel.
        names: Vec<&'static str>,
        /// As in a `.kir` file, such as `algorithm=direct tile=[6,4]`.
        schedule: Option<String>,
        /// Whether it runs in flush-to-zero mode.
        flushes_subnormals: bool,
        /// For a GPU's GEMM, how much use it makes of what it loads from device memory.
        traffic: Option<String>,
    },
    /// Plain linalg, for which IREE generates the code.
    #[non_exhaustive]
    Linalg {
        /// Why no kernel took the node.
        reason: String,
    },
    /// `if`, `else`, `for`, `fused for`, `while` or `do`. The deeper steps that follow are its region.
    Region(&'static str),
}

impl KernelPlan {
    pub(crate) fn new(graph: &Graph, target: &Target) -> Self {
        let (plan, is_gpu) = (&Plan::new(graph, target), target.is_gpu());
        let mut report = Report { graph, plan, is_gpu, watched: Vec::new(), steps: Vec::new() };
        report.region(graph.body(), 0);
        let cpu = target.cpu().map(|cpu| format!(" ({})", cpu.name)).unwrap_or_default();
        Self { target: format!("{}{cpu}", target.backend()), steps: report.steps }
    }

    /// The name of each kernel that is launched, in order.
    pub fn kernels(&self) -> impl Iterator<Item = &'static str> {
        self.steps.iter().flat_map(|step| match &step.kind {
            StepKind::Kernels { names, .. } => names.clone(),
            _ => Vec::new(),
        })
    }

    /// The steps that no kernel took.
    pub fn linalg_steps(&self) -> impl Iterator<Item = &PlanStep> {
        self.steps.iter().filter(|step| matches!(step.kind, StepKind::Linalg { .. }))
    }
}

struct Report<'a, 'g> {
    graph: &'g Graph,
    plan: &'a Plan<'g>,
    is_gpu: bool,
    /// What the open regions have checked.
    watched: Vec<(ValueId, Hazard)>,
    steps: Vec<PlanStep>,
}

impl<'g> Report<'_, 'g> {
    fn region(&mut self, region: &Region, depth: usize) {
        let (plan, watched_outside) = (self.plan, self.watched.len());
        for &id in &region.nodes {
            let node = self.graph.node(id);
            self.check(node, depth);
            match (plan.step(id), &node.regions[..]) {
                (Some(Step::Kernel(choice)), _) => {
                    self.add(kernels(&choice.call), depth, node, &self.computed_by(id, choice));
                }
                (Some(Step::Linalg(reason)), _) => {
                    self.add(StepKind::Linalg { reason: reason.clone() }, depth, node, &[node]);
                }
                (Some(Step::Append), _) => self.add(helper("append"), depth, node, &[node]),
                (Some(Step::Loop(repeat)), [condition, body]) => {
                    for (_, copy) in &repeat.copies {
                        let results = vec![copy.result.clone()];
                        self.steps
                            .push(PlanStep { results, ..step(kernels(copy), depth, &[node]) });
                    }
                    match repeat.counter {
                        Some(_) if repeat.is_fused => {
                            self.nested(node, &[("fused for", body)], depth)
                        }
                        Some(_) => self.nested(node, &[("for", body)], depth),
                        None => self.nested(node, &[("while", condition), ("do", body)], depth),
                    }
                }
                (_, [then, otherwise]) => {
                    self.nested(node, &[("if", then), ("else", otherwise)], depth);
                }
                _ => {}
            }
        }
        self.watched.truncate(watched_outside);
    }

    /// On a GPU, the check of a node's indices or divisors is a dispatch like any other.
    fn check(&mut self, node: &Node, depth: usize) {
        let Some(hazard) = hazard(self.graph, node).filter(|_| self.is_gpu) else { return };
        let watched = (self.graph.before_broadcast(node.operands[1]), hazard);
        if !self.watched.contains(&watched) {
            self.watched.push(watched);
            self.steps.push(step(helper("check"), depth, &[node]));
        }
    }

    fn nested(&mut self, node: &Node, regions: &[(&'static str, &Region)], depth: usize) {
        for (keyword, region) in regions {
            self.steps.push(step(StepKind::Region(keyword), depth, &[node]));
            self.region(region, depth + 1);
        }
    }

    fn add(&mut self, kind: StepKind, depth: usize, last: &Node, nodes: &[&Node]) {
        let results = self.graph.types(&last.results);
        self.steps.push(PlanStep { results, ..step(kind, depth, nodes) });
    }

    /// All nodes between a kernel's inputs and its result. A view may count for several kernels.
    fn computed_by(&self, last: NodeId, choice: &Choice) -> Vec<&'g Node> {
        let (graph, reads) = (self.graph, choice.call.reads());
        let (mut found, mut waiting) = (BTreeSet::new(), vec![last]);
        while let Some(id) = waiting.pop() {
            if found.insert(id) {
                let inner = graph.node(id).operands.iter().filter(|value| !reads.contains(value));
                waiting.extend(inner.filter_map(|&value| graph.producer_id(value)));
            }
        }
        let nodes = found.into_iter().map(|id| graph.node(id));
        let is_free = |op: &Op| matches!(op, Op::Constant(_) | Op::Broadcast(_) | Op::Reshape(_));
        nodes.filter(|node| !is_free(&node.op)).collect()
    }
}

fn kernels(call: &Call) -> StepKind {
    StepKind::Kernels {
        names: call.in_order().iter().map(|call| call.code.name()).collect(),
        schedule: call.schedule().map(|schedule| schedule.to_string()),
        flushes_subnormals: call.code.flushes_subnormals(),
        traffic: if let Code::Scalar(kernel) = &call.code { kernel.traffic() } else { None },
    }
}

fn helper(name: &'static str) -> StepKind {
    StepKind::Kernels {
        names: vec![name],
        schedule: None,
        flushes_subnormals: false,
        traffic: None,
    }
}

fn step(kind: StepKind, depth: usize, nodes: &[&Node]) -> PlanStep {
    let computed = nodes.iter().filter(|node| node.regions.is_empty());
    let operations = computed.map(|node| text::mnemonic(&node.op)).collect();
    let mut seen = BTreeSet::new();
    let names = nodes.iter().filter_map(|node| node.source.name());
    let nodes = names.filter(|&name| seen.insert(name)).map(str::to_owned).collect();
    PlanStep { kind, depth, results: Vec::new(), operations, nodes }
}

impl PlanStep {
    /// What runs, with its indentation, and a remark on it.
    fn label_and_remark(&self) -> (String, String) {
        let (label, remark) = match &self.kind {
            StepKind::Kernels { names, schedule, flushes_subnormals, traffic } => {
                let flushes = flushes_subnormals.then_some("flushes subnormals");
                let remarks = Vec::from_iter(
                    [schedule.as_deref(), flushes, traffic.as_deref()].into_iter().flatten(),
                );
                (names.join("+"), remarks.join(", "))
            }
            StepKind::Linalg { reason } => ("LINALG".to_owned(), reason.clone()),
            StepKind::Region(keyword) => ((*keyword).to_owned(), String::new()),
        };
        ("  ".repeat(self.depth) + &label, remark)
    }
}

impl fmt::Display for KernelPlan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (kernels, linalg) = (self.kernels().count(), self.linalg_steps().count());
        writeln!(f, "plan for {}: kernels {kernels}, nodes in plain linalg {linalg}", self.target)?;
        let rows = Vec::from_iter(self.steps.iter().map(|step| {
            let types = Vec::from_iter(step.results.iter().map(TensorType::to_string));
            (step.label_and_remark(), types.join(", "), step)
        }));
        let label_width = rows.iter().map(|((label, _), ..)| label.len()).max().unwrap_or(0);
        let type_width = rows.iter().map(|(_, types, _)| types.len()).max().unwrap_or(0);
        for ((label, remark), types, step) in rows {
            let names = Vec::from_iter(step.nodes.iter().map(|name| format!("@{name:?}")));
            let remark = if remark.is_empty() { remark } else { format!("({remark})") };
            let rest = [step.operations.join(" "), names.join(" "), remark];
            let rest = Vec::from_iter(rest.into_iter().filter(|part| !part.is_empty())).join("  ");
            let line = format!("{label:label_width$}  {types:type_width$}  {rest}");
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
