//! One ONNX node, as an operator's function sees it.

use knok_run_ir::{Dim, GraphBuilder, GraphError, Source, Tensor, TensorType, ValueId};

use super::known::Fact;
use super::translate::Translation;
use super::{Result, proto, table};
use crate::ImportError;

/// The node's outputs, in order.
pub(super) type Outputs = Result<Vec<ValueId>>;

pub(super) struct Node<'a, 'm> {
    pub b: &'a mut GraphBuilder,
    pub translation: &'a mut Translation<'m>,
    pub proto: &'m proto::Node,
    pub opset: i64,
    pub source: Source,
    pub attributes_read: Vec<bool>,
    inputs: Vec<Option<ValueId>>,
    inputs_read: Vec<bool>,
}

/// The node's name, or that of its first output.
pub(super) fn label(node: &proto::Node) -> &str {
    std::iter::once(&node.name).chain(&node.output).find(|name| !name.is_empty()).map_or("", |n| n)
}

pub(super) fn translate<'m>(
    translation: &mut Translation<'m>,
    b: &mut GraphBuilder,
    proto: &'m proto::Node,
) -> Outputs {
    let domain = table::domain(&proto.domain);
    let opset = translation.model.opsets.get(domain).copied().unwrap_or_default();
    let source = Source::new(label(proto), Some(&format!("{}, opset {opset}", proto.op_type)));
    b.set_source(source.clone());
    let operator = table::find(domain, &proto.op_type, opset);
    let operator = operator.ok_or_else(|| b.error("the operator is not supported"))?;
    let resolve = |name: &String| match translation.lookup(name) {
        _ if name.is_empty() => Ok(None),
        None => Err(b.error(format!("nothing defines its input {name:?}"))),
        value => Ok(value),
    };
    let inputs = proto.input.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
    let mut node = Node {
        b,
        translation,
        proto,
        opset,
        source,
        attributes_read: vec![false; proto.attribute.len()],
        inputs_read: vec![false; inputs.len()],
        inputs,
    };
    let outputs = operator(&mut node).map_err(|error| node.with_inputs(error))?;
    node.check_complete(outputs.len())?;
    Ok(outputs.into_iter().map(|value| node.simplest(value)).collect())
}

impl Node<'_, '_> {
    pub fn error(&self, message: impl Into<String>) -> ImportError {
        GraphError::new(&self.source, message).into()
    }

    pub fn optional_input(&mut self, position: usize) -> Option<ValueId> {
        *self.inputs_read.get_mut(position)? = true;
        self.inputs[position]
    }

    pub fn input(&mut self, position: usize) -> Result<ValueId> {
        self.optional_input(position)
            .ok_or_else(|| self.error(format!("input {position} is missing")))
    }

