//! Sizes that a module computes as tensors, as exports with symbolic shapes do.

use knok_run_ir::expr::v;
use knok_run_ir::{BinaryOp, Comparison, Dim, ElementType, Graph, Op, Tensor, UnaryOp, ValueId};

use super::Result;
use super::item::Array;
use super::node::Node;
use crate::ImportError;
use crate::known::{Fact, MAX_TRACKED_ELEMENTS};

impl Node<'_, '_> {
    /// The tensor that `value` is in every call, if that is cheap to tell.
    pub fn constant(&mut self, value: ValueId) -> Option<Tensor> {
        self.t.known.evaluate(&self.t.b, value, 0)
    }

    /// The elements of a small integer tensor that depends on no data.
    pub fn known_sizes(&mut self, value: ValueId) -> Option<Vec<Dim>> {
        self.t
            .b
            .graph()
            .ty(value)
            .count()
            .as_usize()
            .filter(|&count| count <= MAX_TRACKED_ELEMENTS)?;
        self.constant(value)
            .map(Fact::Exact)
            .or_else(|| self.t.known.fact(&self.t.b, value).cloned())?
            .sizes()
    }

    pub fn known_size(&mut self, value: ValueId) -> Option<Dim> {
        self.known_sizes(value).filter(|sizes| sizes.len() == 1)?.pop()
    }

    /// The `count` elements of `x` as sizes. Data-dependent ones cannot be negative.
    pub fn sizes(&mut self, x: Array, count: usize) -> Result<Vec<Dim>> {
        self.sizes_or(x, &vec![None; count])
    }

    /// The shape of the first result, which `x` holds.
    pub fn result_shape(&mut self, x: Array) -> Result<Vec<Dim>> {
        self.result_type(0).and_then(|ty| self.sizes_or(x, &ty.shape))
    }

    fn sizes_or(&mut self, x: Array, stated: &[Option<usize>]) -> Result<Vec<Dim>> {
        let ty = self.t.b.graph().ty(x.real);
        let fits = ty.element.is_integer() && ty.count().as_usize() == Some(stated.len());
        self.ensure(fits, &format!("expected {} integers, but got {ty}", stated.len()))?;
        if let Some(sizes) = self.known_sizes(x.real) {
            return Ok(sizes);
        }
        let awaits_symbols = self.t.known.fact(&self.t.b, x.real).is_some() && self.has_symbols();
        if awaits_symbols && !self.t.measures {
            return Err(self.undecided("a size"));
        }
        let size = |(place, stated): (usize, &Option<usize>)| {
            let element = self.make(v(x.real).flat().pick(0, place).convert(ElementType::I64))?;
            let measured = self.b().measure(element)?;
            let Some(stated) = stated.map(Dim::from) else { return Ok(measured) };
            self.b().assume(&measured, &stated, true)?;
            Ok(stated)
        };
        stated.iter().enumerate().map(size).collect()
    }

    /// A size that cannot be symbolic.
    pub fn fixed(&self, what: &str, size: &Dim) -> Result<usize> {
        size.as_usize().ok_or_else(|| match size.as_constant().is_none() && self.has_symbols() {
            true => self.undecided(what),
            false => {
                self.error(format!("{what} must be a constant that is not negative, not {size}"))
            }
        })
    }

    /// [`Self::fixed`] for strides and dilations.
    pub fn steps(&self, what: &str, sizes: &[Dim]) -> Result<Vec<usize>> {
        let steps = sizes.iter().map(|size| self.fixed(what, size)).collect::<Result<Vec<_>>>()?;
        self.ensure(!steps.contains(&0), &format!("{what} cannot be zero")).map(|()| steps)
    }

    pub fn assume_equal(&mut self, shape: &[Dim], other: &[Dim]) -> Result<()> {
        let agree =
            shape.len() == other.len() && shape.iter().zip(other).all(|(a, b)| self.t.equate(a, b));
        self.ensure(agree, &format!("the shapes {shape:?} and {other:?} must be equal"))
    }

    /// `x` with sizes that are spelled as in `shape`.
    pub fn fitted(&mut self, x: Array, shape: &[Dim]) -> Result<Array> {
        self.assume_equal(&self.shape(x), shape)?;
        self.each(x, |part| v(part).reshape(shape))
    }

    /// The size that `select(condition, adjusted, plain)` is, if that is how JAX turns a division of
    /// sizes, or its remainder, into one that rounds down.
    pub fn floored(&mut self, [condition, adjusted, plain]: [ValueId; 3]) -> Option<Dim> {
        let graph = self.t.b.graph();
        let (dividend, divisor, is_quotient) = flooring(graph, condition, adjusted, plain)?;
        let (dividend, divisor) = (self.known_size(dividend)?, self.known_size(divisor)?);
        Dim::from(0).always_at_most(&divisor).then_some(())?;
        self.b().assume(&1.into(), &divisor, false).ok()?;
        let quotient = dividend.floor_div(&divisor);
        Some(if is_quotient { quotient } else { dividend - quotient * divisor })
    }

    fn has_symbols(&self) -> bool {
        !self.t.b.graph().signature().symbols().is_empty()
    }

    fn undecided(&self, what: &str) -> ImportError {
        let cause = self.t.b.error(format!("input sizes that are not pinned decide {what}"));
        ImportError::Undecided { cause, inputs: Vec::new() }
    }
}

/// The dividend and the divisor, and whether the result is their quotient.
fn flooring(
    graph: &Graph,
    condition: ValueId,
    adjusted: ValueId,
    plain: ValueId,
) -> Option<(ValueId, ValueId, bool)> {
    let pair = |value, wanted: Op| match graph.definition(value)? {
        (op, &[a, b]) if *op == wanted => Some((a, b)),
        _ => None,
    };
    let against = |value, op, number| {
        pair(value, op).filter(|&(_, b)| graph.splat(b) == Some(number)).map(|(a, _)| a)
    };
    let (signs_differ, is_inexact) = pair(condition, Op::Binary(BinaryOp::And))?;
    let rest = against(is_inexact, Op::Compare(Comparison::NotEqual), 0.0)?;
    let (dividend, divisor) = pair(rest, Op::Binary(BinaryOp::Rem))?;
    let signs = pair(signs_differ, Op::Compare(Comparison::NotEqual))?;
    let is_sign = |sign, of| graph.definition(sign) == Some((&Op::Unary(UnaryOp::Sign), &[of][..]));
    let is_negative = |flag, of| against(flag, Op::Compare(Comparison::Less), 0.0) == Some(of);
    let is_quotient = pair(plain, Op::Binary(BinaryOp::Div)) == Some((dividend, divisor))
        && against(adjusted, Op::Binary(BinaryOp::Sub), 1.0) == Some(plain)
        && is_sign(signs.0, dividend)
        && is_sign(signs.1, divisor);
    let is_remainder = plain == rest
        && pair(adjusted, Op::Binary(BinaryOp::Add)) == Some((rest, divisor))
        && is_negative(signs.0, rest)
        && is_negative(signs.1, divisor);
    (is_quotient || is_remainder).then_some((dividend, divisor, is_quotient))
}
