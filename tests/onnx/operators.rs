//! ONNX operators whose rules go beyond one builder call, against values from their specification.

use knok_run::Tensor;

use crate::support::onnx::Attribute::{self, Float, Int, Ints, Text};
use crate::support::onnx::Onnx;
use crate::support::{
    assert_close, assert_mentions, assert_table_is_current, counting, floats, integers, list, row,
};

/// Evaluates one node on the input `x` and the constants `a`, `b`...
#[track_caller]
fn node(
    opset: i64,
    text: &str,
    attributes: &[(&str, Attribute)],
    x: Tensor,
    constants: &[Tensor],
) -> Tensor {
    let model = Onnx::new(opset).input("x", &x.ty().to_string());
    let model = constants
        .iter()
        .zip(["a", "b", "c", "d"])
        .fold(model, |model, (tensor, name)| model.constant(name, tensor.clone()));
    model.node(text, attributes).output("y").evaluate(&[x]).remove(0)
}

#[test]
fn softmax_changed_its_meaning_in_opset_13() {
    let zeros = || floats(&[1, 2, 2], &[0.0; 4]);
    assert_eq!(node(11, "y = Softmax(x)", &[], zeros(), &[]).to_floats(), [0.25; 4]);
    assert_eq!(node(13, "y = Softmax(x)", &[("axis", Int(1))], zeros(), &[]).to_floats(), [0.5; 4]);
    assert_close(
        &node(13, "y = LogSoftmax(x)", &[], row(&[0.0, -200.0]), &[]),
        &row(&[0.0, -200.0]),
    );
}

#[test]
fn log_softmax_keeps_a_tiny_loss() {
    let y = node(13, "y = LogSoftmax(x)", &[], row(&[0.0, -20.0]), &[]).to_floats();
    assert!((y[0] / -(-20_f64).exp() - 1.0).abs() < 1e-6, "{y:?}");
}

#[test]
fn indices_that_are_expanded_over_the_last_axes_pick_whole_rows() {
    let run = |text: &str, expanded: &[i64], x: Tensor| {
        let model = Onnx::new(17).input("x", &x.ty().to_string()).input("i", "i64[2,1,1]");
        let model = model.constant("shape", list(expanded)).constant("old", counting(&[3, 2, 2]));
        let model = model.nodes("e = Expand(i, shape)").nodes(text).output("y");
        model.evaluate(&[x, integers(&[2, 1, 1], &[-1, 0])]).remove(0).to_floats()
    };
    let (old, new) = (
        counting(&[3, 2, 2]),
        floats(&[2, 2, 2], &[-1.0, -2.0, -3.0, -4.0, -5.0, -6.0, -7.0, -8.0]),
    );
    let (before, after) = (old.to_floats(), new.to_floats());
    let gathered = |expanded| run("y = GatherElements(x, e)", expanded, old.clone());
    assert_eq!(gathered(&[2, 2, 2]), [&before[8..], &before[..4]].concat());
    assert_eq!(gathered(&[2, 1, 2]), [&before[8..10], &before[..2]].concat());
    assert_eq!(gathered(&[2, 2, 1]), [8, 10, 0, 2].map(|at| before[at]));
    let scattered = run("y = ScatterElements(old, e, x)", &[2, 2, 2], new);
    assert_eq!(scattered, [&after[4..], &before[4..8], &after[..4]].concat());
}

#[test]
fn slice_clamps_and_reverses() {
    let slice = |start, end, step| {
        node(
            13,
            "y = Slice(x, a, b, , c)",
            &[],
            counting(&[5]),
            &[start, end, step].map(|v| list(&[v])),
        )
    };
    assert_eq!(slice(-1, i64::MIN, -2), row(&[4.0, 2.0, 0.0]));
    assert_eq!(slice(-9, i64::MAX, 3), row(&[0.0, 3.0]));
    assert_eq!(slice(9, 2, i64::MIN), row(&[4.0]));
    assert_eq!(slice(3, 1, 1), row(&[]));
    assert_eq!(
        node(
            9,
            "y = Slice(x)",
            &[("starts", Ints(&[1])), ("ends", Ints(&[-2]))],
            counting(&[5]),
            &[]
        ),
        row(&[1.0, 2.0])
    );
}

