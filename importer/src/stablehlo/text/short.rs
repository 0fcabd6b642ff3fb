//! Operations in their short forms.
//!
//! Nearly all are operands and `key = value` pairs, then attributes, then types. One loop reads
//! those, and the operation's own checks say what is missing.

use knok_run_ir::ElementType;

use super::{Header, Parser};
use crate::stablehlo::syntax::{Attribute, Block, Operation, Type};
use crate::stablehlo::{Result, dense, table};

/// What a key stands for. The first row whose ending fits the operation's name holds.
const KEYS: &[(&str, &str, &str)] = &[
    ("dims", "broadcast_in_dim", "broadcast_dimensions"),
    ("dims", "transpose", "permutation"),
    ("dims", "", "dimensions"),
    ("dim", "iota", "iota_dimension"),
    ("dim", "", "dimension"),
    ("sizes", "broadcast", "broadcast_sizes"),
    ("sizes", "", "slice_sizes"),
    ("low", "", "edge_padding_low"),
    ("high", "", "edge_padding_high"),
    ("interior", "", "interior_padding"),
    ("type", "", "fft_type"),
    ("length", "", "fft_length"),
    ("algorithm", "rng_bit_generator", "rng_algorithm"),
    ("distribution", "", "rng_distribution"),
    ("precision", "", "precision_config"),
    ("config", "", "einsum_config"),
    ("stride", "", "window_strides"),
    ("pad", "", "padding"),
    ("lhs_dilate", "", "lhs_dilation"),
    ("rhs_dilate", "", "rhs_dilation"),
    ("reverse", "", "window_reversal"),
];

/// Other dialects have forms of their own, and cannot be read far enough to list their operations.
const KNOWN_DIALECTS: &[&str] = &["stablehlo", "chlo", "mhlo", "sdy", "func"];

impl Operation {
    fn set(&mut self, key: &str, value: Attribute) {
        let row = KEYS.iter().find(|row| row.0 == key && self.name.ends_with(row.1));
        self.attributes.push((row.map_or(key, |row| row.2).to_owned(), value));
    }
}

impl<'t> Parser<'t> {
    /// Returns the types of the `count` results.
    pub(super) fn short_form(&mut self, op: &mut Operation, count: usize) -> Result<Vec<Type>> {
        let start = self.text.clone();
        op.name = match self.text.word("an operation")? {
            name @ ("call" | "return") => format!("func.{name}"),
            name @ ("module" | "unrealized_conversion_cast") => format!("builtin.{name}"),
            name => name.to_owned(),
        };
        match op.name.as_str() {
            "builtin.module" => self.module(op).map(|()| Vec::new()),
            "func.func" => self.function(op).map(|()| Vec::new()),
            "stablehlo.reduce" => self.reduce(op),
            "stablehlo.while" => self.repeat(op),
            "stablehlo.constant" | "chlo.constant" | "arith.constant" => self.constant(op),
            name if KNOWN_DIALECTS.iter().any(|known| name.starts_with(known))
                || table::find(name).is_some() =>
            {
                self.items(op)?;
                self.trailing_types(op, count)
            }
            name if name.contains('.') => Err(start
                .error(format!("the operation {name} is not StableHLO, and is not supported"))
                .unsupported()),
            _ => Err(start.expected("an operation of an MLIR module")),
        }
    }

    fn items(&mut self, op: &mut Operation) -> Result<()> {
        loop {
            match self.text.peek().unwrap_or('}') {
                '%' => op.operands.push(self.operand()?),
                '(' if self.text.at_all(&["(", "{"]) => {
                    op.regions =
                        self.list(["(", ")"], |parser| parser.region(Header::default()))?;
                }
                '(' if self.at_arguments() => {
                    let mut header = Header::default();
                    self.list(["(", ")"], |parser| parser.argument(&mut header))?;
                    op.regions.push(self.region(header)?);
                }
                '{' if self.text.at_all(&["{", "^"]) => {
                    op.regions.push(self.region(Header::default())?)
                }
                '{' => op.annotations.extend(self.dictionary()?),
                mark @ (',' | '(' | ')' | '=') => self.text.expect(&mark.to_string())?,
                '<' => self.text.skip_brackets()?,
                '[' if op.name == "stablehlo.slice" => self.ranges(op)?,
                '[' => {
                    let index = self.attribute(false)?.items().first().cloned();
                    op.set("index", index.unwrap_or(Attribute::Opaque));
                }
                '@' => op.set(
                    if op.name == "func.call" { "callee" } else { "call_target_name" },
                    self.symbol()?,
                ),
                '"' => op.set("name", self.attribute(false)?),
                // A word with a dot is the next operation.
                _ if matches!(self.text.peek_word(), "" | "loc" | "return")
                    || self.text.peek_word().contains('.') =>
                {
                    return Ok(());
                }
                _ => self.keyed(op)?,
            }
        }
    }

