//! Kernels store their results in the concatenation that reads them.

use knok_run::ElementType::F32;
use knok_run::{GraphBuilder, ValueId, Window};

use crate::kernels::layers::follow;
use crate::kernels::selection::{conv, kernels_of, same};
use crate::support::trial::{Route, compare};
use crate::support::{Built, noise};

/// A GEMM, a Winograd convolution, a depthwise one and a pool of 16 channels.
fn branches(b: &mut GraphBuilder, x: ValueId) -> Built<Vec<ValueId>> {
    Ok(vec![
        conv(b, x, &[21, 16, 1, 1], &Window::new(), 1)?,
        conv(b, x, &[19, 16, 3, 3], &same(), 1)?,
        conv(b, x, &[16, 1, 3, 3], &same(), 16)?,
        b.max_pool(x, &[3, 3], &same())?,
    ])
}

#[test]
fn the_branches_of_an_inception_block_need_no_copy() {
    let kernels = kernels_of("f32[n,16,h,w]", |b, x| {
        let parts = branches(b, x)?;
        let joined = b.concat(&parts, 1)?;
        conv(b, joined, &[8, 72, 1, 1], &Window::new(), 1)
    });
    assert_eq!(kernels, "transpose gemm winograd depthwise pool gemm transpose");

    compare(&Route::KERNELS[1..], 3, |t, case| {
        let shape = [t.any_size(1..3), 16.into(), t.any_size(7..14), t.any_size(7..14)];
        let x = t.input(F32, &shape)?;
        let mut parts = branches(&mut t.b, x)?;
        if case > 0 {
            parts = parts.into_iter().map(|part| follow(t, part)).collect::<Built<_>>()?;
            // One part has no kernel, and one has a second reader.
            parts.extend([x, parts[case]]);
            t.random.shuffle(&mut parts);
        }
        let joined = t.b.concat(&parts, 1)?;
        let y = t.b.max_pool(joined, &[1, 2], &Window::new())?;
        t.check("joined", y)
    });
}

#[test]
fn matmuls_that_are_joined_along_any_axis() {
    compare(&Route::KERNELS[2..], 6, |t, case| {
        let (batch, axis) = (if case < 3 { 1.into() } else { t.size(2) }, case as isize % 3);
        let shape = [batch, t.any_size(1..9), 5.into()];
        let mut parts = Vec::new();
        for seed in 0..3 {
            let (x, weights) = (t.data(&shape)?, t.b.constant(noise(&[5, 18], seed)));
            parts.push(t.b.matmul(x, weights)?);
        }
        let inner = t.b.concat(&parts[..2], axis)?;
        let y = t.b.concat(&[parts[2], inner], axis)?;
        t.check(&format!("inner, along {axis}"), inner)?;
        t.check(&format!("along {axis}"), y)
    });
}
