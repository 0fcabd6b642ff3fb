//! Resident memory. Each test runs in a process of its own, since the others allocate too.
#![cfg(target_os = "linux")]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Barrier;

use knok_run::{Backend, Model, Options, Session, Tensor};

use crate::support::{assert_close, graph, integers, noise, options};

const BUNDLE: &str = "KNOK_TEST_BUNDLE";
const MEGABYTE: usize = 1 << 20;

/// In the test's own process, the bundle. Otherwise this saves one, runs that process and checks it.
fn alone(test: &str, model: impl FnOnce() -> Model) -> Option<PathBuf> {
    if let Some(bundle) = std::env::var_os(BUNDLE) {
        return Some(bundle.into());
    }
    let folder = tempfile::tempdir().unwrap();
    let bundle = folder.path().join("model.knok");
    model().save_bundle(&bundle, &[Backend::LlvmCpu], &options()).unwrap();
    let done = Command::new(std::env::current_exe().unwrap())
        .args([&format!("runtime::memory::{test}"), "--exact", "--include-ignored", "--nocapture"])
        .env(BUNDLE, &bundle)
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned();
    assert!(done.status.success() && report.contains("1 passed"), "{report}");
    print!("{report}");
    None
}

fn resident() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

fn load(bundle: &Path) -> Session {
    Session::load_with(bundle, &Options::new().cache_dir(bundle.with_file_name("cache"))).unwrap()
}

#[test]
fn weights_are_mapped_and_eight_threads_share_them() {
    const SIZE: usize = 4096;
    const WEIGHTS: usize = SIZE * SIZE * 4;
    let dense = || {
        let dense = graph(&["f32[n,4096]"], |b, x| {
            let weights = b.constant(noise(&[SIZE, SIZE], 0));
            b.matmul(x[0], weights)
        });
        Model::from(dense.unwrap())
    };
    let Some(bundle) = alone("weights_are_mapped_and_eight_threads_share_them", dense) else {
        return;
    };
    let before = resident();
    let session = load(&bundle);
    assert!(resident() - before < WEIGHTS / 4, "{before} bytes became {}", resident());

    let inputs: Vec<Tensor> =
        (0..8).map(|thread| noise(&[1 + thread, SIZE], thread as u64)).collect();
    let run = |input: &Tensor| session.run_in_order([input]).unwrap()[0].to_tensor().unwrap();
    let start = Barrier::new(inputs.len());
    std::thread::scope(|scope| {
        for input in &inputs {
            let (expected, start) = (run(input), &start);
            scope.spawn(move || {
                start.wait();
                (0..20).for_each(|_| assert_close(&run(input), &expected));
            });
        }
    });
    let grown = resident() - before;
    assert!((WEIGHTS..WEIGHTS * 3 / 2).contains(&grown), "memory grew by {grown} bytes");
}

#[test]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn ten_thousand_calls_with_changing_shapes_leave_memory_flat() {
    let test = "ten_thousand_calls_with_changing_shapes_leave_memory_flat";
    let Some(bundle) = alone(test, || crate::zoo::model("minilm")) else { return };
    let (session, mut random) = (load(&bundle), fastrand::Rng::with_seed(0));
    let mut after = |calls: usize| {
        for call in 0..calls {
            let most = if call % 100 == 0 { 200 } else { 12 };
            let (batch, length) = (random.usize(..3), random.usize(..most));
            let inputs =
                [7, 1, 0].map(|value| integers(&[batch, length], &vec![value; batch * length]));
            assert_eq!(session.run_in_order(inputs).unwrap()[0].shape(), [batch, length, 384]);
        }
        resident()
    };
    let (early, late) = (after(2000), after(8000));
    println!("{early} bytes after 2,000 calls, and {late} after 10,000");
    assert!(late < early + 3 * MEGABYTE);
}
