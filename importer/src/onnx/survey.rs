//! Lists all that a model uses and that is not supported, where an import stops at the first.
//!
//! A node that cannot be translated passes on its first input instead, so that those after it are read too.

use std::collections::HashSet;
use std::path::Path;

use knok_run_ir::{GraphBuilder, Port, Structure, Tensor, TensorType};

use super::item::Item;
use super::node::Items;
use super::translate::{self, Translation};
use super::{Given, OnnxModel, Result, ports, proto, table, tensor};

#[derive(Default)]
pub(super) struct Survey<'m> {
    refusals: Vec<String>,
    /// The values whose types may be wrong, since they come from a stand-in.
    guessed: HashSet<&'m String>,
}

/// The attributes, types, inputs and outputs that are not supported. Whole operators are left out.
pub fn unsupported_features(path: &Path) -> Result<Vec<String>> {
    let file = super::map(path)?;
    let (model, mut graph) = super::decode(&file.bytes)?;
    let mut survey = Survey::default();
    for tensor in &mut graph.initializer {
        if let (Err(reason), true) =
            (tensor::element_type(tensor.data_type.into()), tensor::has_unsupported_type(tensor))
        {
            survey.refuse(format!("initializer {:?}: {reason}", tensor.name));
            *tensor = tensor::to_proto(&tensor.name, &Tensor::scalar(0.0_f32));
        }
    }
    let declared = std::mem::take(&mut graph.input);
    let mut model = OnnxModel::new(model, graph, file, path.parent(), |_, _, _| Ok(()))?;
    for input in
        declared.iter().filter(|input| model.graph.constant_names().all(|name| name != input.name))
    {
        let mut port = ports::port(input).unwrap_or_else(|error| {
            survey.refuse(error.to_string());
            survey.guessed.insert(&input.name);
            Port::new(&input.name, TensorType::scalar(knok_run_ir::ElementType::F32))
        });
        if !port.is_plain() {
            survey.guessed.insert(&input.name);
        }
        port.structure = Structure::default();
        model.inputs.push(port);
    }
    let given = Given { measures: true, ..Given::default() };
    let mut translation = Translation::new(&model, &given);
    translation.survey = Some(survey);
    // What was found up to a fault of the model still holds.
    let _ = translate::main_graph(&mut translation, &mut GraphBuilder::new(), &given);
    Ok(translation.survey.unwrap_or_default().refusals)
}

impl Survey<'_> {
    pub fn refuse(&mut self, message: String) {
        // The body of a loop is translated more than once.
        if !self.refusals.contains(&message) {
            self.refusals.push(message);
        }
    }
}

impl<'m> Translation<'m> {
    /// In a survey, stand-ins for the outputs that `node` has failed to give.
    pub fn surveyed(
        &mut self,
        b: &mut GraphBuilder,
        node: &'m proto::Node,
        results: Items,
    ) -> Items {
        let first = node.input.first().and_then(|name| self.lookup(name));
        let opset = self.frame.opsets.get(table::domain(&node.domain)).copied().unwrap_or_default();
        let Some(survey) = &mut self.survey else { return results };
        let reads_guess = node.input.iter().any(|name| survey.guessed.contains(name));
        let is_known = table::find(table::domain(&node.domain), &node.op_type, opset).is_some();
        let mut items = results.unwrap_or_else(|error| {
            if error.is_unsupported() && is_known && !reads_guess {
                survey.refuse(error.to_string());
            }
            Vec::new()
        });
        survey.guessed.extend(node.output.iter().skip(if reads_guess { 0 } else { items.len() }));
        items.resize(
            node.output.len(),
            first.unwrap_or_else(|| Item::Tensor(b.constant(Tensor::scalar(0.0_f32)))),
        );
        Ok(items)
    }
}
