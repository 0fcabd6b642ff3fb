//! Dot products.

use knok_run_ir::ElementType::{self, Bool, I32, I64};
use knok_run_ir::expr::{Expr, iota, v};
use knok_run_ir::{BinaryOp, Dim, Op, ValueId, element_count};

use super::complex::Complex;
use super::{computed_type, convert};
use crate::stablehlo::Result;
use crate::stablehlo::item::Array;
use crate::stablehlo::node::{Node, Outputs, are_axes, give, other_axes, picked, sorting_order};

/// One operand of a product, and the role of each of its axes.
struct Factor {
    x: Array,
    batch: Vec<usize>,
    summed: Vec<usize>,
    free: Vec<usize>,
}

/// The operands in their accumulator type, and the type of the result.
pub fn factors(n: &mut Node, a: Array, b: Array) -> Result<([Array; 2], ElementType)> {
    let result = n.result_type(0)?.element;
    let own = n.element(a);
    let element = match result {
        Bool => I32,
        _ if result.part().is_some() => result,
        // A result that is narrower than the operands is rounded only at the end.
        _ if own.is_float() && (!result.is_float() || own.bits() > result.bits()) => {
            computed_type(own)
        }
        _ => computed_type(result),
    };
    Ok(([convert(n, a, element)?, convert(n, b, element)?], result))
}

/// A `product` that is linear in both operands, for complex ones too.
pub fn bilinear(
    n: &mut Node,
    a: Array,
    b: Array,
    product: impl Fn(ValueId, ValueId) -> Expr,
) -> Result<Array> {
    let Some((p, q)) = a.imaginary.zip(b.imaginary) else {
        return n.make(product(a.real, b.real)).map(Array::from);
    };
    let (real, imaginary) =
        (product(a.real, b.real) - product(p, q), product(a.real, q) + product(p, b.real));
    Ok(Complex::new(n.b(), real, imaginary)?.into())
}

impl Factor {
    fn new(n: &Node, x: Array, batch: Vec<usize>, summed: Vec<usize>) -> Result<Self> {
        let rank = n.shape(x).len();
        n.ensure(
            are_axes(&[&batch[..], &summed].concat(), rank),
            "its dimension numbers do not fit its operands",
        )?;
        Ok(Self { x, free: other_axes(rank, &[&batch, &summed]), batch, summed })
    }

    /// Whether its elements lie as those of a left operand do.
    fn is_rows(&self, n: &Node) -> bool {
        let shape = n.shape(self.x);
        self.batch
            .iter()
            .chain(&self.free)
            .chain(&self.summed)
            .filter(|&&axis| !shape[axis].is(1))
            .is_sorted()
    }
}

/// Gives `[batch.., free axes of a.., free axes of b..]`.
fn contract(n: &mut Node, a: &Factor, b: &Factor) -> Result<Array> {
    let (left, right) = (n.shape(a.x), n.shape(b.x));
    n.assume_equal(&picked(&left, &a.batch), &picked(&right, &b.batch))?;
    n.assume_equal(&picked(&left, &a.summed), &picked(&right, &b.summed))?;
    let (batch, rows, columns) =
        (picked(&left, &a.batch), picked(&left, &a.free), picked(&right, &b.free));
    let depth = [element_count(&picked(&left, &a.summed))];
    // Rows that share one matrix keep their axes, as in a layer of an ONNX model.
    let row_axes = if batch.is_empty() && !rows.is_empty() {
        rows.clone()
    } else {
        vec![element_count(&rows)]
    };
    let first = n.each(a.x, |part| {
        v(part)
            .transpose([&a.batch[..], &a.free, &a.summed].concat())
            .reshape([&batch[..], &row_axes, &depth].concat())
    })?;
    let second = n.each(b.x, |part| {
        let matrices = [&batch[..], &depth, &[element_count(&columns)]].concat();
        v(part).transpose([&b.batch[..], &b.summed, &b.free].concat()).reshape(matrices)
    })?;
    let shape = [batch, rows, columns].concat();
    bilinear(n, first, second, |a, b| Expr::node(Op::MatMul, [v(a), v(b)]).reshape(&shape))
}