    /// Whether `(%name:` follows.
    fn at_arguments(&self) -> bool {
        let mut ahead = self.text.clone();
        ahead.eat("(") && ahead.name_after("%").is_ok() && ahead.at(":")
    }

    fn keyed(&mut self, op: &mut Operation) -> Result<()> {
        let key = self.text.word("a name")?;
        if !self.text.eat("=") {
            let role = if op.operands.is_empty() { "comparison_direction" } else { "compare_type" };
            op.set(role, Attribute::Text(key.into()));
            return Ok(());
        }
        match key {
            "dim_numbers" => op.set("dimension_numbers", self.convolution_layout()?),
            "window" => self.dictionary()?.into_iter().for_each(|(key, value)| op.set(&key, value)),
            "batching_dims" | "contracting_dims" => {
                let role = key.trim_end_matches("_dims");
                op.set(&format!("lhs_{role}_dimensions"), self.attribute(false)?);
                self.text.expect("x")?;
                op.set(&format!("rhs_{role}_dimensions"), self.attribute(false)?);
            }
            "format" => {
                for (letter, key) in [("e", "exponent_bits"), ("m", "mantissa_bits")] {
                    self.text.expect(letter)?;
                    let bits = self.text.take_while(|c| c.is_ascii_digit()).parse();
                    op.set(key, bits.map_or(Attribute::Opaque, Attribute::Integer));
                }
            }
            _ => op.set(key, self.attribute(false)?),
        }
        Ok(())
    }

