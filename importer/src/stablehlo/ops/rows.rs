//! Writes rows at indices, and combines them with what is there by any region.

use knok_run_ir::expr::{Expr, iota, v};
use knok_run_ir::{BinaryOp, Op, Reduction, ValueId, element_count};

use crate::stablehlo::Result;
use crate::stablehlo::item::Array;
use crate::stablehlo::node::Node;
use crate::stablehlo::syntax::Block;

/// Indices that are in range, and which of them count. Without flags all do.
#[derive(Clone, Copy)]
pub struct Rows {
    pub indices: ValueId,
    pub flags: Option<ValueId>,
}

impl Rows {
    /// Without a region, the updates replace what is there.
    pub fn scatter<'p>(
        self,
        n: &mut Node<'_, 'p>,
        targets: &[Array],
        updates: &[Array],
        region: Option<&'p Block>,
    ) -> Result<Vec<Array>> {
        let region =
            region.filter(|region| region.arguments.get(targets.len()..) != Some(region.results()));
        let combiner = region.and_then(|region| n.combiner(region));
        match region.filter(|_| combiner.is_none()) {
            Some(region) => self.in_rounds(n, targets, updates, region),
            None => self.put(n, targets, updates, combiner),
        }
    }

    fn put(
        self,
        n: &mut Node,
        targets: &[Array],
        updates: &[Array],
        combiner: Option<BinaryOp>,
    ) -> Result<Vec<Array>> {
        let scatter = |pair: &[ValueId]| {
            let operands =
                Vec::from_iter([pair[0], self.indices, pair[1]].into_iter().chain(self.flags));
            Expr::of(move |b| b.op(Op::Scatter(combiner), &operands))
        };
        targets
            .iter()
            .zip(updates)
            .map(|(&target, &update)| n.zip(&[target, update], scatter))
            .collect()
    }

    /// Each round takes the first update that is left for each row, so all of a round are independent.
    fn in_rounds<'p>(
        self,
        n: &mut Node<'_, 'p>,
        targets: &[Array],
        updates: &[Array],
        region: &'p Block,
    ) -> Result<Vec<Array>> {
        let (Self { indices, flags }, rows) = (self, n.shape(targets[0]).remove(0));
        let (shape, last) = (n.shape(indices), targets.len());
        // The number of each update, or `total` once it is done.
        let total = element_count(&shape);
        let numbers = flags
            .into_iter()
            .fold(iota(&total).reshape(&shape), |all, flags| v(flags).select(all, &total));
        let state = [targets, &[n.make(numbers)?.into()]].concat();
        let mut results = n.repeat(
            &state,
            |_, state| {
                Ok(v(state[last].real).reduce(Reduction::Min, 0..shape.len(), false).less(&total))
            },
            |n, state| {
                let (current, waiting) = (&state[..last], state[last].real);
                let firsts =
                    v(&total).broadcast([&rows]).scatter(Some(BinaryOp::Min), indices, waiting);
                let is_due =
                    n.make(firsts.gather(indices, 0).equal(waiting) & v(waiting).less(&total))?;
                let old = n.all(current, |part| v(part).gather(indices, 0))?;
                let new = n.combine(region, &old, updates)?;
                let mut next = Self { indices, flags: Some(is_due) }.put(n, current, &new, None)?;
                next.push(n.make(v(is_due).select(&total, waiting))?.into());
                Ok(next)
            },
        )?;
        results.truncate(last);
        Ok(results)
    }
}
