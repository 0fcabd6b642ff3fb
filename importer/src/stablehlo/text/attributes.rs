//! Attributes in text.

use super::{Cursor, Parser};
use crate::stablehlo::syntax::{Attribute, Type};
use crate::stablehlo::{Result, dense};

type Entries = Vec<(String, Attribute)>;

impl Parser<'_> {
    /// `is_typed` says whether a colon after a number or string belongs to it.
    pub(super) fn attribute(&mut self, is_typed: bool) -> Result<Attribute> {
        Ok(match self.text.peek().unwrap_or(' ') {
            '[' => Attribute::List(self.list(["[", "]"], |parser| parser.attribute(true))?.into()),
            '{' => Attribute::Dictionary(self.dictionary()?.into()),
            '"' => {
                let text = self.text.string()?;
                if is_typed && self.text.eat(":") {
                    self.ty()?;
                }
                Attribute::Text(text.into())
            }
            '@' => self.symbol()?,
            '#' => self.of_dialect()?,
            '<' => self.text.skip_brackets().map(|()| Attribute::Opaque)?,
            '(' | '!' => self.ty().map(|_| Attribute::Opaque)?,
            '0'..='9' | '-' => self.number(is_typed)?,
            _ if self.text.peek_word() == "loc" => self.location()?,
            _ if matches!(self.text.peek_word(), "dense" | "dense_resource") => self.elements()?.0,
            _ => self.worded()?,
        })
    }

    pub(super) fn dictionary(&mut self) -> Result<Entries> {
        self.list(["{", "}"], Self::entry)
    }

    pub(super) fn symbol(&mut self) -> Result<Attribute> {
        self.text.expect("@")?;
        Ok(Attribute::Text(self.text.key()?.into()))
    }

    /// A `loc(..)`, if one follows. One that is a bare name is that text.
    pub(super) fn location(&mut self) -> Result<Attribute> {
        if !self.text.eat_word("loc") {
            return Ok(Attribute::Opaque);
        }
        let mut inside = self.text.clone();
        inside.expect("(")?;
        self.text.skip_brackets()?;
        let name = match inside.peek() {
            Some('"') => Some(Attribute::Text(inside.string()?.into())),
            Some('#') => self.attribute_aliases.get(inside.name_after("#")?).cloned(),
            _ => None,
        };
        Ok(name.filter(|name| name.text().is_some() && inside.at(")")).unwrap_or(Attribute::Opaque))
    }

    /// A `dense` or a `dense_resource`, with its type.
    pub(super) fn elements(&mut self) -> Result<(Attribute, Type)> {
        let start = self.text.clone();
        let is_resource = self.text.word("a constant")? == "dense_resource";
        let elements = self.in_angles(|parser| parser.text.until('>'))?;
        self.text.expect(":")?;
        let ty = self.ty()?;
        let value = match ty.tensor() {
            _ if is_resource => Attribute::Resource(Cursor::new("", elements).key()?.into()),
            Some(ty) => dense::from_text(ty, elements).map_err(|reason| start.error(reason))?,
            None => Attribute::Opaque,
        };
        Ok((value, ty))
    }

    fn entry(&mut self) -> Result<(String, Attribute)> {
        let key = self.text.key()?;
        Ok((key, if self.text.eat("=") { self.attribute(true)? } else { Attribute::Integer(1) }))
    }

    fn number(&mut self, is_typed: bool) -> Result<Attribute> {
        let (start, word) = (self.text.clone(), self.text.number());
        let ty = (is_typed && self.text.eat(":")).then(|| self.ty()).transpose()?;
        let element = ty.as_ref().and_then(|ty| Some(ty.tensor()?.element));
        if let Some(element) = element.filter(|element| element.is_float()) {
            let value = dense::number(element, word).map_err(|reason| start.error(reason))?;
            return Ok(Attribute::Float(value.to_floats()[0]));
        }
        let integer = word.parse().map(Attribute::Integer);
        integer
            .or_else(|_| word.parse().map(Attribute::Float))
            .map_err(|_| start.expected("a number"))
    }

    fn worded(&mut self) -> Result<Attribute> {
        Ok(match self.text.word("an attribute")? {
            "true" | "unit" => Attribute::Integer(1),
            "false" => Attribute::Integer(0),
            "array" => {
                self.text.expect("<")?;
                self.text.word("a type")?;
                if self.text.eat(">") {
                    return Ok(Attribute::List([].into()));
                }
                Attribute::List(self.list([":", ">"], |parser| parser.attribute(false))?.into())
            }
            _ if self.text.at("<") => self.text.skip_brackets().map(|()| Attribute::Opaque)?,
            word => Attribute::Text(word.into()),
        })
    }

    fn of_dialect(&mut self) -> Result<Attribute> {
        Ok(match self.text.name_after("#")? {
            "stablehlo.gather" | "stablehlo.scatter" | "stablehlo.dot" | "chlo.ragged_dot" => {
                Attribute::Dictionary(self.list(["<", ">"], Self::entry)?.into())
            }
            "stablehlo.conv" if self.text.at_all(&["<", "raw"]) => {
                self.text.expect("<")?;
                Attribute::Dictionary(self.list(["raw", ">"], Self::entry)?.into())
            }
            "stablehlo.conv" => self.in_angles(Self::convolution_layout)?,
            // The case of an enumeration, as `#stablehlo<comparison_direction LT>`.
            "stablehlo" | "chlo" => self.in_angles(|parser| {
                parser.text.word("an enumeration")?;
                Ok(Attribute::Text(parser.text.until('>')?.trim().into()))
            })?,
            _ if self.text.at("<") => self.text.skip_brackets().map(|()| Attribute::Opaque)?,
            alias => {
                self.aliases_used += 1;
                self.attribute_aliases.get(alias).cloned().unwrap_or(Attribute::Opaque)
            }
        })
    }

    /// As `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`.
    pub(super) fn convolution_layout(&mut self) -> Result<Attribute> {
        let mut entries = Entries::new();
        for (before, owner, letters) in [
            ("", "input", [("b", "batch"), ("f", "feature")]),
            ("x", "kernel", [("i", "input_feature"), ("o", "output_feature")]),
            ("->", "output", [("b", "batch"), ("f", "feature")]),
        ] {
            self.text.eat(before);
            let labels = self.list(["[", "]"], |parser| parser.text.word("an axis"))?;
            let place = |label: &str| {
                let place = labels.iter().position(|&own| own == label).map(|place| place as i64);
                place.ok_or_else(|| self.text.error(format!("the {owner} has no axis {label}")))
            };
            for (letter, role) in letters {
                entries.push((
                    format!("{owner}_{role}_dimension"),
                    Attribute::Integer(place(letter)?),
                ));
            }
            let spatial = (0..labels.len() - 2).map(|number| place(&number.to_string()));
            let spatial = Attribute::of_integers(spatial.collect::<Result<Vec<_>>>()?);
            entries.push((format!("{owner}_spatial_dimensions"), spatial));
        }
        Ok(Attribute::Dictionary(entries.into()))
    }
}
