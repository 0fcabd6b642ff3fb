//! Copies a graph through the builder while a rule replaces nodes. Every pass is such a rule.

use std::collections::HashMap;

use crate::{
    Bindings, Dim, Graph, GraphBuilder, GraphError, Node, Op, Port, Region, Result, Source,
    TensorType, ValueId,
};

/// Gets an operation and its operands in the new graph, and may build a replacement of its type.
pub type Rule<'a> = dyn FnMut(&mut GraphBuilder, &Op, &[ValueId]) -> Result<Option<ValueId>> + 'a;

/// A [`Rule`] that also gets the original node.
pub type NodeRule<'a> =
    dyn FnMut(&mut GraphBuilder, &Node, &Op, &[ValueId]) -> Result<Option<ValueId>> + 'a;

/// Applies `rule` to each node without regions or new symbols, in order, and drops what is no longer needed.
/// A branch whose condition has become a constant is replaced by its taken side.
pub fn rewrite(graph: &Graph, rule: &mut Rule) -> Result<Graph> {
    rewrite_nodes(graph, &mut |b, _, op, operands| rule(b, op, operands))
}

/// [`rewrite`] for a rule that follows an analysis of `graph`.
pub fn rewrite_nodes(graph: &Graph, rule: &mut NodeRule) -> Result<Graph> {
    copy(graph, &Bindings::new(), rule)
}

/// Gives some symbols constant sizes.
pub fn pin(graph: &Graph, bindings: &Bindings) -> Result<Graph> {
    copy(graph, bindings, &mut |_, _, _, _| Ok(None))
}

fn copy(graph: &Graph, bindings: &Bindings, rule: &mut NodeRule) -> Result<Graph> {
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
    let size = &|size: &Dim| size.substitute(bindings);
    let mut copier = Copier {
        graph,
        size,
        rule,
        call: None,
        copies: HashMap::new(),
        taken_sizes: HashMap::new(),
    };
    let results = copier.region(&mut b, graph.body(), &inputs)?;
    for (port, value) in graph.outputs().iter().zip(results) {
        b.output(&port.name, value)?;
    }
    b.declare_strings(graph.signature().string_ports())?;
    b.group_outputs(graph.signature().groups.clone())?;
    b.finish()
}

/// `graph` with other outputs, which must be values of its outermost region.
pub fn with_outputs(graph: &Graph, outputs: &[(&str, ValueId)]) -> Result<Graph> {
    let mut cut = graph.clone();
    let port = |&(name, value): &(&str, ValueId)| Port::new(name, graph.ty(value).clone());
    cut.signature.outputs = outputs.iter().map(port).collect();
    cut.signature.groups.clear();
    cut.body.results = outputs.iter().map(|&(_, value)| value).collect();
    pin(&cut, &Bindings::new())
}

/// Adds a copy of `graph` that reads `arguments`, and returns its outputs.
pub fn inline(b: &mut GraphBuilder, graph: &Graph, arguments: &[ValueId]) -> Result<Vec<ValueId>> {
    graph.signature().check_count(arguments.len()).map_err(|error| b.error(error.to_string()))?;
    if graph.signature().has_strings() {
        return Err(b.error("a graph cannot call a model that takes or gives strings"));
    }
    let mut sizes: HashMap<&str, Dim> = HashMap::new();
    for (port, &argument) in graph.inputs().iter().zip(arguments) {
        let given = b.ty(argument)?;
        for (axis, name) in port.ty.symbolic_axes().filter(|(axis, _)| *axis < given.rank()) {
            sizes.entry(name).or_insert_with(|| given.shape[axis].clone());
        }
    }
    // The caller, or another call, may have the names of the data-dependent sizes.
    for node in graph.walk(graph.body()) {
        for name in &node.binds {
            sizes.entry(name).or_insert_with(|| b.new_symbol());
        }
    }
    let size = &|size: &Dim| size.replace(&|name| sizes.get(name).cloned());

    let call = b.source().clone();
    let mut inputs = Vec::new();
    for (port, &argument) in graph.inputs().iter().zip(arguments) {
        let (given, wanted) = (b.ty(argument)?.clone(), resized(&port.ty, size));
        let fits = (given.element, given.rank()) == (wanted.element, wanted.rank())
            && given
                .shape
                .iter()
                .zip(&wanted.shape)
                .all(|(own, size)| b.assume(own, size, true).is_ok());
        if !fits {
            let message = format!("input {:?}: expected {}, but got {given}", port.name, port.ty);
            let bound = if wanted == port.ty { String::new() } else { format!(" for {wanted}") };
            return Err(b.error(message + &bound));
        }
        inputs.push(respelled(b, argument, &wanted)?);
    }
    for condition in &graph.signature().conditions {
        b.set_source(condition.source.or(&call));
        b.assume(&size(&condition.left), &size(&condition.right), condition.equal)?;
    }
    let rule = &mut |_: &mut GraphBuilder, _: &Node, _: &Op, _: &[ValueId]| Ok(None);
    Copier {
        graph,
        size,
        rule,
        call: Some(call),
        copies: HashMap::new(),
        taken_sizes: HashMap::new(),
    }
    .region(b, graph.body(), &inputs)
}

