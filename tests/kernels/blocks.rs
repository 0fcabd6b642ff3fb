//! A depthwise convolution takes in the 1x1 convolutions on both sides of it.

use knok_run::{GraphBuilder, ValueId, Window};

use crate::kernels::layers::follow;
use crate::kernels::selection::{conv, kernels_of, same};
use crate::support::Built;
use crate::support::trial::{Route, compare};

fn inverted_residual(b: &mut GraphBuilder, x: ValueId) -> Built {
    let wide = conv(b, x, &[72, 4, 1, 1], &Window::new(), 1)?;
    let wide = b.relu(wide)?;
    let deep = conv(b, wide, &[72, 1, 3, 3], &same(), 72)?;
    let narrow = conv(b, deep, &[4, 72, 1, 1], &Window::new(), 1)?;
    b.add(narrow, x)
}

#[test]
fn whole_inverted_residual_blocks() {
    let kernels = |input| kernels_of(input, inverted_residual);
    assert_eq!(kernels("f32[n,4,47,41]"), "transpose inverted_residual transpose");
    assert_eq!(kernels("f32[n,4,h,w]"), "transpose gemm separable transpose");
    assert_eq!(kernels("f32[n,4,9,9]"), "transpose expansion gemm transpose");

    compare(&Route::KERNELS[1..], 1, |t, _| {
        let shape = [t.size(2), 4.into(), 47.into(), 41.into()];
        let x = t.data(&shape)?;
        // The second block must not take over the projection of the first.
        let y = inverted_residual(&mut t.b, x)?;
        let y = conv(&mut t.b, y, &[4, 1, 3, 3], &same(), 4)?;
        t.check("block", y)
    });
}

#[test]
fn separable_convolutions() {
    compare(&Route::KERNELS[1..], 3, |t, case| {
        // A symbolic picture may be shorter than a run of pixels.
        let (height, width) = [(61, 59), (5, 3), (9, 20)][case];
        let (channels, outputs) = (t.pick(37..60), t.pick(1..20));
        let shape = [t.size(1 + case), channels.into(), t.size(height), t.size(width)];
        let x = t.data(&shape)?;
        let (size, stride) = [(3, 1), (3, 1), (9, 2)][case];
        let window = Window::new().padding([(size / 2, size / 2); 2]).strides([stride; 2]);
        let deep = conv(&mut t.b, x, &[channels, 1, size, size], &window, channels)?;
        let deep = follow(t, deep)?;
        let y = conv(&mut t.b, deep, &[outputs, channels, 1, 1], &Window::new(), 1)?;
        let y = follow(t, y)?;
        t.check(&format!("{size} {window:?}"), y)
    });
}
