//! The kernels that only some sizes and patterns reach, and that those do reach them.

use knok_run::ElementType::{F32, I8, I32, U8};
use knok_run::{Dim, GraphBuilder, Model, Tensor, ValueId, Window};
use knok_run_ir::Reduction;

use crate::kernels::layers::{dims, follow};
use crate::kernels::threads::assert_same_on_any_threads;
use crate::support::trial::{Route, Trial, compare};
use crate::support::{Built, Tolerance, graph, kernels, noise, options};

pub fn same() -> Window {
    Window::new().padding([(1, 1); 2])
}

pub fn conv(
    b: &mut GraphBuilder,
    x: ValueId,
    shape: &[usize],
    window: &Window,
    groups: usize,
) -> Built {
    let weights = b.constant(noise(shape, 1));
    b.conv2d(x, weights, None, window, groups)
}

pub fn kernels_of(input: &str, body: impl FnOnce(&mut GraphBuilder, ValueId) -> Built) -> String {
    kernels(&graph(&[input], |b, x| body(b, x[0])).unwrap().into(), &options())
}

#[test]
fn an_expansion_and_its_depthwise_convolution() {
    let block = |b: &mut GraphBuilder, x| {
        let wide = conv(b, x, &[48, 8, 1, 1], &Window::new(), 1)?;
        let wide = b.relu(wide)?;
        conv(b, wide, &[48, 1, 3, 3], &same(), 48)
    };
    assert_eq!(kernels_of("f32[n,8,9,9]", block), "transpose expansion transpose");
    assert_eq!(kernels_of("f32[n,8,h,w]", block), "transpose gemm depthwise transpose");

    compare(Route::KERNELS, 6, |t, case| {
        // The first takes several bands.
        let (height, width) = if case == 0 { (150, 90) } else { (t.pick(1..16), t.pick(1..24)) };
        let (inputs, channels) = if case == 0 { (2, 20) } else { (t.pick(1..40), t.pick(2..150)) };
        let shape = [t.any_size(1..3), inputs.into(), height.into(), width.into()];
        let x = t.data(&shape)?;
        let wide = conv(&mut t.b, x, &[channels, inputs, 1, 1], &Window::new(), 1)?;
        let wide = if case == 0 { t.b.relu(wide)? } else { follow(t, wide)? };
        let (size, dilation) = (t.one_of(&[3, 5]), t.pick(1..3));
        let padding = [0; 2].map(|_| (size / 2 * dilation + t.pick(..2), size / 2 * dilation));
        let window = Window::new()
            .strides([t.pick(1..3), t.pick(1..3)])
            .dilations([dilation; 2])
            .padding(padding);
        let y = conv(&mut t.b, wide, &[channels, 1, size, size], &window, channels)?;
        let y = follow(t, y)?;
        t.check(&format!("{size} {window:?}"), y)
    });
}

#[test]
fn long_windows_and_taps_that_meet_only_padding() {
    compare(Route::KERNELS_AND_GPU, 8, |t, case| {
        let (size, dilation) =
            if case < 3 { (t.pick(8..32), 1) } else { (t.pick(2..6), t.pick(3..9)) };
        let (extent, channels) = ((size - 1) * dilation, t.pick(2..40));
        let shape = [1.into(), channels.into(), t.any_size(1..if case < 3 { 30 } else { 7 })];
        let (x, before, groups) = (t.data(&shape)?, t.pick(..=extent), t.one_of(&[1, channels]));
        let window = Window::new()
            .strides([t.pick(1..3)])
            .dilations([dilation])
            .padding([(before, extent - before + t.pick(..2))]);
        let weights = t.weights(&dims(&[channels, channels / groups, size]))?;
        let results =
            [t.b.conv(x, weights, None, &window, groups)?, t.b.max_pool(x, &[size], &window)?];
        results.into_iter().try_for_each(|y| t.check(&format!("{size} {window:?}"), y))
    });
    let far = Window::new().dilations([12; 2]).padding([(12, 12); 2]);
    let found = kernels_of("f32[1,4,9,9]", |b, x| conv(b, x, &[4, 4, 3, 3], &far, 1));
    assert_eq!(found, "transpose gemm transpose");
}

/// Bytes of the whole range, with both ends often enough to overflow 16-bit sums.
fn bytes(t: &mut Trial, element: knok_run::ElementType, shape: &[Dim]) -> Built {
    let low = if element == I8 { -128.0 } else { 0.0 };
    t.input_of(element, shape, |random, _| low + f64::from(random.i32(-100..356).clamp(0, 255)))
}

