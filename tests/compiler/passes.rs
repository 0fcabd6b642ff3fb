//! What the passes make of a graph, and which kernels it reaches.

use knok_run::{Backend, Graph, GraphBuilder, Model, Tensor, ValueId, Window};
use knok_run_compiler::{Machine, Target, optimise};
use knok_run_runtime::CpuTarget;

use crate::support::onnx::exported_transformer_layer;
use crate::support::{
    Built, assert_close, assert_mentions, floats, graph, kernels, noise, options,
};

/// The optimised graph, after checking that it still computes the same.
fn optimised(graph: &Graph) -> Graph {
    let result = optimise(graph, &Target::new(Machine::Cpu(CpuTarget::host().unwrap()))).unwrap();
    let ports = graph.inputs().iter().zip(0..);
    let inputs: Vec<Tensor> =
        ports.map(|(port, seed)| noise(&port.ty.static_shape().unwrap(), seed)).collect();
    assert_close(&result.evaluate(&inputs).unwrap()[0], &graph.evaluate(&inputs).unwrap()[0]);
    result
}

/// The operations that compute or move anything.
fn operations(graph: &Graph) -> String {
    let text = graph.to_string();
    let names = text.lines().filter_map(|line| Some(line.split_once(" = ")?.1.split_once('(')?.0));
    names
        .filter(|name| !["constant", "broadcast", "reshape"].contains(name))
        .collect::<Vec<_>>()
        .join(" ")
}

fn times(b: &mut GraphBuilder, x: ValueId, factor: f64) -> Built {
    let factor = b.scalar_like(x, factor)?;
    b.mul(x, factor)
}

fn plus(b: &mut GraphBuilder, x: ValueId, term: f64) -> Built {
    let term = b.scalar_like(x, term)?;
    b.add(term, x)
}

#[test]
fn constants_fold_and_moves_cancel() {
    let before = graph(&["f32[2,3]"], |b, x| {
        let row = b.constant(floats(&[3], &[1.0, 4.0, 9.0]));
        let rows = b.broadcast(row, [2, 3])?;
        let roots = b.sqrt(rows)?;
        let turned = b.transpose(x[0], &[1, 0])?;
        let back = b.transpose(turned, &[1, 0])?;
        b.add(back, roots)
    });
    let after = r#"kir 1
input "x0" %0: f32[2,3]
%1: f32[3] = constant() [1.0,2.0,3.0]
%2: f32[2,3] = broadcast(%1)
%3: f32[2,3] = add(%0, %2)
output "y" %3
"#;
    assert_eq!(optimised(&before.unwrap()).to_string(), after);
}

#[test]
fn folding_does_not_blow_a_small_model_up() {
    let model = graph(&[], |b, _| {
        let column = b.iota(knok_run::ElementType::F32, 60_000)?;
        let row = b.reshape(column, [-1, 1])?;
        b.mul(row, column)
    });
    let cpu = Target::new(Machine::Cpu(CpuTarget::host().unwrap()));
    assert_eq!(operations(&optimise(&model.unwrap(), &cpu).unwrap()), "mul");
}

#[test]
fn gelu_is_recognised_in_any_order_and_only_with_its_constants() {
    let erf_form = |slope: f64, halve_first: bool| {
        let gelu = graph(&["f32[9]"], |b, x| {
            let argument = times(b, x[0], slope)?;
            let curve = b.erf(argument)?;
            let gate = plus(b, curve, 1.0)?;
            let (linear, gate) = if halve_first {
                (times(b, x[0], 0.5)?, gate)
            } else {
                (x[0], times(b, gate, 0.5)?)
            };
            b.mul(gate, linear)
        });
        operations(&optimised(&gelu.unwrap()))
    };
    assert_eq!(erf_form(0.5_f64.sqrt(), true), "gelu");
    assert_eq!(erf_form(0.5_f64.sqrt(), false), "gelu");
    assert_eq!(erf_form(0.7, true), "mul erf add mul mul");

    let tanh_form = graph(&["f32[9]"], |b, x| {
        let three = b.scalar_like(x[0], 3.0)?;
        let cube = b.pow(x[0], three)?;
        let cube = times(b, cube, 0.044715)?;
        let sum = b.add(x[0], cube)?;
        let argument = times(b, sum, 0.797_884_560_8)?;
        let curve = b.tanh(argument)?;
        let (gate, half) = (plus(b, curve, 1.0)?, times(b, x[0], 0.5)?);
        b.mul(half, gate)
    });
    assert_eq!(operations(&optimised(&tanh_form.unwrap())), "gelu_tanh");
}

