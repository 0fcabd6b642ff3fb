//! `ConvTranspose` against its definition, with NaN and infinities in the data and the weights.

use knok_run::Tensor;

use crate::support::onnx::Attribute::{Int, Ints};
use crate::support::onnx::{Onnx, run};
use crate::support::{Tolerance, difference, floats, kernels, noise, options};

const GROUPS: usize = 2;
const PER_GROUP: usize = 3;

/// The size, stride and dilation of the window along one axis.
type Axis = [usize; 3];

struct Case {
    axes: [Axis; 2],
    x: Tensor,
    weights: Tensor,
}

fn spoiled(tensor: Tensor, random: &mut fastrand::Rng, odd: &[f32]) -> Tensor {
    let mut values = tensor.as_slice::<f32>().unwrap().to_vec();
    for &value in odd {
        values[random.usize(..tensor.len())] = value;
    }
    floats(tensor.shape(), &values)
}

impl Case {
    fn new(axes: [Axis; 2], odd_weights: &[f32], random: &mut fastrand::Rng) -> Self {
        let x = noise(&[1, GROUPS * PER_GROUP, random.usize(1..6), random.usize(3..7)], 0);
        let weights = noise(&[GROUPS * PER_GROUP, 2, axes[0][0], axes[1][0]], 1);
        let x = spoiled(x, random, &[f32::NAN, f32::INFINITY]);
        Self { axes, x, weights: spoiled(weights, random, odd_weights) }
    }

    fn node(&self, model: Onnx, text: &str) -> Onnx {
        let [strides, dilations] = [1, 2].map(|i| self.axes.map(|axis| axis[i] as i64));
        let attributes = [
            ("strides", Ints(&strides)),
            ("dilations", Ints(&dilations)),
            ("group", Int(GROUPS as i64)),
        ];
        model.node(text, &attributes)
    }

    /// Each element of the input adds itself, times the weights, to its own window.
    fn expected(&self) -> Tensor {
        let ([down, across], (x, weights)) =
            (self.axes, (self.x.to_floats(), self.weights.to_floats()));
        let (rows, columns, taps) = (self.x.shape()[2], self.x.shape()[3], down[0] * across[0]);
        let place = |[_, stride, dilation]: Axis, at, tap| at * stride + tap * dilation;
        let height = place(down, rows - 1, down[0] - 1) + 1;
        let width = place(across, columns - 1, across[0] - 1) + 1;
        let mut sums = vec![0.0; GROUPS * 2 * height * width];
        for (i, element) in x.iter().enumerate() {
            let (input, row, column) = (i / (rows * columns), i / columns % rows, i % columns);
            for (j, weight) in weights[input * 2 * taps..][..2 * taps].iter().enumerate() {
                let (output, tap) = (input / PER_GROUP * 2 + j / taps, j % taps);
                let line = output * height + place(down, row, tap / across[0]);
                sums[line * width + place(across, column, tap % across[0])] += element * weight;
            }
        }
        Tensor::from_floats(self.x.element_type(), &[1, GROUPS * 2, height, width], sums).unwrap()
    }

    #[track_caller]
    fn assert_gives(&self, found: &Tensor) {
        let difference = difference(found, &self.expected(), Tolerance::OfLargest(1e-5));
        assert_eq!(difference, None, "{:?}", self.axes);
    }
}

#[test]
fn any_window_keeps_what_is_not_finite_to_itself() {
    let mut random = fastrand::Rng::with_seed(0);
    for number in 0..200 {
        let axes = [0; 2].map(|_| [random.usize(1..7), random.usize(1..5), random.usize(1..5)]);
        let odd_weights: &[f32] = if number % 3 == 0 { &[f32::INFINITY] } else { &[] };
        let case = Case::new(axes, odd_weights, &mut random);
        let model = Onnx::new(17).input("x", "f32[n,6,h,w]");
        let (model, inputs) = match number % 4 {
            0 => (model.input("k", "f32[6,2,a,b]"), vec![case.x.clone(), case.weights.clone()]),
            1 => (
                model.input("k", &case.weights.ty().to_string()),
                vec![case.x.clone(), case.weights.clone()],
            ),
            _ => (model.constant("k", case.weights.clone()), vec![case.x.clone()]),
        };
        case.assert_gives(
            &case.node(model, "y = ConvTranspose(x, k)").output("y").evaluate(&inputs)[0],
        );
    }
}

#[test]
fn one_compile_serves_finite_and_infinite_weights() {
    let mut random = fastrand::Rng::with_seed(1);
    for axes in [[[3, 2, 1]; 2], [[5, 3, 2], [4, 1, 1]]] {
        let cases = [&[][..], &[f32::NEG_INFINITY]].map(|odd| Case::new(axes, odd, &mut random));
        let model =
            Onnx::new(17).input("x", "f32[n,6,h,w]").input("k", &cases[0].weights.ty().to_string());
        let model = cases[0].node(model, "y = ConvTranspose(x, k)").output("y").import().unwrap();
        let session = model.compile_with(&options().symbolic(true)).unwrap();
        for case in cases {
            case.assert_gives(&run(&session, &[case.x.clone(), case.weights.clone()])[0]);
        }
    }
}

#[test]
fn weights_that_fold_to_a_constant_leave_no_branch() {
    let case = Case::new([[4, 2, 1]; 2], &[], &mut fastrand::Rng::with_seed(2));
    let model = Onnx::new(17).input("x", "f32[n,6,h,w]").constant("stored", case.weights.clone());
    let model = case.node(model.nodes("k = Neg(stored)"), "y = ConvTranspose(x, k)").output("y");
    assert_eq!(kernels(&model.import().unwrap(), &options()).matches("gemm").count(), 1);
}

#[test]
fn large_weights_that_are_padded_to_whole_strides_are_prepacked() {
    for (input, shape) in
        [("f32[n,128,h,w]", &[128, 64, 3, 3][..]), ("f32[n,64,d,h,w]", &[64, 64, 3, 3, 3])]
    {
        let model = Onnx::new(17).input("x", input).constant("k", noise(shape, 0));
        let strides = [("strides", Ints(&[2; 3][..shape.len() - 2]))];
        let model = model.node("y = ConvTranspose(x, k)", &strides).output("y");
        let found = kernels(&model.import().unwrap(), &options());
        assert!(found.contains("gemm") && !found.contains("pack"), "{found}");
    }
}

#[test]
fn channels_stay_last_between_layers_of_one_axis() {
    let model = Onnx::new(17).input("x", "f32[1,32,n]").constant("k", noise(&[32, 32, 4], 0));
    let model = model.node("wide = ConvTranspose(x, k)", &[("strides", Ints(&[2]))]);
    let model = model.nodes("active = LeakyRelu(wide); y = Conv(active, k)").output("y");
    assert_eq!(kernels(&model.import().unwrap(), &options()).matches("transpose").count(), 2);
}
