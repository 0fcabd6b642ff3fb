//! Layers on dequantised data and weights multiply their codes, and agree with the float definition.

use knok_run::ElementType::{self, F32, I8, U8};
use knok_run::{GraphBuilder, Model, Tensor, ValueId, Window};
use knok_run_ir::expr::v;

use crate::support::trial::{Route, compare};
use crate::support::{Built, graph, kernels, options};

/// Seeded codes with a scale and a zero point for each position of `axis`.
fn weights(b: &mut GraphBuilder, element: ElementType, shape: &[usize], axis: usize) -> Built {
    let (mut random, (low, high)) = (fastrand::Rng::with_seed(7), element.integer_range());
    let mut codes = |shape: &[usize]| {
        Tensor::from_integers(
            element,
            shape,
            (0..shape.iter().product()).map(|_: usize| random.i128(low..=high)),
        )
    };
    let (all, zeros) = (codes(shape)?, codes(&shape[axis..=axis])?);
    let scales =
        Tensor::from_floats(F32, &[shape[axis]], (1..=shape[axis]).map(|i| i as f64 / 99.0))?;
    let along = |tensor: Tensor| v(tensor).along(axis, shape.len());
    v(all).dequantize(along(scales), along(zeros)).build(b)
}

pub fn layer(b: &mut GraphBuilder, codes: ValueId, groups: usize, element: ElementType) -> Built {
    let ty = b.ty(codes)?.clone();
    let channels = ty.shape[1].as_usize().unwrap();
    let x = v(codes).dequantize(v(0.02).convert(F32), v(9).convert(ty.element));
    let y = match ty.rank() {
        // A scale for each input cannot leave the sum.
        2 => x.matmul(weights(b, element, &[channels, 21], groups % 2)?),
        _ => {
            let w = weights(b, element, &[12, channels / groups, 3, 3], 0)?;
            x.conv(w, &Window::new().padding([(1, 1), (2, 0)]), groups)
        }
    };
    y.build(b)
}

#[test]
fn matmuls_and_convolutions_of_any_groups() {
    compare(&[Route::KERNELS, Route::DOT_PRODUCTS].concat(), 6, |t, case| {
        let mut shape = vec![t.any_size(1..4), 12.into(), t.any_size(1..7), t.any_size(1..9)];
        shape.truncate(if case < 2 { 2 } else { 4 });
        let (data, element) = (t.one_of(&[U8, I8]), t.one_of(&[U8, I8]));
        let (low, high) = data.integer_range();
        let codes = t.input_of(data, &shape, |random, _| random.i128(low..=high) as f64)?;
        let y = layer(&mut t.b, codes, [1, 2, 1, 12, 3, 12][case], element)?;
        t.check(&format!("case {case}"), y)
    });
}

#[test]
fn bytes_pass_from_a_convolution_to_a_depthwise_one() {
    let layers = graph(&["u8[1,12,20,20]"], |b, x| {
        [1, 12].into_iter().try_fold(x[0], |codes, groups| {
            let y = layer(b, codes, groups, I8).unwrap();
            v(y).quantize(v(0.5).convert(F32), v(9).convert(U8)).build(b)
        })
    });
    let (model, options) = (Model::from(layers.unwrap()), options().target("x86-64-v3"));
    assert!(kernels(&model, &options).ends_with("gemm depthwise transpose"));
    let plan = model.plan(&options).unwrap();
    assert!(plan.steps.iter().all(|step| step.results[0].element != F32), "{plan}");
    assert!(!plan.to_string().contains(" div "), "{plan}");
}

#[test]
fn the_codes_of_a_depthwise_convolution_may_have_other_readers() {
    compare(&Route::KERNELS[..1], 2, |t, case| {
        let shape = [1.into(), 12.into(), t.any_size(3..7), 5.into()];
        let x = t.input_of(U8, &shape, |random, _| random.i128(0..=255) as f64)?;
        let codes = v(layer(&mut t.b, x, 1, I8)?).greater(0).convert(U8).build(&mut t.b)?;
        let y = layer(&mut t.b, codes, 12, I8)?;
        let steps = v(codes).convert(F32) - [0, 9][case];
        let y = (v(y).sum([0, 1, 2, 3]) + steps).build(&mut t.b)?;
        t.check(&format!("case {case}"), y)
    });
}

#[test]
fn the_largest_weights_of_a_reduced_range_do_not_saturate() {
    compare(Route::KERNELS, 4, |t, case| {
        let (shape, weight) = ([t.any_size(1..9), 40.into()], [64, -64, 65, -65][case]);
        let codes = t.input_of(U8, &shape, |_, _| 255.0)?;
        let weights = Tensor::new([40, 19], vec![weight; 760])?;
        let y = v(codes).convert(ElementType::I32).matmul(weights).build(&mut t.b)?;
        t.check(&format!("weights of {weight}"), y)
    });
}

/// With powers of two for scales every step is exact, so the many ties must all round to even.
#[test]
fn requantising_is_exact_for_any_zero_point_and_bounds() {
    compare(&[&Route::KERNELS[2..], &Route::DOT_PRODUCTS[..1]].concat(), 8, |t, case| {
        let (groups, channels) = [(1, 3), (20, 20)][case % 2];
        let shape = [1.into(), channels.into(), t.any_size(3..7), t.any_size(3..40)];
        let codes = t.input_of(U8, &shape, |random, _| random.i128(0..=15) as f64)?;
        let mut small = |element, shape: &[usize]| {
            let count = shape.iter().product();
            Tensor::from_integers(element, shape, (0..count).map(|_: usize| t.random.i128(-9..=9)))
        };
        let (weights, bias) =
            (small(I8, &[20, channels / groups, 3, 3])?, small(F32, &[20, 1, 1])?);
        let x = v(codes).dequantize(v(0.25).convert(F32), v(7).convert(U8));
        let weights = v(weights).dequantize(v(0.5).convert(F32), v(0).convert(I8));
        let y = x.conv(weights, &Window::new().padding([(1, 1); 2]), groups) + v(bias);
        let y = if case < 4 { y } else { y.maximum(-3.3).minimum(6.0) };
        let (to, zero) = [(U8, 0), (U8, 131), (I8, -128), (I8, 5)][(case + case / 4) % 4];
        let y = y.quantize(v(0.25).convert(F32), v(zero).convert(to)).build(&mut t.b)?;
        t.check(&format!("{to} around {zero}"), y)
    });
}

#[test]
fn an_epilogue_quantises_nan_and_infinities_as_a_conversion_does() {
    compare(&Route::KERNELS[2..], 4, |t, case| {
        let odd = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e30, -1e30, 0.5, 1.5, -2.5, 254.5];
        let x = t.input_of(F32, &[odd.len().into(), 1.into()], |_, row| odd[row])?;
        let (to, zero) = [(U8, 0), (U8, 9), (I8, -128), (I8, 3)][case];
        let y = v(x).matmul(v(Tensor::new([1, 19], [1.0_f32; 19])?));
        let y = y.quantize(v(1.0).convert(F32), v(zero).convert(to)).build(&mut t.b)?;
        t.check(&format!("{to} around {zero}"), y)
    });
}
