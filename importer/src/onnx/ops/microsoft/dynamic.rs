//! The operators of ONNX Runtime's dynamic quantiser, and those that its optimiser fuses them into.

use knok_run_ir::ElementType::{F32, I32};
use knok_run_ir::expr::v;

use super::{embedding, multi_head};
use crate::onnx::node::{Node, Outputs};
use crate::onnx::ops::quantize::Quantised;

/// The input at `codes` with its scale and its zero point, from these positions.
fn quantised(n: &mut Node, [codes, scale, zero]: [usize; 3]) -> crate::onnx::Result<Quantised> {
    Ok(Quantised { codes: n.input(codes)?, scale: n.input(scale)?, zero: n.optional_input(zero) })
}

pub fn matmul_integer_to_float(n: &mut Node) -> Outputs {
    let (a, b) = (quantised(n, [0, 2, 4])?, quantised(n, [1, 3, 5])?);
    let product = a.times(n, b)?.plus(n.optional_input(6).map(|bias| v(bias).convert(F32)));
    n.give(product.convert(n.element(a.scale)))
}

pub fn dynamic_quantize_matmul(n: &mut Node) -> Outputs {
    let (x, weights) = (n.input(0)?, quantised(n, [1, 2, 3])?);
    let product = Quantised::by_range(n, x)?.times(n, weights)?.plus(n.optional_input(4));
    n.give(product)
}

pub fn matmul_integer_16(n: &mut Node) -> Outputs {
    let (a, b) = (n.input(0)?, n.input(1)?);
    n.give(v(a).convert(I32).matmul(v(b).convert(I32)))
}

pub fn attention(n: &mut Node) -> Outputs {
    let (x, weights, bias) = (quantised(n, [0, 3, 6])?, quantised(n, [1, 4, 7])?, n.input(2)?);
    let (projected, mask, past) =
        (x.times(n, weights)? + bias, n.optional_input(5), n.optional_input(8));
    let projected = n.make(projected)?;
    n.as_if(&[Some(projected), None, None, mask, past], |n| {
        multi_head::of_projections(n, projected)
    })
}

pub fn embed_layer_normalization(n: &mut Node) -> Outputs {
    let mut inputs = vec![n.optional_input(0), n.optional_input(1)];
    // The words, the positions, the segments, gamma and beta.
    for position in 2..7 {
        let table = n.optional_input(position).zip(n.optional_input(position + 6));
        let zero = n.optional_input(position + 11).map_or(v(0), |zero| v(zero).scalar());
        inputs.push(
            table
                .map(|(codes, scale)| n.make(v(codes).dequantize(v(scale).scalar(), zero)))
                .transpose()?,
        );
    }
    inputs.push(n.optional_input(7));
    n.as_if(&inputs, embedding::embed_layer_normalization)
}
