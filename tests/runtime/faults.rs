//! What goes wrong around a run must leave no wrong result, no part of a file and no child.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use knok_run::Model;
use knok_run_ir::expr::v;
use knok_run_toolchain::{IREE_VERSION, IreeCompiler};

use crate::support::onnx::Onnx;
use crate::support::shell::{Finished, Shell};
use crate::support::{assert_mentions, graph, noise, options, row};

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let pause = || std::thread::sleep(Duration::from_millis(20));
    assert!((0..3000).any(|_| holds() || (pause(), false).1), "{what}");
}

fn with_own_folders() -> Shell {
    let mut shell = Shell::new();
    shell.set("KNOK_CACHE_DIR", "cache");
    shell.set("TMPDIR", "tmp");
    std::fs::create_dir(shell.path("tmp")).unwrap();
    shell
}

/// Its compiler starts a helper, writes both process numbers into `started`, and goes on to `then`.
fn with_compiler_that(then: &str) -> Shell {
    let mut shell = with_own_folders();
    shell.use_compiler(&format!(
        "[ \"$1\" = --version ] && echo 'version {IREE_VERSION}' && exit\n\
         trap '' TERM INT; sleep 600 & echo $$,$! > draft; mv draft started; {then}"
    ));
    shell
}

#[track_caller]
fn assert_nothing_is_left(shell: &Shell) {
    let numbers = std::fs::read_to_string(shell.path("started")).unwrap();
    eventually("the compiler and its helper end", || {
        let states =
            Command::new("ps").args(["-o", "stat=", "-p", numbers.trim()]).output().unwrap();
        String::from_utf8_lossy(&states.stdout).lines().all(|state| state.trim().starts_with('Z'))
    });
    eventually("the temporary files go", || shell.list("tmp").is_empty());
    assert!(!shell.path("digits.knok").exists() && shell.list("cache/programs").is_empty());
}

fn signal(child: &Child, name: &str) {
    let script = format!("kill -s {name} {}", child.id());
    assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
}

#[test]
fn a_compiler_that_crashes_or_hangs_exits_3_and_is_cleaned_up() {
    for (then, cause) in [
        ("for last; do :; done; echo half > \"$last\"; kill -SEGV $$", "SIGSEGV"),
        ("wait", "did not finish within 3 s"),
    ] {
        let shell = with_compiler_that(then);
        shell.fails("compile digits.onnx --timeout 3", 3, &[cause]);
        assert_nothing_is_left(&shell);
    }
}

#[test]
fn a_compiler_that_writes_nonsense_does_not_spoil_the_cache() {
    let mut shell = with_compiler_that("for last; do :; done; echo nonsense > \"$last\"");
    shell.fails("digits.onnx", 3, &["error"]);
    shell.variables.pop();
    assert_eq!(shell.class("digits.onnx", "seven.png"), 7);
}

#[test]
fn a_large_program_compiles_in_stages_to_the_same_result_and_any_stage_may_fail() {
    let mut shell = with_own_folders();
    let iree = IreeCompiler::find().unwrap().path().display().to_string();
    shell.use_compiler(&format!(
        "echo \"$*\" >> runs; [ -e fault ] && case \"$*\" in *from=executable-targets*) . ./fault;; esac\n\
         exec '{iree}' \"$@\""
    ));
    // Each width takes a kernel of its own.
    let layers = graph(&["f32[n,9]"], |b, x| {
        (9..29).try_fold(x[0], |x, width| {
            let y = v(x).matmul(v(noise(&[width, width + 1], width as u64)));
            y.tanh().build(b)
        })
    });
    Model::from(layers.unwrap()).save_ir(shell.path("layers.kir"), &options()).unwrap();
    shell.write_pb("x.pb", &noise(&[11, 9], 0));
    let run = "layers.kir --input x.pb";
    let stages =
        || std::fs::read_to_string(shell.path("runs")).unwrap().matches("from=abi").count();

    let result = |folder: &str| std::fs::read(shell.path(folder).join("output_0.npy")).unwrap();
    shell.succeeds(&format!("{run} --output-dir whole --compiler-flag=--verify=false"));
    assert_eq!(stages(), 0);
    shell.succeeds(&format!("{run} --output-dir staged"));
    assert_eq!(result("staged"), result("whole"));
    assert!(stages() > 0);

    shell.succeeds("cache --clear");
    shell.write("fault", "echo broken >&2; exit 1");
    shell.fails(run, 3, &["broken"]);
    shell.write("fault", "sleep 600");
    shell.fails("compile layers.kir --timeout 3", 3, &["did not finish within 3 s"]);
    eventually("the temporary files go", || shell.list("tmp").is_empty());
}

#[test]
fn an_interrupt_or_a_kill_takes_the_compiler_along() {
    for name in ["INT", "TERM", "KILL"] {
        let shell = with_compiler_that("wait");
        let mut child = shell.command("compile digits.onnx").spawn().unwrap();
        eventually("the compiler starts", || shell.path("started").exists());
        signal(&child, name);
        // A test that was started in the background passes on that interrupts are ignored.
        std::thread::sleep(Duration::from_millis(200));
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().code(), None);
        assert_nothing_is_left(&shell);
    }
}

