//! What a model is made of, in the terms of its own format.

use std::collections::{BTreeMap, HashMap};

use knok_run_ir::{Graph, Op, Port, Tensor, ValueId, text};

/// It can be told of an ONNX model that cannot be imported.
#[derive(Default)]
pub struct Outline {
    pub inputs: Vec<Port>,
    /// The name of each output, and that of its value.
    pub outputs: Vec<(String, String)>,
    /// The version of each domain.
    pub opsets: BTreeMap<String, i64>,
    /// The outermost nodes.
    pub steps: Vec<Step>,
    /// How often each operator stands in the model, at any depth.
    pub operators: BTreeMap<String, usize>,
    pub parameters: u64,
    pub parameter_bytes: u64,
    /// The files beside the model that hold its data.
    pub external_files: Vec<String>,
}

/// A node, with the names of the values that it reads and gives.
pub struct Step {
    pub name: String,
    pub operator: String,
    pub reads: Vec<String>,
    pub gives: Vec<String>,
}

impl Outline {
    /// Neighbours that stem from one node of another format count as that node.
    pub fn of_graph(graph: &Graph) -> Self {
        let inputs = graph.body().parameters.iter().zip(graph.inputs());
        let inputs: HashMap<_, _> = inputs.map(|(&value, port)| (value, &port.name)).collect();
        let name = |value: &ValueId| match inputs.get(value) {
            Some(&name) => name.clone(),
            None => format!("{value:?}"),
        };
        let outputs = graph.outputs().iter().zip(&graph.body().results);
        let constants = text::named_constants(graph);
        let total = |measure: fn(&Tensor) -> usize| {
            constants.iter().map(|tensor| measure(tensor) as u64).sum()
        };
        let mut outline = Self {
            inputs: graph.signature().given_inputs().to_vec(),
            outputs: outputs.map(|(port, value)| (port.name.clone(), name(value))).collect(),
            parameters: total(Tensor::len),
            parameter_bytes: total(|tensor| tensor.as_bytes().len()),
            ..Self::default()
        };
        let mut last = None;
        for outer in graph.body().nodes.iter().map(|&id| graph.node(id)) {
            let inner = outer.regions.iter().flat_map(|region| graph.walk(region));
            for (depth, node) in [outer].into_iter().chain(inner).enumerate() {
                if matches!(node.op, Op::Constant(_) | Op::Require { .. }) {
                    continue;
                }
                let own = node.source.operator();
                let operator = own.unwrap_or_else(|| text::mnemonic(&node.op)).to_owned();
                if own.is_none() || last.replace(&node.source) != Some(&node.source) {
                    *outline.operators.entry(operator.clone()).or_default() += 1;
                    let name = node.source.name().unwrap_or_default().to_owned();
                    let step = Step { name, operator, reads: Vec::new(), gives: Vec::new() };
                    outline.steps.extend((depth == 0).then_some(step));
                }
                if let Some(step) = outline.steps.last_mut() {
                    step.reads.extend(node.operands.iter().map(name));
                    step.gives.extend(node.results.iter().map(name));
                }
            }
        }
        outline
    }
}
