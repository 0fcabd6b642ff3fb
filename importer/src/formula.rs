//! Computations written with Rust's operators, and added to a graph in one step that can fail.
//!
//! `v(x) * 2.0 + y` broadcasts as NumPy does, and a number or size takes the type beside it.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};

use knok_run_ir::{
    BinaryOp, Comparison, Dim, ElementType, GraphBuilder, Op, Reduction, Result, Tensor, UnaryOp,
    ValueId,
};

type Build = Box<dyn FnOnce(&mut GraphBuilder) -> Result<ValueId>>;

#[must_use]
pub(crate) enum Formula {
    Number(f64),
    Size(Dim),
    Built(Build),
}

/// Starts a formula.
pub(crate) fn v(value: impl Into<Formula>) -> Formula {
    value.into()
}

macro_rules! conversions {
    ($($from:ty => $convert:expr,)*) => {$(
        impl From<$from> for Formula {
            fn from(value: $from) -> Self {
                $convert(value)
            }
        }
    )*};
}

conversions! {
    f64 => Formula::Number,
    i32 => |number: i32| Formula::Number(number.into()),
    usize => |size: usize| Formula::Size(size.into()),
    Dim => Formula::Size,
    &Dim => |size: &Dim| Formula::Size(size.clone()),
    ValueId => |value| Formula::of(move |_| Ok(value)),
    Tensor => |tensor| Formula::of(|b| Ok(b.constant(tensor))),
    bool => |flag: bool| v(Tensor::scalar(flag)),
}

/// An axis. Negative ones count from the end.
pub(crate) trait Axis: Copy + 'static {
    fn signed(self) -> isize;
}

macro_rules! axes {
    ($($type:ty),*) => {$(
        impl Axis for $type {
            fn signed(self) -> isize {
                self as isize
            }
        }
    )*};
}
axes!(i32, isize, usize);

/// `0, 1, .., count - 1`, as `i64`.
pub(crate) fn iota(count: impl Into<Dim>) -> Formula {
    let count = count.into();
    Formula::of(|b| b.iota(ElementType::I64, count))
}

pub(crate) fn concat(
    parts: impl IntoIterator<Item = impl Into<Formula>>,
    axis: impl Axis,
) -> Formula {
    let parts: Vec<Formula> = parts.into_iter().map(v).collect();
    Formula::of(move |b| {
        let parts = parts.into_iter().map(|part| part.build(b)).collect::<Result<Vec<_>>>()?;
        b.concat(&parts, axis.signed())
    })
}

/// Joins parts along a new axis.
pub(crate) fn stack(
    parts: impl IntoIterator<Item = impl Into<Formula>>,
    axis: impl Axis,
) -> Formula {
    concat(parts.into_iter().map(|part| v(part).insert_axis(axis)), axis)
}

/// The sizes as a vector.
pub(crate) fn vector(sizes: &[Dim]) -> Formula {
    if sizes.is_empty() { iota(0) } else { stack(sizes, 0) }
}

pub(crate) fn zeros(
    element: ElementType,
    shape: impl IntoIterator<Item = impl Into<Dim>>,
) -> Formula {
    v(0).to(element).broadcast(shape)
}

fn elementwise<const N: usize>(op: Op, operands: [Formula; N]) -> Formula {
    Formula::of(move |b| {
        let mut element = None;
        let mut resolved = Vec::new();
        for (position, operand) in operands.into_iter().enumerate() {
            resolved.push(match operand {
                Formula::Built(build) => {
                    let value = build(b)?;
                    let is_condition = op == Op::Select && position == 0;
                    element = element.or((!is_condition).then_some(b.ty(value)?.element));
                    v(value)
                }
                literal => literal,
            });
        }
        let typed = resolved.into_iter().map(|operand| match (operand, element) {
            (literal @ (Formula::Number(_) | Formula::Size(_)), Some(element)) => {
                literal.to(element)
            }
            (operand, _) => operand,
        });
        let operands = typed.map(|operand| operand.build(b)).collect::<Result<Vec<_>>>()?;
        b.elementwise(op, &operands)
    })
}