    /// As `[0:4, 1:9:2]`.
    fn ranges(&mut self, op: &mut Operation) -> Result<()> {
        let ranges = self.list(["[", "]"], |parser| {
            let start = parser.text.parsed()?;
            parser.text.expect(":")?;
            let limit = parser.text.parsed()?;
            Ok([start, limit, if parser.text.eat(":") { parser.text.parsed()? } else { 1 }])
        })?;
        for (place, key) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
            op.set(key, Attribute::of_integers(ranges.iter().map(|range| range[place])));
        }
        Ok(())
    }

    /// With no arrow, the results have the last of the types.
    fn trailing_types(&mut self, op: &Operation, count: usize) -> Result<Vec<Type>> {
        if !self.text.eat(":") {
            return Ok(Vec::new());
        }
        let mut types = self.result_types()?;
        while self.text.eat(",") {
            types.push(self.ty()?);
        }
        if self.text.eat("->") || self.text.eat_word("to") {
            return self.result_types();
        }
        if op.name == "tensor.dim" {
            return Ok(vec![Type::Unstated]);
        }
        Ok(types.split_off(types.len().saturating_sub(count)))
    }

    fn keyword_attributes(&mut self, op: &mut Operation) -> Result<()> {
        if self.text.eat_word("attributes") {
            op.annotations.extend(self.dictionary()?);
        }
        Ok(())
    }

    fn module(&mut self, op: &mut Operation) -> Result<()> {
        if self.text.at("@") {
            self.symbol()?;
        }
        self.keyword_attributes(op)?;
        op.regions.push(self.region(Header::default())?);
        Ok(())
    }

    fn function(&mut self, op: &mut Operation) -> Result<()> {
        if !self.text.at("@") {
            op.set("sym_visibility", Attribute::Text(self.text.word("a name")?.into()));
        }
        op.set("sym_name", self.symbol()?);
        let mut header = Header::default();
        let arguments = self.list(["(", ")"], |parser| parser.argument(&mut header))?;
        op.set("arg_attrs", Attribute::List(arguments.into()));
        if self.text.at_all(&["->", "("]) && self.text.eat("->") {
            let results = self.list(["(", ")"], |parser| Ok(parser.type_with_attributes()?.1))?;
            op.set("res_attrs", Attribute::List(results.into()));
        } else if self.text.eat("->") {
            self.ty()?;
        }
        self.keyword_attributes(op)?;
        if self.text.at("{") && !self.text.at("{-#") {
            op.regions.push(self.region(header)?);
        }
        Ok(())
    }

    fn constant(&mut self, op: &mut Operation) -> Result<Vec<Type>> {
        if self.text.at("{") {
            op.annotations.extend(self.dictionary()?);
        }
        if self.text.at("dense") {
            let (value, ty) = self.elements()?;
            op.set("value", value);
            return Ok(vec![ty]);
        }
        let (start, word) = (self.text.clone(), self.text.number());
        let ty = if self.text.eat(":") { self.ty()? } else { Type::scalar(ElementType::Bool) };
        let value = ty.tensor().map(|ty| dense::from_text(ty, word));
        op.set(
            "value",
            value.unwrap_or(Ok(Attribute::Opaque)).map_err(|reason| start.error(reason))?,
        );
        Ok(vec![ty])
    }

    fn reduce(&mut self, op: &mut Operation) -> Result<Vec<Type>> {
        let mut starts = Vec::new();
        while self.text.eat("(") {
            op.operands.push(self.operand()?);
            self.text.expect("init")?;
            self.text.expect(":")?;
            starts.push(self.operand()?);
            self.text.expect(")")?;
            self.text.eat(",");
        }
        op.operands.extend(&starts);
        let applied =
            self.text.eat_word("applies").then(|| self.text.word("an operation")).transpose()?;
        self.text.expect("across")?;
        self.items(op)?;
        let types = self.trailing_types(op, starts.len())?;
        let body = match (applied, &starts[..]) {
            (Some(name), &[start]) => {
                let [a, b, result] =
                    [(); 3].map(|()| self.module.define(self.module.types[start].clone()));
                let step = |name: &str, operands, results| Operation {
                    name: name.to_owned(),
                    operands,
                    results,
                    place: op.place.clone(),
                    ..Operation::default()
                };
                let operations = vec![
                    step(name, vec![a, b], vec![result]),
                    step("stablehlo.return", vec![result], vec![]),
                ];
                Block { arguments: vec![a, b], argument_names: vec![None; 2], operations }
            }
            _ => self.reducer()?,
        };
        op.regions.push(body);
        Ok(types)
    }

    /// Its arguments are written in pairs, of which all firsts come first.
    fn reducer(&mut self) -> Result<Block> {
        self.text.expect("reducer")?;
        let [mut firsts, mut seconds] = [Header::default(), Header::default()];
        while self.text.eat("(") {
            self.argument(&mut firsts)?;
            self.text.expect(",")?;
            self.argument(&mut seconds)?;
            self.text.expect(")")?;
        }
        for (name, value) in seconds.names.into_iter().zip(seconds.block.arguments) {
            firsts.add(name, value, None);
        }
        self.region(firsts)
    }

    fn repeat(&mut self, op: &mut Operation) -> Result<Vec<Type>> {
        let state = self.list(["(", ")"], |parser| {
            let name = parser.text.name_after("%")?;
            parser.text.expect("=")?;
            Ok((name, parser.operand()?))
        })?;
        op.operands = state.iter().map(|&(_, start)| start).collect();
        let types = self.trailing_types(op, state.len())?;
        self.keyword_attributes(op)?;
        for keyword in ["cond", "do"] {
            self.text.expect(keyword)?;
            let mut header = Header::default();
            for (&(name, _), ty) in state.iter().zip(&types) {
                header.add(name, self.module.define(ty.clone()), None);
            }
            op.regions.push(self.region(header)?);
        }
        Ok(types)
    }
}
