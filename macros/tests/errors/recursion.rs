extern crate knok_run_macros as knok_run;

#[knok_run::graph]
fn itself(x: Tensor0<f32>) -> Tensor0<f32> {
    itself(x) + 1.0
}

#[knok_run::graphs]
mod pair {
    pub fn even(n: Tensor0<i32>) -> Tensor0<bool> {
        if n == 0 { true } else { odd(n - 1) }
    }

    fn odd(n: Tensor) -> Tensor {
        !even(n)
    }
}

fn main() {}
