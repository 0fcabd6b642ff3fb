//! Where Winograd's method is used, and that its rounding error never shows.

use knok_run::ElementType::{F16, I32};
use knok_run::{Graph, GraphBuilder, Model, Session, Tensor, ValueId, Window};
use knok_run_ir::schedule::{Algorithm, Processor, Schedule};

use crate::kernels::layers::follow;
use crate::kernels::selection::{conv, kernels_of, same};
use crate::support::onnx::run;
use crate::support::trial::{Route, compare};
use crate::support::{Built, Tolerance, difference, floats, graph, kernels, noise, options};

#[test]
fn winograd_is_chosen_where_it_pays_and_is_allowed() {
    let layer = |input: &str, channels: usize| {
        let shape = [channels, channels, 3, 3];
        Model::from(graph(&[input], |b, x| conv(b, x[0], &shape, &same(), 1)).unwrap())
    };
    for input in ["f32[1,32,20,20]", "f32[n,32,h,w]"] {
        assert_eq!(kernels(&layer(input, 32), &options()), "transpose winograd transpose");
        let direct = kernels(&layer(input, 32), &options().winograd(false));
        assert_eq!(direct, "transpose gemm transpose");
    }
    assert_eq!(kernels(&layer("f32[1,8,20,20]", 8), &options()), "transpose pad gemm transpose");
    assert_eq!(kernels(&layer("f32[1,512,2,2]", 512), &options()), "transpose gemm transpose");
    for (input, axes) in
        [("f32[n,64,h,w]", WINDOWS[1]), ("f32[n,64,h,w]", WINDOWS[3]), ("f32[n,64,t]", WINDOWS[9])]
    {
        let model = layer_with(input, weights_of(64, 64, axes), &window_of(axes)).into();
        assert_eq!(kernels(&model, &options()), "transpose winograd transpose", "{axes:?}");
    }
    let small = kernels(&layer("f32[n,200,7,7]", 200), &options());
    assert_eq!(small, "transpose winograd_fused transpose");
}

/// Several blocks, channels that fill no vector, and patches that hang over.
#[test]
fn winograd_convolutions() {
    compare(Route::KERNELS, 5, |t, case| {
        let (batch, height, width, inputs, outputs) = [
            (2, 23, 30, 32, 48),
            (1, 17, 19, 21, 37),
            (3, 6, 10, 64, 70),
            (1, 10, 14, 130, 96),
            (1, 40, 1, 48, 48),
        ][case];
        let shape = [t.size(batch), inputs.into(), t.size(height), t.size(width)];
        let x = t.data(&shape)?;
        let padding = [0; 2].map(|_| if case == 1 { (t.pick(..4), t.pick(..4)) } else { (1, 1) });
        let y = conv(&mut t.b, x, &[outputs, inputs, 3, 3], &Window::new().padding(padding), 1)?;
        let y = follow(t, y)?;
        t.check("winograd", y)
    });
}

/// The taps and the stride of each axis, with every polynomial that a phase can have.
const WINDOWS: [&[(usize, usize)]; 12] = [
    &[(3, 1), (3, 1)],
    &[(3, 2), (3, 2)],
    &[(2, 1), (2, 1)],
    &[(5, 1), (1, 1)],
    &[(4, 2), (2, 1)],
    &[(4, 2), (4, 2)],
    &[(3, 2), (3, 1)],
    &[(1, 3), (7, 2)],
    &[(3, 2), (1, 1)],
    &[(3, 1)],
    &[(3, 2)],
    &[(10, 2)],
];

fn window_of(axes: &[(usize, usize)]) -> Window {
    let window = Window::new().strides(Vec::from_iter(axes.iter().map(|axis| axis.1)));
    window.padding(axes.iter().map(|axis| (axis.0 / 2, axis.0 / 2)))
}

fn weights_of(outputs: usize, inputs: usize, axes: &[(usize, usize)]) -> Tensor {
    noise(&Vec::from_iter([outputs, inputs].into_iter().chain(axes.iter().map(|axis| axis.0))), 1)
}

/// Those whose transforms have at most six points.
fn algorithms_for(axes: &[(usize, usize)]) -> &'static [Algorithm] {
    let taps = axes.iter().map(|(taps, stride)| taps.div_ceil(*stride)).max().unwrap();
    &Algorithm::WINOGRAD[..(6 - taps).min(3)]
}

