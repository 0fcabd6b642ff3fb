//! Walks a model's graph and subgraphs, and resolves the names of values.

use std::collections::{BTreeMap, HashMap};

use knok_run_ir::{Bindings, Graph, GraphBuilder, Source, Tensor, ValueId};

use super::known::Known;
use super::tensor::Storage;
use super::{OnnxModel, Result, node, order, proto};
use crate::ImportError;

/// The state of one import, apart from the builder.
pub(super) struct Translation<'m> {
    pub model: &'m OnnxModel,
    pub known: Known,
    /// The names of each open graph, outermost first.
    scopes: Vec<HashMap<&'m str, ValueId>>,
}

pub(super) fn model(
    model: &OnnxModel,
    sizes: &Bindings,
    values: &BTreeMap<usize, Tensor>,
) -> Result<Graph> {
    let mut b = GraphBuilder::new();
    let mut translation = Translation { model, known: Known::default(), scopes: Vec::new() };
    let mut scope = HashMap::new();
    for (position, port) in model.inputs.iter().enumerate() {
        let ty = port.ty.substitute(sizes);
        let value = b.input(&port.name, ty.clone())?;
        translation.known.add_input(value, &ty, position, values.get(&position));
        scope.insert(port.name.as_str(), value);
    }
    let results = translation.graph(&mut b, &model.graph, &model.initializers, scope)?;
    if results.is_empty() {
        return Err(ImportError::Invalid("the model has no outputs".to_owned()));
    }
    for (output, value) in model.graph.output.iter().zip(results) {
        b.output(&output.name, value)?;
    }
    Ok(b.finish()?)
}

pub(super) fn initializers(graph: &proto::Graph, storage: &Storage) -> Result<Vec<Tensor>> {
    if !graph.sparse_initializer.is_empty() {
        return Err(ImportError::Invalid("sparse initializers are not supported".to_owned()));
    }
    let decode = |tensor: &proto::Tensor| {
        let invalid = |why| ImportError::Invalid(format!("initializer {:?}: {why}", tensor.name));
        storage.tensor(tensor).map_err(invalid)
    };
    graph.initializer.iter().map(decode).collect()
}

impl<'m> Translation<'m> {
    pub fn lookup(&self, name: &str) -> Option<ValueId> {
        self.scopes.iter().rev().find_map(|scope| scope.get(name).copied())
    }

    /// Adds the nodes of a graph that takes no inputs, and returns its outputs.
    pub fn subgraph(
        &mut self,
        b: &mut GraphBuilder,
        graph: &'m proto::Graph,
    ) -> Result<Vec<ValueId>> {
        let constants = initializers(graph, &self.model.storage)?;
        self.graph(b, graph, &constants, HashMap::new())
    }

    fn graph(
        &mut self,
        b: &mut GraphBuilder,
        graph: &'m proto::Graph,
        constants: &[Tensor],
        mut scope: HashMap<&'m str, ValueId>,
    ) -> Result<Vec<ValueId>> {
        b.set_source(Source::default());
        for (initializer, tensor) in graph.initializer.iter().zip(constants) {
            scope.insert(&initializer.name, b.constant(tensor.clone()));
        }
        let depth = self.scopes.len();
        self.scopes.push(scope);
        for node in order::sorted(graph)? {
            let results = node::translate(self, b, node)?;
            let named = node.output.iter().map(String::as_str).zip(results);
            self.scopes[depth].extend(named.filter(|(name, _)| !name.is_empty()));
        }
        let undefined = |name| ImportError::Invalid(format!("nothing defines the output {name:?}"));
        let outputs =
            graph.output.iter().map(|o| self.lookup(&o.name).ok_or_else(|| undefined(&o.name)));
        let outputs = outputs.collect();
        self.scopes.truncate(depth);
        outputs
    }
}
