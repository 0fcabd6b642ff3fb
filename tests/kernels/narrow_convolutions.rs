//! Convolutions whose groups have too few output channels to fill a vector.

use knok_run::{Model, Tensor};

use crate::kernels::layers::{check_convolution, window};
use crate::kernels::selection::{conv, kernels_of, same};
use crate::support::onnx::run;
use crate::support::trial::{Route, compare};
use crate::support::{Tolerance, difference, graph, noise, options};

/// The groups, and the channels into and out of each.
const KINDS: [[usize; 3]; 3] = [[20, 1, 2], [20, 2, 2], [1, 40, 2]];

#[test]
fn each_kind_takes_its_kernel() {
    let [multiplied, grouped, few_outputs] = KINDS.map(|[groups, inputs, outputs]| {
        kernels_of(&format!("f32[n,{},h,w]", groups * inputs), |b, x| {
            conv(b, x, &[groups * outputs, inputs, 3, 3], &same(), groups)
        })
    });
    assert!(multiplied.ends_with("pointwise depthwise transpose"), "{multiplied}");
    assert_eq!(grouped, "transpose grouped transpose");
    assert!(few_outputs.ends_with("gemm transpose pointwise"), "{few_outputs}");
}

#[test]
fn depth_multipliers() {
    compare(Route::KERNELS, 6, |t, case| {
        let (window, groups) = (window(t, 1 + case % 3), t.pick(2..25));
        check_convolution(t, window, [groups, 1, [2, 3, 8, 9, 2, 4][case]])
    });
}

#[test]
fn small_groups() {
    compare(Route::KERNELS, 9, |t, case| {
        let (window, groups) = (window(t, [2, 1, 3][case / 3]), t.pick(8..22));
        let group = [2, 4, 8][case % 3];
        check_convolution(t, window, [groups, group, group])
    });
}

#[test]
fn few_output_channels() {
    compare(Route::KERNELS, 8, |t, case| {
        let (window, inputs) = (window(t, [2, 1, 2, 3][case / 2]), t.pick(8..40));
        check_convolution(t, window, [1, inputs, 1 + case % 4])
    });
}

#[test]
fn what_is_not_finite_stays_in_its_group_and_its_windows() {
    let mut values = noise(&[1, 40, 9, 23], 0).as_slice::<f32>().unwrap().to_vec();
    (values[0], values[3001], values[8279]) = (f32::INFINITY, f32::NAN, f32::NEG_INFINITY);
    let x = [Tensor::new([1, 40, 9, 23], values).unwrap()];
    for [groups, inputs, outputs] in
        KINDS.map(|[_, inputs, outputs]| [40 / inputs, inputs, outputs])
    {
        let layer = graph(&["f32[1,40,h,w]"], |b, x| {
            conv(b, x[0], &[groups * outputs, inputs, 3, 3], &same(), groups)
        });
        let layer = layer.unwrap();
        let found = run(&Model::from(layer.clone()).compile_with(&options()).unwrap(), &x);
        let expected = layer.evaluate(&x).unwrap();
        assert_eq!(difference(&found[0], &expected[0], Tolerance::OfLargest(1e-5)), None);
    }
}
