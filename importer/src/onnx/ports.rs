//! A model's inputs and outputs, which may be sequences and optionals, as a graph's tensors.

use std::collections::{HashMap, HashSet};

use knok_run_ir::{Dim, GraphBuilder, OutputGroup, Port, Structure, TensorType};

use super::translate::{Item, Translation};
use super::{Given, Result, order, proto, tensor};
use crate::ImportError;

pub(super) fn declared_inputs(graph: &proto::Graph) -> Result<Vec<Port>> {
    let supplied: HashSet<&str> = graph.constant_names().collect();
    let inputs = graph.input.iter().filter(|input| !supplied.contains(input.name.as_str()));
    let refusal =
        |name: &str, reason| ImportError::Unsupported(format!("input {name:?}: {reason}"));
    let ports = inputs.map(|input| port(input).map_err(|reason| refusal(&input.name, reason)));
    let mut ports = ports.collect::<Result<Vec<_>>>()?;
    free_switched_inputs(graph, &mut ports);
    Ok(ports)
}

/// While a merged decoder's switch is off, its cache is a stand-in of any length. So an input that
/// only the switched-on branch reads shares no symbol with the others, apart from its batch.
fn free_switched_inputs(graph: &proto::Graph, ports: &mut [Port]) {
    let is_switched = |node: &proto::Node| {
        node.op_type == "If" && ports.iter().any(|port| node.input.contains(&port.name))
    };
    let (mut switched, mut others) = (HashSet::new(), HashSet::new());
    for node in &graph.node {
        others.extend(&node.input);
        for attribute in &node.attribute {
            let is_on = attribute.name == "then_branch" && is_switched(node);
            let inner = attribute.g.iter().flat_map(|graph| &graph.node);
            if is_on { &mut switched } else { &mut others }.extend(inner.flat_map(order::reads));
        }
    }
    let is_free = |port: &&mut Port| switched.contains(&port.name) && !others.contains(&port.name);
    let (free, bound): (Vec<_>, Vec<_>) = ports.iter_mut().partition(is_free);
    let taken: HashSet<&Dim> = bound.iter().flat_map(|port| &port.ty.shape).collect();
    for size in free.into_iter().flat_map(|port| port.ty.shape.iter_mut().skip(1)) {
        if let Some(name) = size.as_symbol().filter(|_| taken.contains(size)) {
            *size = Dim::symbol(&format!("{name}.cached"));
        }
    }
}

fn port(input: &proto::ValueInfo) -> Result<Port, String> {
    let outer = input.ty.as_ref();
    let optional = outer.and_then(|ty| ty.optional.as_ref());
    let present = optional.map_or(outer, |optional| optional.element.as_deref());
    let sequence = present.and_then(|ty| ty.sequence.as_ref());
    let ty = sequence.map_or(present, |sequence| sequence.element.as_deref());
    let ty = ty.and_then(|ty| ty.tensor.as_ref());
    let ty = ty.ok_or("only tensors, sequences of them and optionals are supported")?;
    let sizes = ty.shape.iter().flat_map(|shape| &shape.dim).enumerate();
    let sizes = sizes.map(|(axis, size)| match size.value {
        Some(value @ 0..) => Dim::from(value),
        _ if matches!(size.param.as_str(), "" | "?") => {
            Dim::symbol(&format!("{}.{axis}", input.name))
        }
        _ => Dim::symbol(&size.param),
    });
    let element = tensor::element_type(ty.elem_type.into())?;
    let mut port = Port::new(&input.name, TensorType::new(element, sizes));
    port.structure = Structure {
        sequence: sequence.is_some(),
        optional: optional.is_some(),
        any_rank: ty.shape.is_none(),
    };
    Ok(port)
}

impl<'m> Translation<'m> {
    pub fn add_inputs(
        &mut self,
        b: &mut GraphBuilder,
        given: &Given,
    ) -> Result<HashMap<&'m str, Item>> {
        let (mut scope, mut contents) = (HashMap::new(), given.contents.iter());
        for port in &self.model.inputs {
            let plain = Some(vec![port.ty.substitute(&given.sizes)]);
            let Some(types) = (if port.is_plain() { Some(&plain) } else { contents.next() }) else {
                let reason =
                    format!("only a call tells which tensors the input {:?} holds", port.name);
                return Err(ImportError::Undecided { cause: b.error(reason), inputs: Vec::new() });
            };
            let mut values = Vec::new();
            for (place, ty) in types.iter().flatten().enumerate() {
                let name = if port.is_sequence() {
                    format!("{}[{place}]", port.name)
                } else {
                    port.name.clone()
                };
                let (position, value) = (b.graph().inputs().len(), b.input(&name, ty.clone())?);
                self.known.add_input(value, ty, position, given.values.get(&position));
                values.push(value);
            }
            let item = match values[..] {
                _ if port.is_sequence() && types.is_some() => Item::Sequence(values),
                [value] => Item::Tensor(value),
                _ => Item::Absent,
            };
            scope.insert(port.name.as_str(), item);
        }
        Ok(scope)
    }
}

pub(super) fn add_outputs(
    b: &mut GraphBuilder,
    declared: &[proto::ValueInfo],
    items: Vec<Item>,
) -> Result<()> {
    if items.is_empty() {
        return Err(ImportError::Invalid("the model has no outputs".to_owned()));
    }
    let mut groups = Vec::new();
    for (proto::ValueInfo { name, ty }, item) in declared.iter().zip(items) {
        let sequence = matches!(item, Item::Sequence(_));
        for (place, &value) in item.tensors().iter().enumerate() {
            b.output(&if sequence { format!("{name}[{place}]") } else { name.clone() }, value)?;
        }
        let optional = item == Item::Absent || ty.as_ref().is_some_and(|ty| ty.optional.is_some());
        groups.push(OutputGroup {
            name: name.clone(),
            optional,
            sequence,
            length: item.tensors().len(),
        });
    }
    if groups.iter().any(|group| group.optional || group.sequence) {
        b.group_outputs(groups)?;
    }
    Ok(())
}