#[test]
fn integer_products_are_exact() {
    let others = ["x86-64-v4-vnni", "aarch64", "aarch64-dotprod", "x86-64-v3-vnni"];
    let routes = [Route::KERNELS_AND_GPU, &others.map(Route::Kernels)].concat();
    compare(&routes, 10, |t, case| {
        let (element, is_conv) = (t.one_of(&[U8, I8]), case % 3 == 2);
        let (depth, columns) = (if case == 0 { 4400 } else { t.pick(1..70) }, t.pick(1..90));
        let rows = if case == 1 { t.size(1) } else { t.any_size(2..20) };
        let shape = match is_conv {
            true => vec![t.any_size(1..3), depth.into(), rows.clone(), 5.into()],
            false => vec![rows.clone(), depth.into()],
        };
        let data = bytes(t, element, &shape)?;
        let mut x = t.b.convert(data, I32)?;
        if case != 3 {
            let zero_shape = if case == 4 { vec![rows, 1.into()] } else { Vec::new() };
            let zero = bytes(t, element, &zero_shape)?;
            let zero = t.b.convert(zero, I32)?;
            x = t.b.sub(x, zero)?;
        }
        let limit = if case == 9 { 1 << 20 } else { t.one_of(&[128, 128, 256]) };
        let sizes = if is_conv { vec![columns, depth, 2, 3] } else { vec![depth, columns] };
        let values = (0..sizes.iter().product())
            .map(|_: usize| t.random.i32(-2 * limit..2 * limit).clamp(-limit, limit - 1));
        let weights = Tensor::new(sizes.clone(), Vec::from_iter(values))?;
        let weights = t.b.constant(weights);
        let y = if is_conv {
            t.b.conv2d(x, weights, None, &same().strides([1, 2]), 1)?
        } else {
            t.b.matmul(x, weights)?
        };
        if t.random.bool() {
            return t.check(&format!("{shape:?} by {sizes:?}"), y);
        }
        // A power of two scales exactly, so the bytes must be equal too.
        let y = t.b.convert(y, F32)?;
        let scale = t.b.scalar_like(y, 2_f64.powi(-10))?;
        let y = t.b.mul(y, scale)?;
        let y = t.b.convert(y, I8)?;
        t.check(&format!("{shape:?} by {sizes:?}, quantised"), y)
    });
}

#[test]
fn integer_products_follow_each_other() {
    let routes =
        [Route::Kernels("x86-64-v3"), Route::Kernels("x86-64-v4-vnni"), Route::SymbolicKernels];
    compare(&routes, 2, |t, case| {
        let (element, shape) = ([U8, I8][case], [t.size(9), 32.into()]);
        let mut x = bytes(t, element, &shape)?;
        for _ in 0..3 {
            let weights =
                Tensor::new([32, 32], Vec::from_iter((0..1024).map(|_| t.random.i32(-128..128))))?;
            let (data, weights) = (t.b.convert(x, I32)?, t.b.constant(weights));
            let sums = t.b.matmul(data, weights)?;
            x = t.b.convert(sums, element)?;
        }
        t.check("three layers", x)
    });
}

#[test]
fn a_quantised_product_is_one_kernel_after_its_zero_point() {
    let product = graph(&["u8[n,64]", "u8[]"], |b, x| {
        let (data, zero) = (b.convert(x[0], I32)?, b.convert(x[1], I32)?);
        let weights =
            b.constant(Tensor::new([64, 32], Vec::from_iter((0..2048).map(|i| i % 255 - 127)))?);
        let data = b.sub(data, zero)?;
        let sums = b.matmul(data, weights)?;
        b.convert(sums, F32)
    });
    let model = Model::from(product.unwrap());
    for (target, instruction) in [("x86-64-v3", "pmadd.wd"), ("x86-64-v4-vnni", "vpdpbusd")] {
        let options = options().target(target);
        assert!(kernels(&model, &options).ends_with("pointwise gemm"));
        assert!(model.to_mlir(&options).unwrap().contains(instruction));
    }
}

/// Each operand's rows are dense, strided, one element that repeats, or just one element.
#[test]
fn attention_with_any_stride_along_its_rows() {
    compare(Route::KERNELS_AND_GPU, 12, |t, case| {
        let queries = if case % 2 == 0 { t.any_size(1..4) } else { t.any_size(4..20) };
        let keys = t.any_size(1..40);
        let [depth, width] = [0; 2].map(|_| Dim::from(if case < 2 { 1 } else { t.pick(1..40) }));
        let mut operand = |rows: &Dim, columns: &Dim| {
            let shape = [2.into(), rows.clone(), columns.clone()];
            match t.pick(..3) {
                0 => t.input(F32, &shape),
                1 => t
                    .input(F32, &[2.into(), columns.clone(), rows.clone()])
                    .and_then(|x| t.b.transpose_matrices(x)),
                _ => t
                    .input(F32, &[2.into(), rows.clone(), 1.into()])
                    .and_then(|x| t.b.broadcast(x, shape)),
            }
        };
        let operands =
            [operand(&queries, &depth)?, operand(&keys, &depth)?, operand(&keys, &width)?];
        let mask = operand(&queries, &keys)?;
        let y = t.b.attention(operands, Some(mask), 0.3)?;
        t.check_within(&format!("{queries} by {keys} of {depth}"), y, Tolerance::OfEach(1e-5, 2e-6))
    });
}

