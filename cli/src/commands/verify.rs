//! `knok-run verify`: a backend against the evaluator.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use knok_run::{Graph, Model, Options, Outputs, Tensor, Value, ValueId};
use knok_run_ir::{Node, Op, rewrite, text};
use serde_json::json;

use super::compile::open_model;
use crate::arguments::Verify;
use crate::compare::{self, Tolerance};
use crate::console::{Console, Report};
use crate::inputs::Gatherer;
use crate::{DIFFERENCE, timeout};

pub fn verify(verify: &Verify, console: &Console) -> Result<Report> {
    let (path, execution) = (super::locate(&verify.model, console)?, &verify.execution);
    let fixed = &execution.compilation;
    let model = console.during("importing", || open_model(&path, fixed, console))?;
    let session = console.during(super::preparing(&path), || match super::is_bundle(&path) {
        true => super::open_session(&path, execution, &[], console),
        false => {
            Ok(super::announced(model.compile_with(&execution.options())?, execution, console))
        }
    })?;
    let side_files = super::side_files(&path)?;
    let inputs = Gatherer::new(&verify.inputs, &fixed.dims, &session.settled_inputs(), &side_files)
        .gather(console)?
        .values;
    let outputs =
        timeout::within(fixed.timeout, console, |bounds| session.run_with(inputs.clone(), bounds))?;

    let given = |name: &String| inputs.iter().find(|own| own.0 == *name).map(|own| own.1.clone());
    let values = model.inputs().iter().map(|port| given(&port.name).unwrap_or_else(Value::none));
    let (graph, inputs) = model.graph_of_call(&Vec::from_iter(values), &execution.options())?;
    let mut unpinned = execution.clone();
    unpinned.compilation.dims.clear();
    let trial = Trial {
        expected: console.during("evaluating", || evaluate_all(&graph, &inputs))?,
        tolerance: Tolerance::new(verify.tolerances.rtol, verify.tolerances.atol),
        options: unpinned.options().backend(session.backend()),
        graph: &graph,
        inputs: &inputs,
    };
    let has_strings = outputs.iter().any(|(_, value)| value.as_strings().is_some());
    let difference = match graph.signature().groups.is_empty() && !has_strings {
        true => trial.compare(&graph.body().results, &outputs),
        // The evaluator gives the tensors that such values are made of.
        false => trial.run(&graph.body().results)?,
    };

    let backend = session.backend().name();
    let mut json = json!({ "model": verify.model.to_string_lossy(), "backend": backend, "agrees": difference.is_none() });
    let Some((position, difference)) = difference else {
        return Ok(Report::done(
            format!("{backend} agrees with the evaluator on every output\n"),
            json,
        ));
    };
    let output = &graph.outputs()[position].name;
    let mut text =
        format!("{backend} differs from the evaluator in output {output:?}: {difference}\n");
    (json["output"], json["difference"]) = (json!(output), json!(difference));
    match console.during("looking for the node", || trial.first_divergent())? {
        Some((node, difference)) => {
            let operator = node.source.operator().unwrap_or_else(|| text::mnemonic(&node.op));
            let name = node
                .source
                .name()
                .map_or("an unnamed node".to_owned(), |name| format!("node {name:?}"));
            text += &format!(
                "the first to diverge is {name} ({}): {difference}\n",
                operator.escape_debug()
            );
            json["node"] = json!({ "name": node.source.name(), "operator": operator, "difference": difference });
        }
        None => text += "no node diverges when the graph is compiled afresh for these inputs\n",
    }
    Ok(Report { text, json, exit_code: DIFFERENCE })
}

fn giving(graph: &Graph, values: &[ValueId]) -> Result<Graph> {
    let names = Vec::from_iter((0..values.len()).map(|position| position.to_string()));
    let outputs = names.iter().map(String::as_str).zip(values.iter().copied());
    Ok(rewrite::with_outputs(graph, &Vec::from_iter(outputs))?)
}

fn outer_nodes(graph: &Graph) -> impl Iterator<Item = &Node> {
    graph.body().nodes.iter().map(|&id| graph.node(id))
}

/// The evaluator's tensor for each value outside the branches and loops.
fn evaluate_all(graph: &Graph, inputs: &[Tensor]) -> Result<HashMap<ValueId, Tensor>> {
    let computed = outer_nodes(graph).flat_map(|node| &node.results);
    let values = Vec::from_iter(computed.chain(&graph.body().parameters).copied());
    let tensors = giving(graph, &values)?.evaluate(inputs).context("the evaluator failed")?;
    Ok(values.into_iter().zip(tensors).collect())
}

struct Trial<'a> {
    graph: &'a Graph,
    inputs: &'a [Tensor],
    expected: HashMap<ValueId, Tensor>,
    tolerance: Tolerance,
    options: Options,
}

/// The position of the first tensor that differs, and how it does.
type Difference = Option<(usize, String)>;

impl<'a> Trial<'a> {
    fn compare(&self, values: &[ValueId], outputs: &Outputs) -> Difference {
        let mut found = outputs.iter().flat_map(|(_, value)| compare::tensors(value));
        values.iter().enumerate().find_map(|(position, value)| {
            let expected = &self.expected[value];
            let difference = match found.next() {
                Some(found) => {
                    compare::difference(&found, expected, self.tolerance.among(expected))?
                }
                None => "it is missing".to_owned(),
            };
            Some((position, difference))
        })
    }

    /// Compiles and runs as much of the graph as `values` need.
    fn run(&self, values: &[ValueId]) -> Result<Difference> {
        if values.is_empty() {
            return Ok(None);
        }
        let session = Model::from(giving(self.graph, values)?).compile_with(&self.options)?;
        Ok(self.compare(values, &session.run_in_order(self.inputs)?))
    }

    /// Bisects the nodes. Only what later nodes read is made an output, so that the kernels before a
    /// cut stay fused as they are in the whole model.
    fn first_divergent(&self) -> Result<Option<(&'a Node, String)>> {
        let is_computed =
            |node: &&Node| !matches!(node.op, Op::Constant(_)) && !node.results.is_empty();
        let nodes = Vec::from_iter(outer_nodes(self.graph).filter(is_computed));
        // The operations that stem from one node of the model are cut together.
        let steps = nodes.chunk_by(|a, b| a.source.operator().is_some() && a.source == b.source);
        let steps = Vec::from_iter(steps);
        let run_first = |count: usize| {
            let later = steps[count..].concat().into_iter().flat_map(|node| self.reads(node));
            let read: HashSet<ValueId> = later.chain(self.graph.body().results.clone()).collect();
            let given =
                steps[..count].iter().rev().flat_map(|step| *step).flat_map(|node| &node.results);
            self.run(&Vec::from_iter(given.copied().filter(|value| read.contains(value))))
        };
        let (mut agreeing, mut diverging) = (0, steps.len());
        let Some((_, mut difference)) = run_first(diverging)? else { return Ok(None) };
        while diverging - agreeing > 1 {
            let middle = agreeing.midpoint(diverging);
            match run_first(middle)? {
                Some((_, own)) => (diverging, difference) = (middle, own),
                None => agreeing = middle,
            }
        }
        Ok(steps[agreeing].last().map(|&node| (node, difference)))
    }

    fn reads(&self, node: &Node) -> Vec<ValueId> {
        let inner = node.regions.iter().flat_map(|region| self.graph.walk(region));
        let own = |node: &Node| {
            let yielded = node.regions.iter().flat_map(|region| &region.results);
            Vec::from_iter(node.operands.iter().chain(yielded).copied())
        };
        inner.flat_map(own).chain(own(node)).collect()
    }
}
