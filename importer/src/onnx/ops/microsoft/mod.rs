//! The operators of ONNX Runtime, whose CPU kernels are the reference for them.

pub mod dynamic;
mod embedding;
pub mod experts;
pub mod fused;
pub mod general;
mod group_query;
mod multi_head;
pub mod qlinear;
mod skip_norm;

pub use embedding::{embed_layer_normalization, multimodal_rotary_embedding, rotary_embedding};
pub use group_query::group_query_attention;
pub use multi_head::{attention, multi_head_attention};
pub use skip_norm::skip_layer_normalization;

use crate::onnx::Result;
use crate::onnx::node::Node;

/// ONNX Runtime takes such an attribute as on only if it is 1.
fn is_one(n: &mut Node, name: &str) -> Result<bool> {
    Ok(n.int(name)? == Some(1))
}
