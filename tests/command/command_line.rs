//! The `knok-run` binary, as a user runs it.

use std::path::PathBuf;
use std::process::Command;

use knok_run::Tensor;
use knok_run_importer::onnx::files::decode_sequence;
use serde_json::{Value, json};

use crate::support::onnx::Attribute::Int;
use crate::support::onnx::Onnx;
use crate::support::shell::{Shell, read_pb};
use crate::support::{assert_mentions, counting, floats, repository};

fn subtraction() -> Vec<u8> {
    Onnx::new(17)
        .input("a", "f32[n]")
        .input("b", "f32[n]")
        .nodes("../y = Sub(a, b)")
        .output("../y")
        .bytes()
}

#[test]
fn the_readme_s_first_command_classifies_its_picture() {
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    let command = readme.lines().find_map(|line| line.strip_prefix("scripts/run ")).unwrap();
    let finished = Shell::new().succeeds(&command.replace("models/", ""));
    assert_mentions(&finished.out, &["top     class 7 "]);
    assert_eq!(
        finished.err.lines().count(),
        1,
        "one note, and no progress off a terminal: {}",
        finished.err
    );
}

#[test]
fn named_inputs_go_first_and_outputs_are_written_by_position() {
    let shell = Shell::new();
    shell.write("model.onnx", subtraction());
    shell.write_pb("ten.pb", &floats(&[1], &[10.0]));
    shell.write_pb("one.pb", &floats(&[1], &[1.0]));
    let report = shell
        .json("model.onnx --input one.pb --input a=ten.pb --output-dir out --output-format pb");
    assert_eq!(read_pb(&shell.path("out/output_0.pb")), floats(&[1], &[9.0]));
    let output = &report["outputs"][0];
    assert_eq!(
        [&output["name"], &output["shape"], &output["file"]],
        [&json!("../y"), &json!([1]), &json!("out/output_0.pb")]
    );
}

#[test]
fn sequences_and_optionals_go_through_pb_files() {
    let shell = Shell::new();
    let split = Onnx::new(18).input("x", "f32[2]").nodes("parts = SplitToSequence(x)");
    shell.write("split.onnx", split.output("parts").bytes());
    shell.write_pb("x.pb", &floats(&[2], &[3.0, 4.0]));
    shell.fails("split.onnx --input x.pb --output-dir out", 2, &["--output-format pb"]);
    shell.succeeds("split.onnx --input x.pb --output-dir out --output-format pb");
    let written = std::fs::read(shell.path("out/output_0.pb")).unwrap();
    assert_eq!(
        decode_sequence(written.into()).unwrap(),
        [3.0, 4.0].map(|value| floats(&[1], &[value]))
    );

    let join = Onnx::new(18).input("parts", "f32[1]").in_sequence();
    let join = join.input("extra", "f32[1]").optional().nodes("has = OptionalHasElement(extra)");
    let join = join.node("y = ConcatFromSequence(parts)", &[("axis", Int(0))]);
    shell.write("join.onnx", join.output("y, has").bytes());
    shell.succeeds("join.onnx --input out/output_0.pb --output-dir joined --output-format pb");
    assert_eq!(read_pb(&shell.path("joined/output_0.pb")), floats(&[2], &[3.0, 4.0]));
    assert_eq!(read_pb(&shell.path("joined/output_1.pb")), Tensor::scalar(false));
}

#[test]
fn an_output_that_is_a_symbolic_link_is_written_through_it() {
    let shell = Shell::new();
    shell.write("real.mlir", "");
    std::os::unix::fs::symlink("real.mlir", shell.path("link.mlir")).unwrap();
    shell.succeeds("compile digits.onnx --emit mlir -o link.mlir");
    assert!(shell.path("link.mlir").is_symlink());
    assert_mentions(std::fs::read_to_string(shell.path("real.mlir")).unwrap(), &["func.func"]);
}