fn only(algorithm: Algorithm) -> Schedule {
    Schedule { algorithm: Some(algorithm), tile: None }
}

#[test]
fn windows_of_other_sizes_and_strides() {
    compare(Route::KERNELS, WINDOWS.len(), |t, case| {
        let (axes, inputs, outputs) = (WINDOWS[case], t.pick(1..40), t.pick(1..80));
        let mut shape = vec![t.any_size(1..3), inputs.into()];
        shape.extend(axes.iter().map(|axis| t.any_size(axis.0..axis.0 + 30)));
        let (x, weights) = (t.data(&shape)?, t.b.constant(weights_of(outputs, inputs, axes)));
        let window = window_of(axes).padding(axes.iter().map(|_| (t.pick(..4), t.pick(..4))));
        let (y, algorithm) =
            (t.b.conv(x, weights, None, &window, 1)?, t.one_of(algorithms_for(axes)));
        t.b.schedule(y, Processor::Cpu, only(algorithm))?;
        let y = follow(t, y)?;
        t.check_within(&format!("{axes:?} {algorithm:?}"), y, Tolerance::OfLargest(1e-5))
    });
}

/// The two kernels round differently, which tells them apart. The patch with a NaN is recomputed from the direct
/// kernel's weights.
#[test]
fn a_sequence_of_symbolic_length_takes_winograd_only_when_it_is_long() {
    let layer =
        |input: &str| layer_with(input, weights_of(256, 256, WINDOWS[9]), &window_of(WINDOWS[9]));
    for (input, kernel) in [
        ("f32[n,256,t]", "winograd_or_gemm"),
        ("f32[1,256,500]", "winograd"),
        ("f32[1,256,4]", "gemm"),
    ] {
        let found = kernels(&layer(input).into(), &options());
        assert_eq!(found, format!("transpose {kernel} transpose"));
    }
    for (axes, outputs, padding) in [(WINDOWS[9], 200, 1), (&[(7, 2)], 192, 0), (&[(5, 1)], 151, 3)]
    {
        let (weights, window) =
            (weights_of(outputs, 210, axes), window_of(axes).padding([(padding, 1)]));
        let joined = graph(&["f32[n,210,t]"], |b, x| {
            let [first, second] =
                [weights.clone(), noise(weights.shape(), 2)].map(|own| b.constant(own));
            let first = b.conv(x[0], first, None, &window, 1)?;
            let second = b.conv(x[0], second, None, &window, 1)?;
            let sum = b.add(first, second)?;
            b.concat(&[first, sum], 1)
        });
        let (joined, options) = (joined.unwrap(), options().symbolic(true));
        let model = Model::from(joined.clone());
        let found = kernels(&model, &options);
        assert_eq!(found.matches("winograd_or_gemm").count(), 2, "{found}");
        let sessions =
            [options.clone(), options.winograd(false)].map(|own| model.compile_with(&own).unwrap());
        for (batch, length, is_direct) in
            [(1, 6, true), (2, 9, true), (1, 260, false), (20, 15, false)]
        {
            let data = noise(&[batch, 210, length], 0);
            let inputs =
                [changed(
                    &data,
                    |i, x| if i == 3 && batch == 1 && !is_direct { f32::NAN } else { x },
                )];
            let [found, direct] = sessions.each_ref().map(|own| run(own, &inputs).remove(0));
            let expected = &joined.evaluate(&inputs).unwrap()[0];
            assert_eq!(
                difference(&found, expected, Tolerance::OfLargest(1e-5)),
                None,
                "{axes:?} {length}"
            );
            let differs = difference(&found, &direct, Tolerance::OfLargest(0.0));
            assert_eq!(differs.is_none(), is_direct, "{axes:?} {length}");
        }
    }
}

