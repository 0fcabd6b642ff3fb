//! StableHLO's portable bytecode: MLIR's container, with operations of the `vhlo` dialect.
//!
//! Both are stable formats. Constants stay where they are in the file.

mod reader;
mod tables;
mod versions;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use knok_run_ir::Limit;
use knok_run_ir::mapped::Mapped;

use super::syntax::{Attribute, Block, Id, Module, Operation};
use reader::{Read, Reader, damaged, entry};
use tables::Tables;

pub(super) const MAGIC: &[u8] = b"ML\xefR";

/// The versions of the container from which each holds.
const VERSIONED_DIALECTS: u64 = 1;
const NESTED_SECTIONS: u64 = 2;
const USE_ORDERS: u64 = 3;
const OPTIONAL_LOCATIONS: u64 = 4;
const PROPERTIES: u64 = 5;
const NEWEST: u64 = 6;

mod section {
    pub const STRINGS: u8 = 0;
    pub const DIALECTS: u8 = 1;
    pub const ENTRIES: u8 = 2;
    pub const ENTRY_OFFSETS: u8 = 3;
    pub const OPERATIONS: u8 = 4;
    pub const PROPERTIES: u8 = 8;
}

/// The parts that an operation has.
mod has {
    pub const ATTRIBUTES: u8 = 0x01;
    pub const RESULTS: u8 = 0x02;
    pub const OPERANDS: u8 = 0x04;
    pub const SUCCESSORS: u8 = 0x08;
    pub const REGIONS: u8 = 0x10;
    pub const USE_ORDERS: u8 = 0x20;
    pub const PROPERTIES: u8 = 0x40;
}

struct Decoder<'f> {
    version: u64,
    tables: Tables<'f>,
    names: Vec<String>,
    properties: Vec<Reader>,
    module: Module,
    /// The values that operands can name, by their number in the file.
    values: HashMap<usize, Id>,
    /// The next number in the open region, and the first that no open region has reserved.
    numbers: (usize, usize),
    operations_read: usize,
    depth: usize,
}

/// Nothing if the file holds StableHLO's own operations, whose encoding changes between releases.
pub(super) fn parse(file: &Mapped, bytes: Bytes) -> Read<Option<Module>> {
    let mut reader = Reader::new(bytes);
    reader.part(MAGIC.len())?;
    let (version, _producer) = (reader.unsigned()?, reader.until_zero()?);
    if version > NEWEST {
        return Err(format!("it has version {version}, and this release reads up to {NEWEST}"));
    }
    let mut sections = HashMap::new();
    while !reader.rest().is_empty() {
        sections.extend([reader.section()?]);
    }
    let properties = sections.remove(&section::PROPERTIES).map(|mut all| all.list(Reader::sized));
    let mut take =
        |id: u8| sections.remove(&id).map_or_else(|| damaged("a section is missing"), Ok);
    let strings = tables::strings(take(section::STRINGS)?)?;
    let (dialects, names) = dialects(take(section::DIALECTS)?, &strings, version)?;
    if names.iter().any(|name| name == "func.func") {
        return Ok(None);
    }
    let entries = [take(section::ENTRIES)?, take(section::ENTRY_OFFSETS)?];
    let (module, values, numbers, operations_read, depth) = Default::default();
    let mut decoder = Decoder {
        version,
        tables: Tables::new(file, strings, &dialects, entries)?,
        names,
        properties: properties.transpose()?.unwrap_or_default(),
        module,
        values,
        numbers,
        operations_read,
        depth,
    };
    let top = decoder.block(&mut take(section::OPERATIONS)?)?;
    decoder.module.collect(top.operations);
    Ok(Some(decoder.module))
}

/// The names of the dialects, and of the operations.
fn dialects(
    mut section: Reader,
    strings: &[Arc<str>],
    version: u64,
) -> Read<(Vec<Arc<str>>, Vec<String>)> {
    let name = |section: &mut Reader, has_flag: bool| {
        let (index, flag) = if has_flag { section.flagged()? } else { (section.index()?, false) };
        Ok::<_, String>((entry(strings, index)?, flag))
    };
    let dialects = section.list(|section| {
        let (dialect, has_version) = name(section, version >= VERSIONED_DIALECTS)?;
        has_version.then(|| section.section()).transpose().map(|_| dialect)
    })?;
    if version >= OPTIONAL_LOCATIONS {
        section.index()?;
    }
    let mut names = Vec::new();
    while !section.rest().is_empty() {
        let dialect = entry(&dialects, section.index()?)?;
        let own = section.list(|section| name(section, version >= PROPERTIES))?;
        names.extend(own.into_iter().map(|(name, _)| format!("{dialect:.80}.{name:.80}")));
    }
    Ok((dialects, names))
}

