extern crate knok_run_macros as knok_run;

#[knok_run::graph]
fn mixed(x: Tensor1<f32, 2>, y: Tensor1<i32, 2>) -> Tensor1<f32, 2> {
    x.exp() + y
}

#[knok_run::graph]
fn too_large(x: Tensor1<u8, 2>) -> Tensor1<u8, 2> {
    x + 256
}

#[knok_run::graph]
fn annotated(x: Tensor1<f32, 2>) -> Tensor1<f32, 2> {
    let is_positive: Tensor1<f32, 2> = x > 0.0;
    is_positive
}

#[knok_run::graph]
fn condition(x: Tensor1<f32, 2>) -> Tensor1<f32, 2> {
    if x > 0.0 { x } else { -x }
}

#[knok_run::graph]
fn inside_a_loop(x: Tensor0<i32>) -> Tensor0<i32> {
    let mut y = x;
    while y < 10 {
        y = y * 1.5;
    }
    y
}

#[knok_run::graph]
fn no_tensor(x: Vec<f32>) -> Tensor0<f32> {
    x
}

fn main() {}