/// Both layers transform the same taps into 5x5 matrices.
#[test]
fn layers_that_share_their_weights_each_have_their_own_transform() {
    compare(&[Route::SymbolicKernels], 1, |t, _| {
        let x = t.data(&[1, 16, 12, 12].map(Into::into))?;
        let weights = t.b.constant(noise(&[16, 16, 3, 3], 1));
        let y = [WINDOWS[0], WINDOWS[1]].into_iter().try_fold(x, |x, axes| {
            let y = t.b.conv(x, weights, None, &window_of(axes), 1)?;
            t.b.schedule(y, Processor::Cpu, only(Algorithm::Winograd3)).map(|()| y)
        })?;
        t.check_within("shared", y, Tolerance::OfLargest(1e-5))
    });
}

/// Several passes over the channels, a last one that is short, and tiles with spare patches.
#[test]
fn winograd_convolutions_of_small_images() {
    compare(Route::KERNELS, 4, |t, case| {
        let (batch, height, width, inputs, outputs) =
            [(1, 7, 7, 192, 128), (5, 7, 8, 150, 137), (3, 3, 12, 257, 90), (1, 8, 7, 129, 200)]
                [case];
        let shape = [t.size(batch), inputs.into(), height.into(), width.into()];
        let x = t.data(&shape)?;
        let y = conv(&mut t.b, x, &[outputs, inputs, 3, 3], &same(), 1)?;
        let y = follow(t, y)?;
        t.check("winograd", y)
    });
}

#[test]
fn a_video_takes_winograd_frame_by_frame() {
    let layer = |b: &mut GraphBuilder, x, time: (usize, usize)| {
        let weights = b.constant(noise(&[40, 32, 1, 3, 3], 1));
        b.conv(x, weights, None, &Window::new().padding([time, (1, 1), (1, 0)]), 1)
    };
    let video = "f32[n,32,t,20,20]";
    assert_eq!(kernels_of(video, |b, x| layer(b, x, (0, 0))), "transpose winograd transpose");
    let rounded = kernels_of(video, |b, x| layer(b, x, (0, 0)).and_then(|y| b.round(y)));
    assert!(!rounded.contains("winograd"), "{rounded}");
    compare(Route::KERNELS, 2, |t, case| {
        let shape = [t.size(2), 32.into(), t.size(3), t.size(13), t.size(18)];
        let x = t.data(&shape)?;
        let y = layer(&mut t.b, x, (case, 0))?;
        let y = follow(t, y)?;
        t.check("video", y)
    });
}

#[test]
fn winograd_keeps_what_is_not_finite_to_its_own_windows() {
    let graph =
        graph(&["f32[n,32,h,w]"], |b, x| conv(b, x[0], &[40, 32, 3, 3], &same(), 1)).unwrap();
    let session = Model::from(graph.clone()).compile_with(&options()).unwrap();
    for (height, width) in [(9, 11), (1, 1), (2, 7)] {
        let mut values = noise(&[2, 32, height, width], 0).as_slice::<f32>().unwrap().to_vec();
        let last = values.len() - 1;
        (values[0], values[last / 3], values[last]) = (f32::INFINITY, f32::NEG_INFINITY, f32::NAN);
        let inputs = [Tensor::new([2, 32, height, width], values).unwrap()];
        let found = session.run_in_order(&inputs).unwrap()[0].to_tensor().unwrap();
        let expected = &graph.evaluate(&inputs).unwrap()[0];
        assert_eq!(difference(&found, expected, Tolerance::OfLargest(1e-5)), None);
    }
}

/// `values` with `change` applied, which also gets each element's position.
fn changed(values: &Tensor, change: impl Fn(usize, f32) -> f32) -> Tensor {
    let old = values.as_slice::<f32>().unwrap().iter().enumerate();
    floats(values.shape(), &Vec::from_iter(old.map(|(i, &value)| change(i, value))))
}

fn layer(weights: Tensor) -> Graph {
    layer_of("f32[1,32,h,w]", weights)
}

fn layer_of(input: &str, weights: Tensor) -> Graph {
    layer_with(input, weights, &same())
}

fn layer_with(input: &str, weights: Tensor, window: &Window) -> Graph {
    let built = graph(&[input], |b, x| {
        let weights = b.constant(weights);
        b.conv(x[0], weights, None, window, 1)
    });
    built.unwrap()
}

