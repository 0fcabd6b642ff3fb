//! The operations. Their type rules are in `verify`, and their meaning is in `eval`.

use crate::{Dim, ElementType, Tensor, TensorType, WindowAxis};

/// Declares an enum whose variants have a word in the text form.
macro_rules! worded {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }

        #[doc(hidden)]
        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }

            pub fn from_word(word: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|variant| variant.word() == word)
            }
        }
    };
}
pub(crate) use worded;

worded! {
    /// A function of one element.
    UnaryOp {
        Neg = "neg",
        Abs = "abs",
        Sign = "sign",
        Not = "not",
        Floor = "floor",
        Ceil = "ceil",
        /// Halves go to the even neighbour.
        Round = "round",
        Sqrt = "sqrt",
        Exp = "exp",
        Log = "log",
        Sin = "sin",
        Cos = "cos",
        Tanh = "tanh",
        Erf = "erf",
        Sigmoid = "sigmoid",
        Gelu = "gelu",
        GeluTanh = "gelu_tanh",
        /// `log(1 + x)`.
        Log1p = "log1p",
        /// `exp(x) - 1`.
        Expm1 = "expm1",
        Atan = "atan",
        /// `1 - erf(x)`.
        Erfc = "erfc",
    }
}

worded! {
    /// A function of two elements. Integers wrap around.
    BinaryOp {
        Add = "add",
        Sub = "sub",
        Mul = "mul",
        /// Integers round towards zero, and a zero divisor is an error.
        Div = "div",
        /// Has the sign of the dividend.
        Rem = "rem",
        /// For integers, a negative power rounds towards zero.
        Pow = "pow",
        /// NaN wins, here and in `Max`.
        Min = "min",
        Max = "max",
        And = "and",
        Or = "or",
        Xor = "xor",
        /// A shift by less than zero, or by the width or more, moves every bit out.
        ShiftLeft = "shift_left",
        /// Fills with the sign of a signed integer.
        ShiftRight = "shift_right",
    }
}

worded! {
    /// A comparison. With a NaN, only `NotEqual` holds.
    Comparison {
        Equal = "equal",
        NotEqual = "not_equal",
        Less = "less",
        LessOrEqual = "less_or_equal",
        Greater = "greater",
        GreaterOrEqual = "greater_or_equal",
    }
}

worded! {
    /// How many elements become one.
    Reduction {
        Sum = "sum",
        Product = "product",
        Min = "min",
        Max = "max",
        Mean = "mean",
    }
}

worded! {
    /// The order of axes in a convolution or pool.
    Layout {
        /// Data is `[batch, channels, spatial..]`, weights `[out, in / groups, spatial..]`.
        ChannelsFirst = "channels_first",
        /// Data is `[batch, spatial.., channels]`, weights `[spatial.., in / groups, out]`.
        ChannelsLast = "channels_last",
    }
}

/// Where attention gives zeros in place of NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttentionGuard {
    None,
    /// For a query whose scores are all minus infinity, since its mask hides every key.
    MaskedRows,
    /// Wherever the softmax is NaN, for that reason or any other.
    NanWeights,
}

impl Reduction {
    /// The operation that adds one element to the running result.
    pub fn combiner(self) -> BinaryOp {
        match self {
            Self::Sum | Self::Mean => BinaryOp::Add,
            Self::Product => BinaryOp::Mul,
            Self::Min => BinaryOp::Min,
            Self::Max => BinaryOp::Max,
        }
    }

    /// The running result before any element. It saturates to the range of an integer type.
    pub fn identity(self, element: ElementType) -> f64 {
        match self {
            Self::Sum | Self::Mean => 0.0,
            Self::Product => 1.0,
            Self::Min => f64::INFINITY,
            Self::Max if element == ElementType::Bool => 0.0,
            Self::Max => f64::NEG_INFINITY,
        }
    }
}

impl Layout {
    /// Splits the axes of data into batch, spatial and channels. There must be two or more.
    pub fn split<T>(self, axes: &[T]) -> (&T, &[T], &T) {
        let last = axes.len() - 1;
        match self {
            Self::ChannelsFirst => (&axes[0], &axes[2..], &axes[1]),
            Self::ChannelsLast => (&axes[0], &axes[1..last], &axes[last]),
        }
    }

    /// The inverse of [`Self::split`].
    pub fn join<T: Clone>(self, batch: T, spatial: &[T], channels: T) -> Vec<T> {
        match self {
            Self::ChannelsFirst => [&[batch, channels], spatial].concat(),
            Self::ChannelsLast => [&[batch], spatial, &[channels]].concat(),
        }
    }

    /// Splits the axes of weights into outputs, spatial and inputs. There must be two or more.
    pub fn split_weights<T>(self, axes: &[T]) -> (&T, &[T], &T) {
        let last = axes.len() - 1;
        match self {
            Self::ChannelsFirst => (&axes[0], &axes[2..], &axes[1]),
            Self::ChannelsLast => (&axes[last], &axes[..last - 1], &axes[last - 1]),
        }
    }
}

