//! Walks a model's graph and subgraphs, and resolves the names of values.

use std::collections::{HashMap, HashSet};

use knok_run_ir::{Dim, Fault, Graph, GraphBuilder, Limit, Source, Tensor, ValueId};

use super::function::Opsets;
use super::item::Item;
use super::node::Items;
use super::sink::Fork;
use super::survey::Survey;
use super::tensor::{STRING, Storage, has_unsupported_type};
use super::{Given, OnnxModel, Result, node, order, ports, proto, strings};
use crate::ImportError;
use crate::known::Known;

/// The state of one import, apart from the builder.
pub(super) struct Translation<'m> {
    pub model: &'m OnnxModel,
    pub known: Known,
    pub frame: Frame<'m>,
    /// [`Given::measures`].
    pub measures: bool,
    /// The size that an element of a value was measured as.
    pub measured: HashMap<(ValueId, usize), Dim>,
    /// The symbol that stands for a long formula.
    pub named: HashMap<Dim, Dim>,
    /// The round of each loop around this place.
    pub rounds: Vec<ValueId>,
    /// Which branch the next `If` takes, since it is already inside that branch.
    pub taken_branch: Option<bool>,
    /// Set by a node that failed because data decides the rank of its result.
    pub fork: Option<Fork<'m>>,
    /// Whether each of these sizes is one at this place.
    pub is_one: Vec<(Dim, bool)>,
    /// The symbols that count selected elements.
    pub counts: HashSet<String>,
    /// Those of each function of strings.
    pub tables: Vec<[ValueId; 2]>,
    pub survey: Option<Survey<'m>>,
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

/// If formulas overflow, those with more leaves become symbols. A product of four still fits a `Dim`.
const SIMPLE_LEAVES: usize = 12;

pub(super) fn model(model: &OnnxModel, given: &Given) -> Result<Graph> {
    let attempt = |most_leaves| {
        let (mut b, mut translation) = (GraphBuilder::new(), Translation::new(model, given));
        translation.known.most_leaves = most_leaves;
        let results = main_graph(&mut translation, &mut b, given)?;
        ports::add_outputs(&mut b, model, results)?;
        Ok(b.finish()?)
    };
    // Formulas show which sizes are equal, so they stay while they fit.
    attempt(None).or_else(|error| match &error {
        ImportError::Undecided { cause, .. } | ImportError::Node(cause)
            if *cause.fault() == Fault::SizeOverflow =>
        {
            attempt(Some(SIMPLE_LEAVES)).or(Err(error))
        }
        _ => Err(error),
    })
}

pub(super) fn main_graph(
    translation: &mut Translation,
    b: &mut GraphBuilder,
    given: &Given,
) -> Items {
    let (model, scope) = (translation.model, translation.add_inputs(b, given)?);
    translation.graph(b, &model.graph, &model.initializers, scope)
}

/// In the order of [`proto::Graph::constant_names`].
pub(super) fn initializers(
    graph: &proto::Graph,
    storage: &Storage,
    vocabulary: &[String],
) -> Result<Vec<Tensor>> {
    let dense = graph.initializer.iter().map(|tensor| match tensor.data_type {
        STRING => strings::of_tensor(tensor)
            .and_then(|(shape, texts)| strings::ids(vocabulary, &shape, &texts)),
        _ => storage.tensor(tensor),
    });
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
    pub fn new(model: &'m OnnxModel, given: &Given) -> Self {
        let (attributes, scopes, path, depth) = Default::default();
        Self {
            model,
            known: Known::default(),
            frame: Frame { opsets: &model.opsets, attributes, scopes, path, depth },
            measures: given.measures,
            measured: HashMap::new(),
            named: HashMap::new(),
            rounds: Vec::new(),
            taken_branch: None,
            fork: None,
            is_one: Vec::new(),
            counts: HashSet::new(),
            tables: Vec::new(),
            survey: None,
            nodes_translated: 0,
        }
    }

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
        let constants = initializers(graph, &self.model.storage, &self.model.strings.vocabulary)?;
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
        for (place, (name, tensor)) in graph.constant_names().zip(constants).enumerate() {
            let is_strings =
                graph.initializer.get(place).is_some_and(|own| own.data_type == STRING);
            let item = if is_strings { Item::Strings } else { Item::Tensor };
            scope.entry(name).or_insert_with(|| item(b.constant(tensor.clone())));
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
        let known = self.is_one.len();
        self.frame.scopes.push(scope);
        let undefined = |name| ImportError::Invalid(format!("nothing defines the output {name:?}"));
        let results = self.nodes(b, nodes, outputs).and_then(|()| {
            outputs.iter().map(|name| self.lookup(name).ok_or_else(|| undefined(name))).collect()
        });
        self.frame.scopes.pop();
        self.is_one.truncate(known);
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
            let done = match (results, self.fork.take()) {
                // Once the sizes are pinned, there may be nothing to decide.
                (Err(error @ ImportError::Undecided { .. }), Some(fork)) => {
                    self.sink(b, &fork, nodes, outputs).or(Err(error))?
                }
                (Err(_), Some(fork)) => self.sink(b, &fork, nodes, outputs)?,
                (results, _) => {
                    let results = self.surveyed(b, node, results);
                    self.define(node.output.iter().map(String::as_str), results?);
                    1
                }
            };
            nodes = &nodes[done..];
        }
        Ok(())
    }
}
