//! The outline of an ONNX file. It needs neither supported operators nor the external data.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Result, function, node, order, ports, proto, table, tensor};
use crate::outline::{Outline, Step};

pub fn outline(path: &Path) -> Result<Outline> {
    let (model, graph) = super::decode(&super::map(path)?.bytes)?;
    let step = |node: &proto::Node| Step {
        name: node::label(node).to_owned(),
        operator: operator(node),
        reads: order::reads(node).into_iter().cloned().collect(),
        gives: node.output.clone(),
    };
    let mut outline = Outline {
        // An input that is not supported is for the import to report.
        inputs: ports::declared_inputs(&graph).unwrap_or_default(),
        outputs: graph.output.iter().map(|own| (own.name.clone(), own.name.clone())).collect(),
        opsets: function::opsets(&model.opset_import).into_iter().collect(),
        steps: graph.node.iter().filter(|node| node.op_type != "Constant").map(step).collect(),
        ..Outline::default()
    };
    let mut tensors = Vec::from_iter(&graph.initializer);
    let mut sparse = Vec::from_iter(&graph.sparse_initializer);
    let mut nodes = Vec::from_iter(&graph.node);
    nodes.extend(model.functions.iter().flat_map(|function| &function.node));
    while let Some(node) = nodes.pop() {
        *outline.operators.entry(operator(node)).or_default() += 1;
        tensors.extend(node.attribute.iter().flat_map(|attribute| &attribute.t));
        tensors.extend(node.subgraphs().flat_map(|graph| &graph.initializer));
        sparse.extend(node.attribute.iter().flat_map(|attribute| &attribute.sparse));
        sparse.extend(node.subgraphs().flat_map(|graph| &graph.sparse_initializer));
        nodes.extend(node.subgraphs().flat_map(|graph| &graph.node));
    }
    for tensor in &tensors {
        let count =
            tensor.dims.iter().fold(1_u64, |count, &size| count.saturating_mul(size as u64));
        let bits = tensor::element_type(tensor.data_type.into()).map_or(0, |ty| ty.value_bits());
        outline.parameters = outline.parameters.saturating_add(count);
        outline.parameter_bytes =
            outline.parameter_bytes.saturating_add(count.saturating_mul(bits as u64).div_ceil(8));
    }
    tensors.extend(sparse.into_iter().flat_map(|sparse| [&sparse.values, &sparse.indices]));
    let defaults = model.functions.iter().flat_map(|function| &function.default_attribute);
    tensors.extend(defaults.flat_map(|attribute| &attribute.t));
    let entries = tensors.iter().flat_map(|tensor| &tensor.external_data);
    let files = entries.filter(|entry| entry.key == "location").map(|entry| entry.value.clone());
    outline.external_files = BTreeSet::from_iter(files).into_iter().collect();
    Ok(outline)
}

fn operator(node: &proto::Node) -> String {
    match table::domain(&node.domain) {
        "" => node.op_type.clone(),
        domain => format!("{domain}.{}", node.op_type),
    }
}
