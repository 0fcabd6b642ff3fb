//! The expression layer: tensor arithmetic in Rust's operators, for importers, hand-written graphs and
//! macros alike.
//!
//! `v(x) * 2.0 + y` broadcasts as NumPy does, and a number or size takes the type beside it. Nothing
//! is added to a graph until [`Expr::build`], which is the one step that can fail. A
//! [`Var`](crate::Var) builds each expression at once, and notes the caller's line.

mod arithmetic;
pub mod complex;
mod layers;
mod literal;
mod reductions;
mod shape;
pub mod tree;

use crate::{Dim, ElementType, GraphBuilder, Op, Result, Tensor, ValueId};
pub(crate) use literal::Literal;
pub use shape::{concat, stack, vector};

type Build = Box<dyn FnOnce(&mut GraphBuilder) -> Result<ValueId>>;

/// A tensor that is still to be added to a graph.
#[must_use]
pub struct Expr(Kind);

enum Kind {
    Value(ValueId),
    /// It has no type yet.
    Literal(Literal),
    Deferred(Build),
}

/// Starts an expression.
pub fn v(value: impl Into<Expr>) -> Expr {
    value.into()
}

macro_rules! conversions {
    ($($from:ty => $convert:expr,)*) => {$(
        impl From<$from> for Expr {
            fn from(value: $from) -> Self {
                $convert(value)
            }
        }
    )*};
}

conversions! {
    f64 => |number| Expr::literal(Literal::Number(number)),
    i32 => |number| v(f64::from(number)),
    Dim => |size| Expr::literal(Literal::Size(size)),
    &Dim => |size: &Dim| v(size.clone()),
    usize => |size| v(Dim::from(size)),
    ValueId => |value| Expr(Kind::Value(value)),
    Tensor => |tensor| Expr::of(|b| Ok(b.constant(tensor))),
    bool => |flag: bool| v(Tensor::scalar(flag)),
}

/// An axis. Negative ones count from the end.
pub trait Axis: Copy + 'static {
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
pub fn iota(count: impl Into<Dim>) -> Expr {
    let count = count.into();
    Expr::of(|b| b.iota(ElementType::I64, count))
}

pub fn zeros(element: ElementType, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Expr {
    v(0).convert(element).broadcast(shape)
}

impl Expr {
    /// What `build` adds to the graph.
    pub fn of(build: impl FnOnce(&mut GraphBuilder) -> Result<ValueId> + 'static) -> Self {
        Self(Kind::Deferred(Box::new(build)))
    }

    pub(crate) fn literal(literal: Literal) -> Self {
        Self(Kind::Literal(literal))
    }

    /// Any operation, whose operands are taken as they are.
    pub fn node<const N: usize>(op: Op, operands: [Self; N]) -> Self {
        Self::of(move |b| {
            let operands = operands.into_iter().map(|x| x.build(b)).collect::<Result<Vec<_>>>()?;
            b.op(op, &operands)
        })
    }

    /// With no type beside it, a number is an `f32` and a size an `i64`.
    pub fn build(self, b: &mut GraphBuilder) -> Result<ValueId> {
        self.build_like(b, None)
    }

    /// `like` is the type that a literal takes.
    pub(crate) fn build_like(
        self,
        b: &mut GraphBuilder,
        like: Option<ElementType>,
    ) -> Result<ValueId> {
        match self.0 {
            Kind::Value(value) => b.ty(value).map(|_| value),
            Kind::Literal(literal) => literal.build(b, like),
            Kind::Deferred(build) => build(b),
        }
    }

    /// Operands that share an element type. Literals take that of the first tensor.
    fn build_alike(
        b: &mut GraphBuilder,
        operands: impl IntoIterator<Item = Self>,
    ) -> Result<Vec<ValueId>> {
        let (mut of_tensor, mut of_literals, mut resolved) = (None, Vec::new(), Vec::new());
        for operand in operands {
            resolved.push(match &operand.0 {
                Kind::Literal(literal) => {
                    of_literals.extend(literal.own_type());
                    operand
                }
                _ => {
                    let value = operand.build(b)?;
                    of_tensor = of_tensor.or(Some(b.ty(value)?.element));
                    v(value)
                }
            });
        }
        let like = of_tensor.or(of_literals.into_iter().min_by_key(|element| element.is_integer()));
        resolved.into_iter().map(|operand| operand.build_like(b, like)).collect()
    }

    pub fn then(
        self,
        next: impl FnOnce(&mut GraphBuilder, ValueId) -> Result<ValueId> + 'static,
    ) -> Self {
        Self::of(|b| self.build(b).and_then(|value| next(b, value)))
    }

    /// Builds this once, for an expression that uses it several times.
    pub fn with(self, next: impl FnOnce(ValueId) -> Self + 'static) -> Self {
        self.then(|b, value| next(value).build(b))
    }

    /// [`Self::then`] for an operation that treats both parts of a complex number alike.
    fn on_parts(
        self,
        work: impl Fn(&mut GraphBuilder, ValueId) -> Result<ValueId> + 'static,
    ) -> Self {
        self.then(move |b, x| complex::on_parts(b, &[x], |b, x| work(b, x[0])))
    }
}
