//! Graphs that call each other, with one output for each feature of the language.

#[knok_run::graphs(backend = "llvm-cpu", target = "x86-64-v2")]
pub mod network {
    use knok_run::{Tensor0, Tensor1, Tensor2};

    const WIDTH: usize = 2 * 2;
    const EPSILON: f64 = 5.0;
    type Line = Tensor1<f32, WIDTH>;

    pub fn both(
        line: Line,
        whole: Tensor2<i32, 1, 2>,
    ) -> (Line, (Tensor2<i32, 1, 2>, Tensor0<f32>)) {
        let (centred, top) = centre(line);
        (centred / top, (centre(whole).0, total(line)))
    }

    fn centre(x: Tensor) -> (Tensor, Tensor) {
        let centred = x - first(x.reshape([-1]));
        (centred, centred.max(..))
    }

    fn first<T, const N: usize>(x: Tensor1<T, N>) -> Tensor0<T> {
        x[0]
    }

    #[graph(backend = "vmvx", name = Adder)]
    pub fn total<const N: usize>(x: Tensor1<f32, N>) -> Tensor0<f32> {
        x.sum(0) * N as f32
    }

    pub fn control<const N: usize>(
        start: Tensor0<i64>,
        x: Tensor1<f32, N>,
    ) -> (Tensor0<i32>, Tensor1<f32, N>, Tensor0<f32>, Tensor0<i64>) {
        let (mut n, mut steps) = (start, 0_i32);
        while n > 1 {
            n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 };
            steps += 1;
        }
        let mut y = x;
        for power in 1..=2 {
            y += x.pow(power);
        }
        if steps > 5 && !(start == 0) {
            y = -y;
        }
        let scale = |z| z * (1.0 / 4.0.sqrt());
        let last = x.reduce(0, 0.0, |a, b| r#where(b > 0, b, a));
        (steps, scale(y), last, if start < 0 { 0 } else { x.argmin(0) })
    }

    pub fn layers(
        x: Tensor2<f32, 2, 2>,
    ) -> (Tensor1<f32, 5>, Tensor2<f32, 1, 2>, Tensor1<bool, 2>) {
        let picture = x.reshape([1, 1, 2, 2]);
        let edges = conv(picture, [[[[1.0, -1.0]]]], Window::new().padding([(0, 0), (1, 0)]), 1);
        let [top, _] = x.reshape([WIDTH]).top_k(1);
        let joined = concat([edges.reshape([-1]), top], 0);
        let normed: Tensor2<f32, 1, 2> = x[..1].rms_norm(EPSILON + 1.5);
        (joined, normed, (x.t() > iota(f32, 2) + [1, 2]).all(1))
    }

    pub fn brightest_digit(pixels: Tensor2<u8, 16, 16>) -> Tensor1<i64, 1> {
        onnx("digits.onnx", (pixels as f32 / 255.0).reshape([1, 1, 16, 16])).argmax(-1)
    }
}
