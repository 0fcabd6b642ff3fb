//! Models that are broken, endless or past a limit.

use knok_run::Tensor;
use onnx_protobuf::TensorProto;

use crate::support::onnx::Attribute::{Graph, Int};
use crate::support::onnx::{Onnx, tensor_proto};
use crate::support::shell::Shell;
use crate::support::{assert_mentions, counting, row};

#[test]
fn a_broken_file_is_named_for_what_it_is() {
    let shell = Shell::new();
    let whole = std::fs::read(shell.path("digits.onnx")).unwrap();
    let cycle = Onnx::new(17).input("x", "f32[1]").nodes("a = Add(x, b); b = Relu(a)").output("b");
    let misfit = TensorProto { dims: vec![3], ..tensor_proto("w", &row(&[1.0, 2.0])) };
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n";
    for (bytes, cause) in [
        (&b""[..], "empty"),
        (pointer, "Git LFS pointer"),
        (&whole[..whole.len() / 2], "truncated"),
        (&whole[..whole.len() - 1], "truncated"),
        (&cycle.bytes(), "cycle"),
        (&Onnx::new(17).initializer(misfit).output("w").bytes(), "does not fit"),
    ] {
        shell.write("model.onnx", bytes);
        for command in ["run", "inspect", "compile", "verify", "bench"] {
            shell.fails(&format!("{command} model.onnx"), 2, &["model.onnx", cause]);
        }
    }
    for file in ["model.kir", "model.mlir", "model.mlirbc", "model.knok"] {
        for (bytes, cause) in [(&b""[..], "empty"), (pointer, "Git LFS pointer")] {
            shell.write(file, bytes);
            shell.fails(file, 2, &[file, cause]);
        }
    }
}

#[test]
fn a_bad_index_or_divisor_names_its_node() {
    let shell = Shell::new();
    let model = Onnx::new(17).input("i", "i64[1]").list("table", &[5, 0]);
    shell.write(
        "model.onnx",
        model.nodes("picked = Gather(table, i); share = Div(i, picked)").output("share").bytes(),
    );
    for (index, parts) in
        [("[2]", ["node \"picked\"", "index 2"]), ("[1]", ["node \"share\"", "zero"])]
    {
        shell.write("i.json", index);
        shell.fails("model.onnx --input i.json --output-dir out", 2, &parts);
    }
    assert!(!shell.path("out").exists());
}

#[test]
fn a_timeout_ends_an_endless_loop() {
    let shell = Shell::new();
    let body = Onnx::new(17)
        .parameters("i, go, v")
        .nodes("on = Identity(go); next = Neg(v)")
        .output("on, next");
    let model = Onnx::new(17).input("go", "bool[]").input("x", "f32[2]");
    shell.write(
        "model.onnx",
        model.node("y = Loop(, go, x)", &[("body", Graph(&body))]).output("y").bytes(),
    );
    shell.write("stop.json", r#"{"go": false, "x": [1, 2]}"#);
    shell.write("go.json", r#"{"go": true, "x": [1, 2]}"#);
    shell.succeeds("model.onnx --input stop.json --timeout 600");
    shell.fails(
        "model.onnx --input go.json --timeout 0.5 --json",
        2,
        &["--timeout of 0.5 s", "\"exit_code\":2"],
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_tiny_model_that_asks_for_a_terabyte_is_refused_within_8_gb() {
    let shell = Shell::new();
    let start = || Onnx::new(17).list("shape", &[1 << 19, 1 << 19]);
    let scalar = |name: &str, value: i64| tensor_proto(name, &Tensor::scalar(value));
    let range = Onnx::new(17).initializer(scalar("one", 1)).initializer(scalar("end", 1 << 37));
    let declared = TensorProto { dims: vec![1 << 38], ..tensor_proto("y", &row(&[1.0])) };
    shell.write("shape.json", "[524288, 524288]");
    for (model, flags) in [
        (start().nodes("y = ConstantOfShape(shape)"), ""),
        (start().input("x", "f32[1,1]").nodes("y = Expand(x, shape)"), ""),
        (start().input("x", "f32[1,1]").nodes("y = Tile(x, shape)"), ""),
        (start().nodes("c = ConstantOfShape(shape); e = Exp(c); y = MatMul(e, e)"), ""),
        (range.nodes("y = Range(one, end, one)"), ""),
        (Onnx::new(17).input("y", "f32[524288,524288]"), ""),
        (Onnx::new(17).input("y", "f32[n,n]"), "--dim n=524288"),
        (Onnx::new(17).initializer(declared), ""),
        (
            Onnx::new(17).input("shape", "i64[2]").nodes("y = ConstantOfShape(shape)"),
            "--input shape.json",
        ),
    ] {
        let bytes = model.output("y").bytes();
        assert!(bytes.len() <= 200, "{}", bytes.len());
        shell.write("model.onnx", bytes);
        let finished = shell.script(&format!("ulimit -v 8000000; $knok model.onnx {flags}"));
        assert_eq!(finished.code, Some(2), "{}", finished.err);
        assert!(
            ["past the limit", "does not fit"].iter().any(|own| finished.err.contains(own)),
            "{}",
            finished.err
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_call_that_needs_more_memory_than_there_is_exits_2() {
    let shell = Shell::new();
    let model = Onnx::new(17).input("a", "f32[n,1]").input("b", "f32[1,n]").nodes("y = Add(a, b)");
    shell.write("model.onnx", model.output("y").bytes());
    for size in [60_000, 200_000] {
        shell.write_pb("a.pb", &counting(&[size, 1]));
        shell.write_pb("b.pb", &counting(&[1, size]));
        let finished =
            shell.script("ulimit -v 8000000; $knok model.onnx --input a.pb --input b.pb");
        assert_eq!(finished.code, Some(2), "{}", finished.err);
        assert_mentions(finished.err, &["more memory than there is"]);
    }
}

#[test]
fn each_limit_can_be_moved() {
    let mut shell = Shell::new();
    shell.set("KNOK_CACHE_DIR", "cache");
    let call = |level: usize| {
        Onnx::new(17).parameters("x").nodes(&format!("y = local.F{level}(x)")).output("y")
    };
    let leaf =
        Onnx::new(17).parameters("x").node("y = Flatten(x)", &[("axis", Int(0))]).output("y");
    let model = Onnx::new(17).input("x", "f32[50]").nodes("y = local.F500(x)").output("y");
    let model = (0..500).fold(model.function("F0", &leaf), |model, at| {
        model.function(&format!("F{}", at + 1), &call(at))
    });
    shell.write("model.onnx", model.bytes());
    shell.fails("model.onnx", 2, &["the limit of 64 (nesting)"]);
    shell.succeeds("model.onnx --limit nesting=600");
    for (limit, value) in [("nodes", 100), ("tensor-bytes", 199), ("folded-elements", 49)] {
        let arguments =
            format!("model.onnx --no-kernels --limit nesting=600 --limit {limit}={value}");
        shell.fails(&arguments, 2, &[&format!("the limit of {value} ({limit})")]);
    }
    shell.fails("model.onnx --limit depth=1", 2, &["tensor-bytes, nesting"]);
}