#[test]
fn pad_also_removes() {
    assert_eq!(
        node(13, "y = Pad(x, a, b)", &[], counting(&[3]), &[list(&[-1, 2]), row(&[9.0])]),
        row(&[1.0, 2.0, 9.0, 9.0])
    );
    assert_eq!(
        node(
            10,
            "y = Pad(x)",
            &[("pads", Ints(&[1, 0])), ("value", Float(5.0))],
            counting(&[1]),
            &[]
        ),
        row(&[5.0, 0.0])
    );
}

#[test]
fn split_leaves_the_remainder_to_the_last_part() {
    assert_eq!(
        node(18, "p, q, y = Split(x)", &[("num_outputs", Int(3))], counting(&[7]), &[]),
        row(&[6.0])
    );
    assert_eq!(
        node(11, "p, y = Split(x)", &[("split", Ints(&[1, 2]))], counting(&[3]), &[]),
        row(&[1.0, 2.0])
    );
}

#[test]
fn gathers_check_each_index_against_its_own_axis() {
    let x = || counting(&[2, 3]);
    let indices = [integers(&[2, 2], &[2, -3, 0, 1])];
    let y = node(13, "y = GatherElements(x, a)", &[("axis", Int(1))], x(), &indices);
    assert_eq!(y, floats(&[2, 2], &[2.0, 0.0, 3.0, 4.0]));
    assert_eq!(
        node(13, "y = GatherND(x, a)", &[], x(), &[integers(&[2, 2], &[1, -1, 0, 1])]),
        row(&[5.0, 1.0])
    );
    let by_batch = [integers(&[2, 1], &[2, 0])];
    assert_eq!(
        node(13, "y = GatherND(x, a)", &[("batch_dims", Int(1))], x(), &by_batch),
        row(&[2.0, 3.0])
    );

    let model =
        Onnx::new(13).input("x", "f32[2,3]").list("at", &[0, 3]).nodes("y = GatherND(x, at)");
    let error = model.output("y").import().unwrap().graph().unwrap().evaluate(&[x()]).unwrap_err();
    crate::support::assert_mentions(error, &["index 3 is out of range for an axis of size 3"]);
}

#[test]
fn shape_operators() {
    let shape = |opset, text, attributes: &[_], constants: &[_]| {
        node(opset, text, attributes, counting(&[2, 1, 3]), constants).shape().to_vec()
    };
    assert_eq!(shape(14, "y = Reshape(x, a)", &[], &[list(&[0, -1])]), [2, 3]);
    assert_eq!(shape(13, "y = Squeeze(x)", &[], &[]), [2, 3]);
    assert_eq!(shape(13, "y = Unsqueeze(x, a)", &[], &[list(&[-1, 1])]), [2, 1, 1, 3, 1]);
    assert_eq!(shape(13, "y = Flatten(x)", &[("axis", Int(3))], &[]), [6, 1]);
    assert_eq!(shape(13, "y = Expand(x, a)", &[], &[list(&[5, 1, 4, 1])]), [5, 2, 4, 3]);
    assert_eq!(shape(13, "y = Transpose(x)", &[], &[]), [3, 1, 2]);
    assert_eq!(shape(18, "y = ReduceMax(x)", &[("noop_with_empty_axes", Int(1))], &[]), [2, 1, 3]);
    assert_eq!(shape(13, "y = ReduceSum(x, a)", &[("keepdims", Int(0))], &[list(&[-1])]), [2, 1]);
    assert_eq!(
        node(15, "y = Shape(x)", &[("start", Int(-2))], counting(&[2, 1, 3]), &[]),
        list(&[1, 3])
    );
    assert_eq!(
        node(11, "y = Range(a, b, c)", &[], row(&[]), &[10_i64, 3, -3].map(Tensor::scalar)),
        list(&[10, 7, 4])
    );
}

