//! MLIR's text: modules, functions, regions, and operations in the generic form.

mod attributes;
mod cursor;
mod short;
mod types;

use std::collections::HashMap;

use bytes::Bytes;
use knok_run_ir::Limit;
use knok_run_ir::archive::Blob;

use super::Result;
use super::syntax::{Attribute, Block, Id, Module, Operation, Type};
use cursor::Cursor;

/// A resource starts with the alignment that it asks for.
const RESOURCE_HEADER: usize = 4;

struct Parser<'t> {
    text: Cursor<'t>,
    module: Module,
    /// The names of values in each open region, outermost first.
    scopes: Vec<HashMap<&'t str, Vec<Id>>>,
    attribute_aliases: HashMap<&'t str, Attribute>,
    type_aliases: HashMap<&'t str, Type>,
    aliases_used: usize,
    depth: usize,
}

/// The arguments of a block that is still to be read, and the name of each in the text.
#[derive(Default)]
struct Header<'t> {
    block: Block,
    names: Vec<&'t str>,
}

pub(super) fn parse(file: &str, text: &str) -> Result<Module> {
    let (module, attribute_aliases, type_aliases, aliases_used, depth) = Default::default();
    let (text, scopes) = (Cursor::new(file, text), vec![HashMap::new()]);
    let mut parser =
        Parser { text, module, scopes, attribute_aliases, type_aliases, aliases_used, depth };
    let mut operations = Vec::new();
    while let Some(next) = parser.text.peek() {
        match next {
            '#' | '!' => parser.alias(next)?,
            '{' => parser.resources()?,
            _ => operations.push(parser.operation()?),
        }
    }
    parser.module.collect(operations);
    Ok(parser.module)
}

impl<'t> Parser<'t> {
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= Limit::Nesting.get() {
            return Err(self.text.error(format!("it nests past {}", Limit::Nesting)));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.text.expect(open)?;
        let mut items = Vec::new();
        while !self.text.eat(close) {
            if !items.is_empty() && !self.text.eat(",") {
                return Err(self.text.expected(&format!("`,` or `{close}`")));
            }
            items.push(self.nested(&mut item)?);
        }
        Ok(items)
    }

    fn alias(&mut self, sigil: char) -> Result<()> {
        let name = self.text.name_after(if sigil == '#' { "#" } else { "!" })?;
        self.text.expect("=")?;
        if sigil == '!' {
            let ty = self.ty()?;
            self.type_aliases.insert(name, ty);
            return Ok(());
        }
        // Aliases of aliases would nest without a limit.
        let (used_before, attribute) = (self.aliases_used, self.attribute(true)?);
        let is_flat = !matches!(attribute, Attribute::List(_) | Attribute::Dictionary(_));
        let is_kept = is_flat || self.aliases_used == used_before;
        self.attribute_aliases.insert(name, if is_kept { attribute } else { Attribute::Opaque });
        Ok(())
    }

    fn resources(&mut self) -> Result<()> {
        let keyed = |parser: &mut Self| {
            parser.text.key().and_then(|key| parser.text.expect(":").map(|()| key))
        };
        self.list(["{-#", "#-}"], |parser| {
            if keyed(parser)? != "dialect_resources" {
                return parser.text.skip_brackets();
            }
            let resource = |parser: &mut Self| {
                let name = keyed(parser)?;
                let data = const_hex::decode(parser.text.raw_string()?).map(Bytes::from);
                let data = data.ok().filter(|data| data.len() >= RESOURCE_HEADER);
                let data = data.ok_or_else(|| {
                    parser.text.error(format!("the resource {name:?} is damaged"))
                })?;
                parser.module.resources.insert(name, Blob::new(data.slice(RESOURCE_HEADER..)));
                Ok(())
            };
            let dialect =
                |parser: &mut Self| keyed(parser).and_then(|_| parser.list(["{", "}"], resource));
            parser.list(["{", "}"], dialect).map(drop)
        })
        .map(drop)
    }

