//! Real models against ONNX Runtime's outputs. `scripts/test` fetches them and sets `KNOK_ZOO`.

use std::path::{Path, PathBuf};

use knok_run::{Backend, Model, Options, Tensor};
use knok_run_importer::onnx::files::decode_tensor;

use crate::support::onnx::run;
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

fn manifest() -> toml::Table {
    std::fs::read_to_string(repository().join("models/zoo.toml")).unwrap().parse().unwrap()
}

/// The first row of the last axis whose cosine with the expected one is below `least`.
fn turned_row(found: &Tensor, expected: &Tensor, least: f64) -> Option<String> {
    assert_eq!(found.ty(), expected.ty());
    let (width, found, expected) =
        (*found.shape().last()?, found.to_floats(), expected.to_floats());
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let cosines = found
        .chunks(width)
        .zip(expected.chunks(width))
        .map(|(a, b)| dot(a, b) / (dot(a, a) * dot(b, b)).sqrt());
    let (row, cosine) = cosines.enumerate().find(|(_, cosine)| !(least..).contains(cosine))?;
    Some(format!("row {row} has a cosine of {cosine}"))
}

fn assert_matches_onnx_runtime(name: &str, options: &Options) {
    let entry = &manifest()[name];
    let cases = entry["cases"].as_array().unwrap().len();
    assert!(cases > 0);
    let session = model(name).compile_with(options).unwrap();
    for number in 0..cases {
        let set = folder(name).join(format!("test_data_set_{number}"));
        let (outputs, expected) = (run(&session, &tensors(&set, "input")), tensors(&set, "output"));
        assert_eq!(outputs.len(), expected.len());
        for (found, expected) in outputs.iter().zip(&expected) {
            let fault = match entry.get("cosine") {
                Some(least) => turned_row(found, expected, least.as_float().unwrap()),
                None => difference(found, expected, Tolerance::OfLargest(1e-3)),
            };
            assert_eq!(fault, None, "{set:?}");
        }
    }
}

#[test]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn every_model_matches_onnx_runtime() {
    let (mut models, all) = (manifest(), std::env::var_os("KNOK_ZOO_ALL").is_some());
    models.retain(|_, entry| all || entry.get("extended").is_none());
    assert!(models.len() >= 9);
    for name in models.keys() {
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
