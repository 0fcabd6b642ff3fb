//! Regions, and the branches and loops that are made of them.

use super::scope::bare_symbols;
use crate::{GraphBuilder, Limit, Op, Region, Result, TensorType, ValueId};

impl GraphBuilder {
    /// Runs one of two regions, chosen by a `bool` scalar. They must give the same types.
    pub fn if_else(
        &mut self,
        condition: ValueId,
        then: impl FnOnce(&mut Self) -> Result<Vec<ValueId>>,
        otherwise: impl FnOnce(&mut Self) -> Result<Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let then = self.region(&[], |builder, _| then(builder))?;
        let otherwise = self.region(&[], |builder, _| otherwise(builder))?;
        self.node(Op::If(self.graph.types(&then.results)), &[condition], vec![then, otherwise])
    }

    /// Replaces `state` by the results of `body` while `condition` gives a true scalar.
    pub fn while_loop(
        &mut self,
        state: &[ValueId],
        condition: impl FnOnce(&mut Self, &[ValueId]) -> Result<ValueId>,
        body: impl FnOnce(&mut Self, &[ValueId]) -> Result<Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let types =
            state.iter().map(|&value| self.ty(value).cloned()).collect::<Result<Vec<_>>>()?;
        let condition =
            self.region(&types, |builder, state| Ok(vec![condition(builder, state)?]))?;
        let body = self.region(&types, body)?;
        self.node(Op::While(types), state, vec![condition, body])
    }
}

#[doc(hidden)]
impl GraphBuilder {
    /// Starts a region and returns its parameters, which bind the new symbols in their types.
    pub fn open_region(&mut self, types: &[TensorType]) -> Result<Vec<ValueId>> {
        if self.open.len() >= Limit::Nesting.get() {
            return Err(self.error(format!("regions nest past {}", Limit::Nesting)));
        }
        let start = self.checkpoint();
        self.introduce(bare_symbols(types));
        let parameters: Vec<_> = types.iter().map(|ty| self.define(ty.clone(), None)).collect();
        self.open.push((Region { parameters: parameters.clone(), ..Region::default() }, start));
        Ok(parameters)
    }

    pub fn close_region(&mut self, results: Vec<ValueId>) -> Result<Region> {
        let usable = results.iter().try_for_each(|&value| self.ty(value).map(drop));
        let (region, start) = self.open.pop().ok_or_else(|| self.error("no region is open"))?;
        self.roll_back(start);
        usable.map(|()| Region { results, ..region })
    }

    pub fn region(
        &mut self,
        parameters: &[TensorType],
        body: impl FnOnce(&mut Self, &[ValueId]) -> Result<Vec<ValueId>>,
    ) -> Result<Region> {
        let parameters = self.open_region(parameters)?;
        let outer = self.source.clone();
        let results = body(self, &parameters);
        self.source = outer;
        let region = self.close_region(results.clone().unwrap_or_default());
        results.and(region)
    }
}
