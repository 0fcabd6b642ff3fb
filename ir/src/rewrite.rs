//! Copies a graph through the builder while a rule replaces nodes. Every pass is such a rule.

use std::collections::HashMap;

use crate::{Bindings, Graph, GraphBuilder, GraphError, Op, Region, Result, Source, ValueId};

/// Gets an operation and its operands in the new graph, and may build a replacement of its type.
pub type Rule<'a> = dyn FnMut(&mut GraphBuilder, &Op, &[ValueId]) -> Result<Option<ValueId>> + 'a;

/// Applies `rule` to each node without regions or new symbols, in order, and drops what is no longer needed.
pub fn rewrite(graph: &Graph, rule: &mut Rule) -> Result<Graph> {
    copy(graph, &Bindings::new(), rule)
}

/// Gives some symbols constant sizes.
pub fn pin(graph: &Graph, bindings: &Bindings) -> Result<Graph> {
    copy(graph, bindings, &mut |_, _, _| Ok(None))
}

fn copy(graph: &Graph, bindings: &Bindings, rule: &mut Rule) -> Result<Graph> {
    let mut b = GraphBuilder::new();
    for condition in &graph.signature().conditions {
        let rest = condition.substitute(bindings);
        let rest = rest.map_err(|error| GraphError::new(&Source::default(), error.to_string()))?;
        b.set_source(rest.source);
        b.assume(&rest.left, &rest.right, rest.equal)?;
    }
    b.set_source(Source::default());
    let inputs =
        graph.inputs().iter().map(|port| b.input(&port.name, port.ty.substitute(bindings)));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let mut copier = Copier { graph, bindings, rule, copies: HashMap::new() };
    let results = copier.region(&mut b, graph.body(), &inputs)?;
    for (port, value) in graph.outputs().iter().zip(results) {
        b.output(&port.name, value)?;
    }
    b.group_outputs(graph.signature().groups.clone())?;
    b.finish()
}

struct Copier<'a, 'r> {
    graph: &'a Graph,
    bindings: &'a Bindings,
    rule: &'a mut Rule<'r>,
    copies: HashMap<ValueId, ValueId>,
}

impl Copier<'_, '_> {
    fn region(
        &mut self,
        b: &mut GraphBuilder,
        region: &Region,
        parameters: &[ValueId],
    ) -> Result<Vec<ValueId>> {
        let (graph, bindings) = (self.graph, self.bindings);
        self.copies.extend(region.parameters.iter().copied().zip(parameters.iter().copied()));
        for node in region.nodes.iter().map(|&id| graph.node(id)) {
            b.set_source(node.source.clone());
            let op = node.op.substitute(bindings);
            if let Op::Require { left, right, equal } = &op {
                b.assume(left, right, *equal)?;
                continue;
            }
            let operands = self.copies_of(&node.operands);
            let mut regions = Vec::new();
            for inner in &node.regions {
                let types: Vec<_> =
                    inner.parameters.iter().map(|&p| graph.ty(p).substitute(bindings)).collect();
                regions.push(b.region(&types, |b, parameters| self.region(b, inner, parameters))?);
            }
            let replacement = if regions.is_empty() && node.binds.is_empty() {
                (self.rule)(b, &op, &operands)?
            } else {
                None
            };
            let results = match replacement {
                // Sizes that are only assumed equal may be spelled differently in a replacement.
                Some(value) => vec![b.reshape(value, &graph.ty(node.results[0]).shape)?],
                None => b.node(op, &operands, regions)?,
            };
            self.copies.extend(node.results.iter().copied().zip(results));
        }
        Ok(self.copies_of(&region.results))
    }

    fn copies_of(&self, values: &[ValueId]) -> Vec<ValueId> {
        values.iter().map(|value| self.copies[value]).collect()
    }
}
