//! Reductions, and their running forms.

use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{Reduction, ValueId};

use super::elementwise::float_input;
use super::iterate::{Round, scan};
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

/// The axes of a reduction, and whether they stay with size one.
struct Axes(Vec<isize>, bool);

impl Axes {
    /// `input_since` is the opset in which the operator's `axes` became an input.
    fn read(n: &mut Node, x: ValueId, input_since: i64) -> Result<Self> {
        let empty_means_none = n.opset >= input_since && n.flag("noop_with_empty_axes", false)?;
        let mut axes = n.moved_ints("axes", input_since, 1)?.unwrap_or_default();
        if axes.is_empty() && !empty_means_none {
            axes.extend(0..n.ty(x).rank() as isize);
        }
        Ok(Self(axes, n.flag("keepdims", true)?))
    }

    fn reduce(&self, reduction: Reduction, x: Expr) -> Expr {
        x.reduce(reduction, self.0.clone(), self.1)
    }
}

pub fn plain(n: &mut Node, reduction: Reduction, axes_input_since: i64) -> Outputs {
    let mut x = n.input(0)?;
    if reduction == Reduction::Mean && !n.element(x).is_float() {
        x = float_input(n)?;
    }
    let axes = Axes::read(n, x, axes_input_since)?;
    n.give_like_input([axes.reduce(reduction, v(x))])
}

/// The sum of a function of the elements.
pub fn sum_of(n: &mut Node, term: fn(Expr) -> Expr) -> Outputs {
    let x = n.wide_input(0)?;
    let axes = Axes::read(n, x, 18)?;
    n.give_like_input([axes.reduce(Reduction::Sum, term(v(x)))])
}

pub fn l2(n: &mut Node) -> Outputs {
    let x = float_input(n)?;
    let axes = Axes::read(n, x, 18)?;
    n.give_like_input([axes.reduce(Reduction::Sum, v(x).squared()).sqrt()])
}

pub fn log_sum(n: &mut Node) -> Outputs {
    let x = float_input(n)?;
    let axes = Axes::read(n, x, 18)?;
    n.give_like_input([axes.reduce(Reduction::Sum, v(x)).log()])
}

pub fn log_sum_exp(n: &mut Node) -> Outputs {
    let x = float_input(n)?;
    let axes = Axes::read(n, x, 18)?;
    let greatest = v(x).reduce(Reduction::Max, axes.0.clone(), true);
    let shift = n.make(greatest.with(|x| v(x).abs().less(f64::INFINITY).select(x, 0)))?;
    let sum = n.make(axes.reduce(Reduction::Sum, (v(x) - shift).exp()))?;
    n.give_like_input([v(sum).log() + v(shift).reshape(n.shape(sum))])
}

pub fn global_pool(n: &mut Node, reduction: Reduction) -> Outputs {
    let x = n.input(0)?;
    n.give(v(x).reduce(reduction, 2..n.ty(x).rank(), true))
}

pub fn global_lp_pool(n: &mut Node) -> Outputs {
    let (x, power) = (n.wide_input(0)?, n.positive("p", Some(2))? as f64);
    let sums = v(x).abs().pow(power).reduce(Reduction::Sum, 2..n.ty(x).rank(), true);
    n.give_like_input([sums.pow(1.0 / power)])
}

pub fn cumulative(n: &mut Node, reduction: Reduction) -> Outputs {
    let (x, axis) = (n.input(0)?, n.input(1)?);
    let axis = n.exact_int("its axis", axis)? as isize;
    let reverse = n.flag("reverse", false)?;
    let directed = |x: Expr| if reverse { x.reversed(axis) } else { x };
    let mut terms = directed(v(x));
    if n.flag("exclusive", false)? {
        terms = terms.padded(axis, 1, -1, reduction.identity(n.element(x)));
    }
    n.give(directed(terms.cumulate(reduction.combiner(), axis)))
}

pub fn log_cum_sum_exp(n: &mut Node) -> Outputs {
    let x = n.wide_input(0)?;
    let axis = n.axis_of(x, 0)?;
    let terms = n.make(v(x).move_axis(axis, 0))?;
    let nothing =
        n.make(v(f64::NEG_INFINITY).convert(n.element(x)).broadcast(&n.shape(terms)[1..]))?;
    let end = scan(n, &[terms], &[nothing], &|n, term, so_far| {
        let (a, b) = (term[0], so_far[0]);
        // Equal infinities have no difference.
        let gap = v(a).equal(b).select(0, (v(a) - b).abs());
        let sum = n.make(v(a).maximum(b) + (-gap).exp().log1p())?;
        Ok(Round::new(vec![sum], vec![sum]))
    })?;
    n.give_like_input([v(end.rows[0]).move_axis(0, axis)])
}
