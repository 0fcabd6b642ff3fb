//! Regions that compute on scalars, applied to whole tensors, and the loops that operations expand to.

use knok_run_ir::ElementType::{Bool, I64};
use knok_run_ir::expr::{Expr, v, zeros};
use knok_run_ir::{BinaryOp, Dim, Op, ValueId, element_count};

use super::Result;
use super::item::{Array, Item};
use super::node::Node;
use super::ops::convert;
use super::ops::index::clamped;
use super::syntax::Block;
use super::table::{self, Kind};
use super::translate::Translation;

impl<'p> Translation<'p> {
    /// Whether `block` computes the same if each of its scalars is a whole tensor.
    pub fn is_elementwise(&mut self, block: &'p Block) -> Result<bool> {
        for op in block.operations.iter().filter(|op| !op.is_return()) {
            self.count_step()?;
            let is_scalar = |&value: &usize| {
                self.declared(value)
                    .leaves()
                    .iter()
                    .all(|ty| ty.tensor().is_some_and(|ty| ty.shape.is_empty()))
            };
            if !op.operands.iter().chain(&op.results).all(is_scalar)
                || table::find(&op.name).is_none_or(|rule| rule.kind != Kind::Elementwise)
            {
                return Ok(false);
            }
            for (_, body) in op.callees().filter_map(|name| self.program.function(name)) {
                if !self.deeper(|t| t.is_elementwise(body))? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

impl<'p> Node<'_, 'p> {
    /// The results of `region` at each position of `arguments`, which broadcast to one shape.
    pub fn apply(&mut self, region: &'p Block, arguments: &[Array]) -> Result<Vec<Array>> {
        let shape = self.common_shape(arguments)?;
        let arguments = self.promoted(region, arguments)?;
        if !self.t.is_elementwise(region)? {
            return self.apply_in_turn(region, &arguments, &shape);
        }
        let outer = std::mem::replace(&mut self.t.in_lanes, true);
        let results = self.t.block(region, arguments.into_iter().map(Item::Array).collect());
        self.t.in_lanes = outer;
        self.all(&Item::flatten(&results?), |part| v(part).broadcast(&shape))
    }

    /// [`Self::apply`] for a region that gives one `bool`.
    pub fn decide(&mut self, region: &'p Block, arguments: &[Array]) -> Result<ValueId> {
        match self.apply(region, arguments)?[..] {
            [flag] if self.element(flag) == Bool => Ok(flag.real),
            _ => Err(self.error("its region must give one boolean")),
        }
    }

    /// [`Self::apply`] for a region that makes one set of values of two.
    pub fn combine(
        &mut self,
        region: &'p Block,
        first: &[Array],
        second: &[Array],
    ) -> Result<Vec<Array>> {
        let results = self.apply(region, &[first, second].concat())?;
        let is_alike = |(a, b): (&Array, &Array)| a.imaginary.is_some() == b.imaginary.is_some();
        let fits = results.len() == first.len() && results.iter().zip(first).all(is_alike);
        self.ensure(fits, "its region must give what it takes").map(|()| results)
    }

    /// `arrays` in the types of the region's first arguments, which may be wider.
    pub fn promoted(&mut self, region: &Block, arrays: &[Array]) -> Result<Vec<Array>> {
        let types = region.arguments.iter().filter_map(|&value| self.t.declared(value).tensor());
        let types: Vec<_> = types.take(arrays.len()).collect();
        let fits = types.len() == arrays.len() && types.iter().all(|ty| ty.shape.is_empty());
        self.ensure(fits, "its region must take a scalar for each operand")?;
        arrays.iter().zip(types).map(|(&x, ty)| convert(self, x, ty.element)).collect()
    }

    pub fn common_shape(&self, arrays: &[Array]) -> Result<Vec<Dim>> {
        Ok(arrays
            .iter()
            .try_fold(Vec::new(), |shape, &x| self.t.b.common_shape(&shape, &self.shape(x)))?)
    }

    /// One position in each round of a loop.
    fn apply_in_turn(
        &mut self,
        region: &'p Block,
        arguments: &[Array],
        shape: &[Dim],
    ) -> Result<Vec<Array>> {
        let count = element_count(shape);
        let arguments = self.all(arguments, |part| v(part).broadcast(shape).flat())?;
        let mut empty = Vec::new();
        for &result in region.results() {
            let ty = self
                .t
                .declared(result)
                .tensor()
                .ok_or_else(|| self.error("its region must give scalars"))?;
            let blank = self.make(zeros(Bool, [&count]))?;
            empty.push(convert(self, blank.into(), ty.element)?);
        }
        let results = self.count_up(&count, &empty, |n, round, results| {
            let place = n.make(clamped(round, &count))?;
            let scalars = n.all(&arguments, |part| v(part).gather(place, 0))?;
            let found =
                Item::flatten(&n.t.block(region, scalars.into_iter().map(Item::Array).collect())?);
            let store = |(&all, one): (&Array, Array)| {
                n.zip(&[all, one], |x| v(x[0]).scatter(None, place, x[1]))
            };
            results.iter().zip(found).map(store).collect()
        })?;
        self.all(&results, |part| v(part).reshape(shape))
    }

    /// The operation that a region is, if it is a single one that the IR reduces and scatters with.
    pub fn combiner(&self, region: &Block) -> Option<BinaryOp> {
        let ([op, _], &[a, b]) = (&region.operations[..], &region.arguments[..]) else {
            return None;
        };
        let ty = self
            .t
            .declared(a)
            .tensor()
            .filter(|ty| ty.quantisation.is_none() && !ty.element.is_narrow())?;
        let is_plain =
            op.results == region.results() && (op.operands == [a, b] || op.operands == [b, a]);
        let combiner = match (op.name.strip_prefix("stablehlo.")?, ty.element == Bool) {
            ("add" | "or" | "maximum", true) | ("maximum", _) => BinaryOp::Max,
            ("multiply" | "and" | "minimum", true) | ("minimum", _) => BinaryOp::Min,
            ("add", _) => BinaryOp::Add,
            ("multiply", _) => BinaryOp::Mul,
            ("and", _) => BinaryOp::And,
            ("or", _) => BinaryOp::Or,
            ("xor", _) => BinaryOp::Xor,
            _ => return None,
        };
        // Of complex numbers, only a sum takes each part alone.
        (is_plain && (ty.element.part().is_none() || combiner == BinaryOp::Add)).then_some(combiner)
    }

    /// Replaces `state` by what `body` gives while `condition` holds.
    pub fn repeat(
        &mut self,
        state: &[Array],
        condition: impl FnOnce(&mut Self, &[Array]) -> Result<Expr>,
        body: impl FnOnce(&mut Self, &[Array]) -> Result<Vec<Array>>,
    ) -> Result<Vec<Array>> {
        let start = Array::flatten(state);
        let types = self.t.b.graph().types(&start);
        let parameters = self.b().open_region(&types)?;
        let again = condition(self, &Array::regroup(state, &parameters))
            .and_then(|again| self.make(again))?;
        let condition = self.b().close_region(vec![again])?;
        let parameters = self.b().open_region(&types)?;
        let results = body(self, &Array::regroup(state, &parameters))?;
        let results = self.fitted_like(&results, state)?;
        let body = self.b().close_region(Array::flatten(&results))?;
        let results = self.b().node(Op::While(types), &start, vec![condition, body])?;
        Ok(Array::regroup(state, &results))
    }

    /// [`Self::repeat`] for `count` rounds, whose number `body` gets.
    pub fn count_up(
        &mut self,
        count: &Dim,
        state: &[Array],
        body: impl FnOnce(&mut Self, ValueId, &[Array]) -> Result<Vec<Array>>,
    ) -> Result<Vec<Array>> {
        let (first, end) = (self.make(v(0).convert(I64))?, self.make(count)?);
        let mut results = self.repeat(
            &[&[first.into()], state].concat(),
            |_, state| Ok(v(state[0].real).less(end)),
            |n, state| {
                Ok([
                    vec![n.make(v(state[0].real) + 1)?.into()],
                    body(n, state[0].real, &state[1..])?,
                ]
                .concat())
            },
        )?;
        Ok(results.split_off(1))
    }

    pub fn fitted_like(&mut self, arrays: &[Array], like: &[Array]) -> Result<Vec<Array>> {
        self.ensure(
            arrays.len() == like.len(),
            "a region gives another number of values than it must",
        )?;
        arrays.iter().zip(like).map(|(&x, &like)| self.fitted(x, &self.shape(like))).collect()
    }

    /// Each of `then` where `condition` holds, and of `otherwise` elsewhere.
    pub fn choose(
        &mut self,
        condition: impl Into<Expr>,
        then: &[Array],
        otherwise: &[Array],
    ) -> Result<Vec<Array>> {
        let condition = self.make(condition)?;
        let pairs = then.iter().zip(otherwise);
        pairs.map(|(&a, &b)| self.zip(&[a, b], |x| v(condition).select(x[0], x[1]))).collect()
    }
}