#[test]
fn layer_norm_is_recognised_only_over_the_last_axis() {
    let over = |axis: isize, keep_axis: bool| {
        let norm = graph(&["f32[4,4]"], |b, x| {
            let mean = b.reduce_mean(x[0], &[axis], keep_axis)?;
            let centred = b.sub(x[0], mean)?;
            let squares = b.mul(centred, centred)?;
            let variance = b.reduce_mean(squares, &[axis], keep_axis)?;
            let variance = plus(b, variance, 1e-5)?;
            let deviation = b.sqrt(variance)?;
            b.div(centred, deviation)
        });
        operations(&optimised(&norm.unwrap()))
    };
    assert_eq!(over(1, true), "layer_norm");
    assert_eq!(over(0, true), "reduce sub mul reduce add sqrt div");
    assert_eq!(over(1, false), "reduce sub mul reduce add sqrt div");
}

#[test]
fn rms_norm_is_recognised_and_equal_nodes_are_shared() {
    let norm = graph(&["f32[3,40]"], |b, x| {
        let [first, second] = [0, 1].map(|_| {
            let squares = b.mul(x[0], x[0])?;
            let mean = b.reduce_mean(squares, &[1], true)?;
            let mean = plus(b, mean, 1e-5)?;
            let root = b.sqrt(mean)?;
            b.div(x[0], root)
        });
        b.add(first?, second?)
    });
    assert_eq!(operations(&optimised(&norm.unwrap())), "rms_norm add");
}

#[test]
fn attention_takes_over_the_scales_of_its_operands() {
    let over = |axis: isize| {
        let attention = graph(&["f32[2,5,3]"; 3], |b, x| {
            let keys = b.transpose(x[1], &[0, 2, 1])?;
            let (q, keys) = (times(b, x[0], 0.5)?, times(b, keys, 3.0)?);
            let scores = b.matmul(q, keys)?;
            let weights = b.softmax(scores, axis)?;
            b.matmul(weights, x[2])
        });
        optimised(&attention.unwrap())
    };
    assert_mentions(over(2), &["attention(%0, %1, %2) scale=1.5"]);
    assert!(!operations(&over(1)).contains("attention"));
}

fn residual_block() -> Graph {
    let block = graph(&["f32[1,4,6,6]"], |b, x| {
        let (weights, bias) = (b.constant(noise(&[4, 4, 3, 3], 5)), b.constant(noise(&[4], 6)));
        let window = Window::new().padding([(1, 1); 2]);
        let pooled = b.max_pool(x[0], &[3, 3], &window)?;
        let convolved = b.conv2d(pooled, weights, Some(bias), &window, 1)?;
        let sum = b.add(convolved, pooled)?;
        b.relu(sum)
    });
    block.unwrap()
}

#[test]
fn transposes_remain_only_at_the_edges() {
    assert_eq!(
        operations(&optimised(&residual_block())),
        "transpose pool conv add add max transpose"
    );
}

#[test]
fn a_convolution_absorbs_its_bias_residual_and_activation() {
    let model = Model::from(residual_block());
    assert_eq!(kernels(&model, &options()), "pointwise pool pad gemm pointwise");
    assert!(!model.to_mlir(&options()).unwrap().contains("\"linalg.generic\""));
    assert_eq!(kernels(&model, &options().kernels(false)), "");
    assert_eq!(
        kernels(&model, &options().backend(Backend::MetalSpirv)),
        "pointwise pool gemm pointwise"
    );
}

#[test]
fn an_exported_transformer_layer_reaches_the_kernels_pinned_or_not() {
    let model = exported_transformer_layer().import().unwrap();
    for options in [options(), options().dim("batch", 2).dim("length", 7)] {
        assert_eq!(
            kernels(&model, &options),
            "gemm gemm gemm pointwise attention pointwise layer_norm gemm"
        );
        let mlir = model.to_mlir(&options).unwrap();
        assert_eq!(
            mlir.matches("\"hal.executable.export\"").count(),
            6,
            "the projections share one kernel"
        );
    }
}

#[test]
fn the_quick_start_model_runs_on_kernels() {
    let model =
        knok_run::import_onnx(crate::support::repository().join("models/digits.onnx")).unwrap();
    assert_eq!(kernels(&model, &options()), "pad gemm pool gemm pool gemm transpose gemm softmax");
}
