//! Matmuls, and the determinant.

use knok_run_ir::expr::{iota, v};
use knok_run_ir::{Reduction, ValueId};

use super::iterate::{Round, scan};
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

pub fn matmul(n: &mut Node) -> Outputs {
    let (a, b) = (n.input(0)?, n.input(1)?);
    Ok(vec![n.b.matmul(a, b)?])
}

pub fn gemm(n: &mut Node) -> Outputs {
    let (a, b) = (matrix(n, 0, "transA")?, matrix(n, 1, "transB")?);
    let (alpha, beta) = (n.float_or("alpha", 1.0)?, n.float_or("beta", 1.0)?);
    let product = n.b.matmul(a, b)?;
    let mut result = scaled(n, product, alpha)?;
    if let Some(c) = n.optional_wide_input(2)?.filter(|_| beta != 0.0) {
        let c = scaled(n, c, beta)?;
        let c = n.b.broadcast(c, n.shape(result))?;
        result = n.b.add(result, c)?;
    }
    n.give_like_input([result])
}

fn matrix(n: &mut Node, position: usize, transposed: &str) -> Result<ValueId> {
    let value = n.wide_input(position)?;
    let (rank, any_rank) = (n.ty(value).rank(), position == 0 && n.opset >= 29);
    if rank != 2 && !any_rank {
        return Err(n.error(format!("input {position} must be a matrix")));
    }
    Ok(if n.flag(transposed, false)? && rank > 1 { n.b.transpose_matrices(value)? } else { value })
}

fn scaled(n: &mut Node, x: ValueId, factor: f64) -> Result<ValueId> {
    if factor == 1.0 {
        return Ok(x);
    }
    if !n.ty(x).element.is_float() && factor.fract() != 0.0 {
        return Err(n
            .error(format!("scaling integers by {factor} is not supported"))
            .unsupported());
    }
    let factor = n.b.scalar_like(x, factor)?;
    Ok(n.b.mul(x, factor)?)
}

pub fn fused_matmul(n: &mut Node) -> Outputs {
    let [a, b] = [(0, "A"), (1, "B")].map(|(position, name)| -> Result<ValueId> {
        let mut x = n.wide_input(position)?;
        if n.flag(&format!("transBatch{name}"), false)? {
            x = n.make(v(x).move_axis(0, -2))?;
        }
        let transposed = n.flag(&format!("trans{name}"), false)? && n.ty(x).rank() > 1;
        Ok(if transposed { n.b.transpose_matrices(x)? } else { x })
    });
    let (product, alpha) = (n.b.matmul(a?, b?)?, n.float_or("alpha", 1.0)?);
    let result = scaled(n, product, alpha)?;
    n.give_like_input([result])
}

pub fn grouped_matmul(n: &mut Node) -> Outputs {
    let (x, mut weights, groups) = (n.wide_input(0)?, n.wide_input(1)?, n.input(2)?);
    if n.flag("transB", false)? {
        weights = n.b.transpose_matrices(weights)?;
    }
    let ([rows, _], [count, _, columns]) = (n.dims(x)?, n.dims(weights)?);
    // Each row meets every group. Gathering weights for each row would move far more memory.
    let all = v(x).matmul(weights).plus(n.optional_wide_input(3)?.map(|b| v(b).insert_axis(1)));
    let places = super::gather::checked(groups, &count) * &rows + iota(&rows).insert_axis(1);
    n.give_like_input([all.reshape([count * rows, columns]).gather(places, 0)])
}

/// Gaussian elimination with the largest pivot of each column.
pub fn determinant(n: &mut Node) -> Outputs {
    let x = n.wide_input(0)?;
    let (mut batch, row_axis) = (n.shape(x), n.b.axis(x, -2)?);
    let size = batch.split_off(row_axis).remove(0);
    n.b.assume(&size, &n.shape(x)[row_axis + 1], true)?;
    let (steps, one) = (n.make(iota(&size))?, n.make(v(1).convert(n.element(x)).broadcast(batch))?);
    let end = scan(n, &[steps], &[x, one], &|n, step, state| {
        let (step, matrix, rows) = (step[0], state[0], n.make(v(steps).insert_axis(1))?);
        let column = |x: ValueId| v(x).gather(v(step).reshape([1]), -1);
        let row =
            |at: ValueId| v(rows).equal(at).select(matrix, 0).reduce(Reduction::Sum, [-2], true);
        let sizes = n.make(v(rows).less(step).select(-1, column(matrix).abs()))?;
        let best = n.make(v(sizes).position_of(Reduction::Max, row_axis, false))?;
        let (pivot_row, swapped) =
            (n.make(row(best))?, n.make(v(rows).equal(best).select(row(step), matrix))?);
        let pivot = n.make(column(pivot_row))?;
        let factors =
            (v(pivot).equal(0) | v(rows).less_or_equal(step)).select(0, column(swapped) / pivot);
        let signed = v(best).equal(step).select(pivot, -v(pivot)).pick(-1, 0).pick(-1, 0);
        Ok(Round::new(
            vec![n.make(v(swapped) - factors * pivot_row)?, n.make(signed * state[1])?],
            Vec::new(),
        ))
    })?;
    n.give_like_input([end.state[1]])
}