macro_rules! functions {
    ($($method:ident => $variant:ident),*; $($pair:ident => $op:expr),*) => {
        $(pub fn $method(self) -> Self {
            elementwise(Op::Unary(UnaryOp::$variant), [self])
        })*
        $(pub fn $pair(self, other: impl Into<Self>) -> Self {
            elementwise($op, [self, other.into()])
        })*
    };
}

impl Formula {
    functions! {
        abs => Abs, sign => Sign, floor => Floor, ceil => Ceil, round => Round, sqrt => Sqrt,
        exp => Exp, expm1 => Expm1, log => Log, log1p => Log1p, sin => Sin, cos => Cos,
        atan => Atan, erf => Erf, erfc => Erfc, tanh => Tanh, sigmoid => Sigmoid, gelu => Gelu, gelu_tanh => GeluTanh;
        pow => Op::Binary(BinaryOp::Pow),
        at_least => Op::Binary(BinaryOp::Max),
        at_most => Op::Binary(BinaryOp::Min),
        equals => Op::Compare(Comparison::Equal),
        differs => Op::Compare(Comparison::NotEqual),
        less => Op::Compare(Comparison::Less),
        less_or_equal => Op::Compare(Comparison::LessOrEqual),
        greater => Op::Compare(Comparison::Greater),
        greater_or_equal => Op::Compare(Comparison::GreaterOrEqual)
    }

    /// What `build` adds to the graph.
    pub fn of(build: impl FnOnce(&mut GraphBuilder) -> Result<ValueId> + 'static) -> Self {
        Self::Built(Box::new(build))
    }

    /// Any operation, whose operands are taken as they are.
    pub fn node<const N: usize>(op: Op, operands: [Self; N]) -> Self {
        Self::of(move |b| {
            let operands = operands.into_iter().map(|x| x.build(b)).collect::<Result<Vec<_>>>()?;
            b.op(op, &operands)
        })
    }

    pub fn binary(op: BinaryOp, a: impl Into<Self>, b: impl Into<Self>) -> Self {
        elementwise(Op::Binary(op), [a.into(), b.into()])
    }

    pub fn compare(self, comparison: Comparison, other: impl Into<Self>) -> Self {
        elementwise(Op::Compare(comparison), [self, other.into()])
    }

    /// With no type beside it, a number is an `f32` and a size an `i64`.
    pub fn build(self, b: &mut GraphBuilder) -> Result<ValueId> {
        match self {
            Self::Number(number) => Ok(b.constant(Tensor::scalar(number as f32))),
            Self::Size(size) => match size.as_constant() {
                Some(size) => Ok(b.constant(Tensor::scalar(size))),
                None => b.size(size),
            },
            Self::Built(build) => build(b),
        }
    }

    pub fn then(
        self,
        next: impl FnOnce(&mut GraphBuilder, ValueId) -> Result<ValueId> + 'static,
    ) -> Self {
        Formula::of(|b| self.build(b).and_then(|value| next(b, value)))
    }

    /// Builds this once, for a formula that uses it several times.
    pub fn with(self, next: impl FnOnce(ValueId) -> Self + 'static) -> Self {
        self.then(|b, value| next(value).build(b))
    }

    pub fn to(self, element: ElementType) -> Self {
        match self {
            Self::Number(number) => {
                Formula::of(move |b| Ok(b.constant(Tensor::from_floats(element, &[], [number])?)))
            }
            Self::Size(size) if let Some(size) = size.as_constant() => Formula::of(move |b| {
                Ok(b.constant(Tensor::from_integers(element, &[], [size.into()])?))
            }),
            _ => self.then(move |b, x| b.convert(x, element)),
        }
    }

    /// `round(self / scale) + zero`, saturated to the type of `zero`.
    pub fn quantize(self, scale: impl Into<Self>, zero: impl Into<Self>) -> Self {
        elementwise(Op::Quantize { rounds_last: false }, [self, scale.into(), zero.into()])
    }

