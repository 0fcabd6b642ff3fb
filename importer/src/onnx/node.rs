//! One ONNX node, as an operator's function sees it.

use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{Dim, ElementType, Fault, GraphBuilder, GraphError, Source, TensorType, ValueId};

use super::attributes::Attributes;
use super::table::Operator;
use super::translate::{Item, Translation};
use super::{Result, function, proto, table};
use crate::ImportError;
use crate::known::Fact;

/// The node's outputs, in order.
pub(super) type Outputs = Result<Vec<ValueId>>;

/// The outputs of a node that may give sequences or optionals.
pub(super) type Items = Result<Vec<Item>>;

pub(super) struct Node<'a, 'm> {
    pub b: &'a mut GraphBuilder,
    pub translation: &'a mut Translation<'m>,
    pub proto: &'m proto::Node,
    pub opset: i64,
    pub source: Source,
    pub attributes: Attributes<'m>,
    inputs: Vec<Item>,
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
) -> Items {
    let (domain, frame) = (table::domain(&proto.domain), &translation.frame);
    let opset = frame.opsets.get(domain).copied().unwrap_or_default();
    let name = format!("{}{}", frame.path, label(proto));
    let source = Source::new(&name, Some(&format!("{}, opset {opset}", proto.op_type)));
    b.set_source(source.clone());
    let resolve = |name: &String| match translation.lookup(name) {
        _ if name.is_empty() => Ok(Item::Absent),
        item => item.ok_or_else(|| b.error(format!("nothing defines its input {name:?}"))),
    };
    let inputs = proto.input.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
    let attributes = Attributes::of(proto, &frame.attributes, &source)?;
    let called = translation.model.functions.called_by(proto);
    let inputs_read = vec![false; inputs.len()];
    let mut node = Node { b, translation, proto, opset, source, attributes, inputs, inputs_read };
    let outputs = match (called, table::find(domain, &proto.op_type, opset)) {
        (Some(called), _) => function::call(&mut node, called),
        (None, Some(Operator::OnItems(operator))) => operator(&mut node),
        (None, Some(Operator::OnTensors(operator))) => {
            operator(&mut node).map(|values| values.into_iter().map(Item::Tensor).collect())
        }
        (None, None) => Err(node.error("the operator is not supported").unsupported()),
    };
    let outputs = outputs.map_err(|error| node.with_inputs(error))?;
    node.check_complete(outputs.len())?;
    Ok(outputs.into_iter().map(|item| node.simplest(item)).collect())
}

impl Node<'_, '_> {
    pub fn error(&self, message: impl Into<String>) -> ImportError {
        GraphError::new(&self.source, message).into()
    }

