//! The one way to make a graph. Importers, passes and the parser use it too.

mod elementwise;
mod layers;
mod prune;
mod shape;

use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::graph::Definition;
use crate::verify::{RegionType, Verifier};
use crate::{
    Condition, Dim, Graph, GraphError, Node, NodeId, Op, Port, Region, Result, Source, Tensor,
    TensorType, ValueId,
};

/// How deep regions may nest. Everything that walks them recurses.
const MAX_DEPTH: usize = 64;

/// Builds a [`Graph`] one operation at a time. Each call verifies its operands.
pub struct GraphBuilder {
    id: u32,
    graph: Graph,
    /// The regions being built inside the body, outermost first.
    open: Vec<Region>,
    /// By value: whether its region is still open.
    visible: Vec<bool>,
    assumed: HashSet<(Dim, Dim, bool)>,
    source: Source,
}

impl Default for GraphBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl GraphBuilder {
    /// Starts an empty graph.
    pub fn new() -> Self {
        static BUILDERS: AtomicU32 = AtomicU32::new(0);
        Self {
            id: BUILDERS.fetch_add(1, Ordering::Relaxed),
            graph: Graph::default(),
            open: Vec::new(),
            visible: Vec::new(),
            assumed: HashSet::new(),
            source: Source::default(),
        }
    }

    /// Adds an input. Names must differ.
    pub fn input(&mut self, name: &str, ty: TensorType) -> Result<ValueId> {
        if !self.open.is_empty() {
            return Err(self.error("an input cannot be added inside a region"));
        }
        if self.graph.inputs().iter().any(|port| port.name == name) {
            return Err(self.error(format!("there are two inputs named {name:?}")));
        }
        self.verified(|verifier| {
            verifier.tensor_type(&ty).map_err(|reason| format!("input {name:?}: {reason}"))
        })?;
        self.graph.signature.inputs.push(Port::new(name, ty.clone()));
        let value = self.define(ty, None);
        self.graph.body.parameters.push(value);
        Ok(value)
    }

    /// Adds a constant.
    pub fn constant(&mut self, tensor: Tensor) -> ValueId {
        let types = vec![tensor.ty()];
        self.append(Op::Constant(tensor), &[], Vec::new(), types)[0]
    }

    /// Makes `value` the next output.
    pub fn output(&mut self, name: &str, value: ValueId) -> Result<()> {
        if !self.open.is_empty() {
            return Err(self.error("an output cannot be added inside a region"));
        }
        let port = Port::new(name, self.ty(value)?.clone());
        self.graph.signature.outputs.push(port);
        self.graph.body.results.push(value);
        Ok(())
    }

    /// Names the operations that follow, for errors, the text form and MLIR locations.
    pub fn name(&mut self, name: &str) -> &mut Self {
        self.source = Source::new(name, None);
        self
    }

    /// The type of a value.
    pub fn ty(&self, value: ValueId) -> Result<&TensorType> {
        if value.builder != self.id {
            return Err(self.error("a value belongs to another builder"));
        }
        if !self.visible[value.index as usize] {
            return Err(self.error("a value is used outside the region that made it"));
        }
        Ok(self.graph.ty(value))
    }

    /// Runs one of two regions, chosen by a `bool` scalar. They must give the same types.
    pub fn if_else(
        &mut self,
        condition: ValueId,
        then: impl FnOnce(&mut Self) -> Result<Vec<ValueId>>,
        otherwise: impl FnOnce(&mut Self) -> Result<Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let then = self.region(&[], |builder, _| then(builder))?;
        let otherwise = self.region(&[], |builder, _| otherwise(builder))?;
        self.node(Op::If, &[condition], vec![then, otherwise])
    }

    /// Replaces `state` by the results of `body` while `condition` gives a true scalar.
    pub fn while_loop(
        &mut self,
        state: &[ValueId],
        condition: impl FnOnce(&mut Self, &[ValueId]) -> Result<ValueId>,
        body: impl FnOnce(&mut Self, &[ValueId]) -> Result<Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let types =
            state.iter().map(|&value| self.ty(value).cloned()).collect::<Result<Vec<_>>>()?;
        let condition =
            self.region(&types, |builder, state| Ok(vec![condition(builder, state)?]))?;
        let body = self.region(&types, body)?;
        self.node(Op::While, state, vec![condition, body])
    }

    /// Ends the graph, and drops what no output needs.
    pub fn finish(mut self) -> Result<Graph> {
        prune::prune(&mut self.graph);
        let graph = &self.graph;
        let mut sizes: Vec<Dim> = Vec::new();
        sizes.extend(graph.inputs().iter().flat_map(|port| port.ty.shape.clone()));
        for condition in &graph.signature.conditions {
            sizes.extend([condition.left.clone(), condition.right.clone()]);
        }
        for node in graph.walk(&graph.body) {
            sizes.extend(node.op.clone().sizes_mut().into_iter().map(|size| size.clone()));
        }
        let bound = graph.signature.symbols();
        match sizes.iter().flat_map(Dim::symbols).find(|name| !bound.contains(&name.as_str())) {
            Some(name) => {
                let message = format!("no input has an axis of size {name:?}");
                Err(GraphError::new(&Source::default(), message))
            }
            None => Ok(self.graph),
        }
    }
}

