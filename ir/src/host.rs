//! Inputs and outputs that are no plain tensors, and that the host converts around a call.

use serde::{Deserialize, Serialize};

use crate::op::worded;
use crate::{Dim, ElementType, Port, Signature, TensorType};

/// The type of the ids that stand for strings in a graph.
pub const STRING_ID: ElementType = ElementType::I32;

/// Which ports hold strings. A graph computes on their ids.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StringPorts {
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// Sorted. A string's id is its position, and a call numbers any others from the end on.
    pub vocabulary: Vec<String>,
    pub functions: Vec<StringFunction>,
}

worded! {
    /// How one string becomes a list of them.
    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "snake_case")]
    StringRule {
        /// The string, unless it is one of the texts. With a number of 0, case does not count.
        Keep = "keep",
        /// [`Self::Keep`], and then in lower case.
        Lower = "lower",
        Upper = "upper",
        /// The string, if the pattern matches all of it.
        Match = "match",
        /// The parts between delimiters, or with no text between spaces. A number above 0 limits them.
        Split = "split",
        Characters = "characters",
        /// The matches of the pattern that have at least the number of characters.
        Find = "find",
        /// What lies between the matches of each pattern in turn, if it has that many characters.
        Separate = "separate",
    }
}

/// A function that the host applies before each call, to every string that may reach it.
///
/// The graph looks the results up in two tables, which are its last inputs: for each id the start and the
/// length of its results, and the ids of all results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StringFunction {
    pub rule: StringRule,
    pub texts: Vec<String>,
    pub number: usize,
    /// Whether the model's own strings may reach it, beside those of the call and of earlier functions.
    pub reads_vocabulary: bool,
}

impl StringFunction {
    pub const TABLES: usize = 2;

    /// The tables of function number `position`.
    pub fn tables(position: usize) -> [Port; Self::TABLES] {
        [("spans", Some(2.into())), ("items", None)].map(|(table, columns)| {
            let name = format!("strings.{position}.{table}");
            Port::new(
                &name,
                TensorType::new(STRING_ID, [Dim::symbol(&name)].into_iter().chain(columns)),
            )
        })
    }
}

/// How the tensors of an output group become its value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputForm {
    /// A sequence of data-dependent length: all elements as a vector, and a matrix whose rows hold the
    /// element count and the shape of each tensor.
    Ragged,
    /// Strings of one shape, which are concatenated element by element.
    Joined,
    /// The elements as a vector, and then the shape, whose length is data-dependent.
    AnyRank,
    /// A matrix with a row for each map, and a column for each key.
    Maps(MapKeys),
}

/// The keys of a sequence of maps, such as the classes of a classifier's probabilities.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MapKeys {
    /// One for each column.
    Integers(Vec<i64>),
    /// One for each column.
    Strings(Vec<String>),
}

impl MapKeys {
    /// Each key as text.
    pub fn names(&self) -> Vec<String> {
        match self {
            Self::Integers(keys) => keys.iter().map(i64::to_string).collect(),
            Self::Strings(keys) => keys.clone(),
        }
    }
}

impl OutputForm {
    pub(crate) fn fits(&self, ports: &[Port]) -> bool {
        match (self, ports) {
            (Self::Joined, [first, ..]) => {
                ports.iter().all(|own| own.strings && own.ty == first.ty)
            }
            _ if ports.iter().any(Port::is_strings) => false,
            (Self::Ragged, [_, shapes]) => {
                shapes.ty.element == ElementType::I64 && shapes.ty.rank() == 2
            }
            (Self::AnyRank, [_, shape]) => shape.ty.element == ElementType::I64,
            (Self::Maps(keys), [rows]) => {
                matches!(&rows.ty.shape[..], [_, columns] if columns.is(keys.names().len() as i64))
            }
            _ => false,
        }
    }
}

impl Signature {
    pub fn string_ports(&self) -> StringPorts {
        let positions =
            |ports: &[Port]| (0..ports.len()).filter(|&at| ports[at].is_strings()).collect();
        StringPorts {
            inputs: positions(&self.inputs),
            outputs: positions(&self.outputs),
            vocabulary: self.vocabulary.clone(),
            functions: self.string_functions.clone(),
        }
    }

    /// The inputs that a caller gives. The others are the tables of string functions.
    pub fn given_inputs(&self) -> &[Port] {
        let tables = StringFunction::TABLES * self.string_functions.len();
        &self.inputs[..self.inputs.len().saturating_sub(tables)]
    }

    pub fn has_strings(&self) -> bool {
        self.inputs.iter().chain(&self.outputs).any(Port::is_strings)
            || !self.string_functions.is_empty()
    }

    /// Whether the tensors of a call would be misread without the conversions of this module.
    pub fn needs_conversion(&self) -> bool {
        self.has_strings() || self.groups.iter().any(|group| group.form.is_some())
    }

    pub(crate) fn set_string_ports(&mut self, strings: StringPorts) -> Result<(), &'static str> {
        if !strings.vocabulary.is_sorted_by(|a, b| a < b) {
            return Err("the vocabulary must be sorted, with no string twice");
        }
        for (ports, positions) in
            [(&mut self.inputs, strings.inputs), (&mut self.outputs, strings.outputs)]
        {
            ports.iter_mut().for_each(|port| port.strings = false);
            for position in positions {
                let port = ports.get_mut(position).filter(|port| port.ty.element == STRING_ID);
                port.ok_or("strings need a port of i32")?.strings = true;
            }
        }
        if self.inputs.len() < StringFunction::TABLES * strings.functions.len() {
            return Err("each function of strings needs two inputs");
        }
        self.string_functions = strings.functions;
        self.vocabulary = if self.has_strings() { strings.vocabulary } else { Vec::new() };
        Ok(())
    }
}
