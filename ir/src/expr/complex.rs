//! Complex numbers, which the IR computes on only as their parts.

use super::{Expr, concat, v};
use crate::{BinaryOp, Comparison, ElementType, GraphBuilder, Op, Result, UnaryOp, ValueId};

/// `x + i y`, as two real tensors.
#[derive(Clone, Copy)]
pub struct Parts {
    pub x: ValueId,
    pub y: ValueId,
}

impl Parts {
    pub fn new(b: &mut GraphBuilder, x: impl Into<Expr>, y: impl Into<Expr>) -> Result<Self> {
        Ok(Self { x: x.into().build(b)?, y: y.into().build(b)? })
    }

    fn split(b: &mut GraphBuilder, complex: ValueId) -> Result<Self> {
        let pairs = b.op(Op::Parts, &[complex])?;
        Self::new(b, v(pairs).pick(-1, 0), v(pairs).pick(-1, 1))
    }

    fn join(self, b: &mut GraphBuilder) -> Result<ValueId> {
        let shape = b.common_shape(&b.ty(self.x)?.shape, &b.ty(self.y)?.shape)?;
        let columns = [self.x, self.y].map(|part| v(part).broadcast(&shape).insert_axis(-1));
        Expr::node(Op::Complex, [concat(columns, -1)]).build(b)
    }

    /// Without the squares, which could overflow.
    pub fn magnitude(self) -> Expr {
        let (x, y) = (move || v(self.x).abs(), move || v(self.y).abs());
        let size = x().maximum(y()).with(move |large| {
            v(large).equal(0).select(0, ((x().minimum(y()) / large).squared() + 1).sqrt() * large)
        });
        (x().equal(f64::INFINITY) | y().equal(f64::INFINITY)).select(f64::INFINITY, size)
    }

    /// By the real parts, and then by the imaginary ones.
    pub fn compare(self, comparison: Comparison, other: Self) -> Expr {
        let of = |a, b| v(a).compare(comparison, b);
        v(self.x).equal(other.x).select(of(self.y, other.y), of(self.x, other.x))
    }
}

pub fn multiply(b: &mut GraphBuilder, z: Parts, w: Parts) -> Result<Parts> {
    Parts::new(b, v(z.x) * w.x - v(z.y) * w.y, v(z.x) * w.y + v(z.y) * w.x)
}

/// Smith's method, which divides by the larger part first.
pub fn divide(b: &mut GraphBuilder, z: Parts, w: Parts) -> Result<Parts> {
    let is_flat = v(w.x).abs().greater_or_equal(v(w.y).abs()).build(b)?;
    let either = move |flat: Expr, steep: Expr| v(is_flat).select(flat, steep);
    let sorted = Parts::new(b, either(v(w.x), v(w.y)), either(v(w.y), v(w.x)))?;
    let ratio = v(sorted.x).equal(0).select(0, v(sorted.y) / sorted.x).build(b)?;
    let divisor = (v(sorted.y) * ratio + sorted.x).build(b)?;
    let x = either(v(z.y) * ratio + z.x, v(z.x) * ratio + z.y);
    let y = either(v(z.y) - v(z.x) * ratio, v(z.y) * ratio - z.x);
    Parts::new(b, x / divisor, y / divisor)
}

impl Expr {
    pub fn real(self) -> Self {
        self.then(|b, z| Ok(Parts::split(b, z)?.x))
    }

    pub fn imaginary(self) -> Self {
        self.then(|b, z| Ok(Parts::split(b, z)?.y))
    }

    /// The complex numbers that have these real parts.
    pub fn complex(self, imaginary: impl Into<Self>) -> Self {
        let parts = [self, imaginary.into()];
        Self::of(|b| {
            let parts = Self::build_alike(b, parts)?;
            Parts { x: parts[0], y: parts[1] }.join(b)
        })
    }
}

fn is_complex(b: &GraphBuilder, value: ValueId) -> bool {
    b.ty(value).is_ok_and(|ty| ty.element.part().is_some())
}

/// Applies `work` to the operands, or to their real and then to their imaginary parts.
pub(super) fn on_parts(
    b: &mut GraphBuilder,
    operands: &[ValueId],
    work: impl Fn(&mut GraphBuilder, &[ValueId]) -> Result<ValueId>,
) -> Result<ValueId> {
    if !operands.iter().any(|&z| is_complex(b, z)) {
        return work(b, operands);
    }
    let parts = operands.iter().map(|&z| Parts::split(b, z)).collect::<Result<Vec<_>>>()?;
    let (reals, imaginaries): (Vec<_>, Vec<_>) = parts.iter().map(|z| (z.x, z.y)).unzip();
    Parts { x: work(b, &reals)?, y: work(b, &imaginaries)? }.join(b)
}

pub(super) fn convert(b: &mut GraphBuilder, value: ValueId, part: ElementType) -> Result<ValueId> {
    match is_complex(b, value) {
        true => on_parts(b, &[value], |b, x| b.convert(x[0], part)),
        false => v(value).convert(part).complex(0).build(b),
    }
}

/// Nothing for real operands, and for what complex ones do not have.
pub(super) fn elementwise(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
) -> Result<Option<ValueId>> {
    if !operands.iter().any(|&z| is_complex(b, z)) {
        return Ok(None);
    }
    let mut split = |position: usize| Parts::split(b, operands[position]);
    match op {
        Op::Binary(BinaryOp::Add | BinaryOp::Sub) | Op::Unary(UnaryOp::Neg) => {
            on_parts(b, operands, |b, parts| b.elementwise(op.clone(), parts))
        }
        Op::Binary(op @ (BinaryOp::Mul | BinaryOp::Div)) => {
            let (z, w) = (split(0)?, split(1)?);
            if *op == BinaryOp::Mul { multiply(b, z, w) } else { divide(b, z, w) }?.join(b)
        }
        Op::Unary(UnaryOp::Abs) => split(0)?.magnitude().build(b),
        Op::Compare(comparison @ (Comparison::Equal | Comparison::NotEqual)) => {
            split(0)?.compare(*comparison, split(1)?).build(b)
        }
        _ => return Ok(None),
    }
    .map(Some)
}
