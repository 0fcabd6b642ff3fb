//! Sizes that a model's data decides while it runs.

use knok_run::{Backend, Session, Tensor};

use crate::support::onnx::Attribute::Int;
use crate::support::onnx::{Onnx, run};
use crate::support::{assert_mentions, counting, floats, integers, list, noise, options, row};

#[test]
fn one_compile_serves_every_count_of_found_elements() {
    let model = Onnx::new(17)
        .input("x", "f32[n]")
        .constant("weights", counting(&[1, 2]))
        .nodes("found = NonZero(x); places = Transpose(found); kept = Gather(x, places)")
        .nodes("y = MatMul(kept, weights); total = ReduceSum(y); distinct = Unique(kept)")
        .output("found, y, total, distinct");
    let some = [
        integers(&[1, 3], &[0, 2, 3]),
        floats(&[3, 2], &[0.0, 5.0, 0.0, 2.0, 0.0, 5.0]),
        floats(&[1, 1], &[12.0]),
        row(&[2.0, 5.0]),
    ];
    let none = [integers(&[1, 0], &[]), floats(&[0, 2], &[]), floats(&[1, 1], &[0.0]), row(&[])];
    model.assert_gives(&[row(&[5.0, 0.0, 2.0, 5.0])], &some);
    model.assert_gives(&[row(&[0.0; 4])], &none);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("found.knok");
    model.import().unwrap().save_bundle(&path, &[Backend::LlvmCpu], &options()).unwrap();
    let session = Session::load(path).unwrap();
    assert_eq!(run(&session, &[row(&[5.0, 0.0, 2.0, 5.0, 0.0])]), some);
    assert_eq!(run(&session, &[row(&[])]), none);
}

/// Defines `n`, the greatest of many integers.
fn with_greatest() -> Onnx {
    Onnx::new(17).input("x", "i64[1000]").nodes("n = ReduceMax(x)")
}

#[test]
fn a_size_from_data_that_is_out_of_range_fails_only_its_call() {
    let session = with_greatest().nodes("y = ConstantOfShape(n)").output("y").session();
    for size in [-1, 1 << 40, i64::MIN] {
        let error = session.run_in_order([list(&[size; 1000])]).unwrap_err();
        assert_mentions(error, &["node \"y\"", "must be 0 to 2147483647"]);
        assert_eq!(run(&session, &[list(&[3; 1000])]), [row(&[0.0; 3])]);
    }
}

#[test]
fn sizes_from_data_that_do_not_fit_fail_the_call_with_the_node() {
    let model = with_greatest().constant("w", row(&[1.0, 2.0, 3.0]));
    let sum =
        model.clone().nodes("zeros = ConstantOfShape(n); y = Add(zeros, w)").output("y").session();
    let top = model.nodes("y = TopK(w, n)").output("y").session();
    for (session, expected) in [(sum, [1.0, 2.0, 3.0]), (top, [3.0, 2.0, 1.0])] {
        let error = session.run_in_order([list(&[100_000; 1000])]).unwrap_err();
        assert_mentions(error, &["node \"y\"", "the sizes must satisfy", ".size\" is 100000"]);
        assert_eq!(run(&session, &[list(&[3; 1000])]), [row(&expected)]);
    }
}

#[test]
fn a_size_from_data_that_is_one_fails_the_call_where_it_would_broadcast() {
    let model = with_greatest().constant("w", row(&[1.0, 2.0, 3.0])).list("three", &[3]);
    let model = model.constant("yes", Tensor::scalar(true)).nodes("zeros = ConstantOfShape(n)");
    for nodes in [
        "y = Add(zeros, w)",
        "y = Where(yes, w, zeros)",
        "y = Expand(zeros, three)",
        "sum = Add(zeros, w); y = Shape(sum)",
    ] {
        let session = model.clone().nodes(nodes).output("y").session();
        let error = session.run_in_order([list(&[1; 1000])]).expect_err(nodes);
        assert_mentions(error, &["the sizes must satisfy"]);
    }
}

#[test]
fn the_bounds_of_a_slice_and_a_range_may_be_data() {
    let model = with_greatest()
        .constant("w", counting(&[5]))
        .list("one", &[1])
        .nodes("head = Slice(w, one, n); steps = Range(n, one, one)")
        .output("head, steps");
    model.assert_gives(&[list(&[3; 1000])], &[row(&[1.0, 2.0]), list(&[])]);
    model.assert_gives(&[list(&[-1; 1000])], &[row(&[1.0, 2.0, 3.0]), list(&[-1, 0])]);
}

