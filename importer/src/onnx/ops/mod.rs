//! The operators, by family. Each is a function over the builder, with a row in `table`.

pub mod activation;
pub mod constant;
pub mod control;
pub mod elementwise;
pub mod gather;
pub mod linear;
pub mod norm;
pub mod parts;
pub mod reduce;
pub mod shape;
pub mod window;