/// The elements `start + i * step`, for `i` below `size`, of one axis.
#[derive(Clone, Debug, PartialEq)]
pub struct SliceAxis {
    pub start: Dim,
    pub size: Dim,
    pub step: i64,
}

impl SliceAxis {
    pub fn whole(size: &Dim) -> Self {
        Self { start: 0.into(), size: size.clone(), step: 1 }
    }
}

/// What a node computes. Elementwise operands all have one shape: broadcasts are explicit.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Constant(Tensor),
    /// A size, as an `i64` scalar.
    Size(Dim),
    /// Gives the value of its `i64` scalar to a new symbol, for the rest of its region. The result
    /// is the operand.
    Measure(String),
    /// Fails the call unless the sizes are equal, or else unless `left <= right`. It has no result.
    Require {
        left: Dim,
        right: Dim,
        equal: bool,
    },
    /// How many calls came before this one, as a `u64` scalar. Random numbers differ by it.
    CallNumber,
    /// Each element is its own position along `axis`.
    Iota {
        ty: TensorType,
        axis: usize,
    },
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare(Comparison),
    /// Operands: condition, value if true, value if false.
    Select,
    /// Operands: integers, which are the result, and a flag for each that says whether it fits the
    /// device. A false one fails the call.
    Guard,
    Convert(ElementType),
    /// The same bits as another type.
    Bitcast(ElementType),
    /// `round(x / scale) + zero`, saturated to the integer type of `zero`. Operands: `x`, `scale`, `zero`.
    Quantize {
        /// Whether the zero point is added before the rounding, as in StableHLO.
        rounds_last: bool,
    },
    /// `(codes - zero) * scale`, in the type of `scale`. Operands: `codes`, `scale`, `zero`.
    Dequantize,
    /// Complex numbers as floats, with a last axis for the real and the imaginary part. No other
    /// operation takes complex numbers.
    Parts,
    /// The inverse of [`Op::Parts`].
    Complex,
    /// Adds leading axes, and repeats axes whose size is the constant one.
    Broadcast(Vec<Dim>),
    Reshape(Vec<Dim>),
    /// Axis `i` of the result is axis `permutation[i]` of the operand.
    Transpose(Vec<usize>),
    Slice(Vec<SliceAxis>),
    /// Operands: data, and the scalar to put before and after each axis.
    Pad(Vec<(Dim, Dim)>),
    Concat {
        axis: usize,
    },
    /// Operands: data, and indices whose shape replaces `axis`. Negative ones count from the end.
    Gather {
        axis: usize,
    },
    /// Operands: data, indices into its first axis, and a row of updates for each index. In the
    /// order of the indices, each row replaces the one there or is combined with it. A fourth operand
    /// has a flag for each index, and rows whose flag is false are skipped.
    Scatter(Option<BinaryOp>),
    /// The `i64` positions of the first `count` elements in the order of the last axis. Equal ones
    /// keep their order, and NaN is the greatest.
    Sort {
        descending: bool,
        count: Dim,
    },
    /// Each element is combined with all before it along `axis`.
    Cumulate {
        combiner: BinaryOp,
        axis: usize,
    },
    /// Removes `axes`, which ascend.
    Reduce {
        reduction: Reduction,
        axes: Vec<usize>,
    },
    /// Reduces each window. Padding holds the reduction's identity.
    Pool {
        reduction: Reduction,
        window: Vec<WindowAxis>,
        layout: Layout,
    },
    /// `[batch.., m, k]` times `[batch.., k, n]` or `[k, n]`.
    MatMul,
    /// `[.., k]` times `[k, n]` weights that are stored as `(code - zero) * scale`.
    ///
    /// Operands: `f32` data, `u8[n, k * bits / 8]` codes with the lowest bits first, and
    /// `f32[n, blocks]` scales and zeros. Each of those serves `k / blocks` neighbouring codes.
    QuantisedMatMul {
        bits: usize,
        /// Whether each block of the data is first rounded to 127ths of its greatest magnitude, so that
        /// the products are of integers.
        rounds_data: bool,
    },
    /// Integer data times `i32` weights, accumulated in `i32`. It is a [`Op::MatMul`] if the window has
    /// no axes, and otherwise a channels-last [`Op::Conv`] of one group.
    IntegerGemm {
        window: Vec<WindowAxis>,
    },
    /// Operands: data and weights.
    Conv {
        window: Vec<WindowAxis>,
        groups: usize,
        layout: Layout,
    },
    Softmax {
        axis: usize,
    },
    /// Gives the last axis a mean of zero and a variance of one. Scale and bias are separate nodes.
    LayerNorm {
        epsilon: f64,
    },
    /// Divides by the root of `epsilon` plus the mean square of the last axis.
    RmsNorm {
        epsilon: f64,
    },
    /// `softmax(scale * q * transpose(k) + mask) * v`. Operands: `q`, `k`, `v`, an optional mask,
    /// and after it optional flags. Where a flag is false, the score is the mask alone.
    Attention {
        scale: f64,
        guard: AttentionGuard,
    },
    /// Walks decision trees for `depth` steps, and sums the weights of their leaves into
    /// `[rows, groups, width]`.
    ///
    /// Operands: integer keys `[rows, features]`, [nodes](crate::forest) `[count, 4]`, the roots
    /// `[groups, trees]`, and float weights `[leaves, width]`.
    Forest {
        depth: usize,
    },
    /// Non-maximum suppression. Each class takes its boxes by falling score, and keeps up to `count` whose
    /// intersection over union with every earlier kept one is at most a bound.
    ///
    /// Operands: two opposite corners `[images, boxes, 4]`, scores `[images, classes, boxes]`, the
    /// scalar bound, and optionally a scalar that scores must exceed. The result is
    /// `i32[images, classes, 1 + count]`: the number kept, their positions, and then -1.
    Suppress {
        count: Dim,
    },
    /// Separable sums or maxima of the weighted pixels of an image, as `[regions, rows, columns, channels]`.
    ///
    /// Operands: the image `[height, width, channels]`, `i64` indices and weights `[regions, rows, taps]`,
    /// and the same for the columns. Indices are clamped, and a tap of no weight is skipped.
    Interpolate(Reduction),
    /// Runs its first region if the scalar operand is true, and otherwise its second.
    ///
    /// It holds the types of its results. A new symbol in them takes the size that turns out.
    If(Vec<TensorType>),
    /// Replaces its operands by the results of its second region while its first gives true.
    ///
    /// It holds the types of that state. A new symbol in them takes a size in each round.
    While(Vec<TensorType>),
}