    /// All inputs of an operator that takes one or more.
    pub fn inputs(&mut self) -> Result<Vec<ValueId>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position)).collect()
    }

    pub fn wants_output(&self, position: usize) -> bool {
        self.proto.output.get(position).is_some_and(|name| !name.is_empty())
    }

    pub fn ty(&self, value: ValueId) -> TensorType {
        self.b.graph().ty(value).clone()
    }

    pub fn shape(&self, value: ValueId) -> Vec<Dim> {
        self.ty(value).shape
    }

    /// `value` in the type that sums are formed in.
    pub fn widened(&mut self, value: ValueId) -> Result<ValueId> {
        Ok(self.b.convert(value, self.ty(value).element.accumulator())?)
    }

    pub fn fact(&mut self, value: ValueId) -> Option<Fact> {
        self.translation.known.fact(self.b, value).cloned()
    }

    /// The error for something that must be known at import, and is not.
    pub fn unknown(&self, what: &str, fact: Option<Fact>) -> ImportError {
        let (reason, inputs) = match fact {
            Some(Fact::Awaits(inputs)) if !inputs.is_empty() => {
                let name = |&position: &usize| &self.translation.model.inputs[position].name;
                let names: Vec<_> = inputs.iter().map(name).collect();
                (format!("the values of the inputs {names:?}"), inputs.into_iter().collect())
            }
            Some(Fact::Awaits(_) | Fact::Sizes(_)) if self.has_symbols() => {
                ("input sizes that are not pinned".to_owned(), Vec::new())
            }
            _ => {
                return self.error(format!(
                    "{what} must be integers or scalars that data does not decide"
                ));
            }
        };
        let cause = GraphError::new(&self.source, format!("{reason} decide {what}"));
        ImportError::Undecided { cause, inputs }
    }

    /// The value of an input that decides a shape or a mode.
    pub fn exact(&mut self, what: &str, value: ValueId) -> Result<Tensor> {
        match self.fact(value) {
            Some(Fact::Exact(tensor)) => Ok(tensor),
            fact => Err(self.unknown(what, fact)),
        }
    }

    /// The elements of an integer input that decides a shape. They may be symbolic.
    pub fn sizes(&mut self, what: &str, value: ValueId) -> Result<Vec<Dim>> {
        let fact = self.fact(value);
        fact.as_ref().and_then(Fact::sizes).ok_or_else(|| self.unknown(what, fact))
    }

    /// A list that is the attribute `name` before opset `since`, and an input from then on.
    pub fn moved_sizes(
        &mut self,
        name: &str,
        since: i64,
        position: usize,
    ) -> Result<Option<Vec<Dim>>> {
        if self.opset < since {
            return Ok(self.ints(name)?.map(|values| values.into_iter().map(Dim::from).collect()));
        }
        self.optional_input(position)
            .map(|value| self.sizes(&format!("its {name}"), value))
            .transpose()
    }

    /// [`Self::moved_sizes`] for axes and steps, which cannot be symbolic.
    pub fn moved_ints(
        &mut self,
        name: &str,
        since: i64,
        position: usize,
    ) -> Result<Option<Vec<isize>>> {
        let Some(sizes) = self.moved_sizes(name, since, position)? else { return Ok(None) };
        let values =
            sizes.iter().map(|size| Some(size.as_constant()? as isize)).collect::<Option<_>>();
        values
            .map(Some)
            .ok_or_else(|| self.unknown(&format!("its {name}"), Some(Fact::Sizes(sizes))))
    }

    /// A constant in place of a small computation on constants, so that patterns see through it.
    fn simplest(&mut self, value: ValueId) -> ValueId {
        match self.translation.known.constant(self.b, value) {
            Some(tensor) if self.b.graph().constant(value).is_none() => self.b.constant(tensor),
            _ => value,
        }
    }

    fn has_symbols(&self) -> bool {
        !self.b.graph().signature().symbols().is_empty()
    }

    fn check_complete(&self, outputs: usize) -> Result<()> {
        if let Some(position) = self.attributes_read.iter().position(|read| !read) {
            let name = &self.proto.attribute[position].name;
            return Err(self.error(format!("the attribute {name:?} is not supported")));
        }
        let unread =
            |&position: &usize| self.inputs[position].is_some() && !self.inputs_read[position];
        if let Some(position) = (0..self.inputs.len()).find(unread) {
            let name = &self.proto.input[position];
            return Err(self.error(format!("input {position} ({name:?}) is not supported")));
        }
        match (outputs..self.proto.output.len()).find(|&position| self.wants_output(position)) {
            Some(position) => {
                let name = &self.proto.output[position];
                Err(self.error(format!("output {position} ({name:?}) is not supported")))
            }
            None => Ok(()),
        }
    }

    /// Adds the names and types of the inputs to an error about this node.
    fn with_inputs(&self, error: ImportError) -> ImportError {
        let ImportError::Node(cause) = &error else { return error };
        if cause.node().is_some_and(|name| Some(name) != self.source.name()) {
            return error;
        }
        if cause.size_overflowed() && self.has_symbols() {
            return self
                .unknown("its shape, by too complex a formula", Some(Fact::Sizes(Vec::new())));
        }
        let named = self.proto.input.iter().zip(&self.inputs);
        let inputs =
            named.filter_map(|(name, value)| Some(format!("{name:?} is {}", self.ty((*value)?))));
        let parts: Vec<String> =
            std::iter::once(cause.message().to_owned()).chain(inputs).collect();
        self.error(parts.join("; "))
    }
}
