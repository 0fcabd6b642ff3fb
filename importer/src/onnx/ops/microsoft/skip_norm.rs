//! `SkipLayerNormalization` and its simplified form.

use knok_run_ir::ElementType::F32;
use knok_run_ir::expr::{v, zeros};

use crate::onnx::node::{Node, Outputs};
use crate::onnx::ops::norm::{reciprocal_root_mean_square, root_mean_square, statistics};

/// `simplified` divides by the root of the mean square, and has no beta.
pub fn skip_layer_normalization(n: &mut Node, simplified: bool) -> Outputs {
    // The sum may pass the range of `f16` where its normalised form does not.
    let (x, skip, scale) = (n.wide_input(0)?, n.wide_input(1)?, n.wide_input(2)?);
    let bias = n.optional_wide_input(if simplified { 3 } else { 4 })?;
    let (sum, epsilon) = (n.make((v(x) + skip).plus(bias))?, n.float_or("epsilon", 1e-12)?);
    let axis = n.b.axis(sum, -1)?;
    let normal = if simplified {
        root_mean_square(n, sum, scale, axis, epsilon)?
    } else {
        let beta = n.optional_wide_input(3)?;
        n.make((v(sum).layer_norm(epsilon) * scale).plus(beta))?
    };
    let [mean, reciprocal] = match (n.wants_output(1) || n.wants_output(2), simplified) {
        (false, _) => [sum; 2],
        (true, false) => statistics(n, sum, axis, epsilon)?,
        (true, true) => {
            let reciprocal = reciprocal_root_mean_square(n, sum, axis, epsilon)?;
            [n.make(zeros(F32, n.shape(reciprocal)))?, reciprocal]
        }
    };
    let rounded = n.give_like_input([normal, sum])?;
    Ok(vec![rounded[0], mean, reciprocal, rounded[1]])
}
