//! The operators of `ai.onnx.ml`. Where its specification is vague, they follow ONNX Runtime's CPU kernels.

pub mod encoders;
pub mod features;
mod forest;
pub mod linear;
mod scores;
pub mod svm;
pub mod trees;

use knok_run_ir::expr::v;
use knok_run_ir::{Dim, ElementType, Tensor, ValueId, element_count};

use crate::onnx::Result;
use crate::onnx::node::Node;

/// An input as a matrix of `element`, with a row for each sample. A vector is one sample.
fn samples(n: &mut Node, position: usize, element: ElementType) -> Result<ValueId> {
    let x = n.input(position)?;
    let shape = match &n.shape(x)[..] {
        [rows, features @ ..] if !features.is_empty() => [rows.clone(), element_count(features)],
        features => [Dim::from(1), element_count(features)],
    };
    n.make(v(x).convert(element).reshape(shape))
}

/// A list of floats as a vector. One that is left out is empty.
fn floats(n: &mut Node, name: &str) -> Result<Tensor> {
    let values = n.floats(name)?.unwrap_or_default();
    Ok(Tensor::new([values.len()], values)?)
}
