//! What a graph takes and gives, and the check of inputs against it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Bindings, Dim, ElementType, OutputForm, Source, TensorType};

/// An input or output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Port {
    pub name: String,
    #[serde(rename = "type")]
    /// For a sequence, the type of its tensors.
    pub ty: TensorType,
    #[serde(skip)]
    #[doc(hidden)]
    pub structure: Structure,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[doc(hidden)]
    pub strings: bool,
}

/// How an input differs from one tensor of a declared rank. A graph's own ports never do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Structure {
    pub sequence: bool,
    pub optional: bool,
    pub any_rank: bool,
    pub has_default: bool,
}

impl Port {
    /// Whether the input is a sequence of tensors.
    pub fn is_sequence(&self) -> bool {
        self.structure.sequence
    }

    /// Whether the input may be left out.
    pub fn is_optional(&self) -> bool {
        self.structure.optional
    }

    /// Whether it holds strings. [`Self::ty`] then has their shape, and the `i32` of their ids.
    pub fn is_strings(&self) -> bool {
        self.strings
    }

    /// Whether the input has an initializer, which a call may override.
    pub fn has_default(&self) -> bool {
        self.structure.has_default
    }

    /// The type as users know it.
    #[doc(hidden)]
    pub fn spelled_type(&self) -> String {
        let ty = self.ty.to_string();
        if self.strings { ty.replacen(self.ty.element.name(), "string", 1) } else { ty }
    }

    /// Whether the input is always one tensor of the type [`Self::ty`].
    pub fn is_plain(&self) -> bool {
        self.structure == Structure::default()
    }

    #[doc(hidden)]
    pub fn new(name: &str, ty: TensorType) -> Self {
        Self { name: name.to_owned(), ty, structure: Structure::default(), strings: false }
    }

    /// Checks a tensor for a port that is not plain. Its symbols are its own, and the tensors of
    /// a sequence may have any shapes.
    #[doc(hidden)]
    pub fn check_alone(&self, found: &TensorType) -> Result<(), InputError> {
        let any_shape = self.structure.any_rank || self.is_sequence();
        let ty = if any_shape { found.with_element(self.ty.element) } else { self.ty.clone() };
        let alone = Signature { inputs: vec![Self::new(&self.name, ty)], ..Signature::default() };
        alone.bind(std::slice::from_ref(found)).map(drop)
    }

    #[doc(hidden)]
    pub fn wrong_kind(&self) -> InputError {
        let expected = match self {
            _ if self.strings => "strings",
            _ if self.is_sequence() => "a sequence",
            _ => "a tensor",
        };
        InputError::Kind { name: self.name.clone(), expected }
    }

    /// The symbols that are the size of an axis of `ports`, in the order of their first use.
    #[doc(hidden)]
    pub fn symbols(ports: &[Port]) -> Vec<&str> {
        let mut seen = std::collections::HashSet::new();
        let symbols = ports.iter().flat_map(|port| &port.ty.shape).filter_map(Dim::as_symbol);
        symbols.filter(|&symbol| seen.insert(symbol)).collect()
    }
}

/// A fact about symbolic sizes that a node relies on: `left == right`, or `left <= right`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub left: Dim,
    pub right: Dim,
    pub equal: bool,
    pub source: Source,
}

impl Condition {
    /// Whether the condition holds, if that is the same for all sizes of its symbols.
    pub fn decide(&self) -> Option<bool> {
        let (left, right) = (&self.left, &self.right);
        let below = |a: &Dim, b: &Dim| (a + 1).always_at_most(b);
        if left.overflowed() || right.overflowed() {
            Some(false)
        } else if left == right || (!self.equal && left.always_at_most(right)) {
            Some(true)
        } else if below(right, left) || (self.equal && below(left, right)) {
            Some(false)
        } else {
            None
        }
    }

