//! Compiled code against the evaluator.

mod angles;
mod decoding;
mod elementwise;
mod forest;
mod layers;
mod movement;
mod ordering;
mod pointwise;
mod regions;
mod selection;
mod subnormals;
mod winograd;
