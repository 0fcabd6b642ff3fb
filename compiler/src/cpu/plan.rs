//! Fusion: decides which nodes each kernel takes over.
//!
//! A kernel absorbs the elementwise nodes that follow it as its epilogue. Attention reads through the
//! moves around it. What is left of elementwise nodes and moves is gathered into pointwise kernels
//! where they can run in vectors. Every other node is lowered to linalg, where IREE fuses it.

use std::collections::{BTreeSet, HashMap, HashSet};

use knok_run_ir::{BinaryOp, Dim, ElementType, Graph, Node, NodeId, Op, Region, ValueId};
use knok_run_runtime::CpuTarget;

use super::epilogue::{Epilogue, Term};
use super::pointwise::{Pointwise, is_ordinary};
use super::view::View;
use super::{Expansion, Transpose, Words, has_kernel, subnormals};

/// Bounds the code size of an epilogue, and its share of a dispatch's bindings.
const MAX_EPILOGUE_NODES: usize = 16;

/// How many moves attention looks through.
const MAX_VIEWS: usize = 16;

/// Bounds the search for the nodes that a pointwise kernel may compute itself.
const MAX_POINTWISE_NODES: usize = 64;

/// The nodes of one kernel call.
#[derive(Clone)]
pub(crate) struct Fusion {
    /// The node that the kernel is for.
    pub anchor: NodeId,
    /// The only value that leaves the group.
    pub result: ValueId,
    pub epilogue: Epilogue,
    pub side_inputs: Vec<ValueId>,
    /// The tensors that the operands are read from, where those are not the operands themselves.
    pub viewed: Vec<ValueId>,
    /// For attention: where the elements of each operand are, and then those of the result.
    pub views: Vec<View>,
    /// The group that gives the anchor its data, if it runs in the same kernel.
    pub producer: Option<Box<Fusion>>,
    /// Whether the kernel flushes subnormals to zero.
    pub flushes: bool,
}

impl Fusion {
    /// The values that the kernel reads from buffers.
    fn reads(&self, graph: &Graph) -> Vec<ValueId> {
        let operands = &graph.node(self.anchor).operands;
        let own = match &self.producer {
            Some(producer) => [producer.reads(graph), operands[1..].to_vec()].concat(),
            None if self.viewed.is_empty() => operands.clone(),
            None => self.viewed.clone(),
        };
        [&own[..], &self.side_inputs].concat()
    }

    fn bare(graph: &Graph, anchor: NodeId) -> Self {
        let (epilogue, side_inputs, viewed, views, producer) = Default::default();
        Self {
            anchor,
            result: graph.node(anchor).results[0],
            epilogue,
            side_inputs,
            viewed,
            views,
            producer,
            flushes: false,
        }
    }
}

pub(crate) enum Step {
    /// The last node of a group. All that the group reads exists by then.
    Kernel(Fusion),
    /// The node's result, and what only it reads, from these tensors.
    Pointwise(Pointwise, Vec<ValueId>),
    /// The node's result is in no buffer.
    Absorbed,
}

#[derive(Default)]
pub(crate) struct Plan {
    steps: HashMap<NodeId, Step>,
}

impl Plan {
    pub fn new(graph: &Graph, cpu: &CpuTarget) -> Self {
        let mut planner = Planner {
            graph,
            cpu,
            readers: HashMap::new(),
            leaving: HashSet::new(),
            plan: Self::default(),
        };
        let mut regions = vec![graph.body()];
        regions.extend(graph.walk(graph.body()).into_iter().flat_map(|node| &node.regions));
        for region in &regions {
            planner.leaving.extend(&region.results);
            for &id in &region.nodes {
                for &operand in &graph.node(id).operands {
                    planner.readers.entry(operand).or_default().push(id);
                }
            }
        }
        for region in regions {
            for &id in &region.nodes {
                let node = graph.node(id);
                let words = Words::new(graph, &node.op, &node.operands, cpu);
                if !planner.plan.steps.contains_key(&id)
                    && (words.is_some() || has_kernel(graph, &node.op, &node.operands))
                {
                    planner.fuse(id, words.map(|words| words.data), region);
                }
            }
        }
        planner.settle(graph.body(), &mut HashSet::new());
        planner.plan
    }

