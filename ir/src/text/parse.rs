//! Text to graphs. Every node goes through the builder, and so through the verifier.

use std::collections::HashMap;

use super::cursor::Cursor;
use super::{VERSION, list};
use crate::archive::Blob;
use crate::{
    BinaryOp, Comparison, ElementType, Graph, GraphBuilder, Layout, Op, OutputGroup, Reduction,
    Region, Result, SliceAxis, Source, Tensor, TensorType, UnaryOp, ValueId, Window, WindowAxis,
};

const SQUARE: [&str; 2] = ["[", "]"];
const ROUND: [&str; 2] = ["(", ")"];

/// Finds the data of a constant by its hash, or says why it cannot.
type Weights<'a> = &'a dyn Fn(&str) -> Result<Blob, String>;

/// Reads the text that printing a graph gives.
pub fn parse(text: &str, weights: Weights) -> Result<Graph> {
    let mut parser =
        Parser { text: Cursor::new(text), b: GraphBuilder::new(), values: HashMap::new(), weights };
    parser.text.expect("kir")?;
    let version: i128 = parser.text.number()?;
    if version != VERSION {
        let message =
            format!("this is version {version}, and this release reads version {VERSION}");
        return Err(parser.text.error_at(0, message));
    }
    while !parser.text.at_end() && !parser.text.at("group") {
        parser.statement()?;
    }
    parser.groups()?;
    parser.b.finish()
}

struct Parser<'a> {
    text: Cursor<'a>,
    b: GraphBuilder,
    values: HashMap<&'a str, ValueId>,
    weights: Weights<'a>,
}

fn definition<'a>(text: &mut Cursor<'a>) -> Result<(&'a str, TensorType)> {
    text.expect("%")?;
    let name = text.word("a value's name", Some)?;
    text.expect(":")?;
    Ok((name, text.tensor_type()?))
}

