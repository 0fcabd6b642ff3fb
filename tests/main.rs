//! All tests of the workspace that span crates, as one binary.

mod support;

mod command;
mod compiler;
mod graphs;
mod kernels;
mod mlir;
mod onnx;
mod runtime;
mod zoo;
