//! Finds and adds operations in a module that was parsed.

use std::collections::HashMap;
use std::iter::successors;

use melior::Context;
use melior::ir::attribute::{ArrayAttribute, StringAttribute};
use melior::ir::operation::{OperationBuilder, OperationLike, OperationMutLike, OperationRefMut};
use melior::ir::{
    Attribute, BlockLike, BlockRef, Identifier, Location, Operation, OperationRef, RegionLike,
    Type, Value, ValueLike,
};

/// An operation in its block. melior has one handle for reading it, and another for changing it.
#[derive(Clone, Copy)]
pub struct Found<'c, 'a> {
    pub op: OperationRef<'c, 'a>,
    pub changeable: OperationRefMut<'c, 'a>,
    block: BlockRef<'c, 'a>,
}

pub fn in_block<'c: 'a, 'a>(block: BlockRef<'c, 'a>) -> Vec<Found<'c, 'a>> {
    let changeable = successors(block.first_operation_mut(), |op| op.next_in_block_mut());
    let both = successors(block.first_operation(), |op| op.next_in_block()).zip(changeable);
    both.map(|(op, changeable)| Found { op, changeable, block }).collect()
}

/// Those of `block`, at any depth.
pub fn everywhere<'c: 'a, 'a>(block: BlockRef<'c, 'a>) -> Vec<Found<'c, 'a>> {
    in_block(block).into_iter().flat_map(|found| [vec![found], found.inside()].concat()).collect()
}

/// Makes all that follows an operation read what `new` gives in place of its results.
pub fn replace_results<'c: 'a, 'a>(
    block: BlockRef<'c, 'a>,
    new: impl Fn(Found<'c, 'a>) -> Vec<Value<'c, 'a>>,
) {
    let mut replaced = HashMap::new();
    for mut found in everywhere(block) {
        for (place, operand) in Vec::from_iter(found.op.operands()).into_iter().enumerate() {
            if let Some(&new) = replaced.get(&operand.to_raw().ptr) {
                found.changeable.set_operand(place, new);
            }
        }
        replaced.extend(found.op.results().map(|old| old.to_raw().ptr).zip(new(found)));
    }
}

impl<'c: 'a, 'a> Found<'c, 'a> {
    pub fn is(self, name: &str) -> bool {
        self.op.name().as_string_ref().as_str() == Ok(name)
    }

    /// Those in its regions, at any depth.
    pub fn inside(self) -> Vec<Self> {
        let regions = Vec::from_iter(self.op.regions());
        let blocks = regions
            .into_iter()
            .flat_map(|region| successors(region.first_block(), |block| block.next_in_region()));
        blocks.flat_map(everywhere).collect()
    }

    /// A string attribute as MLIR prints it, with its escapes and without its quotes.
    pub fn text(self, name: &str) -> Option<String> {
        let printed = self.op.attribute(name).ok()?.to_string();
        Some(printed.strip_prefix('"')?.strip_suffix('"')?.to_owned())
    }

    pub fn set_text(mut self, context: &'c Context, name: &str, text: &str) {
        self.changeable.set_attribute(name, StringAttribute::new(context, text).into());
    }

    /// The text of each element of an array attribute.
    pub fn items(self, name: &str) -> Vec<String> {
        let array = self.op.attribute(name).and_then(ArrayAttribute::try_from);
        let elements = array
            .into_iter()
            .flat_map(|array| (0..array.len()).flat_map(move |i| array.element(i)));
        elements.map(|element| element.to_string()).collect()
    }

    pub fn after(self, context: &'c Context) -> Writer<'c, 'a> {
        Writer { anchor: self.op.next_in_block(), ..self.before(context) }
    }

    pub fn before(self, context: &'c Context) -> Writer<'c, 'a> {
        Writer { context, location: self.op.location(), block: self.block, anchor: Some(self.op) }
    }
}

/// Adds operations in front of `anchor`, or at the end of `block`.
#[derive(Clone, Copy)]
pub struct Writer<'c, 'a> {
    pub context: &'c Context,
    pub location: Location<'c>,
    pub block: BlockRef<'c, 'a>,
    pub anchor: Option<OperationRef<'c, 'a>>,
}

impl<'c: 'a, 'a> Writer<'c, 'a> {
    pub fn describe(
        self,
        name: &'static str,
        attributes: &[(&str, Attribute<'c>)],
    ) -> OperationBuilder<'c> {
        let named =
            attributes.iter().map(|&(name, value)| (Identifier::new(self.context, name), value));
        OperationBuilder::new(name, self.location).add_attributes(&Vec::from_iter(named))
    }

    pub fn insert(self, described: OperationBuilder<'c>) -> Vec<Value<'c, 'a>> {
        let op: Operation = described.build().expect("only type inference can fail");
        let added = match self.anchor {
            Some(anchor) => self.block.insert_operation_before(anchor, op),
            None => self.block.append_operation(op),
        };
        (0..added.result_count())
            .filter_map(|place| added.result(place).ok())
            .map(Into::into)
            .collect()
    }

    /// An operation with one result, whose attributes and type are constants in MLIR's syntax.
    pub fn value(
        self,
        name: &'static str,
        operands: &[Value<'c, 'a>],
        attributes: &[(&str, &str)],
        ty: &str,
    ) -> Value<'c, 'a> {
        let parse =
            |text| Attribute::parse(self.context, text).expect("the attributes are our own");
        let attributes = Vec::from_iter(attributes.iter().map(|&(name, text)| (name, parse(text))));
        self.insert(
            self.describe(name, &attributes).add_operands(operands).add_results(&[self.ty(ty)]),
        )[0]
    }

    pub fn ty(self, text: &str) -> Type<'c> {
        Type::parse(self.context, text).expect("the types are our own")
    }
}
