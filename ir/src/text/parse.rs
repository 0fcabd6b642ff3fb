//! Text to graphs. Every node goes through the builder, and so through the verifier.

use std::collections::HashMap;

use super::cursor::Cursor;
use super::operations::Attributes;
use super::{VERSION, list};
use crate::archive::Blob;
use crate::schedule::{Algorithm, Processor, Schedule};
use crate::{
    Graph, GraphBuilder, MapKeys, OutputForm, OutputGroup, Region, Result, Source, StringPorts,
    TensorType, ValueId,
};

const ROUND: [&str; 2] = ["(", ")"];

/// Finds the data of a constant by its hash, or says why it cannot.
pub(super) type Weights<'a> = &'a dyn Fn(&str) -> Result<Blob, String>;

/// Reads the text that printing a graph gives, and the shorter forms that people write.
pub fn parse(text: &str, weights: Weights) -> Result<Graph> {
    let mut parser =
        Parser { text: Cursor::new(text), b: GraphBuilder::new(), values: HashMap::new(), weights };
    if !parser.text.eat("kir") {
        return Err(parser.text.error(format!("expected the version line, `kir {VERSION}`")));
    }
    let start = parser.text.position();
    let version: i128 = parser.text.number()?;
    if version != VERSION {
        let message =
            format!("this is version {version}, and this release reads version {VERSION}");
        return Err(parser.text.error_at(start, message));
    }
    while !parser.text.at_end()
        && !["strings", "group", "schedule"].iter().any(|word| parser.text.at(word))
    {
        parser.statement()?;
    }
    parser.strings()?;
    parser.groups()?;
    while parser.text.at("schedule") {
        parser.schedule()?;
    }
    let Parser { text, b, .. } = parser;
    text.end()?;
    // Only a symbol without a size is found this late.
    b.finish().map_err(|error| {
        let first_use = match error.fault() {
            crate::Fault::UnboundSymbol(name) => text.symbols.get(&**name).copied(),
            _ => None,
        };
        text.error_at(first_use.unwrap_or(0), &error)
    })
}

struct Parser<'a> {
    text: Cursor<'a>,
    b: GraphBuilder,
    values: HashMap<&'a str, ValueId>,
    weights: Weights<'a>,
}

fn value_name<'a>(text: &mut Cursor<'a>) -> Result<&'a str> {
    text.expect("%")?;
    text.word("a value's name", Some)
}

fn definition<'a>(text: &mut Cursor<'a>) -> Result<(&'a str, TensorType)> {
    let name = value_name(text)?;
    text.expect(":")?;
    Ok((name, text.tensor_type()?))
}

/// A definition whose type may be left to be inferred.
fn result<'a>(text: &mut Cursor<'a>) -> Result<(&'a str, Option<TensorType>)> {
    Ok((value_name(text)?, text.eat(":").then(|| text.tensor_type()).transpose()?))
}

fn operand(text: &mut Cursor, values: &HashMap<&str, ValueId>) -> Result<ValueId> {
    text.expect("%")?;
    text.word("a value that is already defined", |name| values.get(name).copied())
}

fn named_list<'a, T>(
    text: &mut Cursor<'a>,
    name: &str,
    item: fn(&mut Cursor<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    text.expect(name)?;
    text.expect("=")?;
    text.list(["[", "]"], item)
}

impl<'a> Parser<'a> {
    fn statement(&mut self) -> Result<()> {
        let start = self.text.position();
        self.b.set_source(Source::default());
        let built = if self.text.eat("input") {
            let (port, (name, ty)) = (self.text.string()?, definition(&mut self.text)?);
            self.b.input(&port, ty).map(|value| self.values.extend([(name, value)]))
        } else if self.text.eat("output") {
            let (port, value) = (self.text.string()?, operand(&mut self.text, &self.values)?);
            self.b.output(&port, value)
        } else {
            return self.node();
        };
        built.map_err(|error| self.text.error_at(start, error))
    }

    fn strings(&mut self) -> Result<()> {
        let (start, text) = (self.text.position(), &mut self.text);
        if !text.eat("strings") {
            return Ok(());
        }
        let mut strings = StringPorts {
            inputs: named_list(text, "inputs", Cursor::number)?,
            outputs: named_list(text, "outputs", Cursor::number)?,
            vocabulary: named_list(text, "vocabulary", Cursor::string)?,
            functions: Vec::new(),
        };
        while text.eat("function") {
            strings.functions.push(crate::StringFunction {
                rule: text.word("a rule for strings", crate::StringRule::from_word)?,
                texts: named_list(text, "texts", Cursor::string)?,
                number: text.number()?,
                reads_vocabulary: text.eat("reads_vocabulary"),
            });
        }
        self.b.set_source(Source::default());
        self.b.declare_strings(strings).map_err(|error| self.text.error_at(start, error))
    }

