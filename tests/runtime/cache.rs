//! The cache never serves a program for other weights than a file has now, or from another compiler.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use knok_run::Tensor;
use knok_run_toolchain::IreeCompiler;

use crate::onnx::external_data::look_up;
use crate::support::onnx::Onnx;
use crate::support::shell::Shell;
use crate::support::{list, row};

const LENGTH: usize = 5000;
/// The last weight, by whose bytes it is found in a file.
const FIRST_VALUE: f32 = 1234.5;

/// Another process that has a file mapped, as `np.memmap` does, and no descriptor of it.
struct Writer(Child);

impl Writer {
    fn open(path: &Path, value: f32) -> Self {
        let script = "import ctypes, os, sys\n\
            file = os.open(sys.argv[1], os.O_RDWR)\n\
            size, c = os.fstat(file).st_size, ctypes.CDLL(None)\n\
            c.mmap.restype = ctypes.c_void_p\n\
            start = c.mmap(None, ctypes.c_size_t(size), 3, 1, file, ctypes.c_long(0))\n\
            os.close(file)\n\
            at = ctypes.string_at(start, size).rindex(bytes(ctypes.c_float(float(sys.argv[2]))))\n\
            for line in sys.stdin: ctypes.c_float.from_address(start + at).value = float(line); print(flush=True)";
        let mut python = Command::new("python3");
        python.args(["-c", script]).arg(path).arg(value.to_string());
        Self(python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn set(&mut self, value: f32) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{value}").unwrap();
        let answer = BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next();
        answer.expect("the writer has failed").unwrap();
        settle();
    }

    fn close(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

/// A file that has only just changed is never recorded, which would hide the fault.
fn settle() {
    std::thread::sleep(Duration::from_millis(120));
}

fn weights(last: f32) -> Tensor {
    row(&[&[0.0; LENGTH - 1][..], &[last]].concat())
}

/// On the disk, and on tmpfs where there is one.
fn shells() -> Vec<Shell> {
    let places = [Path::new(env!("CARGO_TARGET_TMPDIR")), Path::new("/dev/shm")];
    let shell = |place| {
        let mut shell = Shell { folder: tempfile::tempdir_in(place).unwrap(), ..Shell::new() };
        shell.set("KNOK_CACHE_DIR", "cache");
        shell.write_pb("at.pb", &list(&[-1, -1]));
        shell
    };
    places.into_iter().filter(|place| place.is_dir()).map(shell).collect()
}

#[track_caller]
fn assert_each_write_shows(shell: &Shell, file: &str, arguments: &str) {
    let largest = || shell.json(arguments)["outputs"][0]["max"].clone();
    let mut writer = Writer::open(&shell.path(file), FIRST_VALUE);
    for value in [7.5, 8.5] {
        writer.set(value);
        assert_eq!(largest(), value, "{:?}", shell.folder);
    }
    writer.set(7.5);
    writer.close();
    assert_eq!(largest(), 7.5, "after the writer has ended, in {:?}", shell.folder);

    // It reads the page before it writes, which on tmpfs sets no time.
    let mut writer = Writer::open(&shell.path(file), 7.5);
    writer.set(8.5);
    writer.close();
    assert_eq!(largest(), 8.5, "after a second writer, in {:?}", shell.folder);
}

#[test]
fn a_write_through_a_mapping_shows_in_external_data() {
    for shell in shells() {
        shell.write("w", weights(FIRST_VALUE).as_bytes());
        shell.write("model.onnx", look_up(LENGTH as i64, "w", 0).bytes());
        assert_each_write_shows(&shell, "w", "model.onnx --input at.pb");
    }
}

#[test]
fn a_write_through_a_mapping_shows_in_a_model_and_in_a_file_of_weights() {
    let shell = shells().remove(0);
    shell
        .write("model.onnx", Onnx::new(17).constant("w", weights(FIRST_VALUE)).output("w").bytes());
    assert_each_write_shows(&shell, "model.onnx", "model.onnx");

    let ty = format!("tensor<{LENGTH}xf32>");
    shell.write("model.mlir", format!("func.func @main(%w: {ty}) -> {ty} {{ return %w : {ty} }}"));
    let data = weights(FIRST_VALUE);
    let view = safetensors::tensor::TensorView::new(
        safetensors::Dtype::F32,
        vec![LENGTH],
        data.as_bytes(),
    );
    shell.write("w.safetensors", safetensors::serialize([("arg0", view.unwrap())], None).unwrap());
    assert_each_write_shows(&shell, "w.safetensors", "model.mlir --weights w.safetensors");
}

#[test]
fn a_write_through_a_mapping_is_damage_to_a_bundle_or_an_archive() {
    for shell in shells() {
        shell.write(
            "model.onnx",
            Onnx::new(17).constant("w", weights(FIRST_VALUE)).output("w").bytes(),
        );
        shell.succeeds("compile model.onnx");
        shell.succeeds("compile model.onnx --emit ir");
        for (file, model) in [("model.knok", "model.knok"), ("model.kir.weights", "model.kir")] {
            let mut writer = Writer::open(&shell.path(file), FIRST_VALUE);
            writer.set(FIRST_VALUE);
            shell.succeeds(model);
            writer.set(7.5);
            writer.close();
            shell.fails(model, 2, &["damaged"]);
        }
    }
}

#[test]
fn a_program_for_weights_that_changed_after_they_were_hashed_is_not_kept() {
    let mut shell = shells().remove(0);
    let model = look_up(LENGTH as i64, "w", 0).nodes("z = Neg(w)").output("z");
    shell.write("model.onnx", model.bytes());
    shell.write("w", weights(1.5).as_bytes());
    let real = IreeCompiler::find().unwrap();
    shell.use_compiler(&format!(
        "[ -f next ] && dd if=next of=w conv=notrunc 2>/dev/null && rm next; exec '{}' \"$@\"",
        real.path().display()
    ));
    shell.write("next", weights(2.5).as_bytes());
    shell.succeeds("model.onnx --input at.pb");
    assert_eq!(shell.json("cache")["programs"], 0);
    shell.write("w", weights(1.5).as_bytes());
    assert_eq!(shell.json("model.onnx --input at.pb")["outputs"][1]["min"], -1.5);
}

#[test]
fn the_program_of_another_compiler_is_not_used() {
    let (mut shell, real) = (Shell::new(), IreeCompiler::find().unwrap());
    shell.set("KNOK_CACHE_DIR", "cache");
    let model = Onnx::new(17).input("x", "f32[1]").nodes("y = Sqrt(x)").output("y");
    shell.write("model.onnx", model.bytes());
    shell.write_pb("x.pb", &row(&[9.0]));
    let result = |shell: &Shell| shell.json("model.onnx --input x.pb")["outputs"][0]["max"].clone();
    shell.use_compiler(&format!(
        "for word; do case $word in *.mlir) sed -i.old s/math.sqrt/math.absf/ \"$word\";; esac; done; exec '{}' \"$@\"",
        real.path().display()
    ));
    assert_eq!(result(&shell), 9.0);
    shell.variables.pop();
    assert_eq!(result(&shell), 3.0);
}

#[test]
fn models_that_differ_only_in_their_weights_share_their_code() {
    let (mut shell, real) = (Shell::new(), IreeCompiler::find().unwrap());
    shell.set("KNOK_CACHE_DIR", "cache");
    shell.use_compiler(&format!(
        "case \"$*\" in *.mlir*) printf x >>compiles;; esac; exec '{}' \"$@\"",
        real.path().display()
    ));
    shell.write_pb("x.pb", &row(&[2.0; LENGTH]));
    let run = |node: &str, last: f32| {
        let model =
            Onnx::new(17).input("x", &format!("f32[{LENGTH}]")).constant("w", weights(last));
        shell.write("model.onnx", model.nodes(node).output("y").bytes());
        let largest = shell.json("model.onnx --input x.pb")["outputs"][0]["max"].as_f64().unwrap();
        (largest, shell.path("compiles").metadata().unwrap().len())
    };
    assert_eq!(run("y = Mul(x, w)", 3.0), (6.0, 1));
    assert_eq!(run("y = Mul(x, w)", 5.0), (10.0, 1));
    assert_eq!(run("y = Add(x, w)", 5.0), (7.0, 2));
    for blob in shell.list("cache/blobs") {
        shell.write(&format!("cache/blobs/{blob}"), "damaged");
    }
    assert_eq!(run("y = Mul(x, w)", 7.0), (14.0, 3));
}

#[test]
fn clearing_spares_foreign_files_with_names_like_the_cache_s() {
    let mut shell = Shell::new();
    shell.set("KNOK_CACHE_DIR", "cache");
    let hash = "5f".repeat(32);
    let foreign = ["blobs", "code", "embedded", "programs"].map(|folder| (folder, &*hash));
    let foreign = [&foreign[..], &[("hashes", "2024-01")]].concat();
    foreign
        .iter()
        .for_each(|(folder, name)| shell.write(&format!("cache/{folder}/{name}"), "mine"));
    for _ in 0..2 {
        shell.succeeds("digits.onnx");
        settle();
    }
    // Without its entry, a blob is known by its hash alone.
    shell.succeeds("digits.onnx --no-kernels");
    let entry = shell.list("cache/programs").into_iter().find(|name| *name != hash).unwrap();
    std::fs::remove_file(shell.path("cache/programs").join(entry)).unwrap();
    assert_eq!(shell.json("cache")["programs"], 1);
    assert_eq!(shell.json("cache --clear")["bytes"], 0);
    for (folder, name) in foreign {
        assert_eq!(shell.list(&format!("cache/{folder}")), [name]);
    }
}
