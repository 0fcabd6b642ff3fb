//! Branches and loops, with closures as their regions.

use std::panic::Location;

use super::{Operand, Trace, Var, ids};
use crate::{ElementType, Op, Region, Result, TensorType};

/// What regions and calls take and give: one [`Var`], an array of them, or a `Vec`.
pub trait Vars<'g>: Sized {
    /// How many there must be.
    #[doc(hidden)]
    const COUNT: Option<usize>;

    #[doc(hidden)]
    fn into_vars(self) -> Vec<Var<'g>>;

    #[doc(hidden)]
    fn from_vars(vars: Vec<Var<'g>>) -> Option<Self>;
}

impl<'g> Vars<'g> for Var<'g> {
    const COUNT: Option<usize> = Some(1);

    fn into_vars(self) -> Vec<Self> {
        vec![self]
    }

    fn from_vars(vars: Vec<Self>) -> Option<Self> {
        vars.try_into().ok().map(|[var]: [Self; 1]| var)
    }
}

impl<'g, const N: usize> Vars<'g> for [Var<'g>; N] {
    const COUNT: Option<usize> = Some(N);

    fn into_vars(self) -> Vec<Var<'g>> {
        self.into()
    }

    fn from_vars(vars: Vec<Var<'g>>) -> Option<Self> {
        vars.try_into().ok()
    }
}

impl<'g> Vars<'g> for Vec<Var<'g>> {
    const COUNT: Option<usize> = None;

    fn into_vars(self) -> Self {
        self
    }

    fn from_vars(vars: Self) -> Option<Self> {
        Some(vars)
    }
}

impl Trace {
    /// Runs one of two regions, chosen by a `bool` scalar. They must give the same types, and may use
    /// any value that was made before.
    #[track_caller]
    pub fn if_else<'g, V: Vars<'g>>(
        &'g self,
        condition: impl Into<Operand>,
        then: impl FnOnce() -> Result<V>,
        otherwise: impl FnOnce() -> Result<V>,
    ) -> Result<V> {
        let condition = self.scalar(ElementType::Bool, condition)?;
        let then = self.region(&[], |_| then().map(V::into_vars))?;
        let otherwise = self.region(&[], |_| otherwise().map(V::into_vars))?;
        let results = self.build(|b| {
            b.node(Op::If(b.graph().types(&then.results)), &[condition.id], vec![then, otherwise])
        })?;
        self.regroup(self.vars(results))
    }

    /// Replaces `state` by the results of `body` while `condition` gives a true scalar. Each closure is
    /// traced once.
    ///
    /// ```
    /// use knok_run::{GraphBuilder, Tensor};
    ///
    /// let collatz = GraphBuilder::trace(|g| {
    ///     let n = g.input("n", "i64[]".parse()?)?;
    ///     let [_, steps] = g.while_loop(
    ///         [n, g.constant(0_i32)?],
    ///         |[n, _]| n.greater(1),
    ///         |[n, steps]| {
    ///             let next = g.if_else((n % 2)?.equal(0), || n / 2, || (n * 3)? + 1)?;
    ///             Ok([next, (steps + 1)?])
    ///         },
    ///     )?;
    ///     g.output("steps", steps)
    /// })?;
    ///
    /// assert_eq!(collatz.evaluate(&[Tensor::scalar(27_i64)])?, [Tensor::scalar(111)]);
    /// # Ok::<(), knok_run::Error>(())
    /// ```
    #[track_caller]
    pub fn while_loop<'g, V: Vars<'g>>(
        &'g self,
        state: V,
        condition: impl FnOnce(V) -> Result<Var<'g>>,
        body: impl FnOnce(V) -> Result<V>,
    ) -> Result<V> {
        let state = state.into_vars();
        let types = Vec::from_iter(state.iter().map(|var| var.ty()));
        let regions = vec![
            self.region(&types, |state| Ok(vec![condition(self.regroup(state)?)?]))?,
            self.region(&types, |state| body(self.regroup(state)?).map(V::into_vars))?,
        ];
        let results = self.build(|b| b.node(Op::While(types), &ids(&state), regions))?;
        self.regroup(self.vars(results))
    }

    #[track_caller]
    pub(super) fn regroup<'g, V: Vars<'g>>(&self, vars: Vec<Var<'g>>) -> Result<V> {
        let (found, expected) = (vars.len(), V::COUNT.unwrap_or_default());
        match V::from_vars(vars) {
            Some(vars) => Ok(vars),
            None => self.refuse(format!("expected {expected} values, but got {found}")),
        }
    }

    #[track_caller]
    fn region<'g>(
        &'g self,
        parameters: &[TensorType],
        body: impl FnOnce(Vec<Var<'g>>) -> Result<Vec<Var<'g>>>,
    ) -> Result<Region> {
        let place = Location::caller();
        let results = body(self.vars(self.build(|b| b.open_region(parameters))?));
        let region =
            self.builder.borrow_mut().close_region(results.as_deref().map_or(Vec::new(), ids));
        results.and(region.map_err(|error| error.unnamed().at(place)))
    }
}
