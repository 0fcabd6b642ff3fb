//! The SSA graph.

use std::fmt;
use std::sync::Arc;

use crate::schedule::{Processor, Schedule, Schedules};
use crate::{Op, Port, Signature, Tensor, TensorType};

/// A value in the graph of the [`GraphBuilder`](crate::GraphBuilder) that returned it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId {
    /// Tells builders apart, so that a value of another one is an error and not a wrong operand.
    pub(crate) builder: u32,
    pub(crate) index: u32,
}

/// A node's place in its graph's arena. Later nodes have greater ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub(crate) usize);

/// The node of the source model that an operation came from.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Source {
    name: Option<Arc<str>>,
    /// For messages only, such as "Conv, opset 17".
    operator: Option<Arc<str>>,
    /// Kept here, so that it follows the node through the passes.
    #[serde(skip)]
    schedules: Option<Arc<Schedules>>,
}

impl Source {
    pub fn new(name: &str, operator: Option<&str>) -> Self {
        Self { name: Some(name.into()), operator: operator.map(Into::into), schedules: None }
    }

    /// This, with the name of `other` if it has none.
    pub(crate) fn or(&self, other: &Self) -> Self {
        let named = if self.name.is_some() { self } else { other };
        Self { schedules: self.schedules.clone(), ..named.clone() }
    }

    pub fn schedule(&self, processor: Processor) -> Schedule {
        self.schedules.as_ref().map_or_else(Schedule::default, |own| own[processor as usize])
    }

    /// Whether both stem from one call of [`Graph::set_schedule`].
    pub fn shares_schedule(&self, other: &Self) -> bool {
        self.schedules.iter().zip(&other.schedules).any(|(own, other)| Arc::ptr_eq(own, other))
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn operator(&self) -> Option<&str> {
        self.operator.as_deref()
    }

    /// The start of a message about this node, or nothing if it has no name.
    pub fn prefix(&self) -> String {
        match (&self.name, &self.operator) {
            (Some(name), Some(operator)) => {
                format!("node {name:?} ({}): ", operator.escape_debug())
            }
            (Some(name), None) => format!("node {name:?}: "),
            (None, _) => String::new(),
        }
    }
}

/// One operation with its operands and results.
#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub operands: Vec<ValueId>,
    pub results: Vec<ValueId>,
    pub regions: Vec<Region>,
    /// The symbols that get their sizes from this node.
    pub binds: Vec<String>,
    pub source: Source,
}

/// Nodes in the order of execution. They may use the values of enclosing regions.
#[derive(Clone, Debug, Default)]
pub struct Region {
    pub parameters: Vec<ValueId>,
    pub nodes: Vec<NodeId>,
    pub results: Vec<ValueId>,
}

#[derive(Clone)]
pub(crate) struct Definition {
    pub ty: TensorType,
    pub producer: Option<NodeId>,
}

/// A verified computation. [`GraphBuilder`](crate::GraphBuilder) makes one, and `Display` prints
/// its text form.
#[derive(Clone, Default)]
pub struct Graph {
    pub(crate) values: Vec<Definition>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) body: Region,
    pub(crate) signature: Signature,
}

impl Graph {
    /// The names and types of the inputs.
    pub fn inputs(&self) -> &[Port] {
        &self.signature.inputs
    }

    /// The names and types of the outputs. Each tensor of a sequence is one.
    pub fn outputs(&self) -> &[Port] {
        &self.signature.outputs
    }

    /// Computes the outputs in plain, slow Rust. This is the reference for every backend.
    pub fn evaluate(&self, inputs: &[Tensor]) -> crate::Result<Vec<Tensor>> {
        crate::eval::evaluate(self, inputs)
    }
}

#[doc(hidden)]
impl Graph {
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The graph that takes and gives the ids of its strings.
    #[doc(hidden)]
    pub fn with_string_ids(mut self) -> Self {
        let Signature { inputs, outputs, vocabulary, string_functions, .. } = &mut self.signature;
        inputs.iter_mut().chain(outputs).for_each(|port| port.strings = false);
        vocabulary.clear();
        string_functions.clear();
        self
    }

    pub fn body(&self) -> &Region {
        &self.body
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }

    pub fn ty(&self, value: ValueId) -> &TensorType {
        &self.values[value.index as usize].ty
    }

    pub fn types(&self, values: &[ValueId]) -> Vec<TensorType> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    pub fn producer_id(&self, value: ValueId) -> Option<NodeId> {
        self.values[value.index as usize].producer
    }

    pub fn producer(&self, value: ValueId) -> Option<&Node> {
        self.producer_id(value).map(|id| self.node(id))
    }

    /// The operation and operands that give `value`.
    pub fn definition(&self, value: ValueId) -> Option<(&Op, &[ValueId])> {
        self.producer(value).map(|node| (&node.op, node.operands.as_slice()))
    }

    /// Annotates the node that gives `value`.
    pub fn set_schedule(&mut self, value: ValueId, processor: Processor, schedule: Schedule) {
        let Some(id) = self.producer_id(value) else { return };
        let own = &mut self.nodes[id.0].source.schedules;
        let mut schedules = own.as_deref().copied().unwrap_or_default();
        schedules[processor as usize] = schedule;
        *own = Some(Arc::new(schedules));
    }

    pub fn constant(&self, value: ValueId) -> Option<&Tensor> {
        match self.definition(value)? {
            (Op::Constant(tensor), _) => Some(tensor),
            _ => None,
        }
    }

    /// What `value` is a broadcast of, or else `value` itself.
    pub fn before_broadcast(&self, value: ValueId) -> ValueId {
        match self.definition(value) {
            Some((Op::Broadcast(_), &[operand])) => operand,
            _ => value,
        }
    }

    /// What `value` is a reshape of, or else `value` itself.
    pub fn before_reshape(&self, mut value: ValueId) -> ValueId {
        while let Some((Op::Reshape(_), &[operand])) = self.definition(value) {
            value = operand;
        }
        value
    }

    /// The number that fills `value`, if it is a one-element constant or a broadcast of one.
    pub fn splat(&self, value: ValueId) -> Option<f64> {
        let tensor = self.constant(self.before_broadcast(value))?;
        (tensor.len() == 1).then(|| tensor.to_floats()[0])
    }

    /// Every node in `region` and in the regions inside it.
    pub fn walk<'a>(&'a self, region: &'a Region) -> Vec<&'a Node> {
        let mut nodes = Vec::new();
        for &id in &region.nodes {
            let node = self.node(id);
            nodes.push(node);
            nodes.extend(node.regions.iter().flat_map(|inner| self.walk(inner)));
        }
        nodes
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&crate::text::print(self))
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
