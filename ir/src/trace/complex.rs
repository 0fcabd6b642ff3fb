//! Complex numbers, which the IR computes on only as their parts.

use super::{Operand, Var};
use crate::{BinaryOp, Comparison, ElementType, GraphBuilder, Op, Result, UnaryOp, ValueId};

/// The real and the imaginary part.
type Parts = [ValueId; 2];

/// Complex numbers also take `+ - * /`, `abs`, `equal`, `select`, sums, and changes of shape.
impl Var<'_> {
    /// The real parts of complex numbers.
    #[track_caller]
    pub fn real(self) -> Result<Self> {
        self.map(|b, x| Ok(split(b, x)?[0]))
    }

    /// The imaginary parts of complex numbers.
    #[track_caller]
    pub fn imaginary(self) -> Result<Self> {
        self.map(|b, x| Ok(split(b, x)?[1]))
    }

    /// The complex numbers that have these real parts.
    #[track_caller]
    pub fn complex(self, imaginary: impl Into<Operand>) -> Result<Self> {
        self.trace.var(|b| {
            let parts = Operand::build_alike(b, vec![self.into(), imaginary.into()])?;
            join(b, [parts[0], parts[1]])
        })
    }

    /// For operations that treat the two parts of a complex number alike.
    #[track_caller]
    pub(super) fn map_parts(
        self,
        work: impl Fn(&mut GraphBuilder, ValueId) -> Result<ValueId>,
    ) -> Result<Self> {
        self.map(|b, x| on_parts(b, &[x], |b, x| work(b, x[0])))
    }
}

fn is_complex(b: &GraphBuilder, x: ValueId) -> bool {
    b.ty(x).is_ok_and(|ty| ty.element.part().is_some())
}

fn split(b: &mut GraphBuilder, x: ValueId) -> Result<Parts> {
    let (shape, pairs) = (b.ty(x)?.shape.clone(), b.op(Op::Parts, &[x])?);
    let mut part = |place: i32| b.slice(pairs, -1, place, 1, 1).and_then(|x| b.reshape(x, &shape));
    Ok([part(0)?, part(1)?])
}

fn join(b: &mut GraphBuilder, [real, imaginary]: Parts) -> Result<ValueId> {
    let shape = b.common_shape(&b.ty(real)?.shape, &b.ty(imaginary)?.shape)?;
    let column = [&shape[..], &[1.into()]].concat();
    let mut as_column = |x| b.broadcast(x, &shape).and_then(|x| b.reshape(x, &column));
    let columns = [as_column(real)?, as_column(imaginary)?];
    let pairs = b.concat(&columns, -1)?;
    b.op(Op::Complex, &[pairs])
}

/// Applies `work` to the operands, or to their real and then to their imaginary parts.
pub(super) fn on_parts(
    b: &mut GraphBuilder,
    operands: &[ValueId],
    work: impl Fn(&mut GraphBuilder, &[ValueId]) -> Result<ValueId>,
) -> Result<ValueId> {
    if !operands.iter().any(|&x| is_complex(b, x)) {
        return work(b, operands);
    }
    let parts = operands.iter().map(|&x| split(b, x)).collect::<Result<Vec<_>>>()?;
    let mut side = |side: usize| work(b, &Vec::from_iter(parts.iter().map(|pair| pair[side])));
    let results = [side(0)?, side(1)?];
    join(b, results)
}

pub(super) fn convert(b: &mut GraphBuilder, x: ValueId, part: ElementType) -> Result<ValueId> {
    if is_complex(b, x) {
        return on_parts(b, &[x], |b, x| b.convert(x[0], part));
    }
    let real = b.convert(x, part)?;
    let zero = b.scalar_like(real, 0.0)?;
    join(b, [real, zero])
}

/// Nothing for real operands, and for what complex ones do not have.
pub(super) fn elementwise(
    b: &mut GraphBuilder,
    op: &Op,
    operands: &[ValueId],
) -> Result<Option<ValueId>> {
    if !operands.iter().any(|&x| is_complex(b, x)) {
        return Ok(None);
    }
    match (op, operands) {
        (Op::Binary(BinaryOp::Add | BinaryOp::Sub) | Op::Unary(UnaryOp::Neg), _) => {
            on_parts(b, operands, |b, parts| b.elementwise(op.clone(), parts))
        }
        (Op::Select, &[flags, ref choices @ ..]) => {
            on_parts(b, choices, |b, parts| b.select(flags, parts[0], parts[1]))
        }
        (Op::Binary(BinaryOp::Mul), &[x, y]) => {
            let (x, y) = (split(b, x)?, split(b, y)?);
            product(b, x, y).and_then(|parts| join(b, parts))
        }
        (Op::Binary(BinaryOp::Div), &[x, y]) => {
            let (x, y) = (split(b, x)?, Scaled::new(b, y)?);
            let conjugate = [y.parts[0], b.neg(y.parts[1])?];
            let [real, imaginary] = product(b, x, conjugate)?;
            let mut divided = |part| b.div(part, y.square).and_then(|part| b.div(part, y.scale));
            let parts = [divided(real)?, divided(imaginary)?];
            join(b, parts)
        }
        (Op::Unary(UnaryOp::Abs), &[x]) => {
            let x = Scaled::new(b, x)?;
            b.sqrt(x.square).and_then(|root| b.mul(root, x.scale))
        }
        (Op::Compare(Comparison::Equal | Comparison::NotEqual), &[x, y]) => {
            let (x, y) = (split(b, x)?, split(b, y)?);
            let (real, imaginary) = (b.equal(x[0], y[0])?, b.equal(x[1], y[1])?);
            let both = b.and(real, imaginary)?;
            if *op == Op::Compare(Comparison::Equal) { Ok(both) } else { b.not(both) }
        }
        _ => return Ok(None),
    }
    .map(Some)
}

fn product(b: &mut GraphBuilder, x: Parts, y: Parts) -> Result<Parts> {
    let (reals, imaginaries) = (b.mul(x[0], y[0])?, b.mul(x[1], y[1])?);
    let (first, second) = (b.mul(x[0], y[1])?, b.mul(x[1], y[0])?);
    Ok([b.sub(reals, imaginaries)?, b.add(first, second)?])
}

/// A number over its larger part, so that its squared magnitude neither overflows nor vanishes.
struct Scaled {
    parts: Parts,
    scale: ValueId,
    square: ValueId,
}

impl Scaled {
    fn new(b: &mut GraphBuilder, x: ValueId) -> Result<Self> {
        let [real, imaginary] = split(b, x)?;
        let sizes = [b.abs(real)?, b.abs(imaginary)?];
        let larger = b.max(sizes[0], sizes[1])?;
        let [zero, one, infinity] = [0.0, 1.0, f64::INFINITY].map(|x| b.scalar_like(real, x));
        let (is_positive, is_finite) = (b.greater(larger, zero?)?, b.less(larger, infinity?)?);
        let is_usable = b.and(is_positive, is_finite)?;
        let scale = b.select(is_usable, larger, one?)?;
        let parts = [b.div(real, scale)?, b.div(imaginary, scale)?];
        let squares = [b.mul(parts[0], parts[0])?, b.mul(parts[1], parts[1])?];
        Ok(Self { parts, scale, square: b.add(squares[0], squares[1])? })
    }
}