    pub fn ensure(&self, holds: bool, rule: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(rule)) }
    }

    pub fn item(&mut self, position: usize) -> Item {
        self.inputs_read.get_mut(position).into_iter().for_each(|read| *read = true);
        self.inputs.get(position).cloned().unwrap_or(Item::Absent)
    }

    pub fn items_from(&mut self, first: usize) -> Vec<Item> {
        (first..self.inputs.len()).map(|position| self.item(position)).collect()
    }

    pub fn optional_input(&mut self, position: usize) -> Option<ValueId> {
        // A sequence stays unread, and so is refused.
        let value = self.inputs.get(position)?.as_tensor()?;
        self.inputs_read[position] = true;
        Some(value)
    }

    /// An optional input that exporters also leave out by giving it no elements.
    pub fn filled_input(&mut self, position: usize) -> Option<ValueId> {
        self.optional_input(position).filter(|&value| !self.ty(value).is_empty())
    }

    pub fn input(&mut self, position: usize) -> Result<ValueId> {
        match self.item(position) {
            Item::Tensor(value) => Ok(value),
            Item::Sequence(_) => Err(self.error(format!("input {position} must be a tensor"))),
            Item::Absent => Err(self.error(format!("input {position} is missing"))),
        }
    }

    /// An input in its accumulator type.
    pub fn wide_input(&mut self, position: usize) -> Result<ValueId> {
        self.input(position).and_then(|value| self.widened(value))
    }

    pub fn optional_wide_input(&mut self, position: usize) -> Result<Option<ValueId>> {
        self.optional_input(position).map(|value| self.widened(value)).transpose()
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

    pub fn element(&self, value: ValueId) -> ElementType {
        self.b.graph().ty(value).element
    }

    pub fn shape(&self, value: ValueId) -> Vec<Dim> {
        self.ty(value).shape
    }

    /// The shape of a value that must have `N` axes.
    pub fn dims<const N: usize>(&self, value: ValueId) -> Result<[Dim; N]> {
        let wrong = |_| self.error(format!("expected {N} axes, but got {}", self.ty(value)));
        self.shape(value).try_into().map_err(wrong)
    }

    /// The batch, channels and spatial sizes of an image of any rank.
    pub fn image(&self, value: ValueId) -> Result<(Dim, Dim, Vec<Dim>)> {
        match &self.shape(value)[..] {
            [batch, channels, spatial @ ..] => {
                Ok((batch.clone(), channels.clone(), spatial.to_vec()))
            }
            _ => Err(self.error(format!("{} has no batch and channels", self.ty(value)))),
        }
    }

    /// `value` in its accumulator type.
    pub fn widened(&mut self, value: ValueId) -> Result<ValueId> {
        Ok(self.b.convert(value, self.element(value).accumulator())?)
    }

    pub fn make(&mut self, expr: impl Into<Expr>) -> Result<ValueId> {
        Ok(v(expr).build(self.b)?)
    }

    /// `expr` as the only output.
    pub fn give(&mut self, expr: impl Into<Expr>) -> Outputs {
        Ok(vec![self.make(expr)?])
    }

    /// The outputs, in the element type of the first input.
    pub fn give_like_input(&mut self, exprs: impl IntoIterator<Item = impl Into<Expr>>) -> Outputs {
        let element = self.input(0).map(|x| self.element(x))?;
        exprs.into_iter().map(|expr| self.make(v(expr).convert(element))).collect()
    }

    /// A constant in place of a small computation on constants, so that patterns see through it.
    fn simplest(&mut self, item: Item) -> Item {
        let computed = item.as_tensor().filter(|&value| self.b.graph().constant(value).is_none());
        let constant = computed.and_then(|value| self.translation.known.constant(self.b, value));
        constant.map_or(item, |tensor| Item::Tensor(self.b.constant(tensor)))
    }

    fn check_complete(&self, outputs: usize) -> Result<()> {
        if let Some(name) = self.attributes.first_unread() {
            return Err(self
                .error(format!("the attribute {name:?} is not supported"))
                .unsupported());
        }
        let unread = |&position: &usize| {
            self.inputs[position] != Item::Absent && !self.inputs_read[position]
        };
        if let Some(position) = (0..self.inputs.len()).find(unread) {
            let name = &self.proto.input[position];
            return Err(self
                .error(format!("input {position} ({name:?}) is not supported"))
                .unsupported());
        }
        match (outputs..self.proto.output.len()).find(|&position| self.wants_output(position)) {
            Some(position) => {
                let name = &self.proto.output[position];
                Err(self
                    .error(format!("output {position} ({name:?}) is not supported"))
                    .unsupported())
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
        if *cause.fault() == Fault::SizeOverflow && self.has_symbols() {
            return self
                .unknown("its shape, by too complex a formula", Some(Fact::Sizes(Vec::new())));
        }
        let named = self.proto.input.iter().zip(&self.inputs);
        let inputs = named
            .filter_map(|(name, item)| Some(format!("{name:?} is {}", self.ty(item.as_tensor()?))));
        let parts: Vec<String> =
            std::iter::once(cause.message().to_owned()).chain(inputs).collect();
        GraphError::new(&self.source, parts.join("; ")).with_fault(cause.fault().clone()).into()
    }
}
