//! Loops that are one kernel, and buffers that are updated in place.

use knok_run::{Model, StepKind, Tensor};

use crate::support::onnx::Attribute::{Graph, Int};
use crate::support::onnx::{Onnx, run};
use crate::support::{Tolerance, difference, floats, kernels, noise, options, row};

fn has_region(model: &Model, keyword: &'static str) -> bool {
    model.plan(&options()).unwrap().steps.iter().any(|step| step.kind == StepKind::Region(keyword))
}

#[test]
fn a_recurrent_layer_is_one_kernel_for_small_batches_and_agrees_for_all() {
    for (op, gates) in [("LSTM", 4), ("GRU", 3)] {
        let model = Onnx::new(17).input("x", "f32[steps,batch,5]");
        let model = model.constant("w", noise(&[1, gates * 6, 5], 1));
        let model = model.constant("r", noise(&[1, gates * 6, 6], 2));
        let model = model.node(&format!("y, last = {op}(x, w, r)"), &[("hidden_size", Int(6))]);
        let model = model.output("y, last").import().unwrap();
        assert!(has_region(&model, "fused for"));
        let mut session = model.compile_with(&options()).unwrap();
        let plain = model.compile_with(&options().kernels(false)).unwrap();
        // More steps than one launch takes, none, and a batch that is worth several threads.
        for (steps, batch) in [(2100, 1), (0, 2), (3, 2), (2, 3000)] {
            let x = [noise(&[steps, batch, 5], 3)];
            for (found, expected) in run(&session, &x).iter().zip(&run(&plain, &x)) {
                assert_eq!(difference(found, expected, Tolerance::OfLargest(1e-3)), None, "{op}");
            }
            let profile = session.profile([("x", x[0].clone())]).unwrap();
            let is_fused =
                profile.steps.iter().any(|own| own.kernel == "loop" && !own.time.is_zero());
            assert_eq!(is_fused, steps > 0 && batch < 3000);
        }
    }
}

#[test]
fn a_loop_that_swaps_its_state_is_not_fused() {
    let body = Onnx::new(17).parameters("round, going, a, b").nodes("sum = Add(a, b)");
    let body = body.output("going, b, sum");
    let model = Onnx::new(17).input("n", "i64[]").input("x", "f32[2]");
    let model = model.constant("yes", Tensor::scalar(true));
    let model = model.node("y, z = Loop(n, yes, x, x)", &[("body", Graph(&body))]).output("y, z");
    assert!(has_region(&model.import().unwrap(), "for"));
    let inputs = [Tensor::scalar(5_i64), row(&[1.0, 2.0])];
    assert_eq!(run(&model.session(), &inputs), [row(&[8.0, 16.0]), row(&[13.0, 26.0])]);
}

#[test]
fn scan_outputs_of_a_loop_with_a_condition_grow_in_place() {
    let body =
        Onnx::new(17).parameters("round, going, old").constant("one", Tensor::scalar(1.0_f32));
    let body = body.nodes("new = Add(old, one); more = Less(round, last)").output("more, new, old");
    let model = Onnx::new(17).input("last", "i64[]").input("x", "f32[2]");
    let model =
        model.constant("yes", Tensor::scalar(true)).constant("most", Tensor::scalar(i64::MAX));
    let model =
        model.node("end, all = Loop(most, yes, x)", &[("body", Graph(&body))]).output("all");
    assert!(kernels(&model.import().unwrap(), &options()).contains("append"));
    let session = model.session();
    // An earlier result must not change when a later call appends.
    let results = [70_000, 0, 5].map(|last| {
        (last + 1, session.run_in_order([Tensor::scalar(last as i64), row(&[0.0, 0.5])]).unwrap())
    });
    for (rounds, outputs) in results {
        let expected = Vec::from_iter((0..2 * rounds).map(|half: usize| half as f32 / 2.0));
        assert_eq!(outputs[0].to_tensor().unwrap(), floats(&[rounds, 2], &expected));
    }
}

#[test]
fn a_kept_gemm_of_constants_is_never_overwritten() {
    let constants = |model: Onnx| {
        model.constant("a", noise(&[128, 256], 1)).constant("b", noise(&[256, 256], 2))
    };
    let scatter = |model: Onnx| {
        let model = model.constant("at", Tensor::new([1, 1], vec![3_i64]).unwrap());
        model.nodes("row = Gather(old, three); sum = Add(row, x); new = ScatterND(old, at, sum)")
    };
    let start = || {
        let model = Onnx::new(17).input("n", "i64[]").input("x", "f32[1,256]");
        constants(model).constant("three", Tensor::new([1], vec![3_i64]).unwrap())
    };
    let body = scatter(Onnx::new(17).parameters("round, going, old")).output("going, new");
    let looped = start().constant("yes", Tensor::scalar(true)).nodes("first = MatMul(a, b)");
    let models = [
        scatter(start().nodes("old = MatMul(a, b)")).output("new"),
        looped.node("y = Loop(n, yes, first)", &[("body", Graph(&body))]).output("y"),
    ];
    for model in models {
        let model = model.import().unwrap();
        assert!(kernels(&model, &options()).contains("gemm"));
        let session = model.compile_with(&options()).unwrap();
        let plain = model.compile_with(&options().kernels(false)).unwrap();
        let inputs = [Tensor::scalar(2_i64), noise(&[1, 256], 3)];
        let expected = &run(&plain, &inputs)[0];
        for _ in 0..3 {
            let found = &run(&session, &inputs)[0];
            assert_eq!(difference(found, expected, Tolerance::OfLargest(1e-5)), None);
        }
    }
}