    fn groups(&mut self) -> Result<()> {
        let (start, mut groups) = (self.text.position(), Vec::new());
        while self.text.eat("group") {
            let name = self.text.string()?;
            let (optional, sequence) = (self.text.eat("optional"), self.text.eat("sequence"));
            let text = &mut self.text;
            let form = if text.at("keys") {
                Some(OutputForm::Maps(MapKeys::Integers(named_list(text, "keys", Cursor::number)?)))
            } else if text.at("names") {
                Some(OutputForm::Maps(MapKeys::Strings(named_list(text, "names", Cursor::string)?)))
            } else if text.eat("ragged") {
                Some(OutputForm::Ragged)
            } else if text.eat("joined") {
                Some(OutputForm::Joined)
            } else {
                text.eat("any_rank").then_some(OutputForm::AnyRank)
            };
            groups.push(OutputGroup { name, optional, sequence, form, length: text.number()? });
        }
        self.b.set_source(Source::default());
        self.b.group_outputs(groups).map_err(|error| self.text.error_at(start, error))
    }

    fn schedule(&mut self) -> Result<()> {
        let (start, text) = (self.text.position(), &mut self.text);
        text.expect("schedule")?;
        let processor = text.word("`cpu` or `gpu`", Processor::from_word)?;
        let (value, mut schedule) = (operand(text, &self.values)?, Schedule::default());
        while !text.at_end() && !text.at("schedule") {
            let is_open = |key: &&str| match *key {
                "algorithm" => schedule.algorithm.is_none(),
                key => key == "tile" && schedule.tile.is_none(),
            };
            let key =
                text.word("`algorithm` or `tile`, each once", |key| Some(key).filter(is_open))?;
            text.expect("=")?;
            if key == "algorithm" {
                let known = format!("one of {}", list(Algorithm::ALL.iter().map(|own| own.word())));
                schedule.algorithm = Some(text.word(&known, Algorithm::from_word)?);
            } else {
                let (place, sides) = (text.position(), text.list(["[", "]"], Cursor::number)?);
                let sides =
                    sides.try_into().map_err(|_| text.error_at(place, "expected rows and vectors"));
                schedule.tile = Some(sides?);
            }
        }
        self.b.schedule(value, processor, schedule).map_err(|error| text.error_at(start, error))
    }

    fn require(&mut self, start: usize) -> Result<()> {
        let left = self.text.size()?;
        let equal = self.text.eat("==") || self.text.expect("<=").map(|()| false)?;
        let right = self.text.size()?;
        let source = self.source()?;
        self.b.set_source(source);
        self.b.assume(&left, &right, equal).map_err(|error| self.text.error_at(start, error))
    }

    fn source(&mut self) -> Result<Source> {
        Ok(if self.text.eat("@") {
            Source::new(&self.text.string()?, None)
        } else {
            Source::default()
        })
    }

    fn operands(&mut self) -> Result<Vec<ValueId>> {
        self.text.list(ROUND, |text| operand(text, &self.values))
    }

    fn node(&mut self) -> Result<()> {
        let start = self.text.position();
        if self.text.eat("require") {
            return self.require(start);
        }
        if !self.text.at("%") {
            return Err(self.text.error("expected a statement, or an attribute in its order"));
        }
        let mut declared = vec![result(&mut self.text)?];
        while self.text.eat(",") {
            declared.push(result(&mut self.text)?);
        }
        self.text.expect("=")?;
        let (place, name) = (self.text.position(), self.text.word("an operation", Some)?);
        let operands = self.operands()?;
        let op = Attributes { text: &mut self.text, weights: self.weights, start: place }
            .operation(name, declared.iter().map(|(_, ty)| ty.clone()).collect())?;
        let source = self.source()?;
        let mut regions = Vec::new();
        while self.text.eat("region") {
            regions.push(self.region()?);
        }
        self.b.set_source(source);
        let results = match op.is_elementwise() && regions.is_empty() {
            true => self.b.elementwise(op, &operands).map(|value| vec![value]),
            false => self.b.node(op, &operands, regions),
        };
        let results = results.map_err(|error| self.text.error_at(start, error))?;
        let types = || results.iter().map(|&value| self.b.graph().ty(value));
        let mut pairs = types().zip(&declared);
        if results.len() != declared.len()
            || pairs.any(|(ty, (_, own))| own.as_ref().is_some_and(|own| own != ty))
        {
            return Err(self.text.error_at(start, format!("`{name}` gives {}", list(types()))));
        }
        self.values.extend(declared.into_iter().map(|(name, _)| name).zip(results));
        Ok(())
    }

    fn region(&mut self) -> Result<Region> {
        let (names, types): (Vec<_>, Vec<_>) =
            self.text.list(ROUND, definition)?.into_iter().unzip();
        let parameters = self.b.open_region(&types).map_err(|error| self.text.error(error))?;
        self.values.extend(names.into_iter().zip(parameters));
        while !self.text.eat("yield") {
            self.node()?;
        }
        let results = self.operands()?;
        self.b.close_region(results).map_err(|error| self.text.error(error))
    }
}