#[test]
fn without_inputs_seeded_ones_are_made_and_that_is_said() {
    let shell = Shell::new();
    shell.write("model.onnx", subtraction());
    let finished = shell.succeeds("model.onnx");
    assert_mentions(&finished.err, &["seeded", "size of 1 for \"n\""]);
    assert_eq!(finished.out, shell.succeeds("model.onnx").out);
    assert_ne!(finished.out, shell.succeeds("model.onnx --seed 1").out);
    assert_eq!(shell.json("model.onnx --dim n=5")["outputs"][0]["shape"], json!([5]));
}

#[test]
fn a_wrong_call_model_or_input_exits_2() {
    let shell = Shell::new();
    shell.write("notes.onnx", "These are my notes.\n");
    shell.write("model.onnx", subtraction());
    shell.write_pb("small.pb", &counting(&[1, 1, 8, 8]));
    shell.fails("absent.onnx", 2, &["absent.onnx", "No such file"]);
    shell.fails("notes.onnx", 2, &["notes.onnx", "not an ONNX model"]);
    shell.fails("seven.png", 2, &["not an ONNX model"]);
    shell.fails(
        "digits.onnx --input small.pb",
        2,
        &["input \"picture\": expected f32[1,1,16,16], but got f32[1,1,8,8]"],
    );
    shell.fails("digits.onnx --input absent.npy", 2, &["absent.npy", "No such file"]);
    shell.fails("digits.onnx --input photo=seven.png", 2, &["no input \"photo\"", "\"picture\""]);
    shell.fails("digits.onnx --input seven.png --input seven.png", 2, &["no input is left"]);
    shell.fails("model.onnx --input small.pb", 2, &["input \"b\" is missing"]);
    shell.fails("model.onnx --input seven.png", 2, &["expected f32[n], but got a picture"]);
    shell.fails("digits.onnx --backend abacus", 2, &["llvm-cpu, metal-spirv"]);
    shell.fails("digits.onnx --dim n=1", 2, &["no symbolic size \"n\""]);
    shell.fails("compile digits.onnx -o digits.onnx", 2, &["the model itself"]);
    let report: Value = serde_json::from_str(&shell.run("absent.onnx --json").out).unwrap();
    assert_eq!(report["exit_code"], 2);
}

#[test]
fn a_missing_or_failing_compiler_exits_3() {
    let mut shell = Shell::new();
    shell.set("KNOK_CACHE_DIR", "cache");
    shell.set("KNOK_IREE_COMPILE", "nowhere");
    shell.fails("digits.onnx", 3, &["KNOK_IREE_COMPILE", "nowhere"]);
    shell.use_compiler("echo 'IREE compiler version 2.0.0'");
    shell.fails("digits.onnx", 3, &["is not release", "knok-run setup"]);
    shell.use_compiler(&format!(
        "[ \"$1\" = --version ] && echo 'version {}' || kill -SEGV $$",
        knok_run_toolchain::IREE_VERSION
    ));
    shell.fails("digits.onnx", 3, &["SIGSEGV"]);

    shell.variables.push(("KNOK_IREE_COMPILE", PathBuf::new()));
    for variable in ["HOME", "XDG_DATA_HOME", "PATH"] {
        shell.set(variable, "empty");
    }
    shell.fails("digits.onnx", 3, &["was not found", "knok-run setup"]);
}