    /// `(self - zero) * scale`, in the type of `scale`.
    pub fn dequantize(self, scale: impl Into<Self>, zero: impl Into<Self>) -> Self {
        elementwise(Op::Dequantize, [self, scale.into(), zero.into()])
    }

    pub fn elementwise<const N: usize>(op: Op, operands: [Self; N]) -> Self {
        elementwise(op, operands)
    }

    pub fn bitcast(self, element: ElementType) -> Self {
        elementwise(Op::Bitcast(element), [self])
    }

    /// `then` where this is true, and `otherwise` elsewhere.
    pub fn choose(self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        elementwise(Op::Select, [self, then.into(), otherwise.into()])
    }

    /// This with an optional term added.
    pub fn plus(self, term: Option<impl Into<Self>>) -> Self {
        term.into_iter().fold(self, Add::add)
    }

    pub fn squared(self) -> Self {
        self.with(|x| v(x) * x)
    }

    #[expect(clippy::wrong_self_convention, reason = "every step takes its formula")]
    pub fn is_nan(self) -> Self {
        self.with(|x| v(x).differs(x))
    }

    pub fn reshape(self, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        let shape: Vec<Dim> = shape.into_iter().map(Into::into).collect();
        self.then(|b, x| b.reshape(x, shape))
    }

    pub fn scalar(self) -> Self {
        self.reshape([0; 0])
    }

    pub fn flat(self) -> Self {
        self.then(|b, x| b.reshape(x, [b.ty(x)?.count()]))
    }

    /// Shapes a vector so that it broadcasts along `axis` of `rank` axes.
    pub fn along(self, axis: usize, rank: usize) -> Self {
        (axis + 1..rank).fold(self, |x, _| x.insert_axis(-1))
    }

    /// Adds an axis of size one, which is `axis` of the result.
    pub fn insert_axis(self, axis: impl Axis) -> Self {
        self.then(move |b, x| {
            let mut shape = b.ty(x)?.shape.clone();
            let (axis, rank) = (axis.signed(), shape.len() as isize + 1);
            if !(-rank..rank).contains(&axis) {
                return Err(b.error(format!("there is no axis {axis} among {rank}")));
            }
            shape.insert(axis.rem_euclid(rank) as usize, 1.into());
            b.reshape(x, shape)
        })
    }

    pub fn broadcast(self, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        let shape: Vec<Dim> = shape.into_iter().map(Into::into).collect();
        self.then(|b, x| b.broadcast(x, shape))
    }

    pub fn transpose(self, permutation: impl IntoIterator<Item = usize>) -> Self {
        let permutation: Vec<usize> = permutation.into_iter().collect();
        self.then(move |b, x| b.transpose(x, &permutation))
    }

    pub fn move_axis(self, from: impl Axis, to: impl Axis) -> Self {
        self.then(move |b, x| {
            let mut order: Vec<usize> = (0..b.ty(x)?.rank()).collect();
            let (from, to) = (b.axis(x, from.signed())?, b.axis(x, to.signed())?);
            order.remove(from);
            order.insert(to, from);
            b.transpose(x, &order)
        })
    }

    pub fn slice(self, axis: impl Axis, start: impl Into<Dim>, size: impl Into<Dim>) -> Self {
        self.strided(axis, start, size, 1)
    }

    pub fn strided(
        self,
        axis: impl Axis,
        start: impl Into<Dim>,
        size: impl Into<Dim>,
        step: i64,
    ) -> Self {
        let (start, size) = (start.into(), size.into());
        self.then(move |b, x| b.slice(x, axis.signed(), start, size, step))
    }

    /// One position of `axis`, without that axis.
    pub fn pick(self, axis: impl Axis, position: impl Into<Dim>) -> Self {
        self.slice(axis, position, 1).then(move |b, x| {
            let mut shape = b.ty(x)?.shape.clone();
            shape.remove(b.axis(x, axis.signed())?);
            b.reshape(x, shape)
        })
    }