/// Noise with large values in a band or in single pixels, and with holes of zeros.
fn inputs_of_wide_range(shape: [usize; 4]) -> Vec<Tensor> {
    let ([_, channels, side, _], data) = (shape, noise(&shape, 0));
    let place = |i: usize| (i / (side * side) % channels, i / side % side, i % side);
    let mut inputs = Vec::new();
    for large in [-1e9, 1e4, 300.0, 3e37] {
        let shared = large / channels as f32;
        inputs.push(changed(&data, |i, x| if place(i).2 > side / 2 { shared } else { x }));
        inputs.push(changed(&data, |i, x| if place(i).0 == 5 && i % 53 == 0 { large } else { x }));
    }
    inputs.push(changed(
        &data,
        |i, x| if place(i).1 % 9 < 4 && place(i).2 % 7 < 3 { 0.0 } else { x },
    ));
    inputs.push(changed(&data, |i, x| if i % 1009 == 0 { x } else { 0.0 }));
    inputs
}

/// The errors of `session` for `x`, each relative to the data in its own window. An error in a window of
/// zeros is infinite.
fn local_errors(session: &Session, weights: &Tensor, window: &Window, x: &Tensor) -> Vec<f64> {
    let exact = |weights: Tensor, x: Tensor| {
        layer_with(&x.ty().to_string(), weights, window).evaluate(&[x]).unwrap()[0].to_floats()
    };
    let found = run(session, std::slice::from_ref(x))[0].to_floats();
    let expected = exact(weights.clone(), x.clone());
    let scale = exact(changed(weights, |_, _| 0.5), changed(x, |_, x| x.abs()));
    let error = |i: usize| (found[i] - expected[i]).abs() / scale[i];
    Vec::from_iter((0..found.len()).map(|i| if found[i] == expected[i] { 0.0 } else { error(i) }))
}

fn compiled_with(mut graph: Graph, algorithm: Algorithm, kernel: &str) -> Session {
    let nodes = graph.walk(graph.body());
    let sums = nodes.iter().find(|node| node.operands.len() == 2).unwrap().results[0];
    graph.set_schedule(sums, Processor::Cpu, only(algorithm));
    let model = Model::from(graph);
    assert_eq!(kernels(&model, &options()), format!("transpose {kernel} transpose"));
    model.compile_with(&options()).unwrap()
}

#[test]
fn large_values_cost_their_neighbours_no_accuracy() {
    for axes in WINDOWS.into_iter().filter(|axes| axes.len() == 2) {
        let (weights, window) = (weights_of(41, 32, axes), window_of(axes));
        for &algorithm in algorithms_for(axes) {
            let layer = layer_with("f32[1,32,h,w]", weights.clone(), &window);
            let session = compiled_with(layer, algorithm, "winograd");
            for (number, x) in inputs_of_wide_range([1, 32, 27, 27]).iter().enumerate() {
                let errors = local_errors(&session, &weights, &window, x).into_iter();
                let wrong = Vec::from_iter(errors.filter(|error| !(..=4e-6).contains(error)));
                assert!(wrong.is_empty(), "{axes:?} {algorithm:?}, input {number}: {wrong:?}");
            }
        }
    }
}

#[test]
fn weights_that_are_transformed_in_registers_are_about_as_accurate_as_stored_ones() {
    let weights = noise(&[41, 120, 3, 3], 1);
    let sessions = [("f32[n,120,8,8]", "winograd_fused"), ("f32[n,120,h,w]", "winograd")].map(
        |(input, kernel)| {
            compiled_with(layer_of(input, weights.clone()), Algorithm::Winograd4, kernel)
        },
    );
    for (number, x) in inputs_of_wide_range([7, 120, 8, 8]).iter().enumerate() {
        let [fused, stored] = sessions.each_ref().map(|session| {
            local_errors(session, &weights, &same(), x)
                .iter()
                .map(|error| error * error)
                .sum::<f64>()
                .sqrt()
        });
        assert!(
            fused.is_finite() && fused <= 1.25 * stored,
            "input {number}: {fused} and {stored}"
        );
    }
}

