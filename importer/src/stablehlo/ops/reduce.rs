//! Reductions. A region that is one of the IR's becomes that, and any other a tree of steps.

use knok_run_ir::expr::{Expr, tree, v};
use knok_run_ir::{BinaryOp, Graph, GraphBuilder, Op, Reduction, ValueId, element_count};

use crate::ImportError;
use crate::stablehlo::Result;
use crate::stablehlo::item::Array;
use crate::stablehlo::node::{Node, Outputs, give, other_axes, picked};
use crate::stablehlo::syntax::{Block, Id};

/// Makes one set of values of two that follow each other.
pub type Combine<'a, 't, 'p> =
    &'a dyn Fn(&mut Node<'t, 'p>, &[Array], &[Array]) -> Result<Vec<Array>>;

/// The operands of a reduction, in the types of its region.
pub struct Reducer<'p> {
    pub region: &'p Block,
    pub inputs: Vec<Array>,
    pub starts: Vec<Array>,
}

impl<'p> Reducer<'p> {
    pub fn new(n: &mut Node<'_, 'p>, region: &'p Block, arrays: &[Array]) -> Result<Self> {
        let count = arrays.len() / 2;
        let fits = count > 0
            && arrays.len() == 2 * count
            && arrays[count..].iter().all(|&x| n.shape(x).is_empty());
        n.ensure(fits, "it takes an initial scalar for each operand")?;
        let mut inputs = n.promoted(region, arrays)?;
        let starts = inputs.split_off(count);
        Ok(Self { region, inputs: n.fitted_like(&inputs, &vec![inputs[0]; count])?, starts })
    }

    pub fn reduction(&self, n: &Node) -> Option<Reduction> {
        let combiner = n.combiner(self.region)?;
        Reduction::ALL.iter().copied().find(|reduction| reduction.combiner() == combiner)
    }

    /// Combines the initial values with `results`, unless they change nothing.
    pub fn finish(&self, n: &mut Node<'_, 'p>, results: Vec<Array>) -> Result<Vec<Array>> {
        let is_neutral = self.reduction(n).is_some_and(|reduction| {
            let element = n.element(self.starts[0]);
            let identity =
                knok_run_ir::Tensor::from_floats(element, &[], [reduction.identity(element)]).ok();
            self.starts[0].parts().all(|part| n.constant(part) == identity)
        });
        if is_neutral { Ok(results) } else { n.combine(self.region, &self.starts, &results) }
    }
}

pub fn reduce(n: &mut Node) -> Outputs {
    let reducer = Reducer::new(n, n.region(0)?, &n.arrays()?)?;
    let shape = n.shape(reducer.inputs[0]);
    let mut axes = n.axes("dimensions", shape.len())?;
    axes.sort_unstable();
    let (others, count) =
        (other_axes(shape.len(), &[&axes]), element_count(&picked(&shape, &axes)));
    let kept = picked(&shape, &others);
    let results = if let Some(reduction) = reducer.reduction(n) {
        n.all(&reducer.inputs, |part| v(part).reduce(reduction, axes.clone(), false))?
    } else if let Some(results) = first_extreme(n, &reducer, &axes)? {
        results
    } else {
        let rows = |part| {
            v(part).transpose([&others[..], &axes].concat()).reshape(kept.iter().chain([&count]))
        };
        let mut rows = n.all(&reducer.inputs, rows)?;
        // With the initial values in front, no row is empty.
        for (row, &start) in rows.iter_mut().zip(&reducer.starts) {
            *row = n.zip(&[*row, start], |parts| v(parts[0]).padded(-1, 1, 0, parts[1]))?;
        }
        return give(fold_rows(n, rows, &|n, first, second| {
            n.combine(reducer.region, first, second)
        })?);
    };
    give(reducer.finish(n, results)?)
}

/// Reduces the last axis, which is not empty.
pub fn fold_rows<'t, 'p>(
    n: &mut Node<'t, 'p>,
    rows: Vec<Array>,
    combine: Combine<'_, 't, 'p>,
) -> Result<Vec<Array>> {
    let results =
        tree::reduce(&mut OnArrays { n, combine, like: &rows }, Array::flatten(&rows), -1)?;
    Ok(Array::regroup(&rows, &results))
}

