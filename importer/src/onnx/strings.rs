//! Strings, which a graph holds as their ids in the model's vocabulary.

use std::collections::{BTreeSet, HashMap, HashSet};

use bytes::Bytes;
use knok_run_ir::Tensor;

use super::item::Item;
use super::node::Node;
use super::tensor::{STRING, shape_of};
use super::{Result, proto};

/// What operators pad with, mark with, and give by default.
const IMPLIED: [&str; 6] = ["", "\u{2}", "\u{3}", "0", "1", "_Unused"];

/// The attributes whose one string can become an element.
const SINGLE_STRINGS: [&str; 3] = ["default_string", "pad_value", "value_string"];

/// The operators that only move elements or compare them, and which of their inputs hold those.
#[rustfmt::skip]
const MOVES: &[(&str, std::ops::Range<usize>)] = &[
    ("ArrayFeatureExtractor", 0..1), ("Compress", 0..1), ("Concat", 0..usize::MAX), ("Equal", 0..2),
    ("Expand", 0..1), ("Flatten", 0..1), ("Gather", 0..1), ("GatherElements", 0..1), ("GatherND", 0..1),
    ("Reshape", 0..1), ("ReverseSequence", 0..1), ("Shape", 0..1), ("Size", 0..1), ("Slice", 0..1),
    ("Split", 0..1), ("Squeeze", 0..1), ("Tile", 0..1), ("Transpose", 0..1), ("Unsqueeze", 0..1),
    ("Where", 1..3),
];

pub(super) fn decoded(strings: &[Bytes]) -> Result<Vec<String>, String> {
    let decode = |bytes: &Bytes| {
        String::from_utf8(bytes.to_vec()).map_err(|_| "a string is not UTF-8".to_owned())
    };
    strings.iter().map(decode).collect()
}

/// The shape and the elements.
pub(super) fn of_tensor(tensor: &proto::Tensor) -> Result<(Vec<usize>, Vec<String>), String> {
    match shape_of(&tensor.dims)? {
        (shape, count) if count == tensor.string_data.len() => {
            Ok((shape, decoded(&tensor.string_data)?))
        }
        (shape, _) => {
            Err(format!("it has {} strings for the shape {shape:?}", tensor.string_data.len()))
        }
    }
}

/// The strings that a node or its subgraphs may put into tensors.
fn mentioned(node: &proto::Node) -> Vec<&Bytes> {
    let mut strings = Vec::new();
    for attribute in node.attribute.iter().filter(|own| own.name != "nodes_modes") {
        strings.extend(SINGLE_STRINGS.contains(&&*attribute.name).then_some(&attribute.s));
        strings.extend(
            attribute.strings.iter().chain(attribute.t.iter().flat_map(|own| &own.string_data)),
        );
        strings.extend(attribute.g.iter().flat_map(mentioned_in));
    }
    strings
}

fn mentioned_in(graph: &proto::Graph) -> Vec<&Bytes> {
    let constants = graph.initializer.iter().flat_map(|tensor| &tensor.string_data);
    constants.chain(graph.node.iter().flat_map(mentioned)).collect()
}

/// Every string of the model, sorted. One that is not UTF-8 is refused where it is read.
pub(super) fn vocabulary(graph: &proto::Graph, functions: &[proto::Function]) -> Vec<String> {
    let in_functions = functions.iter().flat_map(|function| &function.node).flat_map(mentioned);
    let texts = mentioned_in(graph)
        .into_iter()
        .chain(in_functions)
        .filter_map(|bytes| str::from_utf8(bytes).ok());
    BTreeSet::from_iter(texts.chain(IMPLIED)).into_iter().map(str::to_owned).collect()
}

pub(super) fn ids(
    vocabulary: &[String],
    shape: &[usize],
    strings: &[String],
) -> Result<Tensor, String> {
    let id = |string| {
        vocabulary
            .binary_search(string)
            .map_err(|_| format!("the string {string:?} is not supported here"))
    };
    let ids =
        strings.iter().map(|string| Ok(id(string)? as i32)).collect::<Result<Vec<_>, String>>()?;
    Tensor::new(shape, ids).map_err(|error| error.to_string())
}

/// Whether strings of the model, and not only those of a call, may reach `node` of the main graph.
pub(super) fn reads_vocabulary(graph: &proto::Graph, node: &proto::Node) -> bool {
    let producers: HashMap<_, _> =
        graph.node.iter().flat_map(|own| own.output.iter().map(move |name| (name, own))).collect();
    let (mut waiting, mut seen) = (Vec::from_iter(&node.input), HashSet::new());
    while let Some(name) = waiting.pop() {
        let Some(producer) = producers.get(name).filter(|_| seen.insert(name)) else {
            seen.insert(name);
            continue;
        };
        // Only nodes that pass on what they are given add no strings.
        let passes_on = |name: &str| {
            matches!(name, "Cast" | "Identity" | "StringNormalizer" | "StringSplit")
                || MOVES.iter().any(|row| row.0 == name)
        };
        let is_number = producer.op_type == "Constant" && mentioned(producer).is_empty();
        if !passes_on(&producer.op_type) && !is_number {
            return true;
        }
        waiting.extend(&producer.input);
    }
    graph.initializer.iter().any(|tensor| tensor.data_type == STRING && seen.contains(&tensor.name))
}

/// If `operator` only moves the strings among `inputs`, this turns them into their ids, and says whether
/// the outputs are strings.
pub(super) fn as_moved(operator: &str, inputs: &mut [Item]) -> bool {
    let Some((_, data)) = MOVES.iter().find(|row| row.0 == operator) else { return false };
    let data = inputs.iter_mut().take(data.end).skip(data.start);
    let ids =
        data.map(|item| if let Item::Strings(ids) = *item { Some((item, ids)) } else { None });
    let ids = ids.collect::<Option<Vec<_>>>().unwrap_or_default();
    let gives_strings = !ids.is_empty() && !matches!(operator, "Equal" | "Shape" | "Size");
    ids.into_iter().for_each(|(item, ids)| *item = Item::Tensor(ids));
    gives_strings
}

impl Node<'_, '_> {
    /// The ids of the strings at an input.
    pub fn strings(&mut self, position: usize) -> Result<knok_run_ir::ValueId> {
        match self.item(position) {
            Item::Strings(ids) => Ok(ids),
            Item::Joined(_) => {
                Err(self.error("the result of a StringConcat can only be an output").unsupported())
            }
            _ => Err(self.error(format!("input {position} must hold strings"))),
        }
    }

    pub fn ids(&self, shape: &[usize], strings: &[String]) -> Result<Tensor> {
        ids(&self.translation.model.strings.vocabulary, shape, strings)
            .map_err(|reason| self.error(reason))
    }

    pub fn id(&self, string: &str) -> Result<Tensor> {
        self.ids(&[], &[string.to_owned()])
    }
}
