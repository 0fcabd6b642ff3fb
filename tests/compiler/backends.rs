//! Devices, the choice of backend and target, bundles with several variants, and GPU schedules.

use knok_run::{Backend, Model, Session};
use serde_json::Value;

use crate::support::onnx::exported_transformer_layer;
use crate::support::shell::Shell;
use crate::support::{
    assert_close, assert_mentions, floats, graph, integers, kernels, noise, options, repository,
};

fn devices(shell: &Shell) -> Vec<Value> {
    shell.json("devices")["devices"].as_array().unwrap().clone()
}

#[test]
fn every_backend_is_listed_with_a_device_or_a_reason() {
    let shell = Shell::new();
    let (devices, text) = (devices(&shell), shell.succeeds("devices").out);
    for backend in Backend::ALL {
        let own = devices.iter().find(|device| device["backend"] == backend.name()).unwrap();
        assert_eq!(own["usable"] == true, own["reason"].is_null());
        assert_mentions(
            &text,
            &[backend.name(), own["reason"].as_str().or(own["name"].as_str()).unwrap()],
        );
        let command = format!("digits.onnx --backend {backend} --device 0");
        match own["reason"].as_str() {
            None => assert_eq!(shell.class(&command, "seven.png"), 7),
            Some(reason) => shell.fails(&command, 3, &[reason]),
        }
    }
    shell.fails("digits.onnx --device 7", 3, &["none is \"7\"", "0 is \"CPU"]);
    assert_eq!(shell.class("digits.onnx --device cpu", "seven.png"), 7);
}

#[test]
fn auto_takes_a_real_device_and_says_which() {
    let shell = Shell::new();
    let chosen = shell.json("digits.onnx --backend auto");
    let is_chosen = |device: &Value| {
        (&device["backend"], &device["name"]) == (&chosen["backend"], &chosen["device"])
    };
    assert_eq!(devices(&shell).into_iter().find(is_chosen).unwrap()["software"], false);
    let note = shell.succeeds("digits.onnx --backend auto").err;
    assert_mentions(note, &["chose", chosen["backend"].as_str().unwrap()]);
}

