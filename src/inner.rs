//! Models that give inner tensors in place of their outputs.

use knok_run_importer::{Format, ImportError};
use knok_run_ir::{Graph, rewrite};

use crate::{Error, Model, Options, Result};

impl Model {
    /// The model with these tensors as its outputs, and without what only the others need.
    ///
    /// A name is that of an output, an input or a node outside any branch or loop. In an ONNX model
    /// it may also be that of any value there.
    pub fn with_outputs(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
        if names.is_empty() {
            return Err(Error::Options("a model needs at least one output".to_owned()));
        }
        let model = match &self.imported()?.format {
            Format::Onnx(model) => {
                Self::checked(Format::Onnx(Box::new(model.with_outputs(&names)?)))?
            }
            _ => cut(&self.pinned(&Options::new(), true)?, &names)?.into(),
        };
        Ok(model.derived_from(self))
    }
}

fn cut(graph: &Graph, names: &[String]) -> Result<Graph> {
    let body = graph.body();
    let ports = graph.outputs().iter().zip(&body.results);
    let ports = ports.chain(graph.inputs().iter().zip(&body.parameters));
    let mut known = Vec::from_iter(ports.map(|(port, value)| (&*port.name, vec![*value])));
    // Of the operations that stem from one node, the last gives its result.
    let nodes = body.nodes.iter().rev().map(|&id| graph.node(id));
    let nodes = nodes.filter(|node| !node.results.is_empty());
    known.extend(nodes.filter_map(|node| Some((node.source.name()?, node.results.clone()))));
    let mut outputs = Vec::new();
    for name in names {
        let (_, values) = known
            .iter()
            .find(|(own, _)| own == name)
            .ok_or_else(|| ImportError::no_such_tensor(name, known.iter().map(|(own, _)| *own)))?;
        outputs.extend(values.iter().map(|&value| (name.as_str(), value)));
    }
    Ok(rewrite::with_outputs(graph, &outputs)?)
}