/// A limit on the size of files fails a write as a full disk does, or kills the writer right there.
#[test]
fn a_full_disk_or_a_kill_in_a_write_keeps_the_old_file() {
    let shell = with_own_folders();
    let model = Onnx::new(17).constant("w", row(&[2.0; 250_000])).output("w");
    shell.write("model.onnx", model.bytes());
    let limited = |before: &str, arguments: &str| {
        shell.script(&format!("{before} ulimit -f 500; exec $knok {arguments}"))
    };
    let full = "trap '' XFSZ;";

    assert_eq!(limited("", "model.onnx").code, None, "killed while it fills the cache");
    assert_mentions(limited(full, "model.onnx").out, &["2 to 2, mean 2"]);
    assert_eq!(shell.json("model.onnx")["outputs"][0]["mean"], 2.0);

    for (arguments, file) in [
        ("model.onnx --output-dir out", "output_0.npy"),
        ("compile model.onnx -o out/model.knok", "model.knok"),
        ("compile model.onnx --emit ir -o out/model.kir", "model.kir"),
    ] {
        shell.write(&format!("out/{file}"), "old");
        let finished = limited(full, arguments);
        assert_eq!(finished.code, Some(2), "{}", finished.err);
        assert_mentions(finished.err, &["cannot write", file]);
        assert_eq!(limited("", arguments).code, None);
        assert_eq!(std::fs::read(shell.path("out").join(file)).unwrap(), b"old");
        assert!(
            !cfg!(target_os = "linux") || shell.list("out") == [file],
            "{:?}",
            shell.list("out")
        );
        std::fs::remove_dir_all(shell.path("out")).unwrap();
    }
}

#[test]
fn any_damage_to_the_cache_is_repaired_and_a_read_only_one_serves() {
    let mut shell = with_own_folders();
    let expected = shell.succeeds("digits.onnx").out;
    for damage in [
        "for file in cache/blobs/*; do printf x | dd of=$file bs=1 seek=20 conv=notrunc; done",
        "for file in cache/*/*; do : > $file; done",
        "for file in cache/programs/*; do echo ../../digits.onnx > $file; done",
        "rm -r cache/blobs",
        "chmod -R a-w cache",
    ] {
        assert_eq!(shell.script(damage).code, Some(0));
        assert_eq!(shell.succeeds("digits.onnx").out, expected, "{damage}");
    }
    assert_eq!(shell.class("digits.onnx --no-winograd", "seven.png"), 7);
    shell.set("KNOK_IREE_COMPILE", "nowhere");
    assert_eq!(shell.succeeds("digits.onnx").out, expected);
    shell.script("chmod -R u+w cache");
}

#[test]
fn eight_processes_share_a_cache_that_is_being_cleared() {
    let mut shell = with_own_folders();
    shell.variables.push(("KNOK_IREE_COMPILE", IreeCompiler::find().unwrap().path().into()));
    for number in 0..2 {
        let model = Onnx::new(17).constant("w", row(&[number as f32; 5000])).output("w");
        shell.write(&format!("{number}.onnx"), model.bytes());
    }
    let start = |at: usize| {
        shell.command(&format!("{}.onnx", at % 2)).stdout(Stdio::piped()).spawn().unwrap()
    };
    let mut children = Vec::from_iter((0..8).map(start));
    eventually("they end", || {
        shell.succeeds("cache clear");
        children.iter_mut().all(|child| child.try_wait().unwrap().is_some())
    });
    let again = Vec::from_iter((0..8).map(start));
    for (at, child) in children.into_iter().chain(again).enumerate() {
        let finished = Finished::from(child.wait_with_output().unwrap());
        assert_eq!(finished.code, Some(0));
        assert_mentions(finished.out, &[&format!("{0} to {0}, mean {0}", at % 2)]);
    }
    assert_eq!(shell.json("cache")["programs"], 2);
    assert!(shell.list("tmp").is_empty());
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let shell = Shell::new();
    shell.write("in/a.png", std::fs::read(shell.path("seven.png")).unwrap());
    for arguments in [
        "digits.onnx",
        "digits.onnx --input in",
        "inspect digits.onnx --dot",
        "completions zsh",
        "--help",
    ] {
        let closed = || std::io::pipe().unwrap().1;
        let finished = Finished::from(shell.command(arguments).stdout(closed()).output().unwrap());
        assert!(finished.code == Some(0) && !finished.err.contains("error"), "{}", finished.err);
        assert!(
            shell.command(arguments).stdout(closed()).stderr(closed()).status().unwrap().success()
        );
    }
    if cfg!(target_os = "linux") {
        let finished = shell.script("$knok digits.onnx > /dev/full");
        assert_eq!(finished.code, Some(2));
        assert_mentions(finished.err, &["cannot write to standard output"]);
    }
}

#[test]
fn a_compile_for_all_sizes_that_fails_is_reported_with_its_log() {
    let mut shell = Shell::new();
    let real = knok_run_toolchain::IreeCompiler::find().unwrap().path().to_owned();
    let refusal = "grep -qs 'buffer_view.dim' -- \"$@\" && { echo no symbols today >&2; exit 1; }";
    shell.use_compiler(&format!("{refusal}\nexec {real:?} \"$@\""));
    shell.write("m.kir", "kir 1 input \"x\" %x: f32[n] %y = neg(%x) output \"y\" %y");
    assert_mentions(
        shell.succeeds("m.kir").err,
        &["each new shape will be compiled", "no symbols today"],
    );
}
