extern crate knok_run_macros as knok_run;

knok_run::mlir_model!(
    "../../../../tests/data/linalg/layers.mlir",
    fn dense(x: Tensor2<f32, 1, 4>, weights: Tensor2<f32, 4, 3>) -> Tensor2<f32, 1, 2>
);

knok_run::mlir_model!(
    "../../../../tests/data/linalg/layers.mlir",
    function = "accumulate",
    fn accumulate(x: Tensor2<f32, 2, 2>) -> Tensor2<f32, 2, 2>
);

knok_run::mlir_model!(
    "../../../../tests/data/outside/scale.mlir",
    fn scale(x: Tensor1<f32, 2>, y: Tensor1<f32, 2>) -> Tensor1<f32, 3>
);

fn main() {}
