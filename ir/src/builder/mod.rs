//! The one way to make a graph. Importers, passes and the parser use it too.

mod control;
mod elementwise;
mod layers;
mod prune;
mod scope;
mod shape;

use std::sync::atomic::{AtomicU32, Ordering};

use crate::graph::Definition;
use crate::schedule::{Processor, Schedule};
use crate::verify::{RegionType, Verifier};
use crate::{
    Fault, Graph, GraphError, Node, NodeId, Op, OutputGroup, Port, Region, Result, Source, Tensor,
    TensorType, ValueId,
};
pub use scope::Checkpoint;
use scope::Scope;

/// Builds a [`Graph`] one operation at a time. Each call verifies its operands.
///
/// To write a graph by hand, start with [`Self::trace`]. The other methods are the layer below that,
/// for programs that generate graphs: their values are plain [`ValueId`]s, which borrow nothing.
pub struct GraphBuilder {
    id: u32,
    graph: Graph,
    /// The regions being built inside the body, outermost first.
    open: Vec<(Region, Checkpoint)>,
    /// By value: whether its region is still open.
    visible: Vec<bool>,
    scope: Scope,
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
            scope: Scope::default(),
            source: Source::default(),
        }
    }

    /// Adds an input. Names must differ.
    pub fn input(&mut self, name: &str, ty: TensorType) -> Result<ValueId> {
        if !self.open.is_empty() {
            return Err(self.error("an input cannot be added inside a region"));
        }
        self.verified(|verifier| {
            verifier.tensor_type(&ty).map_err(|reason| format!("input {name:?}: {reason}"))
        })?;
        if !self.scope.add_input(name, &ty) {
            return Err(self.error(format!("there are two inputs named {name:?}")));
        }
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

    /// Ends the graph, and drops what no output needs.
    pub fn finish(mut self) -> Result<Graph> {
        prune::prune(&mut self.graph);
        match scope::unbound_symbol(&self.graph) {
            Some(name) => {
                let message = format!("no input has an axis of size {name:?}");
                Err(GraphError::new(&Source::default(), message)
                    .with_fault(Fault::UnboundSymbol(name.into())))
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

    /// Annotates the node that gives `value`.
    pub fn schedule(
        &mut self,
        value: ValueId,
        processor: Processor,
        schedule: Schedule,
    ) -> Result<()> {
        let refusal = |reason: String| GraphError::new(&Source::default(), reason);
        let node = self.graph.producer(value).filter(|node| node.op.is_gemm());
        let node =
            node.ok_or_else(|| refusal("only a matmul or a convolution has a schedule".into()))?;
        if node.source.schedule(processor) != Schedule::default() {
            return Err(refusal(format!("it has a {} schedule already", processor.word())));
        }
        schedule.verify(&self.graph, node, processor).map_err(refusal)?;
        self.graph.set_schedule(value, processor, schedule);
        Ok(())
    }

    /// The nodes made after the first `count`, in any region.
    pub fn nodes_since(&self, count: usize) -> &[Node] {
        &self.graph.nodes[count..]
    }

    pub fn source(&self) -> &Source {
        &self.source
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
        let region_types: Vec<RegionType> = regions
            .iter()
            .map(|region| RegionType {
                parameters: self.graph.types(&region.parameters),
                results: self.graph.types(&region.results),
            })
            .collect();
        let operand_types = operands.iter().map(|&v| self.ty(v)).collect::<Result<Vec<_>>>()?;
        let mut verifier = Verifier::new(&self.source);
        let results = verifier.node(&op, &operand_types, &region_types, &|name| self.is_new(name));
        let results = results.map_err(|reason| verifier.error(reason))?;
        self.remember(verifier.conditions);
        Ok(self.append(op, operands, regions, results))
    }

    /// Adds an operation that has no regions, and so exactly one result.
    pub fn op(&mut self, op: Op, operands: &[ValueId]) -> Result<ValueId> {
        Ok(self.node(op, operands, Vec::new())?[0])
    }

    /// Says which of the inputs and outputs so far hold strings.
    #[doc(hidden)]
    pub fn declare_strings(&mut self, strings: crate::StringPorts) -> Result<()> {
        self.graph.signature.set_string_ports(strings).map_err(|reason| self.error(reason))
    }

    /// Says how the outputs so far make up sequences and optionals.
    pub fn group_outputs(&mut self, groups: Vec<OutputGroup>) -> Result<()> {
        let mut rest = self.graph.outputs();
        let fits = |group: &OutputGroup| match (rest.split_off(..group.length), &group.form) {
            (None, _) => false,
            (Some(ports), Some(form)) => form.fits(ports),
            (Some(ports), None) => {
                group.sequence || ports.len() == 1 || (group.optional && ports.is_empty())
            }
        };
        if !(groups.is_empty() || (groups.iter().all(fits) && rest.is_empty())) {
            return Err(self.error("the groups do not fit the outputs"));
        }
        self.graph.signature.groups = groups;
        Ok(())
    }
}

impl GraphBuilder {
    fn verified(&mut self, check: impl FnOnce(&mut Verifier) -> Result<(), String>) -> Result<()> {
        let mut verifier = Verifier::new(&self.source);
        check(&mut verifier).map_err(|reason| verifier.error(reason))?;
        self.remember(verifier.conditions);
        Ok(())
    }

    fn current_region(&mut self) -> &mut Region {
        self.open.last_mut().map_or(&mut self.graph.body, |(region, _)| region)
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
        let binds = match &op {
            Op::Measure(name) => self.introduce([name.as_str()]),
            Op::If(types) | Op::While(types) => self.introduce(scope::bare_symbols(types)),
            _ => Vec::new(),
        };
        let results: Vec<_> = types.into_iter().map(|ty| self.define(ty, Some(id))).collect();
        let (source, operands) = (self.source.clone(), operands.to_vec());
        self.graph.nodes.push(Node {
            op,
            operands,
            results: results.clone(),
            regions,
            binds,
            source,
        });
        self.current_region().nodes.push(id);
        results
    }
}
