//! Real models against ONNX Runtime's outputs. `scripts/test` fetches them and sets `KNOK_ZOO`.

use std::path::{Path, PathBuf};

use knok_run::{Backend, Model, Options, Tensor};
use knok_run_importer::onnx::files::decode_tensor;

use crate::support::{Tolerance, assert_mentions, difference, integers, options, repository};

fn folder(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("KNOK_ZOO").expect("scripts/test sets KNOK_ZOO")).join(name)
}

fn model(name: &str) -> Model {
    knok_run::import_onnx(folder(name).join("model.onnx")).unwrap()
}

fn tensors(set: &Path, kind: &str) -> Vec<Tensor> {
    let files =
        (0..).map_while(|position| std::fs::read(set.join(format!("{kind}_{position}.pb"))).ok());
    files.map(|bytes| decode_tensor(bytes.into()).unwrap()).collect()
}

fn assert_matches_onnx_runtime(name: &str, options: &Options) {
    let manifest = std::fs::read_to_string(repository().join("models/zoo.toml")).unwrap();
    let cases = manifest.matches(&format!("[[{name}.cases]]")).count();
    assert!(cases > 0);
    let session = model(name).compile_with(options).unwrap();
    for number in 0..cases {
        let set = folder(name).join(format!("test_data_set_{number}"));
        let (outputs, expected) =
            (session.run_in_order(tensors(&set, "input")).unwrap(), tensors(&set, "output"));
        assert_eq!(outputs.len(), expected.len());
        for ((_, found), expected) in outputs.iter().zip(&expected) {
            assert_eq!(
                difference(&found.to_tensor().unwrap(), expected, Tolerance::OfLargest(1e-3)),
                None,
                "{set:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn every_model_matches_onnx_runtime() {
    let manifest = std::fs::read_to_string(repository().join("models/zoo.toml")).unwrap();
    let names = manifest.lines().filter_map(|line| line.strip_prefix('[')?.strip_suffix(']'));
    let names: Vec<&str> = names.filter(|name| !name.starts_with('[')).collect();
    assert!(names.len() >= 3);
    for name in names {
        assert_matches_onnx_runtime(name, &options());
    }
}

#[test]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn one_symbolic_minilm_matches_and_checks_its_inputs() {
    assert_matches_onnx_runtime("minilm", &options().symbolic(true));
    let session = model("minilm").compile_with(&options().symbolic(true)).unwrap();
    let refusal = |length: usize, token: i64| {
        session
            .run_in_order([token, 1, 0].map(|value| integers(&[1, length], &vec![value; length])))
            .unwrap_err()
    };
    assert_mentions(
        refusal(4, 30522),
        &["node \"/embeddings/word_embeddings/Gather\"", "index 30522"],
    );
    assert_mentions(refusal(513, 0), &["node \"/embeddings/", "sequence_length is 513"]);
}

#[test]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn plain_linalg_matches_too() {
    assert_matches_onnx_runtime("resnet18", &options().kernels(false));
    assert_matches_onnx_runtime("minilm", &options().kernels(false));
}

#[test]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn resnet18_compiles_for_metal() {
    let module = model("resnet18").to_vmfb(&options().backend(Backend::MetalSpirv)).unwrap();
    assert!(String::from_utf8_lossy(&module).contains("#include <metal_stdlib>"));
}
