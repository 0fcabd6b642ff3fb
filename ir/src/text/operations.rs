//! Reads the attributes of each operation.

use super::cursor::Cursor;
use super::parse::Weights;
use crate::{
    AttentionGuard, BinaryOp, Comparison, Dim, ElementType, Layout, Op, Reduction, Result,
    SliceAxis, Tensor, TensorType, UnaryOp, Window, WindowAxis,
};

const SQUARE: [&str; 2] = ["[", "]"];

/// A node whose operands have been read.
pub(super) struct Attributes<'t, 'a> {
    pub text: &'t mut Cursor<'a>,
    pub weights: Weights<'a>,
    /// Where the operation's name is.
    pub start: usize,
}

impl<'a> Attributes<'_, 'a> {
    fn attribute<T>(&mut self, key: &str, read: fn(&mut Cursor<'a>) -> Result<T>) -> Result<T> {
        self.text.expect(key)?;
        self.text.expect("=")?;
        read(self.text)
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

    fn padding(&mut self) -> Result<Vec<(Dim, Dim)>> {
        let before = self.attributes("before", Cursor::size)?;
        let after = self.attributes("after", Cursor::size)?;
        self.pairs(before, after)
    }

    fn window(&mut self) -> Result<(Layout, Vec<WindowAxis>)> {
        let layout = self.text.word("a layout", Layout::from_word)?;
        Ok((layout, self.window_axes()?))
    }

    fn window_axes(&mut self) -> Result<Vec<WindowAxis>> {
        let sizes = self.attributes("sizes", Cursor::size)?;
        let mut window = Window::new();
        if self.text.at("strides") {
            window = window.strides(self.attributes("strides", Cursor::number)?);
        }
        if self.text.at("dilations") {
            window = window.dilations(self.attributes("dilations", Cursor::number)?);
        }
        if self.text.at("before") {
            window = window.padding(self.padding()?);
        }
        window.axes(&sizes).map_err(|reason| self.text.error(reason))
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

    /// `types` are those of the results, if all are stated.
    pub fn operation(&mut self, name: &str, types: Option<Vec<TensorType>>) -> Result<Op> {
        match types {
            Some(types) if let Some(op) = self.typed(name, &types)? => Ok(op),
            _ => self.untyped(name),
        }
    }

    /// The operations that take something from the types of their results.
    fn typed(&mut self, name: &str, types: &[TensorType]) -> Result<Option<Op>> {
        let ty = &types[0];
        Ok(Some(match name {
            "constant" => Op::Constant(self.constant(ty)?),
            "iota" => Op::Iota { ty: ty.clone(), axis: self.attribute("axis", Cursor::number)? },
            "convert" => Op::Convert(ty.element),
            "bitcast" => Op::Bitcast(ty.element),
            "broadcast" => Op::Broadcast(ty.shape.clone()),
            "reshape" => Op::Reshape(ty.shape.clone()),
            "slice" => {
                let starts = self.attributes("starts", Cursor::size)?;
                let steps = self.attributes("steps", Cursor::number)?;
                let axes = self.pairs(self.pairs(starts, steps)?, ty.shape.clone())?.into_iter();
                Op::Slice(
                    axes.map(|((start, step), size)| SliceAxis { start, size, step }).collect(),
                )
            }
            "suppress" => {
                Op::Suppress { count: ty.shape.last().map(|size| size - 1).unwrap_or_default() }
            }
            "sort" => Op::Sort {
                descending: self.text.eat("descending")
                    || self.text.expect("ascending").map(|()| false)?,
                count: ty.shape.last().cloned().unwrap_or_default(),
            },
            "if" => Op::If(types.to_vec()),
            "while" => Op::While(types.to_vec()),
            _ => return Ok(None),
        }))
    }

    fn untyped(&mut self, name: &str) -> Result<Op> {
        Ok(match name {
            "constant" | "iota" | "convert" | "bitcast" | "broadcast" | "reshape" | "slice"
            | "sort" | "suppress" | "if" | "while" => {
                let message =
                    format!("the result of `{name}` must state its type, as in `%y: f32[2]`");
                return Err(self.text.error_at(self.start, message));
            }
            "size" => Op::Size(self.attribute("of", Cursor::size)?),
            "select" => Op::Select,
            "guard" => Op::Guard,
            "transpose" => Op::Transpose(self.attributes("axes", Cursor::number)?),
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
                let groups =
                    self.text.at("groups").then(|| self.attribute("groups", Cursor::number));
                Op::Conv { window, layout, groups: groups.unwrap_or(Ok(1))? }
            }
            "softmax" => Op::Softmax { axis: self.attribute("axis", Cursor::number)? },
            "layer_norm" => Op::LayerNorm { epsilon: self.attribute("epsilon", Cursor::number)? },
            "rms_norm" => Op::RmsNorm { epsilon: self.attribute("epsilon", Cursor::number)? },
            "attention" => Op::Attention {
                scale: self.attribute("scale", Cursor::number)?,
                guard: match () {
                    () if self.text.eat("guarded") => AttentionGuard::NanWeights,
                    () if self.text.eat("zero_if_masked") => AttentionGuard::MaskedRows,
                    () => AttentionGuard::None,
                },
            },
            "quantised_matmul" => Op::QuantisedMatMul {
                bits: self.attribute("bits", Cursor::number)?,
                rounds_data: self.text.eat("rounds_data"),
            },
            "quantize" => Op::Quantize { rounds_last: self.text.eat("rounds_last") },
            "forest" => Op::Forest { depth: self.attribute("depth", Cursor::number)? },
            "interpolate" => Op::Interpolate(self.text.word("a reduction", Reduction::from_word)?),
            "dequantize" => Op::Dequantize,
            "integer_gemm" if self.text.at("sizes") => {
                Op::IntegerGemm { window: self.window_axes()? }
            }
            "integer_gemm" => Op::IntegerGemm { window: Vec::new() },
            "measure" => Op::Measure(self.attribute("as", Cursor::string)?),
            "call_number" => Op::CallNumber,
            "parts" => Op::Parts,
            "complex" => Op::Complex,
            "scatter" if self.text.eat("replace") => Op::Scatter(None),
            "scatter" => Op::Scatter(Some(self.text.word("a combiner", BinaryOp::from_word)?)),
            "cumulate" => Op::Cumulate {
                combiner: self.text.word("a combiner", BinaryOp::from_word)?,
                axis: self.attribute("axis", Cursor::number)?,
            },
            _ => UnaryOp::from_word(name)
                .map(Op::Unary)
                .or_else(|| BinaryOp::from_word(name).map(Op::Binary))
                .or_else(|| Comparison::from_word(name).map(Op::Compare))
                .ok_or_else(|| {
                    self.text.error_at(self.start, format!("there is no operation `{name}`"))
                })?,
        })
    }
}