#[test]
fn reductions_over_neighbouring_axes() {
    assert_eq!(kernels_of("f32[n,7,7,40]", |b, x| b.reduce_mean(x, &[1, 2], false)), "reduce");
    compare(Route::KERNELS_AND_GPU, 15, |t, case| {
        let shape = [t.any_size(1..5), t.any_size(1..9), t.any_size(1..9), t.any_size(16..200)];
        let x = t.data(&shape)?;
        let axes = [&[3][..], &[1, 2], &[0, 1, 2, 3]][case % 3];
        let reduction =
            [Reduction::Sum, Reduction::Mean, Reduction::Min, Reduction::Max, Reduction::Product]
                [case / 3];
        let y = t.b.reduce(reduction, x, axes, false)?;
        t.check_within(&format!("{reduction:?} of {axes:?}"), y, Tolerance::OfEach(1e-5, 2e-5))
    });
}

#[test]
fn transposes_that_move_the_last_axis() {
    compare(Route::KERNELS, 10, |t, _| {
        let rank = t.pick(2..5);
        let shape: Vec<_> =
            (0..rank).map(|axis| t.any_size(1..if axis + 2 < rank { 6 } else { 50 })).collect();
        let (x, mut order) = (t.data(&shape)?, Vec::from_iter(0..rank));
        t.random.shuffle(&mut order);
        let y = t.b.transpose(x, &order)?;
        t.check_within(&format!("{shape:?} by {order:?}"), y, Tolerance::OfEach(0.0, 0.0))
    });
}

#[test]
fn layers_that_differ_in_size_share_a_kernel_and_any_thread_count_covers_the_work() {
    let layers = graph(&["f32[n,128]"], |b, x| {
        [192, 320, 256, 448].into_iter().try_fold(x[0], |x, columns| {
            let depth = b.ty(x)?.shape[1].as_constant().unwrap() as usize;
            let weights = b.constant(noise(&[depth, columns], 2));
            b.matmul(x, weights)
        })
    });
    let graph = layers.unwrap();
    let model = Model::from(graph.clone());
    let mlir = model.to_mlir(&options().target("x86-64-v3")).unwrap();
    assert!((1..=2).contains(&mlir.matches("\"hal.executable.export\"").count()));
    assert_same_on_any_threads(graph, &[&[1, 128], &[13, 128], &[100, 128], &[301, 128]]);
}

#[test]
fn a_profile_names_each_layer_of_a_shared_kernel_and_counts_its_operations() {
    let layers = graph(&["f32[n,64]"], |b, x| {
        ["first", "second"].into_iter().try_fold(x[0], |x, name| {
            let weights = b.name(name).constant(noise(&[64, 64], 0));
            b.matmul(x, weights)
        })
    });
    let model = Model::from(layers.unwrap());
    let flops = 2.0 * 100.0 * 64.0 * 64.0;
    for uses_kernels in [true, false] {
        let mut session = model.compile_with(&options().kernels(uses_kernels)).unwrap();
        let profile = session.profile([("x0", noise(&[100, 64], 0))]).unwrap();
        assert_eq!(profile.flops, 2.0 * flops);
        assert!(!profile.steps.is_empty() && profile.steps.iter().all(|step| !step.time.is_zero()));
        if uses_kernels {
            let steps = Vec::from_iter(
                profile.steps.iter().map(|step| (step.node.as_deref(), &*step.kernel, step.flops)),
            );
            assert_eq!(steps, [(Some("first"), "gemm", flops), (Some("second"), "gemm", flops)]);
        }
    }
}

#[test]
fn a_profile_names_the_node_of_plain_linalg() {
    let layers = graph(&["i64[n,n]"], |b, x| {
        let y = b.name("first").abs(x[0])?;
        b.name("second").matmul(y, y)
    });
    let mut session = Model::from(layers.unwrap()).compile_with(&options()).unwrap();
    let profile = session.profile([("x0", Tensor::new([9, 9], vec![0_i64; 81]).unwrap())]).unwrap();
    let steps =
        Vec::from_iter(profile.steps.iter().map(|step| (step.node.as_deref(), &*step.kernel)));
    assert_eq!(steps, [(Some("first"), "pointwise"), (Some("second"), "linalg")]);
}

#[test]
fn a_large_matmul_of_constants_runs_in_the_first_call_only() {
    let layers = graph(&["f32[200,200]", "i64[1]"], |b, x| {
        let [left, right] = [1, 2].map(|seed| b.constant(noise(&[200, 200], seed)));
        let product = b.matmul(left, right)?;
        let row = b.gather(x[0], x[1], 0)?;
        knok_run_ir::expr::v(product).scatter(Some(knok_run_ir::BinaryOp::Add), x[1], row).build(b)
    });
    let (graph, x) = (layers.unwrap(), noise(&[200, 200], 3));
    let mut session = Model::from(graph.clone()).compile_with(&options()).unwrap();
    for (row, multiplies) in [(0, true), (1, false)] {
        let inputs = [x.clone(), crate::support::list(&[row])];
        let profile = session.profile(["x0", "x1"].into_iter().zip(&inputs)).unwrap();
        assert_eq!(profile.flops > 0.0, multiplies);
        let found = session.run_in_order(&inputs).unwrap()[0].to_tensor().unwrap();
        crate::support::assert_close(&found, &graph.evaluate(&inputs).unwrap()[0]);
    }
}
