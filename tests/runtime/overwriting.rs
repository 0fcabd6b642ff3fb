//! Nothing that writes may replace a file that it read, by whatever name.

use std::collections::BTreeMap;
use std::path::PathBuf;

use knok_run::{Backend, Model};

use crate::onnx::external_data::look_up;
use crate::support::shell::Shell;
use crate::support::{assert_mentions, counting, list, options};

fn with_models() -> Shell {
    let shell = Shell::new();
    shell.write("in/m.onnx", look_up(5000, "m.data", 0).bytes());
    shell.write("in/m.data", counting(&[5000]).as_bytes());
    shell.write("in/config.json", r#"{"id2label": {"0": "a", "1": "b"}}"#);
    shell.write("in/labels.txt", "a\nb\n");
    shell.write_pb("in/at.pb", &list(&[0, 1]));
    let ty = "tensor<2xf32>";
    shell.write("in/f.mlir", format!("func.func @main(%w: {ty}) -> {ty} {{ return %w : {ty} }}"));
    let view = safetensors::tensor::TensorView::new(safetensors::Dtype::F32, vec![2], &[0; 8]);
    shell.write(
        "in/w.safetensors",
        safetensors::serialize([("arg0", view.unwrap())], None).unwrap(),
    );
    shell.succeeds("compile in/m.onnx --emit ir -o in/g.kir");
    shell
}

fn contents(shell: &Shell) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = shell.list("in").into_iter().map(|name| shell.path("in").join(name));
    paths.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

/// With `out/NAME` as each kind of link to `in/FILE`, the command must refuse and write nothing.
#[track_caller]
fn assert_spares(shell: &Shell, file: &str, name: &str, arguments: &str) {
    let before = contents(shell);
    for link in ["ln -s ../in", "ln in"] {
        let made = shell.script(&format!("rm -rf out && mkdir out && {link}/{file} out/{name}"));
        assert_eq!(made.code, Some(0), "{}", made.err);
        shell.fails(arguments, 2, &["cannot write", name, file]);
        assert!(contents(shell) == before && shell.list("out") == [name], "{arguments}");
    }
}

#[test]
fn compile_spares_what_it_read() {
    let shell = with_models();
    let sources = [
        ("in/m.onnx", "m.onnx"),
        ("in/m.onnx", "m.data"),
        ("in/m.onnx", "config.json"),
        ("in/g.kir", "g.kir"),
        ("in/g.kir", "g.kir.weights"),
        ("in/f.mlir --weights in/w.safetensors", "f.mlir"),
        ("in/f.mlir --weights in/w.safetensors", "w.safetensors"),
    ];
    for (model, file) in sources {
        for stage in ["bundle", "ir", "schedule", "mlir", "vmfb"] {
            let arguments = format!("compile {model} --emit {stage} -o out/x.knok");
            assert_spares(&shell, file, "x.knok", &arguments);
        }
        for stage in ["ir", "schedule"] {
            let arguments = format!("compile {model} --emit {stage} -o out/x.kir");
            assert_spares(&shell, file, "x.kir.weights", &arguments);
        }
    }
    shell.script("mkdir repo && cp -r in repo/onnx && mv repo/onnx/config.json repo");
    shell.fails("compile repo/onnx/m.onnx -o repo/config.json", 2, &["a side file"]);
    shell.script("ln -s in linked; ln -s in/m.data m.knok");
    shell.fails("compile in/m.onnx -o linked/../in/./m.data", 2, &["external data"]);
    shell.fails("compile in/m.onnx", 2, &["m.knok", "external data"]);
}

#[test]
fn a_run_spares_what_it_read() {
    let shell = with_models();
    let run = "in/m.onnx --input in/at.pb --labels in/labels.txt --output-dir out";
    for file in ["m.onnx", "m.data", "config.json", "at.pb", "labels.txt"] {
        assert_spares(&shell, file, "output_0.npy", run);
    }
    let weights = "in/f.mlir --weights in/w.safetensors --output-dir out";
    assert_spares(&shell, "w.safetensors", "output_0.npy", weights);

    // The output for the first file of a folder would replace the second before it is read.
    shell.write("folder/a.json", "[0, 1]");
    shell.write("folder/b.json", "[2, 3]");
    shell
        .script("mkdir -p results/a.json && ln -s ../../folder/b.json results/a.json/output_0.npy");
    shell.fails("in/m.onnx --input folder --output-dir results", 2, &["an input", "b.json"]);
    assert_eq!(std::fs::read(shell.path("folder/b.json")).unwrap(), b"[2, 3]");
}

#[test]
fn a_bundle_replaces_itself_only_if_that_loses_nothing() {
    let shell = Shell::new();
    shell.write("m.onnx", {
        let model = crate::support::onnx::Onnx::new(17).input("x", "f32[n]");
        model.nodes("inner = Neg(x); y = Exp(inner)").output("y, inner").bytes()
    });
    shell.succeeds("compile m.onnx");
    shell.succeeds("compile m.knok -o m.knok");
    for flags in ["", " -o m.knok --dim n=2", " -o m.knok --emit ir", " -o m.knok --emit vmfb"] {
        shell.fails(&format!("compile m.knok{flags}"), 2, &["the model itself"]);
    }
    let path = shell.path("m.knok");
    let save = |model: &Model| model.save_bundle(&path, &[Backend::LlvmCpu], &options());
    let bundle = Model::open(&path).unwrap();
    save(&bundle).unwrap();
    assert_mentions(save(&bundle.with_outputs(["y"]).unwrap()).unwrap_err(), &["the model itself"]);
}

#[test]
fn the_library_spares_a_model_s_files() {
    let (shell, options) = (with_models(), options());
    let (before, path) = (contents(&shell), |name: &str| shell.path("in").join(name));
    let onnx = knok_run::import_onnx(path("m.onnx")).unwrap();
    let module = knok_run::import_stablehlo(path("f.mlir")).unwrap();
    let models = [
        (onnx.with_outputs(["y"]).unwrap(), "m.onnx"),
        (onnx, "m.data"),
        (Model::open(path("g.kir")).unwrap(), "g.kir.weights"),
        (module.with_weights([("arg0", counting(&[2]))]).unwrap(), "f.mlir"),
    ];
    for (model, file) in models {
        let outcomes = [
            model.save_bundle(path(file), &[Backend::LlvmCpu], &options),
            model.save_ir(path(file), &options),
            model.save_schedule(path(file), &options),
        ];
        outcomes.into_iter().for_each(|outcome| assert_mentions(outcome.unwrap_err(), &[file]));
    }
    assert!(contents(&shell) == before);
}
