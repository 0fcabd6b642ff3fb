//! The ONNX importer and its operators.

mod bad_models;
mod control_flow;
mod conv_transpose;
mod data_shapes;
mod data_sizes;
pub(crate) mod external_data;
mod importer;
mod onnx_runtime;
mod operators;
mod random;
mod sequences;
mod structure;
mod tabular;
