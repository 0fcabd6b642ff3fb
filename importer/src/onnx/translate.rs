//! Walks a model's graph and subgraphs, and resolves the names of values.

use std::collections::HashMap;

use knok_run_ir::{Dim, Graph, GraphBuilder, Limit, Source, Tensor, ValueId};

use super::function::Opsets;
use super::node::Items;
use super::tensor::{Storage, has_unsupported_type};
use super::{Given, OnnxModel, Result, node, order, ports, proto};
use crate::ImportError;
use crate::known::Known;

/// What a name stands for. An optional that holds something is that thing.
#[derive(Clone, PartialEq)]
pub(super) enum Item {
    Tensor(ValueId),
    /// Its length is known at import.
    Sequence(Vec<ValueId>),
    /// An omitted input, or an optional that holds nothing.
    Absent,
}

impl Item {
    pub fn tensors(&self) -> &[ValueId] {
        match self {
            Self::Tensor(value) => std::slice::from_ref(value),
            Self::Sequence(values) => values,
            Self::Absent => &[],
        }
    }

    pub fn as_tensor(&self) -> Option<ValueId> {
        if let Self::Tensor(value) = self { Some(*value) } else { None }
    }
}

/// The state of one import, apart from the builder.
pub(super) struct Translation<'m> {
    pub model: &'m OnnxModel,
    pub known: Known,
    pub frame: Frame<'m>,
    /// [`Given::measures`].
    pub measures: bool,
    /// The size that an element of a value was measured as.
    pub measured: HashMap<(ValueId, usize), Dim>,
    /// The round of each loop around this place.
    pub rounds: Vec<ValueId>,
    /// Which branch the next `If` takes, since it is already inside that branch.
    pub taken_branch: Option<bool>,
    /// Set by an `If` that failed because its branches give different ranks.
    pub branches_disagree: bool,
    pub nodes_translated: usize,
}

/// The main graph, or one call of a function.
pub(super) struct Frame<'m> {
    pub opsets: &'m Opsets,
    /// Those of the call.
    pub attributes: HashMap<&'m str, &'m proto::Attribute>,
    /// The names of each open graph, outermost first.
    pub scopes: Vec<HashMap<&'m str, Item>>,
    /// What the names of its nodes start with.
    pub path: String,
    pub depth: usize,
}

pub(super) fn model(model: &OnnxModel, given: &Given) -> Result<Graph> {
    let mut b = GraphBuilder::new();
    let frame = Frame {
        opsets: &model.opsets,
        attributes: HashMap::new(),
        scopes: Vec::new(),
        path: String::new(),
        depth: 0,
    };
    let mut translation = Translation {
        model,
        known: Known::default(),
        frame,
        measures: given.measures,
        measured: HashMap::new(),
        rounds: Vec::new(),
        taken_branch: None,
        branches_disagree: false,
        nodes_translated: 0,
    };
    let scope = translation.add_inputs(&mut b, given)?;
    let results = translation.graph(&mut b, &model.graph, &model.initializers, scope)?;
    ports::add_outputs(&mut b, &model.graph.output, results)?;
    Ok(b.finish()?)
}

/// In the order of [`proto::Graph::constant_names`].
pub(super) fn initializers(graph: &proto::Graph, storage: &Storage) -> Result<Vec<Tensor>> {
    let dense = graph.initializer.iter().map(|tensor| storage.tensor(tensor));
    let tensors = dense.chain(graph.sparse_initializer.iter().map(|sparse| storage.dense(sparse)));
    let invalid = |name: &str, why| ImportError::Invalid(format!("initializer {name:?}: {why}"));
    let is_unsupported = |at: usize| graph.initializer.get(at).is_some_and(has_unsupported_type);
    let named = tensors.zip(graph.constant_names()).enumerate();
    named
        .map(|(at, (tensor, name))| {
            tensor.map_err(|why| invalid(name, why).unsupported_if(is_unsupported(at)))
        })
        .collect()
}

impl<'m> Translation<'m> {
    pub fn lookup(&self, name: &str) -> Option<Item> {
        self.frame.scopes.iter().rev().find_map(|scope| scope.get(name).cloned())
    }

    /// Adds the nodes of a node's graph, and returns its outputs.
    pub fn subgraph(
        &mut self,
        b: &mut GraphBuilder,
        graph: &'m proto::Graph,
        arguments: Vec<Item>,
    ) -> Items {
        let names = graph.input.iter().map(|input| input.name.as_str());
        let taken =
            names.clone().filter(|&name| !graph.constant_names().any(|own| own == name)).count();
        if !(taken..=graph.input.len()).contains(&arguments.len()) {
            return Err(b
                .error(format!("its graph takes {taken} inputs, not {}", arguments.len()))
                .into());
        }
        let constants = initializers(graph, &self.model.storage)?;
        let source = b.source().clone();
        let results = self.graph(b, graph, &constants, names.zip(arguments).collect());
        b.set_source(source);
        results
    }

    fn graph(
        &mut self,
        b: &mut GraphBuilder,
        graph: &'m proto::Graph,
        constants: &[Tensor],
        mut scope: HashMap<&'m str, Item>,
    ) -> Items {
        b.set_source(Source::default());
        for (name, tensor) in graph.constant_names().zip(constants) {
            scope.entry(name).or_insert_with(|| Item::Tensor(b.constant(tensor.clone())));
        }
        let outputs: Vec<&str> = graph.output.iter().map(|output| output.name.as_str()).collect();
        self.block(b, scope, &order::sorted(&graph.node)?, &outputs)
    }

    /// Translates sorted `nodes` in a scope of their own, and returns the items of `outputs`.
    pub fn block(
        &mut self,
        b: &mut GraphBuilder,
        scope: HashMap<&'m str, Item>,
        nodes: &[&'m proto::Node],
        outputs: &[&str],
    ) -> Items {
        self.frame.scopes.push(scope);
        let undefined = |name| ImportError::Invalid(format!("nothing defines the output {name:?}"));
        let results = self.nodes(b, nodes, outputs).and_then(|()| {
            outputs.iter().map(|name| self.lookup(name).ok_or_else(|| undefined(name))).collect()
        });
        self.frame.scopes.pop();
        results
    }

    pub fn define(&mut self, names: impl IntoIterator<Item = &'m str>, items: Vec<Item>) {
        if let Some(scope) = self.frame.scopes.last_mut() {
            scope.extend(names.into_iter().zip(items).filter(|(name, _)| !name.is_empty()));
        }
    }

    fn nodes(
        &mut self,
        b: &mut GraphBuilder,
        mut nodes: &[&'m proto::Node],
        outputs: &[&str],
    ) -> Result<()> {
        while let Some(&node) = nodes.first() {
            self.nodes_translated += 1;
            // Functions and unrolled loops let a small file stand for any number of nodes.
            if self.nodes_translated > Limit::Nodes.get() + self.model.graph.node.len() {
                return Err(ImportError::Invalid(format!(
                    "functions and loops expand past {}",
                    Limit::Nodes
                )));
            }
            let results = node::translate(self, b, node);
            let done = match (results, std::mem::take(&mut self.branches_disagree)) {
                (Err(error), true) => self.sink(b, nodes, outputs).ok_or(error)?,
                (results, _) => {
                    self.define(node.output.iter().map(String::as_str), results?);
                    1
                }
            };
            nodes = &nodes[done..];
        }
        Ok(())
    }
}