#[test]
fn a_bundle_holds_variants_for_other_machines() {
    let mut shell = Shell::new();
    shell.succeeds(
        "compile digits.onnx --backend metal-spirv,cuda,vulkan-spirv,llvm-cpu,vmvx \
         --target aarch64,x86-64-v2,cuda=sm_90 -o all.knok",
    );
    let bytes = std::fs::read(shell.path("all.knok")).unwrap();
    assert_mentions(
        String::from_utf8_lossy(&bytes),
        &["#include <metal_stdlib>", ".target sm_80", "\"aarch64\""],
    );
    shell.set("KNOK_IREE_COMPILE", "nowhere");
    for flags in ["", " --backend auto", " --backend llvm-cpu", " --backend vmvx"] {
        assert_eq!(shell.class(&format!("all.knok{flags}"), "seven.png"), 7);
    }
    shell.fails("all.knok --demote-f64", 2, &["already compiled", "--demote-f64"]);
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_default_bundle_runs_on_older_cpus_and_holds_its_weights_once() {
    use crate::support::onnx::Onnx;

    let model = Onnx::new(17).input("x", "f32[n,1024]").constant("w", noise(&[1024, 1024], 0));
    let shell = Shell::new();
    shell.write("layer.onnx", model.nodes("y = MatMul(x, w)").output("y").bytes());
    shell.succeeds("compile layer.onnx");
    let size = |name| std::fs::metadata(shell.path(name)).unwrap().len();
    assert!(size("layer.knok") < size("layer.onnx") * 11 / 10);

    shell.succeeds("compile digits.onnx");
    for cpu in ["Nehalem", "Haswell"] {
        let run = shell
            .script(&format!("qemu-x86_64 -cpu {cpu} \"$knok\" digits.knok --input seven.png"));
        assert_mentions(run.out + &run.err, &["top     class 7 "]);
    }
}

#[test]
fn a_stored_bundle_with_emulated_types_runs() {
    let path = repository().join("tests/data/stored/variants-v1.knok");
    let vulkan = cfg!(not(target_os = "macos")).then_some(Backend::VulkanSpirv);
    for backend in vulkan.into_iter().chain([Backend::Vmvx]) {
        let session = Session::load_with(&path, &options().backend(backend)).unwrap();
        let flags = knok_run::Tensor::new([2], [true, false]).unwrap();
        let outputs = session.run_in_order([integers(&[2], &[-3, 4]), flags]).unwrap();
        assert_eq!(outputs["y"].as_slice::<i64>().unwrap(), [9, 4]);
    }
}

#[test]
fn targets_and_compiler_flags_are_checked_and_reach_the_compiler() {
    let shell = Shell::new();
    let compile = |flags: &str| format!("compile digits.onnx --emit vmfb {flags}");
    shell.succeeds(&compile("--backend vulkan-spirv --target rdna3"));
    shell.fails(
        &compile("--backend vulkan-spirv --target rdna99"),
        2,
        &["does not know", "target"],
    );
    shell.fails(&compile("--backend cuda --target sm_11"), 2, &["does not know", "target"]);
    shell.fails(&compile("--target rdna3"), 2, &["for the backend vulkan-spirv"]);
    shell.fails(&compile("--target abacus"), 2, &["x86-64-v3", "sm_80"]);
    shell.fails(&compile("--target aarch64,x86-64-v3"), 2, &["only a bundle"]);
    shell.succeeds(&compile("--backend vmvx"));
    shell.fails(&compile("--backend vmvx --compiler-flag --no-such-flag"), 3, &["no-such-flag"]);
}

#[test]
fn a_call_on_a_gpu_is_one_submission_with_kernels_for_its_gemms() {
    let model = exported_transformer_layer().import().unwrap();
    for backend in [Backend::MetalSpirv, Backend::VulkanSpirv, Backend::Cuda] {
        let options = options().backend(backend);
        assert_mentions(kernels(&model, &options), &["gemm"]);
        let stream = model.to_vmfb(&options.compiler_flag("--compile-to=stream")).unwrap();
        assert_eq!(String::from_utf8(stream).unwrap().matches("stream.cmd.execute").count(), 1);
    }
}

#[cfg(not(target_os = "macos"))]
mod vulkan {
    use super::*;

    fn session(model: &Model) -> Session {
        model.compile_with(&options().backend(Backend::VulkanSpirv).symbolic(true)).unwrap()
    }

    #[test]
    fn threads_share_a_session() {
        let model = exported_transformer_layer().import().unwrap();
        let (session, graph) = (session(&model), model.graph().unwrap());
        std::thread::scope(|scope| {
            for length in 1..5 {
                let (session, graph) = (&session, &graph);
                scope.spawn(move || {
                    let inputs =
                        [noise(&[2, length, 8], 0), integers(&[2, length], &vec![1; 2 * length])];
                    for _ in 0..10 {
                        let found = session.run_in_order(&inputs).unwrap()[0].to_tensor().unwrap();
                        assert_close(&found, &graph.evaluate(&inputs).unwrap()[0]);
                    }
                });
            }
        });
    }

    #[test]
    fn long_reductions_are_shared_and_other_long_loops_are_not_cut_short() {
        let ones = [floats(&[300_000], &vec![1.0; 300_000])];
        let sum =
            session(&graph(&["f32[n]"], |b, x| b.reduce_sum(x[0], &[0], false)).unwrap().into());
        assert_eq!(sum.run_in_order(&ones).unwrap()[0].as_slice::<f32>().unwrap(), [300_000.0]);

        let cumulate = knok_run_ir::Op::Cumulate { combiner: knok_run_ir::BinaryOp::Add, axis: 0 };
        let running =
            session(&graph(&["f32[n]"], |b, x| b.name("long").op(cumulate, x)).unwrap().into());
        match running.run_in_order(&ones) {
            Ok(outputs) => assert_eq!(outputs[0].as_slice::<f32>().unwrap()[299_999], 300_000.0),
            Err(error) => assert_mentions(error, &["\"long\"", "software GPU"]),
        }
    }

    #[test]
    fn without_its_driver_only_vulkan_fails() {
        let mut shell = Shell::new();
        shell.set("VK_ICD_FILENAMES", "nowhere");
        shell.fails("digits.onnx --backend vulkan-spirv", 3, &["no Vulkan device"]);
        assert_eq!(shell.class("digits.onnx --backend auto", "seven.png"), 7);
    }
}

#[test]
#[ignore = "needs the binary of scripts/runtime-only: run scripts/test"]
fn the_runtime_only_build_is_small_and_runs_bundles_alone() {
    let binary = std::env::var("KNOK_RUNTIME_ONLY").expect("scripts/test sets KNOK_RUNTIME_ONLY");
    assert!(std::fs::metadata(&binary).unwrap().len() < 15_000_000);
    let mut shell = crate::runtime::side_files::shell();
    shell.succeeds("compile digits.onnx --backend vulkan-spirv,llvm-cpu");
    shell.succeeds("compile repo/onnx/model.onnx -o away/m.knok");
    shell.write("ids.json", "[[1]]");
    shell.program = binary.into();
    for variable in ["KNOK_IREE_COMPILE", "PATH", "HOME"] {
        shell.set(variable, "nowhere");
    }
    assert_eq!(shell.class("digits.knok --backend auto", "seven.png"), 7);
    let best =
        &shell.json("away/m.knok --input white.png --input ids.json")["outputs"][0]["top"][0];
    assert_eq!((best["label"].as_str(), best["score"].as_f64()), (Some("blue"), Some(4.0)));
    shell.fails("digits.onnx", 3, &["no compiler", "bundles"]);
    shell.fails("compile digits.knok -o again.knok", 3, &["no compiler"]);
    if cfg!(target_os = "linux") {
        assert_eq!(shell.class("digits.knok --backend vulkan-spirv", "seven.png"), 7);
        shell.variables.push(("LD_DEBUG", "files".into()));
        let loaded = shell.succeeds("digits.knok --backend llvm-cpu").err;
        assert_mentions(&loaded, &["libc.so"]);
        assert!(["LLVM", "vulkan", "cuda"].iter().all(|name| !loaded.contains(name)), "{loaded}");
    }
}
