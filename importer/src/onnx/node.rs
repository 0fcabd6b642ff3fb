//! One ONNX node, as an operator's function sees it.

use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{Dim, ElementType, Fault, GraphBuilder, GraphError, Source, TensorType, ValueId};

use super::attributes::Attributes;
use super::item::Item;
use super::sink::Fork;
use super::table::Operator;
use super::translate::Translation;
use super::{Result, function, proto, strings, table};
use crate::ImportError;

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
    let mut inputs = proto.input.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
    for (name, item) in proto.input.iter().zip(&inputs).filter(|_| proto.op_type != "Identity") {
        if let Item::AnyRank(parts, ranks) = item {
            translation.fork = Some(Fork::HasRank(name, *parts, ranks.clone()));
            return Err(b.error(format!("data decides the rank of {name:?}")).into());
        }
    }
    let attributes = Attributes::of(proto, &frame.attributes, &source)?;
    let called = translation.model.functions.called_by(proto);
    let moves_strings = called.is_none() && strings::as_moved(&proto.op_type, &mut inputs);
    let inputs_read = vec![false; inputs.len()];
    let mut node = Node { b, translation, proto, opset, source, attributes, inputs, inputs_read };
    let outputs = match (called, table::find(domain, &proto.op_type, opset)) {
        (Some(called), _) => function::call(&mut node, called),
        (None, Some(Operator::OnItems(operator))) => operator(&mut node),
        (None, Some(Operator::OnTensors(operator))) => {
            let item = if moves_strings { Item::Strings } else { Item::Tensor };
            operator(&mut node).map(|values| values.into_iter().map(item).collect())
        }
        (None, None) => Err(node.error("the operator is not supported").unsupported()),
    };
    let outputs = outputs.map_err(|error| node.with_inputs(error))?;
    node.check_complete(outputs.len())?;
    outputs
        .into_iter()
        .map(|item| node.with_simple_sizes(item).map(|item| node.simplest(item)))
        .collect()
}

impl Node<'_, '_> {
    pub fn error(&self, message: impl Into<String>) -> ImportError {
        GraphError::new(&self.source, message).into()
    }

    pub fn ensure(&self, holds: bool, rule: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(rule)) }
    }

    /// Fails for something that is not supported, unless a survey only notes it.
    pub fn refuse(&mut self, message: impl Into<String>) -> Result<()> {
        let error = self.error(message).unsupported();
        let Some(survey) = &mut self.translation.survey else { return Err(error) };
        survey.refuse(error.to_string());
        Ok(())
    }

    /// Runs another operator's function on `inputs`, with this node's attributes.
    pub fn as_if<T>(
        &mut self,
        inputs: &[Option<ValueId>],
        operator: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let items = inputs.iter().map(|input| input.map_or(Item::Absent, Item::Tensor)).collect();
        let own = std::mem::replace(&mut self.inputs, items);
        let read = std::mem::replace(&mut self.inputs_read, vec![false; inputs.len()]);
        let result = operator(self);
        (self.inputs, self.inputs_read) = (own, read);
        result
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
            Item::Strings(_) | Item::Joined(_) => Err(self
                .error(format!("strings are not supported as input {position}"))
                .unsupported()),
            Item::Absent => Err(self.error(format!("input {position} is missing"))),
            _ => Err(self.error(format!("input {position} must be a tensor"))),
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

    fn check_complete(&mut self, outputs: usize) -> Result<()> {
        let attributes = self.attributes.unread().map(|name| format!("the attribute {name:?}"));
        let inputs = (0..self.inputs.len())
            .filter(|&at| self.inputs[at] != Item::Absent && !self.inputs_read[at]);
        let inputs = inputs.map(|at| format!("input {at} ({:?})", self.proto.input[at]));
        let outputs = (outputs..self.proto.output.len()).filter(|&at| self.wants_output(at));
        let outputs = outputs.map(|at| format!("output {at} ({:?})", self.proto.output[at]));
        let all = Vec::from_iter(attributes.chain(inputs).chain(outputs));
        all.iter().try_for_each(|part| self.refuse(format!("{part} is not supported")))
    }

    /// Adds the names and types of the inputs to an error about this node.
    fn with_inputs(&self, error: ImportError) -> ImportError {
        let ImportError::Node(cause) = &error else { return error };
        if cause.node().is_some_and(|name| Some(name) != self.source.name()) {
            return error;
        }
        if *cause.fault() == Fault::SizeOverflow && self.has_symbols() {
            let reason =
                "input sizes that are not pinned decide its shape, by too complex a formula";
            let cause = GraphError::new(&self.source, reason).with_fault(Fault::SizeOverflow);
            return ImportError::Undecided { cause, inputs: Vec::new() };
        }
        let named = self.proto.input.iter().zip(&self.inputs);
        let inputs = named
            .filter_map(|(name, item)| Some(format!("{name:?} is {}", self.ty(item.as_tensor()?))));
        let parts: Vec<String> =
            std::iter::once(cause.message().to_owned()).chain(inputs).collect();
        GraphError::new(&self.source, parts.join("; ")).with_fault(cause.fault().clone()).into()
    }
}
