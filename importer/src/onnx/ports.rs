//! A model's inputs and outputs, which may be sequences and optionals, as a graph's tensors.

use std::collections::{HashMap, HashSet};

use knok_run_ir::{
    Dim, GraphBuilder, OutputForm, OutputGroup, Port, STRING_ID, StringFunction, StringPorts,
    Structure, Tensor, TensorType,
};

use super::item::Item;
use super::translate::Translation;
use super::{Given, OnnxModel, Result, order, proto, tensor};
use crate::ImportError;

pub(super) fn declared_inputs(graph: &proto::Graph) -> Result<Vec<Port>> {
    let supplied: HashSet<&str> = graph.constant_names().collect();
    let inputs = graph.input.iter().filter(|input| !supplied.contains(input.name.as_str()));
    let mut ports = inputs.map(port).collect::<Result<Vec<_>>>()?;
    free_switched_inputs(graph, &mut ports);
    Ok(ports)
}

/// One that declares no shape has that of its initializer.
pub(super) fn inputs_with_defaults(graph: &proto::Graph, initializers: &[Tensor]) -> Vec<Port> {
    let defaults: HashMap<&str, &Tensor> = graph.constant_names().zip(initializers).collect();
    let with_default = |input: &proto::ValueInfo| {
        let (default, mut port) = (defaults.get(input.name.as_str())?, port(input).ok()?);
        if std::mem::take(&mut port.structure.any_rank) {
            port.ty = default.ty();
        }
        port.structure.has_default = true;
        Some(port)
    };
    graph.input.iter().filter_map(with_default).collect()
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

pub(super) fn port(input: &proto::ValueInfo) -> Result<Port> {
    let refusal =
        |reason: &str| ImportError::Unsupported(format!("input {:?}: {reason}", input.name));
    let outer = input.ty.as_ref();
    let optional = outer.and_then(|ty| ty.optional.as_ref());
    let present = optional.map_or(outer, |optional| optional.element.as_deref());
    let sequence = present.and_then(|ty| ty.sequence.as_ref());
    let ty = sequence.map_or(present, |sequence| sequence.element.as_deref());
    let ty = ty.and_then(|ty| ty.tensor.as_ref());
    let ty =
        ty.ok_or_else(|| refusal("only tensors, sequences of them and optionals are supported"))?;
    let sizes = ty.shape.iter().flat_map(|shape| &shape.dim).enumerate();
    let sizes = sizes.map(|(axis, size)| match size.value {
        Some(value @ 0..) => Dim::from(value),
        _ if matches!(size.param.as_str(), "" | "?") => {
            Dim::symbol(&format!("{}.{axis}", input.name))
        }
        _ => Dim::symbol(&size.param),
    });
    let is_strings = ty.elem_type == tensor::STRING;
    let element = match is_strings {
        true if sequence.is_some() || optional.is_some() => {
            return Err(refusal("sequences and optionals of strings are not supported"));
        }
        true => STRING_ID,
        false => tensor::element_type(ty.elem_type.into()).map_err(|reason| refusal(&reason))?,
    };
    let mut port = Port::new(&input.name, TensorType::new(element, sizes));
    port.structure = Structure {
        sequence: sequence.is_some(),
        optional: optional.is_some(),
        any_rank: ty.shape.is_none(),
        has_default: false,
    };
    port.strings = is_strings;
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
                // Ids differ between calls, and so must never decide a graph.
                if !port.is_strings() {
                    self.known.add_input(value, ty, position, given.values.get(&position));
                }
                values.push(value);
            }
            let item = match values[..] {
                _ if port.is_sequence() && types.is_some() => Item::Sequence(values),
                [ids] if port.is_strings() => Item::Strings(ids),
                [value] => Item::Tensor(value),
                _ => Item::Absent,
            };
            scope.insert(port.name.as_str(), item);
        }
        for position in 0..self.model.strings.functions.len() {
            let [spans, items] =
                StringFunction::tables(position).map(|port| b.input(&port.name, port.ty));
            self.tables.push([spans?, items?]);
        }
        Ok(scope)
    }
}

pub(super) fn add_outputs(b: &mut GraphBuilder, model: &OnnxModel, items: Vec<Item>) -> Result<()> {
    if items.is_empty() {
        return Err(ImportError::Invalid("the model has no outputs".to_owned()));
    }
    let with_strings = HashSet::<_>::from_iter(
        model.inputs.iter().filter(|port| port.is_strings()).map(|port| &port.name),
    );
    let inputs =
        b.graph().inputs().iter().enumerate().filter(|(_, port)| with_strings.contains(&port.name));
    let mut strings = StringPorts {
        inputs: inputs.map(|(position, _)| position).collect(),
        ..model.strings.clone()
    };
    let mut groups = Vec::new();
    for (proto::ValueInfo { name, ty }, item) in model.graph.output.iter().zip(items) {
        let (sequence, length) = (matches!(item, Item::Sequence(_)), item.tensors().len());
        for (place, &value) in item.tensors().iter().enumerate() {
            if matches!(item, Item::Strings(_) | Item::Joined(_)) {
                strings.outputs.push(b.graph().outputs().len());
            }
            b.output(
                &if sequence || length > 1 { format!("{name}[{place}]") } else { name.clone() },
                value,
            )?;
        }
        let optional = item == Item::Absent || ty.as_ref().is_some_and(|ty| ty.optional.is_some());
        let form = match item {
            Item::List(_) => Some(OutputForm::Ragged),
            Item::AnyRank(..) => Some(OutputForm::AnyRank),
            Item::Joined(_) => Some(OutputForm::Joined),
            Item::Maps(keys, _) => Some(OutputForm::Maps(keys)),
            _ => None,
        };
        groups.push(OutputGroup { name: name.clone(), optional, sequence, length, form });
    }
    b.declare_strings(strings)?;
    if groups.iter().any(|group| group.optional || group.sequence || group.form.is_some()) {
        b.group_outputs(groups)?;
    }
    Ok(())
}