#[test]
fn pools_with_ceil_mode_and_padding() {
    let pool = |text, more: (&str, Attribute), pads: &[i64]| {
        let attributes = [
            ("kernel_shape", Ints(&[3])),
            ("strides", Ints(&[3])),
            ("ceil_mode", Int(1)),
            ("pads", Ints(pads)),
            more,
        ];
        node(19, text, &attributes, floats(&[1, 1, 4], &[3.0, 6.0, 9.0, 12.0]), &[]).to_floats()
    };
    assert_eq!(pool("y = AveragePool(x)", ("count_include_pad", Int(0)), &[1, 0]), [4.5, 10.5]);
    // Declared padding counts, and what `ceil_mode` adds does not.
    assert_eq!(pool("y = AveragePool(x)", ("count_include_pad", Int(1)), &[1, 0]), [3.0, 10.5]);
    // A third window would start in the padding.
    assert_eq!(pool("y = MaxPool(x)", ("storage_order", Int(0)), &[2, 2]), [3.0, 12.0]);
}

#[test]
fn a_pool_is_empty_where_its_window_is_one_stride_too_long() {
    for operator in ["MaxPool", "AveragePool", "LpPool"] {
        let model = |size: i64| {
            let attributes = [("kernel_shape", Ints(&[size, 2])), ("strides", Ints(&[2, 1]))];
            Onnx::new(19)
                .input("x", "f32[1,2,3,4]")
                .node(&format!("y = {operator}(x)"), &attributes)
                .output("y")
        };
        model(5).assert_gives(&[counting(&[1, 2, 3, 4])], &[counting(&[1, 2, 0, 3])]);
        assert_mentions(model(4).import().unwrap_err(), &["a window of 4 does not fit"]);
    }
}

#[test]
fn a_huge_window_over_a_small_constant_is_not_computed_at_import() {
    let attributes = [("kernel_shape", Ints(&[1 << 30])), ("auto_pad", Text("SAME_UPPER"))];
    let model =
        Onnx::new(19).constant("x", counting(&[1, 1, 6])).node("y = AveragePool(x)", &attributes);
    let graph = model.output("y").import().unwrap().graph().unwrap();
    assert_mentions(graph.evaluate(&[]).unwrap_err(), &["too large to evaluate"]);
}

#[test]
fn same_padding_puts_the_odd_element_where_it_says() {
    let conv = |mode| {
        node(
            11,
            "y = Conv(x, a)",
            &[("auto_pad", Text(mode))],
            floats(&[1, 1, 2], &[1.0, 2.0]),
            &[floats(&[1, 1, 2], &[1.0, 10.0])],
        )
    };
    assert_eq!(conv("SAME_UPPER").to_floats(), [21.0, 2.0]);
    assert_eq!(conv("SAME_LOWER").to_floats(), [10.0, 21.0]);

    let attributes =
        [("auto_pad", Text("SAME_UPPER")), ("kernel_shape", Ints(&[3])), ("strides", Ints(&[2]))];
    let model =
        Onnx::new(17).input("x", "f32[1,1,n]").node("y = MaxPool(x)", &attributes).output("y");
    assert_eq!(
        model.import().unwrap().graph().unwrap().outputs()[0].ty.to_string(),
        "f32[1,1,div(n+1,2)]"
    );
}

#[test]
fn gemm_scales_and_transposes() {
    let attributes =
        [("transA", Int(1)), ("transB", Int(1)), ("alpha", Float(2.0)), ("beta", Float(0.5))];
    let y = node(
        13,
        "y = Gemm(x, a, b)",
        &attributes,
        counting(&[2, 2]),
        &[floats(&[1, 2], &[1.0, 10.0]), row(&[4.0])],
    );
    assert_eq!(y, floats(&[2, 1], &[42.0, 64.0]));
}

#[test]
fn normalisations() {
    let statistics = [[2.0, 1.0], [1.0, 0.0], [1.0, 3.0], [3.0, 0.0]].map(|values| row(&values));
    let y = node(
        15,
        "y = BatchNormalization(x, a, b, c, d)",
        &[("epsilon", Float(1.0))],
        counting(&[1, 2, 2]),
        &statistics,
    );
    assert_eq!(y.to_floats(), [0.0, 1.0, -1.0, 0.0]);
    let x = floats(&[1, 2, 2], &[0.0, 0.0, 4.0, 4.0]);
    let y = node(
        17,
        "y = LayerNormalization(x, a, b)",
        &[("axis", Int(1)), ("epsilon", Float(0.0))],
        x,
        &[row(&[1.0, 2.0]), row(&[5.0])],
    );
    assert_eq!(y.to_floats(), [4.0, 3.0, 6.0, 7.0]);
}

