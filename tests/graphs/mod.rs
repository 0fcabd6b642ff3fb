//! The IR, and graphs written by hand.

mod builder;
mod kir_files;
mod outside;
mod sizes;
mod tracing;
