//! Emits the MLIR of a plan: generated kernels, and linalg on tensors for the rest.

mod checks;
mod control;
mod dispatch;
mod generic;
mod host;
mod kernels;
pub(crate) mod linalg;
mod loop_steps;
mod movement;
mod sizes;
mod spill;
mod structured;
mod values;

use std::collections::{BTreeMap, HashMap};

use knok_run_ir::{Dim, ElementType, Graph, Node, Op, Region, Source, Tensor, TensorType, ValueId};
use knok_run_runtime::bundle::Panels;
use knok_run_runtime::{Check, ENTRY_POINT, Hazard, Program, Requirement, Site};

use crate::mlir::{self, Emitter, Symbols, Value, types_of};
use crate::plan::{Plan, Step};
use crate::{CompileError, Target};
use host::{BUFFER_VIEW, Host};

/// Gives a weight. Packing large ones takes a while, and can wait until IREE is at work.
pub(crate) type Weight<'g> = Box<dyn FnOnce() -> Tensor + 'g>;

/// What a program consists of beside its MLIR.
#[derive(Default)]
pub(crate) struct Lowered<'g> {
    /// The arguments that follow the inputs. Keeping them out of the text keeps compiles short.
    pub weights: Vec<Weight<'g>>,
    pub panels: BTreeMap<usize, Panels>,
    pub checks: Vec<Check>,
    pub requirements: Vec<Requirement>,
    pub counts_calls: bool,
    pub sites: Vec<Site>,
    pub rounds: Vec<(Dim, Source)>,
    /// Whether any operation on tensors is left to IREE.
    pub has_tensors: bool,
}

pub(crate) fn lower<'g>(
    graph: &'g Graph,
    plan: &Plan<'g>,
    target: &Target,
) -> Result<(String, Lowered<'g>), CompileError> {
    let counts_calls = graph.walk(graph.body()).iter().any(|node| node.op == Op::CallNumber);
    let cpu = target.cpu().filter(|_| target.has_own_launches());
    mlir::module(target, |e| {
        let mut lowering = Lowering {
            e,
            graph,
            plan,
            has_linalg: plan.has_linalg(),
            shared_results: BTreeMap::new(),
            tensors: HashMap::new(),
            host: cpu.map(|cpu| Host::new(e, cpu, target.for_stock_runtime, graph, plan)),
            invariants: HashMap::new(),
            distinct_launches: 0,
            variables: 0,
            side_variables: None,
            weight_arguments: HashMap::new(),
            kernels: HashMap::new(),
            watched: Vec::new(),
            source: Source::default(),
            call_number: None,
            status: None,
            out: Lowered { counts_calls, ..Lowered::default() },
        };
        lowering.entry_point();
        lowering.host.into_iter().for_each(|host| host.close(e));
        lowering.out
    })
}

struct Lowering<'c, 'g, 'p> {
    e: &'c Emitter<'c>,
    graph: &'g Graph,
    plan: &'p Plan<'g>,
    has_linalg: bool,
    /// What the helper kernels of this region have computed, by their description.
    shared_results: BTreeMap<String, kernels::SharedResult<'c>>,
    /// With host code, those that kernels wrote are buffers.
    tensors: HashMap<ValueId, Value<'c>>,
    /// On the CPU.
    host: Option<Host<'c>>,
    /// What the host code looks up at the start of a call.
    invariants: HashMap<String, Value<'c>>,
    distinct_launches: usize,
    /// By type and origin, so that equal weights are passed once.
    weight_arguments: HashMap<String, Value<'c>>,
    /// The scalar kernels emitted so far, by their description. Equal layers share one.
    kernels: HashMap<String, dispatch::Emitted>,
    /// How many variables the module has so far.
    variables: usize,
    side_variables: Option<[String; 2]>,
    /// What the open regions have checked, and for which fault.
    watched: Vec<(ValueId, Hazard)>,
    /// The node that is being lowered.
    source: Source,
    call_number: Option<Value<'c>>,
    /// The status word so far, if the graph has anything to check.
    status: Option<Value<'c>>,
    out: Lowered<'g>,
}

impl<'c> Lowering<'c, '_, '_> {
    fn entry_point(&mut self) {
        let (e, graph) = (self.e, self.graph);
        let (mut inputs, mut outputs) =
            (graph.body().parameters.clone(), graph.body().results.clone());
        inputs.retain(|&value| Program::takes(graph.ty(value)));
        outputs.retain(|&value| Program::returns(graph.ty(value), graph.signature()));
        let (mut result_types, has_host) = (Vec::new(), self.host.is_some());
        let types = match has_host {
            true => vec![e.ty(BUFFER_VIEW); inputs.len()],
            false => self.tensor_types(&inputs),
        };
        let body = e.isolated(&types, Symbols::Arguments(0), |arguments| {
            self.open_weights();
            let pairs = inputs.iter().copied().zip(arguments.iter().copied());
            match has_host {
                true => pairs.for_each(|(input, view)| self.bind_input(input, view)),
                false => self.tensors.extend(pairs),
            }
            self.bind_symbols(&inputs);
            let number = TensorType::scalar(ElementType::U64);
            self.call_number = self.out.counts_calls.then(|| self.add_argument(&number));
            self.start_status();
            self.nodes(graph.body());
            let mut results = self.yielded(&outputs, &outputs);
            if let Some(host) = &self.host {
                let types =
                    graph.types(&outputs).into_iter().chain([TensorType::scalar(ElementType::I64)]);
                let buffers = results.into_iter().chain(host.status).zip(types);
                results = buffers.map(|(buffer, ty)| self.view(buffer, &ty)).collect();
            }
            result_types = types_of(&results);
            e.op("func.return", &results).done();
        });
        let function = e.function(ENTRY_POINT, body, &result_types);
        // IREE would wrap it to turn buffers into tensors.
        if has_host { function.attribute("iree.abi.stub", "unit") } else { function }.done();
    }