/// `einsum` orders its operands as it likes. Weights belong on the right, and attention's on the left.
fn product(n: &mut Node, [batch, summed]: [[Vec<usize>; 2]; 2]) -> Outputs {
    let [x, y] = n.inputs()?;
    let is_fixed = [x, y].map(|x| n.t.known.fact(&n.t.b, x.real).is_some());
    let (([x, y], result), [p, q], [r, s]) = (factors(n, x, y)?, batch, summed);
    let (a, b) = (Factor::new(n, x, p, r)?, Factor::new(n, y, q, s)?);
    let swaps =
        if is_fixed[0] == is_fixed[1] { b.is_rows(n) && !a.is_rows(n) } else { is_fixed[0] };
    if !swaps {
        return contract(n, &a, &b).and_then(|sums| give([convert(n, sums, result)?]));
    }
    let (sums, first, middle) = (contract(n, &b, &a)?, a.batch.len(), a.batch.len() + b.free.len());
    let sums = n.each(sums, |part| {
        v(part).transpose((0..first).chain(middle..middle + a.free.len()).chain(first..middle))
    })?;
    give([convert(n, sums, result)?])
}

pub fn dot_general(n: &mut Node) -> Outputs {
    let ranks = n.inputs::<2>()?.map(|x| n.shape(x).len());
    let mut axes = |role: &str| -> Result<_> {
        Ok([
            n.axes(&format!("lhs_{role}_dimensions"), ranks[0])?,
            n.axes(&format!("rhs_{role}_dimensions"), ranks[1])?,
        ])
    };
    let axes = [axes("batching")?, axes("contracting")?];
    product(n, axes)
}

/// One product over all groups, with zeros where a position is not in the group, as XLA computes it on a CPU.
pub fn ragged_dot(n: &mut Node) -> Outputs {
    let [x, y, sizes] = n.inputs()?;
    let (shape, rank) = (n.shape(x), n.shape(y).len());
    let [batch, summed, ragged] = ["batching", "contracting", "ragged"]
        .map(|role| n.axes(&format!("lhs_{role}_dimensions"), shape.len()));
    let [other_batch, other_summed, group] = ["batching", "contracting", "group"]
        .map(|role| n.axes(&format!("rhs_{role}_dimensions"), rank));
    let (batch, other_batch, group) = (batch?, other_batch?, group?);
    let (summed, other_summed) = (summed?, other_summed?);
    let &[ragged] = &ragged?[..] else { return Err(n.error("it needs one ragged dimension")) };
    let ([x, y], result) = factors(n, x, y)?;
    let (mut a, b) = (
        Factor::new(n, x, batch, summed)?,
        Factor::new(n, y, other_batch, [other_summed, group.clone()].concat())?,
    );
    if a.batch.contains(&ragged) {
        return contract(n, &a, &b).and_then(|sums| give([convert(n, sums, result)?]));
    }
    // The sizes may differ along the batch, and along the axes of the ragged one's kind that come before it.
    let peers = if a.summed.contains(&ragged) { &a.summed } else { &a.free };
    let mut leading = Vec::from_iter(
        a.batch.iter().chain(peers.iter().take_while(|&&axis| axis != ragged)).copied(),
    );
    leading.truncate(n.shape(sizes).len().saturating_sub(1));
    let groups = n.shape(sizes).pop().unwrap_or_default();
    let spread = (0..shape.len())
        .map(|axis| if leading.contains(&axis) { shape[axis].clone() } else { Dim::from(1) });
    let order = sorting_order(&leading).into_iter().chain([leading.len()]);
    let sizes =
        n.make(v(sizes.real).convert(I64).transpose(order).reshape(spread.chain([groups])))?;
    let (ends, places) = (n.make(v(sizes).cumulate(BinaryOp::Add, -1))?, || {
        iota(&shape[ragged]).along(ragged, shape.len() + 1)
    });
    let is_inside = n.make(places().less(ends) & places().greater_or_equal(v(ends) - sizes))?;
    a.x = n.each(x, |part| v(is_inside).select(v(part).insert_axis(-1), 0))?;
    // The groups are summed over if each has its own matrix, and otherwise lead the result.
    if group.is_empty() {
        a.free.insert(0, shape.len())
    } else {
        a.summed.push(shape.len())
    }
    let sums = contract(n, &a, &b)?;
    let sums =
        n.each(
            sums,
            |part| if group.is_empty() { v(part).move_axis(a.batch.len(), 0) } else { v(part) },
        )?;
    give([convert(n, sums, result)?])
}

pub fn dot(n: &mut Node) -> Outputs {
    let [x, _] = n.inputs()?;
    product(n, [Default::default(), [vec![n.shape(x).len().saturating_sub(1)], vec![0]]])
}
