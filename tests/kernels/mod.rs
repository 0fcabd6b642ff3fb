//! Compiled code against the evaluator.

mod angles;
mod blocks;
mod borders;
mod concatenation;
mod decoding;
mod detection;
mod elementwise;
mod forest;
mod layers;
mod long_loops;
mod movement;
mod narrow_convolutions;
mod ordering;
mod pointwise;
mod qdq;
mod regions;
mod selection;
mod subnormals;
mod threads;
mod winograd;
