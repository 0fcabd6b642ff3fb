extern crate knok_run_macros as knok_run;

#[knok_run::graph]
fn misspelled(x: Tensor1<f32, 2>) -> Tensor1<f32, 2> {
    x.sigmiod()
}

#[knok_run::graph]
fn other_macro(x: Tensor1<f32, 2>) -> Tensor1<f32, 2> {
    misspelled(x)
}

#[knok_run::graph]
fn arguments(x: Tensor1<f32, 2>) -> Tensor1<f32, 2> {
    x.softmax()
}

#[knok_run::graph]
fn variable(x: Tensor1<f32, 2>) -> Tensor1<f32, 2> {
    x * SCALE
}

fn main() {}