    /// Whether `bindings` settles it as true. Each call asks this, so it allocates nothing.
    pub fn holds(&self, bindings: &Bindings) -> bool {
        let sizes = self.left.evaluate(bindings).zip(self.right.evaluate(bindings));
        sizes.is_some_and(|(left, right)| left == right || (!self.equal && left < right))
    }

    pub fn relation(&self) -> &'static str {
        if self.equal { "==" } else { "<=" }
    }

    /// Fails if the condition cannot hold under `bindings`. Otherwise returns what is left of it.
    pub fn substitute(&self, bindings: &Bindings) -> Result<Condition, InputError> {
        let (left, right) = (self.left.substitute(bindings), self.right.substitute(bindings));
        let bound = Condition { left, right, ..self.clone() };
        if bound.decide() != Some(false) {
            return Ok(bound);
        }
        let symbols = &self.left.symbols() | &self.right.symbols();
        let sizes = symbols.iter().filter_map(|symbol| {
            Some(format!("{} is {}", Dim::symbol(symbol), bindings.get(symbol)?))
        });
        Err(InputError::Condition(format!(
            "{}the sizes must satisfy {} {} {}, but {}",
            self.source.prefix(),
            self.left,
            self.relation(),
            self.right,
            sizes.collect::<Vec<_>>().join(" and "),
        )))
    }
}

#[doc(hidden)]
impl Port {
    /// Whether a symbol is the length of a KV cache, by Hugging Face's convention.
    pub fn is_cache_length(symbol: &str) -> bool {
        symbol.starts_with("past_") && !symbol.contains('+')
    }

    #[doc(hidden)]
    pub fn check_count(inputs: &[Self], found: usize) -> Result<(), InputError> {
        let fits = found == inputs.len();
        fits.then_some(()).ok_or_else(|| InputError::Count { expected: inputs.to_vec(), found })
    }

    /// `the model takes "x" f32[n], ..`.
    pub fn describe(inputs: &[Self]) -> String {
        let each = inputs.iter().filter(|port| !port.has_default());
        let each =
            Vec::from_iter(each.map(|port| format!("{:?} {}", port.name, port.spelled_type())));
        format!(
            "the model takes {}",
            if each.is_empty() { "no inputs".into() } else { each.join(", ") }
        )
    }
}

/// The inputs of a call do not fit the model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InputError {
    #[error("expected {} inputs ({}), but got {found}", .expected.len(), names(.expected))]
    #[non_exhaustive]
    Count { expected: Vec<Port>, found: usize },
    #[error("there is no input {name:?}; the inputs are {}", names(.expected))]
    #[non_exhaustive]
    Unknown { name: String, expected: Vec<Port> },
    #[error("input {name:?} was given twice")]
    #[non_exhaustive]
    Repeated { name: String },
    #[error("input {name:?} is missing: expected {expected}")]
    #[non_exhaustive]
    Missing { name: String, expected: TensorType },
    #[error("input {name:?}: expected {expected}, but got {found} ({reason})")]
    #[non_exhaustive]
    Type { name: String, expected: TensorType, found: TensorType, reason: String },
    #[error("input {name:?} must be {expected}")]
    #[non_exhaustive]
    Kind { name: String, expected: &'static str },
    #[error("{0}")]
    Condition(String),
    #[error(
        "input {name:?} holds {value}, which does not fit the {held} that this code computes with"
    )]
    #[non_exhaustive]
    Range { name: String, value: String, held: ElementType },
}

impl InputError {
    #[doc(hidden)]
    pub fn out_of_range(name: &str, value: String, held: ElementType) -> Self {
        Self::Range { name: name.to_owned(), value, held }
    }
}

fn names(ports: &[Port]) -> String {
    let names: Vec<String> = ports.iter().map(|port| format!("{:?}", port.name)).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}

/// The inputs and outputs of a graph, and the conditions on their sizes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub conditions: Vec<Condition>,
    /// The model's outputs, which take the graph's in order. Empty if they are all plain tensors.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<OutputGroup>,
    /// See [`crate::StringPorts`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vocabulary: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub string_functions: Vec<crate::StringFunction>,
}