/// Combines each element of the last axis with all before it.
pub fn scan_rows<'t, 'p>(
    n: &mut Node<'t, 'p>,
    rows: &[Array],
    combine: Combine<'_, 't, 'p>,
) -> Result<Vec<Array>> {
    let results = tree::scan(&mut OnArrays { n, combine, like: rows }, &Array::flatten(rows), -1)?;
    Ok(Array::regroup(rows, &results))
}

/// A combiner of arrays, some of which are `like` complex ones and so have two parts.
struct OnArrays<'a, 't, 'p> {
    n: &'a mut Node<'t, 'p>,
    combine: Combine<'a, 't, 'p>,
    like: &'a [Array],
}

impl tree::Combiner for OnArrays<'_, '_, '_> {
    type Error = ImportError;

    fn with_builder<T>(
        &mut self,
        work: impl FnOnce(&mut GraphBuilder) -> knok_run_ir::Result<T>,
    ) -> Result<T> {
        Ok(work(self.n.b())?)
    }

    fn combine(&mut self, first: &[ValueId], second: &[ValueId]) -> Result<Vec<ValueId>> {
        let [first, second] = [first, second].map(|parts| Array::regroup(self.like, parts));
        let results = (self.combine)(self.n, &first, &second)?;
        Ok(Array::flatten(&self.n.fitted_like(&results, &first)?))
    }
}

/// The greatest or least element and its first position, if the reduction is JAX's `argmax` or `argmin`.
fn first_extreme(n: &mut Node, reducer: &Reducer, axes: &[usize]) -> Result<Option<Vec<Array>>> {
    let (&[values, positions], &[axis]) = (&reducer.inputs[..], axes) else { return Ok(None) };
    let spelled = |direction: &str| {
        let wins = format!("or({direction}(0,2),NE(0,0))");
        [format!("select({wins},0,2)"), format!("select(or({wins},and(EQ(0,2),LT(1,3))),1,3)")]
    };
    let found: Vec<_> = reducer
        .region
        .results()
        .iter()
        .filter_map(|&value| spelling(reducer.region, value, 5))
        .collect();
    let reduction = [("GT", Reduction::Max), ("LT", Reduction::Min)]
        .into_iter()
        .find(|row| found == spelled(row.0));
    let is_plain = values.imaginary.is_none()
        && !n.element(values).is_narrow()
        && counts_along(n.t.b.graph(), positions.real, axis);
    let Some((_, reduction)) = reduction.filter(|_| is_plain) else { return Ok(None) };
    let best = n.make(v(values.real).reduce(reduction, [axis], false))?;
    let wins = v(values.real).equal(v(best).insert_axis(axis)) | v(values.real).is_nan();
    let first: Expr =
        wins.select(positions.real, f64::INFINITY).reduce(Reduction::Min, [axis], false);
    Ok(Some(vec![best.into(), n.make(first)?.into()]))
}

/// `value` as a formula over the positions of the block's arguments.
fn spelling(block: &Block, value: Id, depth: usize) -> Option<String> {
    if let Some(place) = block.arguments.iter().position(|&argument| argument == value) {
        return Some(place.to_string());
    }
    let op = block
        .definition(value)
        .filter(|op| op.operands.len() <= 3 && op.text("compare_type") != Some("TOTALORDER"))?;
    let operands =
        op.operands.iter().map(|&operand| spelling(block, operand, depth.checked_sub(1)?));
    let name = op.text("comparison_direction").or(op.name.strip_prefix("stablehlo."))?;
    Some(format!("{name}({})", operands.collect::<Option<Vec<_>>>()?.join(",")))
}

/// Whether `value` is an iota along `axis`.
fn counts_along(graph: &Graph, value: ValueId, axis: usize) -> bool {
    let (source, rank) = (graph.before_broadcast(value), graph.ty(value).rank());
    let mut vector = source;
    while let Some((Op::Reshape(_), &[inner])) = graph.definition(vector) {
        vector = inner;
    }
    let shape = &graph.ty(source).shape;
    matches!(graph.definition(vector), Some((Op::Iota { .. }, _)))
        && shape.len() == rank - axis
        && shape[0] == graph.ty(source).count()
}

/// Whether the operation only ever picks one of its operands.
pub fn is_choice(op: BinaryOp) -> bool {
    matches!(op, BinaryOp::Min | BinaryOp::Max)
}
