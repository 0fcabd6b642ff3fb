//! The CPU honours subnormals everywhere but inside a GEMM or convolution with tiny weights.

use knok_run::ElementType::{F32, F64, I32};
use knok_run::{Backend, Graph, Model, Options, Tensor, Window};
use knok_run_ir::{BinaryOp, Comparison, Op, UnaryOp};

use crate::support::onnx::{Onnx, run};
use crate::support::trial::{Route, compare};
use crate::support::{Tolerance, difference, floats, graph, kernels, noise, options, row};

/// Compares the kernels, plain linalg and the interpreter with the evaluator.
#[track_caller]
fn assert_agree(graph: &Graph, inputs: &[Tensor]) {
    let expected = graph.evaluate(inputs).unwrap();
    for options in [options(), options().kernels(false), options().backend(Backend::Vmvx)] {
        let found = run(&Model::from(graph.clone()).compile_with(&options).unwrap(), inputs);
        for (found, expected) in found.iter().zip(&expected) {
            assert_eq!(difference(found, expected, Tolerance::OfEach(1e-5, 3e-45)), None);
        }
    }
}

#[test]
fn the_logarithm_of_a_tiny_probability_is_finite() {
    let model = Onnx::new(17).input("x", "f32[n,3]");
    let model =
        model.nodes("p = Softmax(x); l = Log(p); s = Sigmoid(x); m = Log(s)").output("p, l, s, m");
    let x = floats(&[3, 3], &[0.0, 90.0, 3.0, -90.0, 0.0, -88.0, f32::NEG_INFINITY, -120.0, 1.0]);
    let logarithms = run(&model.session(), std::slice::from_ref(&x)).remove(1).to_floats();
    assert!((logarithms[0] + 90.0).abs() < 1e-4, "{logarithms:?}");
    assert_agree(&model.import().unwrap().graph().unwrap(), &[x]);
}

#[test]
fn a_subnormal_epsilon_guards_a_division() {
    let model = Onnx::new(17).input("x", "f32[n]").constant("epsilon", Tensor::scalar(1e-38_f32));
    let model = model.nodes("sum = Add(x, epsilon); y = Div(x, sum)").output("y");
    model.assert_gives(&[row(&[0.0, 1e-38, 2.0])], &[row(&[0.0, 0.5, 1.0])]);
}

#[test]
fn every_elementwise_operation_takes_and_gives_subnormals() {
    compare(&Route::KERNELS[1..2], 2, |t, case| {
        let (element, least, epsilon) = [
            (F32, f64::from(f32::from_bits(1)), f64::from(f32::EPSILON)),
            (F64, f64::from_bits(1), f64::EPSILON),
        ][case];
        let normal = least / epsilon;
        let sizes = [0.0, least, 7.0 * least, 0.3 * normal, 1.7 * normal, 0.5, 3.0, 1e30];
        let sizes = sizes.into_iter().chain([normal.ln() - 3.0, normal.sqrt() / 9.0]);
        let values = Vec::from_iter(sizes.flat_map(|size| [size, -size]));
        let b = t.input_of(element, &[values.len().into()], |_, i| values[i])?;
        let a = t.b.reshape(b, [-1, 1])?;
        let within = |roundings: f64| Tolerance::OfEach(roundings * epsilon, least);
        // The tail of GELU is accurate in absolute terms only.
        for &op in UnaryOp::ALL.iter().filter(|op| !matches!(op, UnaryOp::Gelu | UnaryOp::GeluTanh))
        {
            let Ok(y) = t.b.op(Op::Unary(op), &[b]) else { continue };
            t.check_within(op.word(), y, within(4.0))?;
        }
        for &op in BinaryOp::ALL {
            let Ok(y) = t.b.elementwise(Op::Binary(op), &[a, b]) else { continue };
            t.check_within(op.word(), y, within(if op == BinaryOp::Pow { 1024.0 } else { 1.0 }))?;
        }
        let y = t.b.elementwise(Op::Compare(Comparison::Less), &[a, b])?;
        t.check("less", y)
    });
}

fn flushing_kernels(graph: &Graph, options: &Options) -> usize {
    let mlir = Model::from(graph.clone()).to_mlir(options).unwrap();
    mlir.matches("llvm.x86.sse.stmxcsr").chain(mlir.matches("llvm.aarch64.get.fpcr")).count()
}

/// A product that gives zeros, and then a step that needs a subnormal.
fn guarded_product(is_conv: bool, scale: f32) -> Graph {
    let shape: &[usize] = if is_conv { &[24, 24, 1, 1] } else { &[24, 24] };
    let mut weights = noise(shape, 1).as_slice::<f32>().unwrap().to_vec();
    weights[..24].iter_mut().for_each(|weight| *weight *= scale);
    let built = graph(&["f32[1,24,24,24]"], |b, x| {
        let weights = b.constant(floats(shape, &weights));
        let sums = match is_conv {
            true => b.conv2d(x[0], weights, None, &Window::new(), 1)?,
            false => b.matmul(x[0], weights)?,
        };
        let epsilon = b.scalar_like(sums, 1e-39)?;
        let guarded = b.add(sums, epsilon)?;
        b.log(guarded)
    });
    built.unwrap()
}

#[test]
fn only_a_product_with_tiny_weights_flushes_and_what_follows_it_does_not() {
    for is_conv in [false, true] {
        let [ordinary, tiny] = [1.0, 1e-40].map(|scale| guarded_product(is_conv, scale));
        for target in ["x86-64-v3", "aarch64"] {
            let options = options().target(target);
            assert_eq!([&ordinary, &tiny].map(|own| flushing_kernels(own, &options)), [0, 1]);
        }
        assert!(!kernels(&ordinary.clone().into(), &options()).contains("pointwise"));
        for graph in [ordinary, tiny] {
            assert_agree(&graph, &[floats(&[1, 24, 24, 24], &[0.0; 24 * 24 * 24])]);
        }
    }
}

#[test]
fn tiny_weights_count_as_zero_inside_a_gemm() {
    let layer = graph(&["f32[n,4]"], |b, x| {
        let (weights, bias) =
            (b.constant(floats(&[4, 2], &[1e-40; 8])), b.constant(row(&[0.0, 2.0])));
        let sums = b.matmul(x[0], weights)?;
        let biased = b.add(sums, bias)?;
        b.relu(biased)
    });
    let model = Model::from(layer.unwrap());
    assert_eq!(kernels(&model, &options()), "gemm");
    let found = run(&model.compile_with(&options()).unwrap(), &[floats(&[1, 4], &[1.0; 4])]);
    assert_eq!(found, [floats(&[1, 2], &[0.0, 2.0])]);
}

/// Both are written with LLVM's intrinsics.
#[test]
fn a_flushing_kernel_follows_an_integer_one() {
    let layers = graph(&["u8[4,8]", "f32[8,3]"], |b, x| {
        let (data, weights) = (b.convert(x[0], I32)?, b.constant(Tensor::new([8, 8], [3; 64])?));
        let sums = b.matmul(data, weights)?;
        b.convert(sums, F32).and_then(|sums| b.matmul(sums, x[1]))
    });
    let layers = layers.unwrap();
    assert_eq!(flushing_kernels(&layers, &options()), 1);
    assert_agree(&layers, &[Tensor::new([4, 8], [2_u8; 32]).unwrap(), floats(&[8, 3], &[0.5; 24])]);
}
