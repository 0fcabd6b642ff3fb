//! The operations, by family. `table.rs` says which function translates each.

pub mod bits;
pub mod complex;
pub mod control;
pub mod conv;
pub mod custom;
pub mod elementwise;
pub mod fft;
mod householder;
pub mod index;
mod jacobi;
pub mod linear;
pub mod loops;
pub mod norm;
pub mod quantise;
pub mod random;
pub mod reduce;
mod rows;
pub mod scan;
pub mod shape;
pub mod solve;
pub mod sort;
pub mod special;
pub mod window;

pub use elementwise::{computed_type, convert};