impl Decoder<'_> {
    fn define(&mut self, ty: usize) -> Read<Id> {
        let value = self.module.define(self.tables.type_at(ty)?);
        self.values.insert(self.numbers.0, value);
        self.numbers.0 = self.numbers.0.saturating_add(1);
        Ok(value)
    }

    fn block(&mut self, data: &mut Reader) -> Read<Block> {
        let (mut block, (count, has_arguments)) = (Block::default(), data.flagged()?);
        if has_arguments {
            for _ in 0..data.index()? {
                let (ty, has_location) = match self.version >= OPTIONAL_LOCATIONS {
                    true => data.flagged()?,
                    false => (data.index()?, true),
                };
                let location = has_location.then(|| self.location(data)).transpose()?;
                block.argument_names.push(location.and_then(|name| name.text().map(Into::into)));
                block.arguments.push(self.define(ty)?);
            }
            if self.version >= USE_ORDERS && data.byte()? != 0 {
                skip_use_orders(data, block.arguments.len())?;
            }
        }
        block.operations = (0..count).map(|_| self.operation(data)).collect::<Read<_>>()?;
        Ok(block)
    }

    /// A location only adds to messages, so one that nests too deep is none.
    fn location(&mut self, data: &mut Reader) -> Read<Attribute> {
        let attribute = self.tables.attribute(&mut data.clone());
        data.index().map(|_| attribute.unwrap_or(Attribute::Opaque))
    }

    fn operation(&mut self, data: &mut Reader) -> Read<Operation> {
        let (name, parts) = (entry(&self.names, data.index()?)?, data.byte()?);
        let has = |part: u8| parts & part != 0;
        self.operations_read += 1;
        let mut place = format!(", operation {}", self.operations_read);
        if let Attribute::Location(origin) = self.location(data)? {
            place += &format!(", from {origin:.200}");
        }
        let mut op = Operation { name: versions::plain_name(&name), place, ..Operation::default() };
        if has(has::ATTRIBUTES)
            && let Attribute::Dictionary(entries) = self.tables.attribute(data)?
        {
            op.annotations = entries.to_vec();
        }
        if has(has::PROPERTIES) {
            let mut properties = entry(&self.properties, data.index()?)?;
            for key in versions::attribute_names(&name).into_iter().flatten() {
                op.attributes.push((key.to_owned(), self.tables.attribute(&mut properties)?));
            }
        }
        let types = if has(has::RESULTS) { data.list(Reader::index)? } else { Vec::new() };
        if has(has::OPERANDS) {
            let value = |number| {
                self.values
                    .get(&number)
                    .map_or_else(|| damaged("an operand has no value"), |&id| Ok(id))
            };
            op.operands = data.list(|data| data.index().and_then(value))?;
        }
        if has(has::SUCCESSORS) {
            return Err("it has jumps between blocks, which are not StableHLO".to_owned());
        }
        if has(has::USE_ORDERS) {
            skip_use_orders(data, types.len())?;
        }
        op.results = types.into_iter().map(|ty| self.define(ty)).collect::<Read<_>>()?;
        if has(has::REGIONS) {
            op.regions = self.regions(data)?;
        }
        Ok(op)
    }

    /// Regions that use no outer values number theirs from zero.
    fn regions(&mut self, data: &mut Reader) -> Read<Vec<Block>> {
        if self.depth >= Limit::Nesting.get() {
            return Err(format!("regions nest past {}", Limit::Nesting));
        }
        let ((count, is_isolated), outer_numbers) = (data.flagged()?, self.numbers);
        let outer_values = is_isolated.then(|| std::mem::take(&mut self.values));
        let mut own =
            (is_isolated && self.version >= NESTED_SECTIONS).then(|| data.section()).transpose()?;
        let data = own.as_mut().map_or(data, |(_, section)| section);
        let first = if is_isolated { 0 } else { outer_numbers.1 };
        self.depth += 1;
        let region = |_| match data.index()? {
            0 => Ok(Block::default()),
            1 => {
                self.numbers = (first, first.saturating_add(data.index()?));
                self.block(data)
            }
            _ => Err("a region with several blocks is not StableHLO".to_owned()),
        };
        let regions = (0..count).map(region).collect();
        (self.depth, self.numbers) = (self.depth - 1, outer_numbers);
        if let Some(values) = outer_values {
            self.values = values;
        }
        regions
    }
}

/// The order in which MLIR keeps the uses of each value.
fn skip_use_orders(data: &mut Reader, values: usize) -> Read<()> {
    for _ in 0..if values > 1 { data.index()? } else { 1 } {
        if values > 1 {
            data.index()?;
        }
        (0..data.flagged()?.0).try_for_each(|_| data.index().map(drop))?;
    }
    Ok(())
}