    pub fn reversed(self, axis: impl Axis) -> Self {
        self.then(move |b, x| {
            let size = b.ty(x)?.shape[b.axis(x, axis.signed())?].clone();
            b.slice(x, axis.signed(), &size - 1, size, -1)
        })
    }

    /// Puts `value` before and after `axis`. A negative amount removes elements.
    pub fn padded(
        self,
        axis: impl Axis,
        before: impl Into<Dim>,
        after: impl Into<Dim>,
        value: impl Into<Self>,
    ) -> Self {
        let (before, after, value) = (before.into(), after.into(), value.into());
        self.then(move |b, x| {
            let (ty, axis) = (b.ty(x)?.clone(), b.axis(x, axis.signed())?);
            let mut padding = vec![(Dim::from(0), Dim::from(0)); ty.rank()];
            padding[axis] = (before.maximum(0), after.maximum(0));
            let value = value.to(ty.element).build(b)?;
            let padded = b.pad(x, padding, value)?;
            let size = &ty.shape[axis] + &before + after;
            b.slice(padded, axis as isize, (-before).maximum(0), size, 1)
        })
    }

    pub fn gather(self, indices: impl Into<Self>, axis: impl Axis) -> Self {
        let indices = indices.into();
        self.then(move |b, x| {
            indices.build(b).and_then(|indices| b.gather(x, indices, axis.signed()))
        })
    }

    /// Writes or combines `updates` into the rows at `indices`.
    pub fn scatter(
        self,
        combiner: Option<BinaryOp>,
        indices: impl Into<Self>,
        updates: impl Into<Self>,
    ) -> Self {
        let (indices, updates) = (indices.into(), updates.into());
        self.then(move |b, x| {
            let operands = [x, indices.build(b)?, updates.build(b)?];
            b.op(Op::Scatter(combiner), &operands)
        })
    }

    /// The positions of the first `count` elements of the last axis, in sorted order.
    pub fn order(self, descending: bool, count: impl Into<Dim>) -> Self {
        let count = count.into();
        self.then(move |b, x| b.op(Op::Sort { descending, count }, &[x]))
    }

    pub fn cumulate(self, combiner: BinaryOp, axis: impl Axis) -> Self {
        self.then(move |b, x| {
            b.op(Op::Cumulate { combiner, axis: b.axis(x, axis.signed())? }, &[x])
        })
    }

    pub fn matmul(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        self.then(|b, x| other.build(b).and_then(|y| b.matmul(x, y)))
    }

    pub fn reduce(
        self,
        reduction: Reduction,
        axes: impl IntoIterator<Item = impl Axis>,
        keep_axes: bool,
    ) -> Self {
        let axes: Vec<isize> = axes.into_iter().map(Axis::signed).collect();
        self.then(move |b, x| b.reduce(reduction, x, &axes, keep_axes))
    }

    pub fn sum(self, axes: impl IntoIterator<Item = impl Axis>) -> Self {
        self.reduce(Reduction::Sum, axes, false)
    }

    pub fn softmax(self, axis: impl Axis) -> Self {
        self.then(move |b, x| b.softmax(x, axis.signed()))
    }

    pub fn layer_norm(self, epsilon: f64) -> Self {
        self.then(move |b, x| b.layer_norm(x, epsilon))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $variant:ident,)*) => {$(
        impl<T: Into<Formula>> $trait<T> for Formula {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                elementwise(Op::Binary(BinaryOp::$variant), [self, other.into()])
            }
        }
    )*};
}

operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And,
    BitOr bitor Or, BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight,
}

impl Neg for Formula {
    type Output = Self;
    fn neg(self) -> Self {
        elementwise(Op::Unary(UnaryOp::Neg), [self])
    }
}

impl Not for Formula {
    type Output = Self;
    fn not(self) -> Self {
        elementwise(Op::Unary(UnaryOp::Not), [self])
    }
}
