//! `.mlir` files of linalg, which run without becoming graphs.

use std::path::PathBuf;

use knok_run::{Backend, Model, Session, Tensor, bf16};

use crate::support::onnx::run;
use crate::support::shell::Shell;
use crate::support::{assert_mentions, counting, floats, options, repository, row};

fn file() -> PathBuf {
    repository().join("tests/data/linalg/layers.mlir")
}

fn session(function: &str) -> Session {
    Model::open_function(file(), function).unwrap().compile_with(&options()).unwrap()
}

fn dense_case() -> ([Tensor; 2], Tensor) {
    let inputs = [counting(&[2, 3]), floats(&[3, 2], &[1.0, 10.0, -1.0, 10.0, 2.0, 10.0])];
    (inputs, floats(&[2, 2], &[3.5, 0.0, 9.5, 20.0]))
}

#[test]
fn the_signature_is_read_from_the_function_and_inputs_are_validated() {
    let (session, (inputs, expected)) =
        (Model::open(file()).unwrap().compile_with(&options()).unwrap(), dense_case());
    let ports =
        Vec::from_iter(session.inputs().iter().map(|port| format!("{} {}", port.name, port.ty)));
    assert_eq!(ports, [r#"arg0 f32["arg0.0","arg0.1"]"#, r#"arg1 f32["arg1.0",2]"#]);
    assert_eq!(run(&session, &inputs), [expected]);
    assert_eq!(run(&session, &[counting(&[0, 3]), counting(&[3, 2])]), [counting(&[0, 2])]);

    let refusal = |shapes: [&[usize]; 2]| session.run_in_order(shapes.map(counting)).unwrap_err();
    assert_mentions(refusal([&[2, 3], &[3, 3]]), &["input \"arg1\"", "axis 1 must have size 2"]);
    assert_mentions(refusal([&[6], &[3, 2]]), &["input \"arg0\"", "the rank differs"]);
    for depth in [4, 0] {
        let parts = [
            "line 11, column 14",
            "axis 1 of operand 0 and axis 0 of operand 1 must have one size",
        ];
        assert_mentions(refusal([&[2, depth], &[3, 2]]), &parts);
    }
}

#[test]
fn no_input_is_written_to() {
    let cases = [
        ("accumulate", vec![counting(&[2, 2]); 2], floats(&[2, 2], &[2.0, 4.0, 8.0, 14.0])),
        ("double_three_times", vec![counting(&[4])], row(&[0.0, 8.0, 16.0, 24.0])),
    ];
    for (function, inputs, expected) in cases {
        let session = session(function);
        let placed = Vec::from_iter(inputs.iter().map(|input| session.to_device(input).unwrap()));
        for _ in 0..2 {
            assert_eq!(session.run_in_order(&placed).unwrap()[0].to_tensor().unwrap(), expected);
        }
        assert_eq!(Vec::from_iter(placed.iter().map(|own| own.to_tensor().unwrap())), inputs);
    }
}

#[test]
fn every_kind_of_argument_passes_in_and_out() {
    let halves = |values: [f32; 2]| Tensor::new([2], values.map(bf16::from_f32)).unwrap();
    let (bytes, flags) = (Tensor::new([2], [200_u8, 3]).unwrap(), |values: [bool; 3]| {
        Tensor::new([3], values).unwrap()
    });
    let inputs =
        [flags([true, false, false]), Tensor::scalar(-3.0_f32), halves([1.5, -2.0]), bytes.clone()];
    let expected = [
        flags([false, true, true]),
        Tensor::scalar(9.0_f32),
        halves([3.0, -4.0]),
        bytes,
        Tensor::scalar(3_i64),
    ];
    assert_eq!(run(&session("kinds"), &inputs), expected);

    let kernel = floats(&[2, 2, 1, 1], &[1.0, 0.0, 0.0, -2.0]);
    assert_eq!(
        run(&session("picture"), &[counting(&[1, 3, 3, 1]), kernel]),
        [row(&[-8.0, -9.0, -11.0, -12.0])]
    );
    let words = |values: &[i32]| Tensor::new([values.len()], values).unwrap();
    assert_eq!(
        run(&session("look_up"), &[counting(&[5]), words(&[4, 0, 2])]),
        [row(&[4.0, 0.0, 2.0])]
    );

    let (window, start) =
        (session("window"), |start: i64| [words(&[5, 6, 7]), Tensor::scalar(start)]);
    assert_eq!(run(&window, &start(1)), [words(&[6, 7])]);
    assert_mentions(window.run_in_order(start(2)).unwrap_err(), &["line 59", "out-of-bounds"]);
}

#[test]
fn it_is_bundled_pinned_and_compiled_again_for_other_backends() {
    let (shell, (inputs, expected)) = (Shell::new(), dense_case());
    let text = std::fs::read_to_string(file()).unwrap();
    shell.write("model.mlir", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert_mentions(shell.succeeds("model.mlir --function @picture").out, &["\"result0\": f32[4]"]);
    shell.fails("compile model.mlir --emit ir", 2, &["linalg is lower than a graph"]);
    shell.fails("model.mlir --function none", 2, &["no function \"none\"", "\"accumulate\""]);
    shell.fails(
        "compile model.mlir --function kinds --backend vulkan-spirv",
        2,
        &["line 44", "lacks i8", "no type is emulated"],
    );

    shell.succeeds("compile model.mlir --dim arg0.0=2 -o model.knok");
    let bundle = Session::load(shell.path("model.knok")).unwrap();
    assert_eq!(run(&bundle, &inputs), std::slice::from_ref(&expected));
    assert_mentions(
        bundle.run_in_order([counting(&[1, 3]), counting(&[3, 2])]).unwrap_err(),
        &["must have size 2"],
    );

    let stored = Model::open(repository().join("tests/data/stored/linalg-v1.knok")).unwrap();
    let pinned = [Model::open(shell.path("model.knok")).unwrap(), stored];
    assert!(pinned.iter().all(|model| model.inputs()[0].ty.shape[0].is(2)));
    for model in pinned.into_iter().chain([Model::open(file()).unwrap()]) {
        let gpu =
            if cfg!(target_os = "macos") { Backend::MetalSpirv } else { Backend::VulkanSpirv };
        for backend in [Backend::Vmvx, gpu] {
            let session = model.compile_with(&options().backend(backend)).unwrap();
            assert_eq!(run(&session, &inputs), std::slice::from_ref(&expected), "{backend}");
        }
    }
}

#[test]
fn a_bad_module_is_refused_with_its_place() {
    let shell = Shell::new();
    let function = |ty: &str, body: &str| {
        format!(
            "func.func @f(%x: {ty}) -> {ty} {{\n  %zero = tensor.empty() : tensor<i32>\n  {body}\n}}"
        )
    };
    let nested = format!("%y = arith.constant {}", "[".repeat(100_000));
    let cases = [
        (
            function("tensor<2xf32>", "%y = linalg.nothing %x"),
            "line 3, column 8: custom op 'linalg.nothing' is unknown",
        ),
        (
            function("tensor<2xf32>", "return %zero : tensor<i32>"),
            "line 3, column 3: type of return operand 0",
        ),
        (function("memref<2xf32>", "return %x : memref<2xf32>"), "not memref<2xf32>"),
        (function("tensor<*xf32>", "return %x : tensor<*xf32>"), "not tensor<*xf32>"),
        (
            function("f32", "%y = func.call @f(%x) : (f32) -> f32\nreturn %y : f32"),
            "\"f\" is recursive",
        ),
        (function("f32", &nested), "nests past the limit"),
        (function("f32", "\0"), "not UTF-8 text"),
    ];
    for (text, message) in cases {
        shell.write("bad.mlir", text);
        shell.fails("bad.mlir", 2, &[message]);
    }
}