fn resized(ty: &TensorType, size: &dyn Fn(&Dim) -> Dim) -> TensorType {
    TensorType::new(ty.element, ty.shape.iter().map(size))
}

/// `value` with sizes that equal its own, but may be other formulas.
fn respelled(b: &mut GraphBuilder, value: ValueId, ty: &TensorType) -> Result<ValueId> {
    if ty.element.part().is_none() || b.ty(value)? == ty {
        return b.reshape(value, &ty.shape);
    }
    let parts = b.op(Op::Parts, &[value])?;
    let parts = b.reshape(parts, ty.in_parts().shape)?;
    b.op(Op::Complex, &[parts])
}

struct Copier<'a, 'r> {
    graph: &'a Graph,
    size: &'a dyn Fn(&Dim) -> Dim,
    rule: &'a mut NodeRule<'r>,
    /// The call that the copy stands for. Nodes without a name take its own.
    call: Option<Source>,
    copies: HashMap<ValueId, ValueId>,
    /// The sizes that a branch binds, where it has been replaced by its taken side.
    taken_sizes: HashMap<String, Dim>,
}

impl Copier<'_, '_> {
    fn size(&self, size: &Dim) -> Dim {
        let size = (self.size)(size);
        if self.taken_sizes.is_empty() {
            return size;
        }
        size.replace(&|name| self.taken_sizes.get(name).cloned())
    }

    fn ty(&self, value: ValueId) -> TensorType {
        resized(self.graph.ty(value), &|size| self.size(size))
    }

    fn region(
        &mut self,
        b: &mut GraphBuilder,
        region: &Region,
        parameters: &[ValueId],
    ) -> Result<Vec<ValueId>> {
        let graph = self.graph;
        self.copies.extend(region.parameters.iter().copied().zip(parameters.iter().copied()));
        for node in region.nodes.iter().map(|&id| graph.node(id)) {
            b.set_source(node.source.or(self.call.as_ref().unwrap_or(&node.source)));
            let op = node.op.resized(&|size| self.size(size));
            if let Op::Require { left, right, equal } = &op {
                b.assume(left, right, *equal)?;
                continue;
            }
            let operands = self.copies_of(&node.operands);
            if let Op::If(_) = &op
                && let Some(condition) = b.graph().splat(b.graph().before_reshape(operands[0]))
                && let branch = &node.regions[usize::from(condition == 0.0)]
                && branch.nodes.iter().all(|&id| graph.node(id).binds.is_empty())
            {
                for (&original, copy) in node.results.iter().zip(self.region(b, branch, &[])?) {
                    let axes = graph.ty(original).symbolic_axes();
                    for (axis, name) in
                        axes.filter(|(_, name)| node.binds.iter().any(|own| own == name))
                    {
                        if let Some(new) = (self.size)(&Dim::symbol(name)).as_symbol() {
                            self.taken_sizes
                                .entry(new.to_owned())
                                .or_insert(b.ty(copy)?.shape[axis].clone());
                        }
                    }
                    let copy = respelled(b, copy, &self.ty(original))?;
                    self.copies.insert(original, copy);
                }
                continue;
            }
            let mut regions = Vec::new();
            for inner in &node.regions {
                let types: Vec<_> =
                    inner.parameters.iter().map(|&parameter| self.ty(parameter)).collect();
                regions.push(b.region(&types, |b, parameters| self.region(b, inner, parameters))?);
            }
            let replacement = if regions.is_empty() && node.binds.is_empty() {
                (self.rule)(b, node, &op, &operands)?
            } else {
                None
            };
            let results = match replacement {
                // Sizes that are only assumed equal may be spelled differently in a replacement.
                Some(value) => vec![b.reshape(value, &graph.ty(node.results[0]).shape)?],
                None => b.node(op, &operands, regions)?,
            };
            for (&original, mut copy) in node.results.iter().zip(results) {
                if self.call.is_some() {
                    copy = respelled(b, copy, &self.ty(original))?;
                }
                self.copies.insert(original, copy);
            }
        }
        Ok(self.copies_of(&region.results))
    }

    fn copies_of(&self, values: &[ValueId]) -> Vec<ValueId> {
        values.iter().map(|value| self.copies[value]).collect()
    }
}