#[test]
fn a_second_run_starts_no_compiler_unless_the_cache_is_damaged() {
    let mut shell = Shell::new();
    let real = knok_run_toolchain::IreeCompiler::find().unwrap();
    shell.set("KNOK_CACHE_DIR", "cache");
    shell.use_compiler(&format!("echo >> starts; exec '{}' \"$@\"", real.path().display()));
    let starts_compiler = |arguments: &str| {
        shell.write("starts", "");
        assert_eq!(shell.class(arguments, "seven.png"), 7);
        shell.path("starts").metadata().unwrap().len() > 0
    };
    assert!(starts_compiler("digits.onnx"));
    assert!(!starts_compiler("digits.onnx"));
    assert!(!starts_compiler("digits.onnx --threads 1"));

    let blobs = shell.path("cache/blobs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let largest = blobs.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    std::fs::write(&largest, vec![0; largest.metadata().unwrap().len() as usize]).unwrap();
    assert!(starts_compiler("digits.onnx"));
    assert!(!starts_compiler("digits.onnx"));
    assert!(starts_compiler("digits.onnx --no-kernels"));
}

#[test]
fn other_weights_are_another_cache_entry_and_an_unusable_cache_is_skipped() {
    let mut shell = Shell::new();
    let first_value = |shell: &Shell, weight: f32| {
        let model = Onnx::new(17).constant("w", floats(&[40], &[weight; 40])).output("w");
        shell.write("model.onnx", model.bytes());
        shell.json("model.onnx")["outputs"][0]["first"][0].clone()
    };
    assert_eq!([first_value(&shell, 1.0), first_value(&shell, 2.0)], [1.0, 2.0]);
    shell.set("KNOK_CACHE_DIR", "seven.png");
    assert_eq!(first_value(&shell, 3.0), 3.0);
}

#[test]
fn compile_writes_each_stage_and_a_bundle_needs_no_compiler() {
    let mut shell = Shell::new();
    shell.succeeds("compile digits.onnx --emit ir -o graph.kir");
    assert_eq!(shell.class("graph.kir", "seven.png"), 7);
    assert_mentions(
        shell.succeeds("compile digits.onnx --emit mlir").out,
        &["\"hal_loader.executable.dispatch\"", "\"vector.fma\"", "Conv\")"],
    );
    shell.succeeds("compile digits.onnx --emit vmfb");
    assert!(shell.path("digits.vmfb").is_file());

    shell.succeeds("compile digits.onnx --backend llvm-cpu,metal-spirv -o both.knok");
    assert!(
        String::from_utf8_lossy(&std::fs::read(shell.path("both.knok")).unwrap())
            .contains("#include <metal_stdlib>")
    );
    shell.set("KNOK_IREE_COMPILE", "nowhere");
    shell.set("KNOK_CACHE_DIR", "cache");
    assert_eq!(shell.class("both.knok", "seven.png"), 7);
}

#[test]
#[cfg(not(target_os = "macos"))]
fn running_on_metal_without_a_device_exits_3() {
    let shell = Shell::new();
    shell.fails("digits.onnx --backend metal-spirv", 3, &["no Metal device"]);
    shell.succeeds("compile digits.onnx --backend metal-spirv");
    shell.fails("digits.knok", 3, &["no Metal device"]);
}

#[test]
fn bench_reports_its_settings_and_times() {
    let finished = Shell::new().succeeds("--json bench digits.onnx --iterations 4 --threads 1");
    let report: Value = serde_json::from_str(&finished.out).unwrap();
    assert_eq!([&report["iterations"], &report["threads"]], [4, 1]);
    assert!(
        [0.0, report["min_ms"].as_f64().unwrap(), report["median_ms"].as_f64().unwrap()]
            .is_sorted()
    );
}

#[test]
fn a_profile_gives_each_node_its_share_of_the_peak() {
    let shell = Shell::new();
    let report = shell.json("bench digits.onnx --iterations 4 --profile");
    let number = |value: &Value| value.as_f64().unwrap();
    let steps = report["profile"].as_array().unwrap();
    assert_eq!(
        steps.iter().map(|step| number(&step["flops"])).sum::<f64>(),
        number(&report["flops"])
    );
    let conv = steps
        .iter()
        .find(|step| step["kernel"] == "gemm" && step["node"].to_string().contains("Conv"))
        .unwrap();
    let rate = number(&conv["flops"]) / number(&conv["ms"]) / 1e6;
    assert!(
        rate > 0.0
            && (rate / number(&report["peak_gflops"]) / number(&conv["share_of_peak"]) - 1.0).abs()
                < 1e-9
    );
    assert_mentions(
        shell.succeeds("bench digits.onnx --iterations 1 --profile").out,
        &["of peak", "Conv", "GFLOPS"],
    );
}

#[test]
#[cfg(target_os = "linux")]
fn threads_sets_the_number_of_workers() {
    let shell = Shell::new();
    shell.succeeds("digits.onnx");
    for threads in [2, 5] {
        // The run waits at this pipe for its input, with its device open.
        let pipe = shell.path(&format!("{threads}.npy"));
        assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let mut command = Command::new(env!("CARGO_BIN_EXE_knok-run"));
        command
            .arg(shell.path("digits.onnx"))
            .arg(format!("--threads={threads}"))
            .arg("--input")
            .arg(&pipe);
        let mut child = command.envs(shell.variables.clone()).spawn().unwrap();
        let tasks = format!("/proc/{}/task", child.id());
        let workers = || {
            let names = std::fs::read_dir(&tasks)
                .unwrap()
                .filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok());
            1 + names.filter(|name| name.starts_with("knok-worker")).count()
        };
        let pause = || std::thread::sleep(std::time::Duration::from_millis(100));
        (0..600).take_while(|_| workers() < threads).for_each(|_| pause());
        pause();
        let found = workers();
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(found, threads);
    }
}