    /// What leaves a function or region: `values` in the types of `places`, and any status word.
    fn yielded(&mut self, values: &[ValueId], places: &[ValueId]) -> Vec<Value<'c>> {
        let pairs = values.iter().zip(self.graph.types(places));
        let mut tensors: Vec<_> = pairs.map(|(&value, ty)| self.loosened(value, &ty)).collect();
        tensors.extend(self.status);
        tensors
    }

    fn nodes(&mut self, region: &Region) {
        let (watched_outside, shared_outside) =
            (self.watched.len(), std::mem::take(&mut self.shared_results));
        let mut requirements =
            self.require_early(region.nodes.iter().map(|&id| self.graph.node(id)).collect());
        for &id in &region.nodes {
            let node = self.graph.node(id);
            self.locate(node);
            self.check(node);
            match self.plan.step(id) {
                Some(Step::Fused) => {}
                Some(Step::Kernel(choice)) => {
                    self.kernel(choice);
                    self.release(self.plan.reuse.released_after(id));
                }
                Some(Step::Loop(repeat)) => self.repeat(node, repeat),
                Some(Step::Append) => self.append(id),
                Some(Step::Linalg(_)) => self.linalg(node),
                Some(Step::Structural) => self.structural(node),
                None => unreachable!("the plan has a step for each node"),
            }
            if !node.binds.is_empty() {
                requirements = self.require_early(requirements);
            }
        }
        self.watched.truncate(watched_outside);
        self.shared_results = shared_outside;
    }

    fn locate(&mut self, node: &Node) {
        self.e.locate(&node.source, None);
        self.source = node.source.clone();
    }

    fn structural(&mut self, node: &Node) {
        let result = match (&node.op, &node.operands[..]) {
            (Op::If(_), _) => return self.branch(node),
            (Op::Measure(name), _) => self.measure(node, name),
            (Op::CallNumber, _) if let Some(argument) = self.call_number => argument,
            (Op::Parts | Op::Complex | Op::Guard, &[x, ..]) => self.held(x),
            (Op::Reshape(_), &[x]) if self.host.is_some() => self.held(x),
            (Op::Reshape(shape), &[x]) => self.reshaped(x, shape),
            // Constants and broadcasts are emitted where they are read, size checks early, and a concatenation
            // with its parts.
            _ => return,
        };
        self.tensors.insert(node.results[0], result);
    }

    fn linalg(&mut self, node: &Node) {
        let products = Vec::from_iter(self.graph.products(node));
        self.out.sites.push(Site { kernel: None, source: node.source.clone(), products });
        self.e.locate(&node.source, Some(self.out.sites.len()));
        self.note_loop_steps(loop_steps::of_linalg(self.graph, node));
        let ty = self.graph.ty(node.results[0]);
        let result = match (&node.op, &node.operands[..]) {
            (Op::Broadcast(_), _) => return,
            (Op::Size(size), _) => self.generate(ty, &[], |e, _| e.index(size).to_i64()),
            (Op::Iota { axis, .. }, _) => self
                .generate(ty, &[], |e, _| generic::position(e, *axis).to_i64().convert(ty.element)),
            (Op::Transpose(permutation), &[x]) => self.transpose(x, permutation, ty),
            (Op::Slice(axes), &[x]) => self.slice(x, axes, ty),
            (Op::Pad(padding), &[x, value]) => self.pad(x, value, padding),
            (Op::Concat { axis }, parts) => self.concat(parts, *axis, ty),
            (Op::Gather { axis }, &[x, indices]) => self.gather(x, indices, *axis, ty),
            (Op::Reduce { reduction, axes }, &[x]) => self.reduce(x, *reduction, axes, ty),
            (Op::Pool { reduction, window, .. }, &[x]) => self.pool(x, *reduction, window, ty),
            (Op::MatMul, &[a, b]) => self.matmul(a, b, ty),
            (Op::Conv { window, groups, .. }, &[x, weights]) => {
                self.conv(x, weights, window, *groups, ty)
            }
            (op, operands) => self.elementwise(op, operands, ty),
        };
        // IREE copies a dispatch with no inputs to its readers, and mixes up its results if it has several.
        let is_generated = node.operands.is_empty();
        // Its interpreter would allocate a fused dispatch's temporary for the largest size there could be.
        let is_unbounded = self.e.is_interpreted() && ty.static_shape().is_none();
        let result = if is_generated || is_unbounded { self.apart(result) } else { result };
        self.out.has_tensors = true;
        self.tensors.insert(node.results[0], result);
    }
}