fn operand(text: &mut Cursor, values: &HashMap<&str, ValueId>) -> Result<ValueId> {
    text.expect("%")?;
    text.word("a value that is already defined", |name| values.get(name).copied())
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

    fn groups(&mut self) -> Result<()> {
        let (start, mut groups) = (self.text.position(), Vec::new());
        while self.text.eat("group") {
            let name = self.text.string()?;
            let (optional, sequence) = (self.text.eat("optional"), self.text.eat("sequence"));
            groups.push(OutputGroup { name, optional, sequence, length: self.text.number()? });
        }
        self.text.end()?;
        self.b.group_outputs(groups).map_err(|error| self.text.error_at(start, error))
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
        let mut declared = vec![definition(&mut self.text)?];
        while self.text.eat(",") {
            declared.push(definition(&mut self.text)?);
        }
        self.text.expect("=")?;
        let name = self.text.word("an operation", Some)?;
        let operands = self.operands()?;
        let op = self.operation(name, declared.iter().map(|(_, ty)| ty.clone()).collect())?;
        let source = self.source()?;
        let mut regions = Vec::new();
        while self.text.eat("region") {
            regions.push(self.region()?);
        }
        self.b.set_source(source);
        let results = self.b.node(op, &operands, regions);
        let results = results.map_err(|error| self.text.error_at(start, error))?;
        let types = || results.iter().map(|&value| self.b.graph().ty(value));
        if !types().eq(declared.iter().map(|(_, ty)| ty)) {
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

    fn attribute<T>(&mut self, key: &str, read: fn(&mut Cursor<'a>) -> Result<T>) -> Result<T> {
        self.text.expect(key)?;
        self.text.expect("=")?;
        read(&mut self.text)
    }

    fn attributes<T>(
        &mut self,
        key: &str,
        read: fn(&mut Cursor<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.attribute(key, |_| Ok(()))?;
        self.text.list(SQUARE, read)
    }

    fn pairs<A, B>(&self, left: Vec<A>, right: Vec<B>) -> Result<Vec<(A, B)>> {
        if left.len() != right.len() {
            return Err(self.text.error("the lists before this differ in length"));
        }
        Ok(left.into_iter().zip(right).collect())
    }

    fn padding(&mut self) -> Result<Vec<(crate::Dim, crate::Dim)>> {
        let before = self.attributes("before", Cursor::size)?;
        let after = self.attributes("after", Cursor::size)?;
        self.pairs(before, after)
    }

    fn window(&mut self) -> Result<(Layout, Vec<WindowAxis>)> {
        let layout = self.text.word("a layout", Layout::from_word)?;
        let sizes = self.attributes("sizes", Cursor::size)?;
        let window = Window::new()
            .strides(self.attributes("strides", Cursor::number)?)
            .dilations(self.attributes("dilations", Cursor::number)?)
            .padding(self.padding()?);
        Ok((layout, window.axes(&sizes).map_err(|reason| self.text.error(reason))?))
    }

    fn constant(&mut self, ty: &TensorType) -> Result<Tensor> {
        let start = self.text.position();
        let shape =
            ty.static_shape().ok_or_else(|| self.text.error("a constant has no symbols"))?;
        let part = ty.in_parts().element;
        let tensor = if self.text.eat("blake3") {
            let data = (self.weights)(&self.text.string()?);
            let data = data.map_err(|reason| self.text.error_at(start, reason))?;
            Tensor::from_blob(ty.element, shape, data)
        } else if part == ElementType::F64 {
            Tensor::from_floats(ty.element, &shape, self.text.list(SQUARE, Cursor::number)?)
        } else if part.is_float() {
            let values: Vec<f32> = self.text.list(SQUARE, Cursor::number)?;
            Tensor::from_floats(ty.element, &shape, values.into_iter().map(f64::from))
        } else {
            let values: Vec<i128> = self.text.list(SQUARE, Cursor::number)?;
            let (low, high) = ty.element.integer_range();
            if let Some(value) = values.iter().find(|value| !(low..=high).contains(value)) {
                return Err(self.text.error_at(start, format!("{value} is no {}", ty.element)));
            }
            Tensor::from_integers(ty.element, &shape, values)
        };
        tensor.map_err(|error| self.text.error_at(start, error))
    }

    fn operation(&mut self, name: &str, types: Vec<TensorType>) -> Result<Op> {
        let ty = &types[0];
        Ok(match name {
            "constant" => Op::Constant(self.constant(ty)?),
            "size" => Op::Size(self.attribute("of", Cursor::size)?),
            "iota" => Op::Iota { ty: ty.clone(), axis: self.attribute("axis", Cursor::number)? },
            "select" => Op::Select,
            "guard" => Op::Guard,
            "convert" => Op::Convert(ty.element),
            "broadcast" => Op::Broadcast(ty.shape.clone()),
            "reshape" => Op::Reshape(ty.shape.clone()),
            "transpose" => Op::Transpose(self.attributes("axes", Cursor::number)?),
            "slice" => {
                let starts = self.attributes("starts", Cursor::size)?;
                let steps = self.attributes("steps", Cursor::number)?;
                let axes = self.pairs(self.pairs(starts, steps)?, ty.shape.clone())?.into_iter();
                Op::Slice(
                    axes.map(|((start, step), size)| SliceAxis { start, size, step }).collect(),
                )
            }
            "pad" => Op::Pad(self.padding()?),
            "concat" => Op::Concat { axis: self.attribute("axis", Cursor::number)? },
            "gather" => Op::Gather { axis: self.attribute("axis", Cursor::number)? },
            "reduce" => Op::Reduce {
                reduction: self.text.word("a reduction", Reduction::from_word)?,
                axes: self.attributes("axes", Cursor::number)?,
            },
            "pool" => {
                let reduction = self.text.word("a reduction", Reduction::from_word)?;
                let (layout, window) = self.window()?;
                Op::Pool { reduction, window, layout }
            }
            "matmul" => Op::MatMul,
            "conv" => {
                let (layout, window) = self.window()?;
                Op::Conv { window, layout, groups: self.attribute("groups", Cursor::number)? }
            }
            "softmax" => Op::Softmax { axis: self.attribute("axis", Cursor::number)? },
            "layer_norm" => Op::LayerNorm { epsilon: self.attribute("epsilon", Cursor::number)? },
            "rms_norm" => Op::RmsNorm { epsilon: self.attribute("epsilon", Cursor::number)? },
            "attention" => Op::Attention {
                scale: self.attribute("scale", Cursor::number)?,
                guarded: self.text.eat("guarded"),
            },
            "quantised_matmul" => {
                Op::QuantisedMatMul { bits: self.attribute("bits", Cursor::number)? }
            }
            "if" => Op::If(types),
            "while" => Op::While(types),
            "measure" => Op::Measure(self.attribute("as", Cursor::string)?),
            "call_number" => Op::CallNumber,
            "bitcast" => Op::Bitcast(ty.element),
            "parts" => Op::Parts,
            "complex" => Op::Complex,
            "scatter" if self.text.eat("replace") => Op::Scatter(None),
            "scatter" => Op::Scatter(Some(self.text.word("a combiner", BinaryOp::from_word)?)),
            "sort" => Op::Sort {
                descending: self.text.eat("descending")
                    || self.text.expect("ascending").map(|()| false)?,
                count: ty.shape.last().cloned().unwrap_or_default(),
            },
            "cumulate" => Op::Cumulate {
                combiner: self.text.word("a combiner", BinaryOp::from_word)?,
                axis: self.attribute("axis", Cursor::number)?,
            },
            _ => UnaryOp::from_word(name)
                .map(Op::Unary)
                .or_else(|| BinaryOp::from_word(name).map(Op::Binary))
                .or_else(|| Comparison::from_word(name).map(Op::Compare))
                .ok_or_else(|| self.text.error(format!("there is no operation `{name}`")))?,
        })
    }
}
