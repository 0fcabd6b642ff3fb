//! The `knok-run` binary and the files that it reads.

mod array_files;
mod command_line;
mod embedding;
mod generation;
mod hub;
mod inspection;
mod pictures;
mod recipes;
mod recompiles;
pub(crate) mod sentences;
mod sounds;