    fn operation(&mut self) -> Result<Operation> {
        let mut op = Operation { place: format!(":{}", self.text.line), ..Operation::default() };
        let (start, mut groups) = (self.text.clone(), Vec::new());
        while self.text.at("%") {
            let name = self.text.name_after("%")?;
            groups.push((
                name,
                if self.text.eat(":") { self.text.parsed::<u16>()?.into() } else { 1 },
            ));
            if !self.text.eat(",") {
                self.text.expect("=")?;
                break;
            }
        }
        let count: usize = groups.iter().map(|(_, count)| count).sum();
        let name = self.text.clone().raw_string().unwrap_or(self.text.peek_word());
        let outer = std::mem::replace(&mut self.text.operation, name);
        let types = if self.text.at("\"") {
            self.generic_form(&mut op)?
        } else {
            self.short_form(&mut op, count)?
        };
        self.location()?;
        self.text.operation = outer;
        if count != types.len() && !groups.is_empty() {
            let (name, found) = (op.name.escape_debug(), types.len());
            return Err(start.error(format!("{name} has {count} results, but {found} types")));
        }
        op.results = types.into_iter().map(|ty| self.module.define(ty)).collect();
        let mut results = op.results.iter().copied();
        for (name, count) in groups {
            self.bind(name, results.by_ref().take(count).collect());
        }
        let spread = |(name, value): (String, Attribute)| match value {
            Attribute::Dictionary(numbers) if name.ends_with("dimension_numbers") => {
                numbers.to_vec()
            }
            value => vec![(name, value)],
        };
        op.attributes = op.attributes.into_iter().flat_map(spread).collect();
        op.annotations = op.annotations.into_iter().flat_map(spread).collect();
        Ok(op)
    }

    /// Returns the types of the results.
    fn generic_form(&mut self, op: &mut Operation) -> Result<Vec<Type>> {
        op.name = self.text.string()?;
        op.operands = self.list(["(", ")"], Self::operand)?;
        if self.text.eat("<") {
            op.attributes.extend(self.dictionary()?);
            self.text.expect(">")?;
        }
        if self.text.at("(") {
            op.regions = self.list(["(", ")"], |parser| parser.region(Header::default()))?;
        }
        if self.text.at("{") {
            op.annotations.extend(self.dictionary()?);
        }
        self.text.expect(":")?;
        self.list(["(", ")"], Self::ty)?;
        self.text.expect("->")?;
        self.result_types()
    }

    fn bind(&mut self, name: &'t str, values: Vec<Id>) {
        self.scopes.last_mut().map(|scope| scope.insert(name, values));
    }

    fn operand(&mut self) -> Result<Id> {
        let start = self.text.clone();
        let name = self.text.name_after("%")?;
        let place: usize = if self.text.eat("#") { self.text.parsed()? } else { 0 };
        let values = self.scopes.iter().rev().find_map(|scope| scope.get(name));
        let value = values.and_then(|values| values.get(place).copied());
        value.ok_or_else(|| start.error(format!("%{name} is used before it has a value")))
    }

    /// Adds `%name: type` to `header`, and returns its attributes.
    fn argument(&mut self, header: &mut Header<'t>) -> Result<Attribute> {
        // A function that is only declared names no arguments.
        let name = if self.text.at("%") {
            self.text.name_after("%").and_then(|name| self.text.expect(":").map(|()| name))?
        } else {
            ""
        };
        let (ty, attributes) = self.type_with_attributes()?;
        let exported = self.location()?.text().map(Into::into);
        header.add(name, self.module.define(ty), exported);
        Ok(attributes)
    }

    fn type_with_attributes(&mut self) -> Result<(Type, Attribute)> {
        let ty = self.ty()?;
        Ok((ty, if self.text.at("{") { self.attribute(true)? } else { Attribute::Opaque }))
    }

    fn region(&mut self, mut header: Header<'t>) -> Result<Block> {
        self.text.expect("{")?;
        if self.text.at("^") {
            self.text.name_after("^")?;
            if self.text.at("(") {
                self.list(["(", ")"], |parser| parser.argument(&mut header))?;
            }
            self.text.expect(":")?;
        }
        let Header { mut block, names } = header;
        self.scopes
            .push(names.into_iter().zip(block.arguments.iter().map(|&id| vec![id])).collect());
        while !self.text.eat("}") {
            if self.text.at("^") {
                return Err(self.text.error("a region with several blocks is not StableHLO"));
            }
            block.operations.push(self.nested(Self::operation)?);
        }
        self.scopes.pop();
        Ok(block)
    }
}

impl<'t> Header<'t> {
    fn add(&mut self, name: &'t str, value: Id, exported: Option<std::sync::Arc<str>>) {
        self.names.push(name);
        self.block.arguments.push(value);
        self.block.argument_names.push(exported);
    }
}