#[doc(hidden)]
impl GraphBuilder {
    /// The graph so far.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The nodes made after the first `count`, in any region.
    pub fn nodes_since(&self, count: usize) -> &[Node] {
        &self.graph.nodes[count..]
    }

    pub fn set_source(&mut self, source: Source) {
        self.source = source;
    }

    /// An error that names the current source node.
    pub fn error(&self, message: impl Into<String>) -> GraphError {
        GraphError::new(&self.source, message)
    }

    /// Adds any operation.
    pub fn node(
        &mut self,
        op: Op,
        operands: &[ValueId],
        regions: Vec<Region>,
    ) -> Result<Vec<ValueId>> {
        let types = |values: &[ValueId]| values.iter().map(|&v| self.graph.ty(v).clone()).collect();
        let region_types: Vec<RegionType> = regions
            .iter()
            .map(|region| RegionType {
                parameters: types(&region.parameters),
                results: types(&region.results),
            })
            .collect();
        let operand_types = operands.iter().map(|&v| self.ty(v)).collect::<Result<Vec<_>>>()?;
        let mut verifier = Verifier::new(&self.source);
        let results = verifier.node(&op, &operand_types, &region_types);
        let results = results.map_err(|reason| verifier.error(reason))?;
        self.remember(verifier.conditions);
        Ok(self.append(op, operands, regions, results))
    }

    /// Adds an operation that has no regions, and so exactly one result.
    pub fn op(&mut self, op: Op, operands: &[ValueId]) -> Result<ValueId> {
        Ok(self.node(op, operands, Vec::new())?[0])
    }

    /// Requires `left == right`, or `left <= right`, now or before each call.
    pub fn assume(&mut self, left: &Dim, right: &Dim, equal: bool) -> Result<()> {
        self.verified(|verifier| {
            let relation = if equal { "equal" } else { "be at most" };
            let possible = verifier.assume(left, right, equal);
            possible.then_some(()).ok_or_else(|| format!("the size {left} must {relation} {right}"))
        })
    }

    /// Starts a region and returns its parameters. [`Self::close_region`] ends it.
    pub fn open_region(&mut self, parameters: &[TensorType]) -> Result<Vec<ValueId>> {
        if self.open.len() >= MAX_DEPTH {
            return Err(self.error(format!("regions nest past the limit of {MAX_DEPTH}")));
        }
        let parameters: Vec<_> =
            parameters.iter().map(|ty| self.define(ty.clone(), None)).collect();
        self.open.push(Region { parameters: parameters.clone(), ..Region::default() });
        Ok(parameters)
    }

    pub fn close_region(&mut self, results: Vec<ValueId>) -> Result<Region> {
        let usable = results.iter().try_for_each(|&value| self.ty(value).map(drop));
        let region = self.open.pop().ok_or_else(|| self.error("no region is open"))?;
        let made = region.nodes.iter().flat_map(|id| &self.graph.nodes[id.0].results);
        for value in made.chain(&region.parameters) {
            self.visible[value.index as usize] = false;
        }
        usable.map(|()| Region { results, ..region })
    }

    pub fn region(
        &mut self,
        parameters: &[TensorType],
        body: impl FnOnce(&mut Self, &[ValueId]) -> Result<Vec<ValueId>>,
    ) -> Result<Region> {
        let parameters = self.open_region(parameters)?;
        let outer = self.source.clone();
        let results = body(self, &parameters);
        self.source = outer;
        let region = self.close_region(results.clone().unwrap_or_default());
        results.and(region)
    }
}

impl GraphBuilder {
    fn verified(&mut self, check: impl FnOnce(&mut Verifier) -> Result<(), String>) -> Result<()> {
        let mut verifier = Verifier::new(&self.source);
        check(&mut verifier).map_err(|reason| verifier.error(reason))?;
        self.remember(verifier.conditions);
        Ok(())
    }

    fn remember(&mut self, conditions: Vec<Condition>) {
        for condition in conditions {
            if self.assumed.insert((
                condition.left.clone(),
                condition.right.clone(),
                condition.equal,
            )) {
                self.graph.signature.conditions.push(condition);
            }
        }
    }

    fn define(&mut self, ty: TensorType, producer: Option<NodeId>) -> ValueId {
        self.graph.values.push(Definition { ty, producer });
        self.visible.push(true);
        ValueId { builder: self.id, index: self.visible.len() as u32 - 1 }
    }

    fn append(
        &mut self,
        op: Op,
        operands: &[ValueId],
        regions: Vec<Region>,
        types: Vec<TensorType>,
    ) -> Vec<ValueId> {
        let id = NodeId(self.graph.nodes.len());
        let results: Vec<_> = types.into_iter().map(|ty| self.define(ty, Some(id))).collect();
        let source = self.source.clone();
        let node =
            Node { op, operands: operands.to_vec(), results: results.clone(), regions, source };
        self.graph.nodes.push(node);
        self.open.last_mut().unwrap_or(&mut self.graph.body).nodes.push(id);
        results
    }
}
