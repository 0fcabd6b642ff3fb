//! The tools for when a model goes wrong: `inspect`, `verify`, `--output`, `cache` and completions.

use serde_json::{Value, json};

use crate::support::onnx::Onnx;
use crate::support::shell::Shell;
use crate::support::{assert_mentions, counting, row};

fn layers() -> Vec<u8> {
    let model = Onnx::new(17).input("x", "f32[batch,4]").constant("w", counting(&[4, 40]));
    model
        .nodes("m = MatMul(x, w); a = Abs(m); s = Sqrt(a); n = Neg(s); y = Add(n, a)")
        .output("y")
        .bytes()
}

#[test]
fn inspect_tells_what_a_model_is_without_a_compiler() {
    let mut shell = Shell::new();
    shell.write("model.onnx", layers());
    shell.succeeds("compile model.onnx");
    shell.succeeds("compile model.onnx --emit ir");
    shell.set("KNOK_IREE_COMPILE", "nowhere");
    for file in ["model.onnx", "model.kir", "model.knok"] {
        let report = shell.json(&format!("inspect {file}"));
        assert_eq!(report["inputs"][0]["shape"], json!(["batch", 4]), "{file}");
        assert_eq!(report["outputs"][0]["shape"], json!(["batch", 40]), "{file}");
        assert_eq!(
            [&report["parameters"], &report["parameter_bytes"], &report["flops"]],
            [160, 640, 320]
        );
        assert_eq!(report["unsupported"], json!([]));
    }
    let report = shell.json("inspect model.onnx --dim batch=3");
    assert_eq!(
        [&report["flops"], &report["opsets"]["ai.onnx"], &report["operators"]["Sqrt"]],
        [960, 17, 1]
    );
    assert_mentions(
        shell.succeeds("inspect model.knok").out,
        &["\"x\" f32[batch,4]", "llvm-cpu", "nothing"],
    );
}

#[test]
fn inspect_lists_and_draws_all_that_is_not_supported() {
    let shell = Shell::new();
    let model = Onnx::new(17).input("x", "f32[2]");
    let model =
        model.nodes("a\"\u{1b}\\ = Mystery(x); b = local.Other(a\"\u{1b}\\); y = Mystery(b)");
    shell.write("model.onnx", model.output("y").bytes());
    let report = shell.json("inspect model.onnx");
    let listed = report["unsupported"]
        .as_array()
        .unwrap()
        .iter()
        .map(|own| json!([own["operator"], own["count"]]));
    assert_eq!(Value::from_iter(listed), json!([["Mystery", 2], ["local.Other", 1]]));
    assert_mentions(
        shell.succeeds("inspect model.onnx --dot").out,
        &[
            r#"node0 [label="Mystery\na\" \\", color=red];"#,
            "input0 -> node0;",
            "node1 -> node2;",
            "node2 -> output0;",
        ],
    );
}

#[test]
fn an_inner_tensor_takes_the_place_of_the_outputs() {
    let shell = Shell::new();
    shell.write("model.onnx", layers());
    shell.write("x.json", "[[-1, 0, 0, 0]]");
    shell.succeeds("compile model.onnx");
    for file in ["model.onnx", "model.knok"] {
        let outputs =
            &shell.json(&format!("{file} --input x.json --output a --output m"))["outputs"];
        assert_eq!(
            [&outputs[0]["name"], &outputs[1]["name"], &outputs[2]],
            [&json!("a"), &json!("m"), &Value::Null]
        );
        assert_eq!([&outputs[0]["first"][3], &outputs[1]["first"][3]], [3.0, -3.0]);
        shell.fails(&format!("{file} --output mm"), 2, &["no tensor or node \"mm\"", "[\"m\""]);
    }
}

#[test]
fn verify_names_the_node_that_a_faulty_compiler_gets_wrong() {
    let mut shell = Shell::new();
    shell.write("model.onnx", layers());
    assert_eq!(shell.json("verify model.onnx --dim batch=2")["agrees"], true);
    assert_mentions(shell.succeeds("verify digits.onnx --input seven.png").out, &["agrees"]);

    let real = knok_run_toolchain::IreeCompiler::find().unwrap();
    shell.set("KNOK_CACHE_DIR", "cache");
    shell.use_compiler(&format!(
        "for word; do case $word in *.mlir) sed -i.old s/math.sqrt/math.absf/ \"$word\";; esac; done; exec '{}' \"$@\"",
        real.path().display()
    ));
    shell.fails(
        "verify model.onnx --dim batch=2",
        1,
        &["output \"y\"", "the first to diverge is node \"s\" (Sqrt"],
    );
}

#[test]
fn the_cache_drops_what_was_used_longest_ago_and_nothing_foreign() {
    let mut shell = Shell::new();
    shell.set("KNOK_CACHE_DIR", "cache");
    shell.write("cache/blobs/mine.txt", "kept");
    for (name, value) in [("a", 1.0), ("b", 2.0)] {
        let model = Onnx::new(17).constant("w", row(&[value; 25_000])).output("w");
        shell.write(&format!("{name}.onnx"), model.bytes());
    }
    for name in ["a", "b", "a"] {
        shell.succeeds(&format!("{name}.onnx"));
    }
    let full = shell.json("cache");
    assert!(full["programs"] == 2 && full["bytes"].as_u64().unwrap() > 200_000, "{full}");
    assert_eq!(shell.json("cache --limit 150kB")["programs"], 1);

    shell.set("KNOK_IREE_COMPILE", "nowhere");
    shell.succeeds("a.onnx");
    shell.fails("b.onnx", 3, &["nowhere"]);
    shell.variables.pop();
    assert_eq!(shell.json("b.onnx")["outputs"][0]["max"], 2.0);
    assert!(shell.json("cache")["bytes"].as_u64().unwrap() <= 150_000);
    let cleared = shell.json("cache --clear");
    assert_eq!([&cleared["bytes"], &cleared["limit_bytes"]], [0, 150_000]);
    assert_eq!(shell.list("cache/blobs"), ["mine.txt"]);
}

#[test]
fn a_shell_completes_commands_and_flags() {
    let script = "source <($knok completions bash); COMP_WORDS=(knok-run inspect --do); COMP_CWORD=2; \
                  $(complete -p knok-run | sed \"s/.*-F //; s/ .*//\") knok-run --do inspect; echo $COMPREPLY";
    assert_eq!(Shell::new().script(&format!("bash -c '{script}'")).out, "--dot\n");
}