    /// Whether a kernel writes `value`.
    pub fn has_own_buffer(&self, graph: &Graph, value: ValueId) -> bool {
        let step = graph.producer_id(value).and_then(|id| self.step(id));
        matches!(step, Some(Step::Kernel(_) | Step::Pointwise(..)))
    }

    pub fn step(&self, node: NodeId) -> Option<&Step> {
        self.steps.get(&node)
    }
}

struct Planner<'g> {
    graph: &'g Graph,
    cpu: &'g CpuTarget,
    readers: HashMap<ValueId, Vec<NodeId>>,
    /// The results of regions.
    leaving: HashSet<ValueId>,
    plan: Plan,
}

impl Planner<'_> {
    fn fuse(&mut self, anchor: NodeId, data: Option<ValueId>, region: &Region) {
        let (node, viewed) = (self.graph.node(anchor), Vec::from_iter(data));
        let flushes = subnormals::has_tiny_weights(self.graph, node);
        let fusion = Fusion { viewed, flushes, ..Fusion::bare(self.graph, anchor) };
        let (mut fusion, members) = match node.op {
            Op::Attention { .. } => self.with_views(fusion, region),
            Op::Reduce { .. } => (fusion, vec![anchor]),
            _ => self.with_epilogue(fusion, region),
        };
        fusion.flushes |= subnormals::is_bare_product(self.graph, node, &fusion.epilogue);
        fusion.producer = self.take_producer(&fusion, region).map(Box::new);
        fusion.flushes |= fusion.producer.as_ref().is_some_and(|producer| producer.flushes);
        self.plan.steps.extend(members.into_iter().map(|member| (member, Step::Absorbed)));
        self.plan
            .steps
            .extend(self.graph.producer_id(fusion.result).map(|last| (last, Step::Kernel(fusion))));
    }

    fn take_producer(&mut self, fusion: &Fusion, region: &Region) -> Option<Fusion> {
        let data = self.graph.node(fusion.anchor).operands[0];
        let id =
            self.graph.producer_id(data).filter(|id| region.nodes.binary_search(id).is_ok())?;
        let Step::Kernel(producer) = self.only_reader(data).and(self.plan.step(id))? else {
            return None;
        };
        let producer =
            Expansion::new(self.graph, producer, fusion, self.cpu).map(|_| producer.clone())?;
        self.plan.steps.insert(id, Step::Absorbed);
        Some(producer)
    }

    /// Goes backwards, so that it knows which values a later step has `needed` in a buffer.
    fn settle(&mut self, region: &Region, needed: &mut HashSet<ValueId>) {
        let graph = self.graph;
        needed.extend(&region.results);
        for &id in region.nodes.iter().rev() {
            let node = graph.node(id);
            node.regions.iter().for_each(|inner| self.settle(inner, needed));
            let has_effect = !node.regions.is_empty() || !node.binds.is_empty();
            if let (&[result], false) =
                (&node.results[..], has_effect || self.plan.steps.contains_key(&id))
            {
                let step = if needed.contains(&result) {
                    let transpose =
                        || Transpose::new(graph, result).map(|_| Fusion::bare(graph, id));
                    self.pointwise(id, region).or_else(|| transpose().map(Step::Kernel))
                } else {
                    Some(Step::Absorbed)
                };
                self.plan.steps.extend(step.map(|step| (id, step)));
            }
            match self.plan.step(id) {
                Some(Step::Kernel(fusion)) => needed.extend(fusion.reads(graph)),
                Some(Step::Pointwise(_, inputs)) => needed.extend(inputs),
                Some(Step::Absorbed) => {}
                None => needed.extend(&node.operands),
            }
            if let Op::Gather { .. } = node.op {
                // The indices are checked apart from their use.
                needed.insert(graph.before_broadcast(node.operands[1]));
            }
        }
    }

    fn pointwise(&self, root: NodeId, region: &Region) -> Option<Step> {
        let (graph, node) = (self.graph, self.graph.node(root));
        // A reshape is no work, a broadcast is made where it is read, and IREE folds what only a
        // reduction of its own reads into that reduction.
        let is_reduced = self.only_reader(node.results[0]).is_some_and(|reader| {
            matches!(graph.node(reader).op, Op::Reduce { .. }) && self.plan.step(reader).is_none()
        });
        if matches!(node.op, Op::Reshape(_) | Op::Broadcast(_) | Op::Constant(_))
            || (is_reduced && node.op.is_elementwise())
        {
            return None;
        }
        let mut owned = HashSet::from([root]);
        let producers = |node: &Node| {
            Vec::from_iter(node.operands.iter().filter_map(|&value| graph.producer_id(value)))
        };
        let mut waiting = BTreeSet::from_iter(producers(node));
        while let Some(id) = waiting.pop_last().filter(|_| owned.len() < MAX_POINTWISE_NODES) {
            let node = graph.node(id);
            let is_private = |value: &ValueId| {
                !self.leaving.contains(value)
                    && self.readers(*value).iter().all(|reader| owned.contains(reader))
            };
            if self.is_free(id, region) && node.results.iter().all(is_private) {
                owned.insert(id);
                waiting.extend(producers(node));
            }
        }
        let is_open = |id: NodeId| !self.plan.steps.contains_key(&id);
        let keeps_rows =
            |id: NodeId| is_open(id) && Transpose::new(graph, graph.node(id).results[0]).is_none();
        let (kernel, inputs) = Pointwise::new(graph, node.results[0], &is_open, &owned)
            .or_else(|| Pointwise::new(graph, node.results[0], &keeps_rows, &owned))?;
        Some(Step::Pointwise(kernel, inputs))
    }

    fn readers(&self, value: ValueId) -> &[NodeId] {
        self.readers.get(&value).map_or(&[], Vec::as_slice)
    }

    fn only_reader(&self, value: ValueId) -> Option<NodeId> {
        match self.readers(value) {
            &[reader] if !self.leaving.contains(&value) => Some(reader),
            _ => None,
        }
    }

    fn is_free(&self, node: NodeId, region: &Region) -> bool {
        !self.plan.steps.contains_key(&node) && region.nodes.binary_search(&node).is_ok()
    }

    /// Takes readers in program order, and keeps the longest run from which one value leaves.
    fn with_epilogue(&self, mut fusion: Fusion, region: &Region) -> (Fusion, Vec<NodeId>) {
        let columns = self.graph.ty(fusion.result).shape.last();
        let mut members = vec![fusion.anchor];
        let mut best = (fusion.clone(), members.clone());
        let mut inside = HashMap::from([(fusion.result, Term::Result(0))]);
        let mut waiting = BTreeSet::from_iter(self.readers(fusion.result));
        while let Some(&id) = waiting.pop_first() {
            let node = self.graph.node(id);
            let fits = self.is_free(id, region)
                && members.len() <= MAX_EPILOGUE_NODES
                && !self.leaving.contains(&fusion.result);
            let Some(term) =
                fits.then(|| self.add_step(&mut fusion, node, &inside, columns)).flatten()
            else {
                break;
            };
            if fusion.flushes && !fusion.epilogue.is_bias_and_clamp() {
                break;
            }
            fusion.result = node.results[0];
            inside.insert(fusion.result, term);
            members.push(id);
            // Softmax keeps its powers in the result's buffer.
            let is_storable = self.graph.ty(fusion.result).element == ElementType::F32
                || !matches!(self.graph.node(fusion.anchor).op, Op::Softmax { .. });
            if waiting.is_empty() && is_storable {
                best = (fusion.clone(), members.clone());
            }
            waiting.extend(self.readers(fusion.result));
        }
        best
    }

    /// Appends `node` to the epilogue if it can be part of one, and returns its result.
    fn add_step(
        &self,
        fusion: &mut Fusion,
        node: &Node,
        inside: &HashMap<ValueId, Term>,
        columns: Option<&Dim>,
    ) -> Option<Term> {
        let graph = self.graph;
        match node.op {
            Op::Reshape(_) => return inside.get(&node.operands[0]).cloned(),
            Op::Convert(_) if self.is_read_through(node) => return None,
            // The divisor is checked in a buffer of its own.
            Op::Binary(BinaryOp::Div | BinaryOp::Rem)
                if graph.ty(node.results[0]).element.is_integer() =>
            {
                return None;
            }
            _ if node.op.is_elementwise() && is_ordinary(graph.ty(node.results[0]).element) => {}
            _ => return None,
        }
        let mut term = |&value: &ValueId| {
            let source = graph.before_broadcast(value);
            let (ty, small) = (graph.ty(value), graph.ty(source));
            let is_row = small.shape.last() == columns
                && ty.shape.last() == columns
                && Some(&small.count()) == columns;
            let kind = match graph.constant(source).filter(|constant| constant.len() == 1) {
                _ if inside.contains_key(&value) => return inside.get(&value).cloned(),
                _ if !is_ordinary(ty.element) => return None,
                Some(constant) => return Some(Term::Constant(constant.clone())),
                None if small.count().is(1) => Term::Scalar,
                None if small.count() == ty.count() => Term::Whole,
                None if is_row => Term::Column,
                None => return None,
            };
            fusion.side_inputs.push(source);
            Some(kind(fusion.side_inputs.len() - 1))
        };
        let terms = node.operands.iter().map(&mut term).collect::<Option<_>>()?;
        fusion.epilogue.steps.push((node.op.clone(), terms));
        fusion.epilogue.side_inputs = fusion.side_inputs.len();
        Some(Term::Result(fusion.epilogue.steps.len()))
    }

    /// Whether an integer product reads the operand of `convert`, which then needs a buffer.
    fn is_read_through(&self, convert: &Node) -> bool {
        self.readers(convert.results[0]).iter().map(|&id| self.graph.node(id)).any(|reader| {
            Words::new(self.graph, &reader.op, &reader.operands, self.cpu)
                .is_some_and(|words| words.data == convert.operands[0])
        })
    }

    fn with_views(&self, mut fusion: Fusion, region: &Region) -> (Fusion, Vec<NodeId>) {
        let graph = self.graph;
        let mut members = vec![fusion.anchor];
        for &operand in &graph.node(fusion.anchor).operands {
            let (source, view) = self.viewed(operand);
            fusion.viewed.push(source);
            fusion.views.push(view);
        }
        let mut result = View::dense(&graph.ty(fusion.result).shape);
        if let Some(id) = self.only_reader(fusion.result).filter(|&id| self.is_free(id, region))
            && let Op::Transpose(permutation) = &graph.node(id).op
            && permutation.last() == Some(&(permutation.len() - 1))
        {
            fusion.result = graph.node(id).results[0];
            result = View::dense(&graph.ty(fusion.result).shape).before_transpose(permutation);
            members.push(id);
        }
        fusion.views.push(result);
        (fusion, members)
    }

    /// The earliest tensor in which the matrices of `operand` have plain strides, and their view.
    fn viewed(&self, operand: ValueId) -> (ValueId, View) {
        let graph = self.graph;
        // A node in another group has no operand in memory.
        let before = |&value: &ValueId| {
            let id = graph.producer_id(value).filter(|id| !self.plan.steps.contains_key(id))?;
            graph.node(id).op.is_view().then(|| graph.node(id).operands[0])
        };
        let chain: Vec<_> = std::iter::successors(Some(operand), before).take(MAX_VIEWS).collect();
        let dense = |value: ValueId| View::dense(&graph.ty(value).shape);
        let from = |source: usize| {
            let mut moves = chain[..source].iter().rev();
            let view =
                moves.try_fold(dense(chain[source]), |view, &value| view.after(graph, value))?;
            let is_plain = view.axes.iter().rev().take(2).all(|axis| axis.stride().is_some());
            is_plain.then_some((chain[source], view))
        };
        (1..chain.len()).rev().find_map(from).unwrap_or_else(|| (operand, dense(operand)))
    }
}
