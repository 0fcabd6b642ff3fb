//! All tests of the workspace that span crates, as one binary.

mod support;

mod builder;
mod command_line;
mod elementwise;
mod formats;
mod importer;
mod layers;
mod movement;
mod operators;
mod passes;
mod session;
mod sizes;
mod zoo;
