//! What `inspect` foresees, and what a call that compiles says.

use knok_run::Tensor;

use crate::support::onnx::Attribute::{Int, Text};
use crate::support::onnx::Onnx;
use crate::support::shell::{Shell, read_pb};
use crate::support::{assert_mentions, row};

#[test]
fn an_initializer_is_folded_until_a_call_or_a_bundle_asks_for_its_input() {
    let model = Onnx::new(17)
        .input("gain", "f32[]")
        .input("x", "f32[n]")
        .constant("gain", Tensor::scalar(2.0_f32));
    let shell = Shell::new();
    shell.write("model.onnx", model.nodes("y = Mul(x, gain)").output("y").bytes());
    shell.write("x.json", "[1, 2]");
    shell.write("gain.json", "5");
    let result = |arguments: &str| {
        let said = shell.succeeds(&format!("{arguments} --output-dir out --output-format pb")).err;
        (read_pb(&shell.path("out/output_0.pb")), said.contains("overrides the initializers"))
    };
    assert_mentions(&shell.json("inspect model.onnx")["recompiles"], &["overrides", "gain"]);
    assert_eq!(result("model.onnx --input x.json"), (row(&[2.0, 4.0]), false));
    assert_eq!(
        result("model.onnx --input x.json --input gain=gain.json"),
        (row(&[5.0, 10.0]), true)
    );
    shell.succeeds("compile model.onnx --keep-input gain -o kept.knok");
    assert_eq!(
        result("kept.knok --input x.json --input gain=gain.json"),
        (row(&[5.0, 10.0]), false)
    );
    shell.fails("compile model.onnx --keep-input x", 2, &["no input \"x\" with an initializer"]);
}

#[test]
fn a_call_that_compiles_says_why_and_inspect_foresees_it() {
    let shell = Shell::new();
    assert_eq!(shell.json("inspect digits.onnx")["recompiles"], serde_json::json!([]));
    shell.write("pair.json", "[1, 2]");
    shell.write("one.json", "[0]");

    let sum =
        Onnx::new(17).input("a", "f32[n]").input("b", "f32[m]").nodes("y = Add(a, b)").output("y");
    shell.write("sum.onnx", sum.bytes());
    assert_mentions(shell.succeeds("inspect sum.onnx").out, &["compiles", "differ"]);
    assert!(
        !shell.succeeds("sum.onnx --input pair.json --input pair.json").err.contains("compile")
    );
    assert_mentions(
        shell.succeeds("sum.onnx --input pair.json --input one.json").err,
        &["its own compile", "node \"y\""],
    );

    let total = Onnx::new(17)
        .input("a", "f32[n]")
        .input("axes", "i64[1]")
        .nodes("y = ReduceSum(a, axes)")
        .output("y");
    shell.write("total.onnx", total.bytes());
    assert_mentions(shell.succeeds("inspect total.onnx").out, &["each new shape", "\"axes\""]);
    assert_mentions(
        shell.succeeds("total.onnx --input pair.json --input one.json").err,
        &["its own compile", "\"axes\""],
    );
}

#[test]
fn inspect_lists_every_unsupported_attribute_and_type_at_once() {
    let model =
        (Onnx::new(19).input("x", "f32[2,2]").input("texts", "i32[1]").of_strings().in_sequence())
            .node("a = Relu(x)", &[("first", Int(1)), ("second", Int(1))])
            .nodes("b = local.Mystery(a)")
            .node("c = Gelu(b)", &[])
            .node("d = Cast(b)", &[("to", Int(99))])
            .node("y = DepthToSpace(d)", &[("blocksize", Int(1))])
            .list("pads", &[0; 4])
            .node("z = Pad(b, pads)", &[("mode", Text("spiral"))]);
    let shell = Shell::new();
    shell.write("model.onnx", model.output("y, z").bytes());
    let listed = shell.json("inspect model.onnx")["unsupported"].clone();
    assert_mentions(&listed, &["Mystery", "Gelu", "texts", "first", "second", "type 99", "spiral"]);
    assert_eq!(listed.as_array().unwrap().len(), 7, "{listed}");
}
