//! A convolution of many channels reads its input with no padded copy.

use knok_run::ElementType::{F32, I8, U8};
use knok_run::{Tensor, Window};

use crate::kernels::layers::{check_convolution, window};
use crate::kernels::qdq::layer;
use crate::kernels::selection::{conv, kernels_of};
use crate::support::noise;
use crate::support::trial::{Route, compare};

#[test]
fn any_window_over_many_channels() {
    let strided = Window::new().padding([(1, 1); 2]).strides([2, 2]);
    let kernels = |channels: usize| {
        kernels_of(&format!("f32[n,{channels},h,w]"), |b, x| {
            conv(b, x, &[8, channels, 3, 3], &strided, 1)
        })
    };
    assert_eq!(kernels(32), "transpose gemm transpose");
    assert_eq!(kernels(3), "transpose pad gemm transpose");

    compare(Route::KERNELS, 7, |t, case| {
        let rank = [1, 2, 2, 2, 3, 1, 2][case];
        let window = window(t, rank);
        // The last two take several passes, and cut a pixel into pieces.
        let inputs = if case < 5 { t.pick(16..50) } else { 1400 };
        let (groups, outputs) =
            (if case == 2 { 3 } else { 1 }, if case < 5 { t.pick(1..70) } else { 64 });
        check_convolution(t, window, [groups, inputs, outputs])
    });
}

#[test]
fn only_finite_weights_skip_the_padding() {
    compare(&Route::KERNELS[2..], 2, |t, case| {
        let shape = [1.into(), 32.into(), t.any_size(3..6)];
        let x = t.input(F32, &shape)?;
        let mut weights = noise(&[2, 32, 3], 0).to_floats();
        weights[0] = [1.0, f64::INFINITY][case];
        let weights = t.b.constant(Tensor::from_floats(F32, &[2, 32, 3], weights)?);
        let y = t.b.conv(x, weights, None, &Window::new().padding([(20, 20)]), 1)?;
        t.check("conv", y)
    });
}

#[test]
fn the_padding_of_codes_is_their_zero_point() {
    compare(&[&Route::KERNELS[3..], Route::DOT_PRODUCTS].concat(), 2, |t, case| {
        let (shape, data) =
            ([t.any_size(1..3), 128.into(), t.any_size(1..5), t.any_size(1..9)], [U8, I8][case]);
        let (low, high) = data.integer_range();
        let codes = t.input_of(data, &shape, |random, _| random.i128(low..=high) as f64)?;
        let y = layer(&mut t.b, codes, 1, I8)?;
        t.check("conv", y)
    });
}