/// An output of a model, as the graph's outputs that make it up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputGroup {
    pub name: String,
    pub optional: bool,
    pub sequence: bool,
    /// How many tensors it has. An optional that holds nothing is no sequence, and has none.
    pub length: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub form: Option<OutputForm>,
}

impl Signature {
    /// Puts named inputs into the signature's order. `absent` stands for an optional one left out.
    pub fn arrange<T>(
        &self,
        named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
        absent: fn() -> T,
    ) -> Result<Vec<T>, InputError> {
        let inputs = self.given_inputs();
        let mut slots: Vec<Option<T>> = inputs.iter().map(|_| None).collect();
        for (name, value) in named {
            let name = name.as_ref().to_owned();
            let Some(position) = inputs.iter().position(|port| port.name == name) else {
                return Err(InputError::Unknown { name, expected: inputs.to_vec() });
            };
            if slots[position].replace(value).is_some() {
                return Err(InputError::Repeated { name });
            }
        }
        let missing = |port: &Port| InputError::Missing {
            name: port.name.clone(),
            expected: port.ty.clone(),
        };
        slots
            .into_iter()
            .zip(inputs)
            .map(|(slot, port)| {
                slot.or_else(|| port.is_optional().then(absent)).ok_or_else(|| missing(port))
            })
            .collect()
    }

    pub fn check_count(&self, found: usize) -> Result<(), InputError> {
        Port::check_count(&self.inputs, found)
    }

    /// Checks the static types of a call's inputs, and returns the size of each symbol.
    pub fn bind(&self, given: &[TensorType]) -> Result<Bindings, InputError> {
        self.check_count(given.len())?;
        let mismatch = |port: &Port, found: &TensorType, reason: String| InputError::Type {
            name: port.name.clone(),
            expected: port.ty.clone(),
            found: found.clone(),
            reason,
        };
        let mut bindings = Bindings::new();
        let mut bound_by = BTreeMap::new();
        for (port, found) in self.inputs.iter().zip(given) {
            if port.ty.element != found.element {
                return Err(mismatch(port, found, "the element type differs".to_owned()));
            }
            if port.ty.rank() != found.rank() {
                return Err(mismatch(port, found, "the rank differs".to_owned()));
            }
            for (expected, size) in port.ty.shape.iter().zip(&found.shape) {
                if let (Some(symbol), Some(size)) = (expected.as_symbol(), size.as_constant()) {
                    bindings.entry(symbol.to_owned()).or_insert(size);
                    bound_by.entry(symbol).or_insert(&port.name);
                }
            }
        }
        for (port, found) in self.inputs.iter().zip(given) {
            for (axis, (expected, size)) in port.ty.shape.iter().zip(&found.shape).enumerate() {
                let wanted = expected.substitute(&bindings);
                if wanted != *size {
                    let reason = match expected.as_symbol().and_then(|name| bound_by.get(name)) {
                        Some(first) => format!("{expected} is {wanted} in input {first:?}"),
                        None => format!("axis {axis} must have size {wanted}"),
                    };
                    return Err(mismatch(port, found, reason));
                }
            }
        }
        for condition in self.conditions.iter().filter(|condition| !condition.holds(&bindings)) {
            condition.substitute(&bindings)?;
        }
        Ok(bindings)
    }

    /// The symbols that the conditions allow only one size. That is never zero, which would make an input empty.
    pub fn settled_sizes(&self) -> Bindings {
        let solution = |condition: &Condition| {
            let Condition { left, right, equal: true, .. } = condition else { return None };
            let (symbol, size) =
                if left.as_symbol().is_some() { (left, right) } else { (right, left) };
            Some((symbol.as_symbol()?.to_owned(), size.as_constant().filter(|&size| size > 0)?))
        };
        self.conditions.iter().filter_map(solution).collect()
    }

    /// The symbols that the inputs bind, in the order of their first use.
    pub fn symbols(&self) -> Vec<&str> {
        Port::symbols(&self.inputs)
    }
}
