extern crate knok_run_macros as knok_run;

knok_run::onnx_model!("missing.onnx");

knok_run::mlir_model!("missing.mlir", fn f(x: Tensor0<f32>) -> Tensor0<f32>);

knok_run::onnx_model!("Cargo.toml");

fn main() {}
