//! Matrix products.

use knok_run_ir::ValueId;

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
    if let Some(c) = n.optional_input(2).filter(|_| beta != 0.0) {
        let c = scaled(n, c, beta)?;
        let c = n.b.broadcast(c, n.shape(result))?;
        result = n.b.add(result, c)?;
    }
    Ok(vec![result])
}

fn matrix(n: &mut Node, position: usize, transposed: &str) -> Result<ValueId> {
    let value = n.input(position)?;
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
        return Err(n.error(format!("scaling integers by {factor} is not supported")));
    }
    let factor = n.b.scalar_like(x, factor)?;
    Ok(n.b.mul(x, factor)?)
}