impl Op {
    /// Whether each result element depends only on the operands' elements at the same position.
    pub fn is_elementwise(&self) -> bool {
        matches!(
            self,
            Op::Unary(_)
                | Op::Binary(_)
                | Op::Compare(_)
                | Op::Select
                | Op::Convert(_)
                | Op::Bitcast(_)
                | Op::Quantize { .. }
                | Op::Dequantize
        )
    }

    /// Whether it is a matmul or a convolution of any kind.
    pub fn is_gemm(&self) -> bool {
        matches!(
            self,
            Op::MatMul | Op::QuantisedMatMul { .. } | Op::IntegerGemm { .. } | Op::Conv { .. }
        )
    }

    /// Whether strides over the operand's elements describe the result.
    pub fn is_view(&self) -> bool {
        matches!(self, Op::Broadcast(_) | Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_))
    }

    /// Every size that the operation itself holds.
    pub fn sizes_mut(&mut self) -> Vec<&mut Dim> {
        match self {
            Op::Size(size) | Op::Sort { count: size, .. } | Op::Suppress { count: size } => {
                vec![size]
            }
            Op::Require { left, right, .. } => vec![left, right],
            Op::If(types) | Op::While(types) => {
                types.iter_mut().flat_map(|ty| &mut ty.shape).collect()
            }
            Op::Iota { ty, .. } => ty.shape.iter_mut().collect(),
            Op::Broadcast(shape) | Op::Reshape(shape) => shape.iter_mut().collect(),
            Op::Slice(axes) => axes.iter_mut().flat_map(|a| [&mut a.start, &mut a.size]).collect(),
            Op::Pad(padding) => padding.iter_mut().flat_map(|(a, b)| [a, b]).collect(),
            Op::Pool { window, .. } | Op::Conv { window, .. } | Op::IntegerGemm { window } => {
                window.iter_mut().flat_map(|a| [&mut a.size, &mut a.before, &mut a.after]).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The operation with the symbols that `bindings` names replaced.
    pub fn substitute(&self, bindings: &crate::Bindings) -> Op {
        self.resized(&|size| size.substitute(bindings))
    }

    /// The operation with other sizes. A symbol that it binds can only get another name.
    pub fn resized(&self, new: &dyn Fn(&Dim) -> Dim) -> Op {
        let mut op = self.clone();
        for size in op.sizes_mut() {
            *size = new(size);
        }
        if let Op::Measure(name) = &mut op
            && let Some(renamed) = new(&Dim::symbol(name)).as_symbol()
        {
            *name = renamed.to_owned();
        }
        op
    }

    /// The symbols in the sizes that the operation holds.
    pub fn symbols(&self) -> Vec<String> {
        self.clone().sizes_mut().into_iter().flat_map(|size| size.symbols()).collect()
    }

    /// Whether every size that the operation holds is a constant.
    pub fn is_static(&self) -> bool {
        self.clone().sizes_mut().iter().all(|size| size.as_constant().is_some())
    }
}