#[test]
fn a_range_from_data_needs_no_f64() {
    let whole = Onnx::new(17).input("bounds", "i64[1000]");
    let whole =
        (0..3).fold(whole, |model, i| model.constant(&format!("at{i}"), Tensor::scalar(i as i64)));
    let picks =
        "start = Gather(bounds, at0); limit = Gather(bounds, at1); step = Gather(bounds, at2)";
    let whole = whole.nodes(picks).nodes("y = Range(start, limit, step)").output("y");
    let cases: [([i64; 3], &[i64]); 5] = [
        ([1, 8, 3], &[1, 4, 7]),
        ([1, 7, 3], &[1, 4]),
        ([5, 0, -2], &[5, 3, 1]),
        ([5, 4, 2], &[]),
        ([0, 5, i64::MAX], &[0]),
    ];
    let session = whole.session();
    for (bounds, expected) in cases {
        let bounds = [&bounds[..], &[0; 997]].concat();
        assert_eq!(run(&session, &[list(&bounds)]), [list(expected)]);
    }
    let halves = Onnx::new(17)
        .input("limit", "f32[]")
        .constant("half", Tensor::scalar(0.5_f32))
        .nodes("y = Range(half, limit, half)")
        .output("y");
    halves.assert_gives(&[Tensor::scalar(1.6_f32)], &[row(&[0.5, 1.0, 1.5])]);
    for model in [whole, halves] {
        model.import().unwrap().to_mlir(&options().backend(Backend::MetalSpirv)).unwrap();
    }
}

#[test]
fn boxes_that_survive_suppression_are_gathered() {
    let boxes = [[0.0, 0.0, 2.0, 2.0], [0.0, 0.1, 2.0, 2.1], [5.0, 5.0, 6.0, 6.0]];
    let model = Onnx::new(17)
        .input("scores", "f32[1,1,3]")
        .constant("boxes", floats(&[1, 3, 4], boxes.as_flattened()))
        .list("most", &[i64::MAX])
        .constant("half", row(&[0.5]))
        .constant("column", Tensor::scalar(2_i64))
        .nodes("kept = NonMaxSuppression(boxes, scores, most, half, half)")
        .node("places = Gather(kept, column)", &[("axis", Int(1))])
        .node("y = Gather(boxes, places)", &[("axis", Int(1))])
        .output("y");
    let scores = |values: [f32; 3]| [floats(&[1, 1, 3], &values)];
    model.assert_gives(
        &scores([0.7, 0.8, 0.9]),
        &[floats(&[1, 2, 4], &[boxes[2], boxes[1]].concat())],
    );
    model.assert_gives(&scores([0.1; 3]), &[floats(&[1, 0, 4], &[])]);
}

#[test]
fn data_never_decides_an_axis() {
    let model = with_greatest().constant("w", noise(&[2, 2], 0)).nodes("y = ReduceSum(w, n)");
    assert_mentions(
        model.output("y").import().unwrap_err(),
        &["node \"y\"", "data decides its axes"],
    );
}

#[test]
fn a_size_from_data_may_be_resized_by_any_scale() {
    let model = Onnx::new(17).input("x", "f32[9]").constant("scales", row(&[1.0, 0.4]));
    let model = model.nodes("found = NonZero(x); y = Resize(found, , scales)").output("y");
    model.assert_gives(&[counting(&[9])], &[integers(&[1, 3], &[2, 4, 7])]);
}

#[test]
fn searches_compile_for_metal() {
    let model =
        Onnx::new(17).input("x", "f32[n]").nodes("found = NonZero(x); distinct = Unique(x)");
    let model = model.output("found, distinct").import().unwrap();
    let module = model.to_vmfb(&options().backend(Backend::MetalSpirv)).unwrap();
    for kernel in ["cumulate", "scatter", "sort"] {
        assert!(String::from_utf8_lossy(&module).contains(&format!("kernel void {kernel}")));
    }
}

#[test]
fn a_broken_rule_names_the_nodes_that_gave_the_sizes_and_their_values() {
    let model = Onnx::new(17).input("a", "f32[n]").input("b", "f32[n]");
    let session = model
        .nodes("left = NonZero(a); right = NonZero(b); y = Add(left, right)")
        .output("y")
        .session();
    let error = session.run_in_order([row(&[1.0, 1.0, 0.0]), row(&[1.0; 3])]).unwrap_err();
    assert_mentions(error, &["node \"y\"", "\"left.size\" is 2", "\"right.size\" is 3"]);
}

#[test]
fn plain_linalg_gives_a_size_to_the_branches_that_read_it() {
    let model = Onnx::new(17)
        .input("x", "f32[n]")
        .input("m", "f32[a,b]")
        .constant("zero", Tensor::scalar(0.0_f32))
        .nodes("k = Greater(x, zero); kept = Compress(x, k); one = Squeeze(kept); y = Neg(one); z = Squeeze(m)");
    let model = model.output("y, z").import().unwrap();
    let inputs = [row(&[1.0, -1.0, -2.0]), floats(&[1, 2], &[1.0, 2.0])];
    for options in [options().kernels(false), options().backend(Backend::Vmvx)] {
        let outputs = model.compile_with(&options).unwrap().run_in_order(&inputs).unwrap();
        assert_eq!(outputs["z"].to_tensor().unwrap(), row(&[1.0, 2.0]));
    }
}
