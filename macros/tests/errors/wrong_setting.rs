extern crate knok_run_macros as knok_run;

knok_run::onnx_model!("../../../../models/digits.onnx", backend = "llvm-cpu,metal");

knok_run::onnx_model!("../../../../models/digits.onnx", variant(backend = "cuda", driver = "vulkan"));

knok_run::onnx_model!("../../../../models/digits.onnx", target = "sm_80");

knok_run::onnx_model!("../../../../models/digits.onnx", dim(batch = 1));

knok_run::onnx_model!("../../../../models/digits.onnx", optimise = true);

fn main() {}