#[test]
fn activations() {
    let x = || row(&[-4.0, 1.5, 4.0]);
    assert_eq!(node(6, "y = Clip(x)", &[("max", Float(2.0))], x(), &[]), row(&[-4.0, 1.5, 2.0]));
    assert_eq!(
        node(13, "y = Clip(x, , a)", &[], x(), &[Tensor::scalar(1.0_f32)]),
        row(&[-4.0, 1.0, 1.0])
    );
    assert_eq!(
        node(16, "y = LeakyRelu(x)", &[("alpha", Float(0.5))], x(), &[]),
        row(&[-2.0, 1.5, 4.0])
    );
    assert_close(&node(14, "y = HardSwish(x)", &[], x(), &[]), &row(&[0.0, 1.125, 4.0]));
}

#[test]
fn mod_and_pow_follow_their_operands() {
    assert_eq!(
        node(13, "y = Mod(x, a)", &[], list(&[-4, 4, 6]), &[list(&[3, -3, -3])]),
        list(&[2, -2, 0])
    );
    assert_eq!(
        node(13, "y = Mod(x, a)", &[("fmod", Int(1))], list(&[-4, 4]), &[list(&[3, -3])]),
        list(&[-1, 1])
    );
    assert_eq!(node(15, "y = Pow(x, a)", &[], list(&[3, 10]), &[row(&[2.0, 0.5])]), list(&[9, 3]));
    assert_eq!(node(15, "y = Pow(x, a)", &[], row(&[-2.0]), &[list(&[3])]), row(&[-8.0]));
}

#[test]
fn the_table_of_operators_in_the_docs_is_current() {
    let mut groups = std::collections::BTreeMap::<_, Vec<&str>>::new();
    for (domain, name, opsets) in knok_run_importer::onnx::supported_operators() {
        groups.entry((domain, opsets.into_inner())).or_default().push(name);
    }
    let rows = groups.iter().map(|((domain, (first, last)), names)| {
        let opsets = if first == last { first.to_string() } else { format!("{first} to {last}") };
        let domain = if domain.is_empty() { String::new() } else { format!("`{domain}` ") };
        format!("| {domain}{opsets} | {} |\n", names.join(", "))
    });
    let header = "| Opsets | Operators |\n| --- | --- |\n";
    assert_table_is_current("operators.md", header, &rows.collect::<String>());
}

#[test]
fn linear_resize_is_compiled_once_for_all_sizes() {
    let attributes =
        [("mode", Text("linear")), ("coordinate_transformation_mode", Text("asymmetric"))];
    let model = Onnx::new(17).input("x", "f32[rows,n]").constant("scales", row(&[1.0, 2.0]));
    model.node("y = Resize(x, , scales)", &attributes).output("y").assert_gives(
        &[floats(&[1, 3], &[0.0, 2.0, 6.0])],
        &[floats(&[1, 6], &[0.0, 1.0, 2.0, 4.0, 6.0, 6.0])],
    );
}

#[test]
fn sizes_that_an_operator_dictates_may_be_declared_by_name() {
    let model = Onnx::new(17).input("x", "f32[1,1,h,w]").input("grid", "f32[1,1,1,pair]");
    model.nodes("y = GridSample(x, grid)").output("y").assert_gives(
        &[counting(&[1, 1, 2, 2]), floats(&[1, 1, 1, 2], &[0.0, 0.0])],
        &[floats(&[1, 1, 1, 1], &[1.5])],
    );
    Onnx::new(17)
        .input("x", "f32[1,2,parts]")
        .nodes("y = DFT(x)")
        .output("y")
        .assert_runs(&[counting(&[1, 2, 2])], &[floats(&[1, 2, 2], &[2.0, 4.0, -2.0, -2.0])]);
}
