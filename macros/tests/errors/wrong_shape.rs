extern crate knok_run_macros as knok_run;

#[knok_run::graph]
fn product(x: Tensor2<f32, 1, 784>, weights: Tensor2<f32, 128, 10>) -> Tensor2<f32, 1, 10> {
    let hidden = x.relu();
    softmax(hidden.matmul(weights), -1)
}

#[knok_run::graph]
fn result(x: Tensor2<f32, 2, 3>) -> Tensor2<f32, 2, 3> {
    x.t()
}

#[knok_run::graph]
fn not_for_all_sizes<const N: usize>(x: Tensor1<f32, N>, y: Tensor1<f32, 3>) -> Tensor1<f32, 3> {
    y * (x + y)
}

#[knok_run::graphs]
mod calls {
    pub fn outer(x: Tensor1<f32, 4>) -> Tensor1<f32, 4> {
        shifted(x)
    }

    pub fn typed(x: Tensor1<f32, 3>) -> Tensor1<f32, 4> {
        outer(x)
    }

    fn shifted(x: Tensor) -> Tensor {
        x + [1.0, 2.0, 3.0]
    }
}

fn main() {}