#[test]
fn filters_that_count_or_select_are_computed_directly() {
    let trained = noise(&[32, 32, 3, 3], 1);
    let uses_winograd = |change: &dyn Fn(usize, usize, f32) -> f32| {
        let weights = changed(&trained, |i, weight| change(i / 288, i / 9 % 32, weight));
        kernels(&layer(weights).into(), &options()).contains("winograd")
    };
    assert!(uses_winograd(&|_, _, weight| weight));
    let dead =
        |output, input, weight| if output == 3 || input == 4 { weight * 1e-12 } else { weight };
    assert!(uses_winograd(&dead));
    assert!(uses_winograd(&|_, _, weight| knok_run_ir::f16::from_f32(weight).to_f32()));

    let sees_one_row = |i: usize, weight| if i / 288 % 3 == i % 9 / 3 { weight } else { 0.0 };
    assert!(
        !kernels(&layer(changed(&trained, sees_one_row)).into(), &options()).contains("winograd")
    );
    assert!(!uses_winograd(&|_, _, _| 1.0));
    assert!(!uses_winograd(&|_, _, weight| weight.signum()));
    assert!(!uses_winograd(&|_, _, weight| (weight * 1e4).round()));
    assert!(!uses_winograd(&|_, _, weight| (weight * 16.0).round() / 64.0));
    assert!(!uses_winograd(&|output, _, weight| if output == 7 { weight.abs() } else { weight }));
    assert!(!uses_winograd(&|output, input, weight| if output / 8 == input / 8 {
        weight
    } else {
        0.0
    }));
    assert!(!uses_winograd(&|output, input, weight| if output == 0 && input > 1 {
        0.0
    } else {
        weight
    }));
    assert!(!uses_winograd(&|output, input, weight| if input == 0 && output > 1 {
        0.0
    } else {
        weight
    }));
}

#[test]
fn a_count_of_a_mask_is_exact() {
    let mask = changed(&noise(&[1, 32, 20, 20], 0), |_, x| f32::from(x > 0.99));
    let graph = layer(floats(&[16, 32, 3, 3], &[1.0; 16 * 288]));
    let session = Model::from(graph.clone()).compile_with(&options()).unwrap();
    assert_eq!(run(&session, std::slice::from_ref(&mask)), graph.evaluate(&[mask]).unwrap());
}

#[test]
fn readers_that_magnify_an_error_get_direct_sums() {
    type Reader = fn(&mut GraphBuilder, ValueId) -> Built;
    let uses_winograd = |reader: Reader| {
        let found = kernels_of("f32[1,32,20,20]", |b, x| {
            conv(b, x, &[32, 32, 3, 3], &same(), 1).and_then(|y| reader(b, y))
        });
        found.contains("winograd")
    };
    let magnifying: [Reader; 8] = [
        |b, y| b.scalar_like(y, 0.0).and_then(|zero| b.equal(y, zero)),
        |b, y| b.convert(y, I32),
        |b, y| b.relu(y).and_then(|y| b.sqrt(y)),
        |b, y| b.max_pool(y, &[2, 2], &Window::new()).and_then(|y| b.log(y)),
        |b, y| b.scalar_like(y, 1.0).and_then(|one| b.div(one, y)),
        |b, y| b.sigmoid(y).and_then(|y| b.round(y)),
        |b, y| {
            let (zero, one) = (b.scalar_like(y, 0.0)?, b.scalar_like(y, 1.0)?);
            b.less(y, zero).and_then(|is_negative| b.select(is_negative, one, y))
        },
        |b, y| {
            let flag = b.input("flag", crate::support::ty("bool[]"))?;
            let chosen = b.if_else(flag, |_| Ok(vec![y]), |b| Ok(vec![b.exp(y)?]))?;
            b.round(chosen[0])
        },
    ];
    assert_eq!(magnifying.map(uses_winograd), [false; 8]);
    let smooth: [Reader; 5] = [
        |b, y| b.convert(y, F16),
        |b, y| b.exp(y).and_then(|y| b.log(y)),
        |b, y| b.reduce_mean(y, &[2, 3], false).and_then(|y| b.round(y)),
        |b, y| conv(b, y, &[4, 32, 1, 1], &Window::new(), 1).and_then(|y| b.round(y)),
        |b, y| {
            let (zero, slope) = (b.scalar_like(y, 0.0)?, b.scalar_like(y, 0.1)?);
            let (is_negative, sloped) = (b.less(y, zero)?, b.mul(y, slope)?);
            b.select(is_negative, sloped, y)
        },
    ];
    assert_eq!(smooth.map(uses_winograd), [true; 5]);
}
