//! Types in text.

use knok_run_ir::ElementType;

use super::Parser;
use crate::stablehlo::Result;
use crate::stablehlo::syntax::{ELEMENT_TYPES, Quantisation, Type};

fn element_type(name: &str) -> Option<ElementType> {
    let name = name.strip_prefix('s').unwrap_or(name);
    ELEMENT_TYPES.iter().find(|row| row.1 == name).map(|row| row.0)
}

impl Parser<'_> {
    pub(super) fn ty(&mut self) -> Result<Type> {
        if self.text.at("(") {
            self.list(["(", ")"], Self::ty)?;
            self.text.expect("->")?;
            self.nested(Self::result_types)?;
            return Ok(Type::Unsupported("a function".into()));
        }
        let name = if self.text.at("!") {
            self.text.name_after("!")?
        } else {
            self.text.word("a type")?
        };
        if let Some(ty) =
            element_type(name).map(Type::scalar).or_else(|| self.type_aliases.get(name).cloned())
        {
            return Ok(ty);
        }
        match name {
            "stablehlo.token" => Ok(Type::Token),
            "tuple" => self.list(["<", ">"], Self::ty).map(Type::tuple),
            "tensor" => self.in_angles(Self::tensor),
            "complex" => self.in_angles(Self::ty).map(Type::complex),
            "quant.uniform" => self.in_angles(Self::quantised),
            _ => {
                if self.text.at("<") {
                    self.text.skip_brackets()?;
                }
                Ok(Type::Unsupported(name.into()))
            }
        }
    }

    /// One type, or several in parentheses.
    pub(super) fn result_types(&mut self) -> Result<Vec<Type>> {
        if self.text.at("(") { self.list(["(", ")"], Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    pub(super) fn in_angles<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.text.expect("<")?;
        let inside = self.nested(parse)?;
        self.text.expect(">").map(|()| inside)
    }

    fn tensor(&mut self) -> Result<Type> {
        if self.text.eat("*x") {
            return self.ty().map(|_| Type::Unsupported("a tensor of unknown rank".into()));
        }
        let mut shape = Vec::new();
        loop {
            match self.text.take_while(|c| c.is_ascii_digit() || c == '?') {
                "" => break,
                "?" => shape.push(None),
                size => shape.push(Some(
                    size.parse().map_err(|_| self.text.error("a size is out of range"))?,
                )),
            }
            self.text.expect("x")?;
        }
        let element = self.ty()?;
        if self.text.eat(",") {
            // Bounds on the sizes, which compiled code does not need.
            self.attribute(true)?;
        }
        Ok(element.shaped(shape))
    }

    /// As `i8<-127:127>:f32:1, {0.5:3, 0.25}`.
    fn quantised(&mut self) -> Result<Type> {
        let name = self.text.word("a storage type")?;
        let storage = element_type(&name.replacen("ui", "u", 1).replacen('u', "ui", 1));
        let storage = storage.filter(|storage| storage.is_integer());
        let storage = storage.ok_or_else(|| self.text.error(format!("codes cannot be {name}")))?;
        let range = match self.text.at("<") {
            true => self.in_angles(|parser| {
                let low = parser.text.parsed()?;
                parser.text.expect(":")?;
                Ok((low, parser.text.parsed()?))
            })?,
            false => storage.integer_range(),
        };
        self.text.expect(":")?;
        let expressed = self.ty()?;
        let axis = self.text.eat(":").then(|| self.text.parsed()).transpose()?;
        self.text.expect(",")?;
        let pair = |parser: &mut Self| {
            let scale = parser.text.parsed::<f64>()?;
            Ok((scale, if parser.text.eat(":") { parser.text.parsed::<f64>()? } else { 0.0 }))
        };
        let pairs = if axis.is_some() { self.list(["{", "}"], pair)? } else { vec![pair(self)?] };
        let (scales, zeros) = pairs.into_iter().unzip();
        Ok(expressed.quantised(Quantisation { storage, range, axis, scales, zeros }))
    }
}
