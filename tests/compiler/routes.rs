//! The seeded tests must not pass for a backend that they did not run on.

use knok_run::Backend;
use knok_run_runtime::Device;

/// Runs one test in a process of its own, and returns whether it passed, and its words.
fn on_backend(test: &str, backend: &str) -> (bool, String) {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let done = command.args(["--exact", test]).env("KNOK_TEST_BACKEND", backend).output().unwrap();
    let words = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned();
    (done.status.success(), words)
}

#[test]
fn a_backend_that_is_unknown_or_has_no_device_fails_and_one_without_a_route_says_so() {
    let (plain, kernels) = (
        "kernels::layers::gelu_by_itself",
        "kernels::selection::integer_products_follow_each_other",
    );
    let lacking = [Backend::Cuda, Backend::MetalSpirv].into_iter();
    let lacking = lacking.filter(|&backend| Device::open(backend, 1).is_err());
    let faults = lacking.map(|backend| (backend.name(), "NoDevice"));
    for (name, cause) in faults.chain([("vulkam", "KNOK_TEST_BACKEND")]) {
        for test in [plain, kernels] {
            let (passed, words) = on_backend(test, name);
            assert!(!passed && words.contains(cause), "{name}: {words}");
        }
    }
    let (passed, words) = on_backend(kernels, "vmvx");
    assert!(passed && words.contains(&format!("NOT RUN: {kernels}")), "{words}");
}
