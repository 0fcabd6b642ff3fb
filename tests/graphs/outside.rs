//! Builds `tests/data/outside`, a crate of its own that uses the macros, and runs it with no compiler.

use std::path::Path;
use std::process::Command;

use crate::support::onnx::Onnx;
use crate::support::{assert_mentions, cache_dir, repository, row};

fn copy(from: &str, to: &Path) {
    std::fs::create_dir_all(to.parent().unwrap()).unwrap();
    std::fs::copy(repository().join(from), to).unwrap();
}

#[test]
fn a_crate_outside_the_workspace_embeds_its_models() {
    let folder = tempfile::tempdir().unwrap();
    let place = |name: &str| folder.path().join(name);
    let manifest =
        std::fs::read_to_string(repository().join("tests/data/outside/manifest.toml")).unwrap();
    std::fs::write(
        place("Cargo.toml"),
        manifest.replace("\"../../..\"", &format!("{:?}", repository())),
    )
    .unwrap();
    for (from, to) in [
        ("Cargo.lock", "Cargo.lock"),
        ("tests/data/outside/main.rs", "src/main.rs"),
        ("tests/data/outside/graphs.rs", "src/graphs.rs"),
        ("tests/data/outside/scale.mlir", "scale.mlir"),
        ("tests/data/linalg/layers.mlir", "layers.mlir"),
        ("models/digits.onnx", "digits.onnx"),
    ] {
        copy(from, &place(to));
    }
    let write_model = |term: f32| {
        let model =
            Onnx::new(17).input("Rows.In", "f32[batch,2]").constant("term", row(&[term, 0.0]));
        let model = model.nodes("sum = Add(Rows.In, term)").nodes("found = NonZero(sum)");
        std::fs::write(place("model.onnx"), model.output("sum, found").bytes()).unwrap();
    };

    // It shares the checkout's folder of builds, and so IREE's runtime and melior.
    let binary = Path::new(env!("CARGO_BIN_EXE_knok-run")).with_file_name("outside");
    let build = |flags: &[&str]| {
        let mut cargo = Command::new(repository().join("scripts/cargo"));
        cargo.args(["rustc", "--offline", "--manifest-path"]).arg(place("Cargo.toml"));
        let done = cargo
            .args(["--", "-Dwarnings"])
            .args(flags)
            .env("KNOK_CACHE_DIR", cache_dir())
            .output()
            .unwrap();
        let log = String::from_utf8(done.stderr).unwrap();
        assert!(done.status.success(), "{log}");
        log
    };
    let run = || {
        let empty = tempfile::tempdir().unwrap();
        let done = Command::new(&binary)
            .env_clear()
            .env("HOME", empty.path())
            .current_dir(&empty)
            .output()
            .unwrap();
        assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8(done.stdout).unwrap()
    };
    let holds =
        |text: &str| String::from_utf8_lossy(&std::fs::read(&binary).unwrap()).contains(text);

    write_model(10.0);
    build(&[]);
    assert_mentions(run(), &["the model gives [11.0, 2.0]"]);
    // Neither a symbol of theirs, nor the name of a library that has them.
    assert!(
        holds("iree_vm_invoke")
            && !["mlirContextCreate", "_ZN4llvm", "libLLVM", "libMLIR"].into_iter().any(holds)
    );
    assert!(binary.metadata().unwrap().len() < 30 << 20);
    assert!(!build(&[]).contains("Compiling outside"));

    // One graph leaves its CPU open. The others name the least.
    let has_code_for = |cpu: &str| holds(&format!("\"cpu\":\"{cpu}\""));
    let is_x86 = cfg!(target_arch = "x86_64");
    assert_eq!(["x86-64-v3", "x86-64-v4", "aarch64"].map(has_code_for), [is_x86, is_x86, !is_x86]);

    write_model(20.0);
    build(&[]);
    assert_mentions(run(), &["the model gives [21.0, 2.0]"]);

    if is_x86 {
        build(&["-Ctarget-cpu=x86-64-v4"]);
        assert_eq!(["x86-64-v3", "x86-64-v4"].map(has_code_for), [false, true]);
    }
}