#[test]
fn test_tells_a_pass_from_a_difference_and_a_refusal() {
    let shell = Shell::new();
    for (case, expected) in
        [("right", [2.0, f32::NAN]), ("near", [2.01, f32::NAN]), ("lost_nan", [2.0, 0.0])]
    {
        shell.write(&format!("cases/{case}/model.onnx"), subtraction());
        for (file, values) in
            [("input_0", [3.0, f32::NAN]), ("input_1", [1.0, 1.0]), ("output_0", expected)]
        {
            shell.write_pb(
                &format!("cases/{case}/test_data_set_0/{file}.pb"),
                &floats(&[2], &values),
            );
        }
    }
    shell.write("cases/empty/model.onnx", subtraction());
    assert_eq!(shell.json("test cases/right")["passed"], 1);
    shell.fails("test cases/near", 1, &["output \"../y\"", "element 0 is 2.0"]);
    shell.succeeds("test cases/near --rtol 0.01");
    shell.fails("test cases/lost_nan --atol 100", 1, &["element 1 is NaN"]);
    shell.fails("test cases/empty", 2, &["no test_data_set_N"]);
    shell.fails("test cases", 1, &["1 passed, 3 failed"]);
    shell.write("others/misnamed/net.onnx", subtraction());
    shell.fails("test others", 2, &["there is no model.onnx"]);
    shell.write_pb("others/misnamed/test_data_set_0/input_0.pb", &floats(&[2], &[0.0; 2]));
    shell.fails("test cases/right others", 2, &["it has no model.onnx", "1 passed, 1 failed"]);
    shell.write("others/misnamed/model.onnx", subtraction());
    shell.fails("test others", 2, &["has no output_0.pb"]);
    shell.write("cases/near/data.json", "\u{feff}{\"rtol\": 0.01}\r\n");
    shell.succeeds("test cases/near");
}

#[test]
fn setup_refuses_a_wheel_that_is_not_the_release() {
    let mut shell = Shell::new();
    let platforms = [
        "macosx_13_0_universal2",
        "manylinux_2_27_aarch64.manylinux_2_28_aarch64",
        "manylinux_2_27_x86_64.manylinux_2_28_x86_64",
    ];
    for platform in platforms {
        let version = knok_run_toolchain::IREE_VERSION;
        shell.write(
            &format!("mirror/iree_base_compiler-{version}-cp312-abi3-{platform}.whl"),
            "no wheel",
        );
    }
    let mirror = format!("file://{}", shell.path("mirror").display());
    shell.variables.push(("KNOK_IREE_MIRROR", mirror.into()));
    for variable in ["HOME", "XDG_DATA_HOME"] {
        shell.set(variable, "empty");
    }
    shell.fails("setup", 3, &["SHA-256"]);
}
