//! What users store: `.kir` graphs and `.knok` bundles.

use knok_run::{Backend, Model, Session, Tensor};

use crate::support::onnx::exported_transformer_layer;
use crate::support::{
    assert_close, assert_mentions, counting, floats, integers, noise, options, repository,
};

fn parse(text: &str) -> knok_run::Result<knok_run::Graph> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("graph.kir"), text).unwrap();
    Model::open(folder.path().join("graph.kir"))?.graph()
}

/// The files in `tests/stored` were written by a release, and must never be changed.
fn stored_texts() -> [String; 2] {
    ["operations-v1.kir", "data-sizes-v1.kir"]
        .map(|name| std::fs::read_to_string(repository().join("tests/stored").join(name)).unwrap())
}

#[test]
fn texts_of_version_1_with_every_operation_are_read_whole() {
    for text in stored_texts() {
        assert_eq!(parse(&text).unwrap().to_string(), text);
        let as_windows_saves_it = format!("\u{feff}# A comment\r\n{}", text.replace('\n', " \r\n"));
        assert_eq!(parse(&as_windows_saves_it).unwrap().to_string(), text);
    }
}

#[test]
fn a_bundle_of_version_1_can_be_compiled_again() {
    let model = Model::open(repository().join("tests/stored/dense-v1.knok")).unwrap();
    let outputs = model
        .compile_with(&options())
        .unwrap()
        .run([("x", floats(&[1, 2], &[1.0, -1.0]))])
        .unwrap();
    assert_eq!(outputs["y"].as_slice::<f32>().unwrap(), [-9.0; 9]);
}

#[test]
fn a_saved_graph_and_a_bundle_give_the_model_s_results() {
    let (folder, model) =
        (tempfile::tempdir().unwrap(), exported_transformer_layer().import().unwrap());
    let (text, bundle) = (folder.path().join("layer.kir"), folder.path().join("layer.knok"));
    model.save_ir(&text, &options()).unwrap();
    model.save_bundle(&bundle, &[Backend::LlvmCpu], &options()).unwrap();
    let graph = model.graph().unwrap();
    for path in [&text, &bundle] {
        assert_eq!(Model::open(path).unwrap().graph().unwrap().to_string(), graph.to_string());
    }
    let inputs = [noise(&[1, 3, 8], 0), integers(&[1, 3], &[1, 1, 0])];
    let found =
        Session::load(&bundle).unwrap().run_in_order(&inputs).unwrap()[0].to_tensor().unwrap();
    assert_close(&found, &graph.evaluate(&inputs).unwrap()[0]);

    let error = Session::load_with(&bundle, &options().backend(Backend::MetalSpirv)).unwrap_err();
    assert_mentions(error, &["no metal-spirv code"]);
    std::fs::remove_file(folder.path().join("layer.kir.weights")).unwrap();
    assert_mentions(
        Model::open(&text).unwrap_err(),
        &["cannot read the weights", "layer.kir.weights"],
    );
}

#[test]
fn a_damaged_bundle_is_refused_or_still_right() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("dense.knok");
    let model = Model::open(repository().join("tests/stored/dense-v1.knok")).unwrap();
    model.save_bundle(&path, &[Backend::LlvmCpu], &options()).unwrap();
    let whole = std::fs::read(&path).unwrap();
    let run = |bytes: &[u8]| -> knok_run::Result<Tensor> {
        std::fs::write(&path, bytes).unwrap();
        Session::load(&path)?.run_in_order([counting(&[1, 2])])?[0].to_tensor()
    };
    let expected = run(&whole).unwrap();
    assert_mentions(run(&whole[..whole.len() - 1]).unwrap_err(), &["truncated"]);
    assert_mentions(run(b"PK\x03\x04").unwrap_err(), &["not written by knok-run"]);
    assert_mentions(
        run(&[&whole[..8], &[2], &whole[9..]].concat()).unwrap_err(),
        &["format version 2"],
    );

    let mut refused = 0;
    for place in (0..whole.len()).step_by(53) {
        let mut bytes = whole.clone();
        bytes[place] ^= 0x10;
        match run(&bytes) {
            Ok(found) => assert_eq!(found, expected),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > whole.len() / 53 / 2);
}

#[test]
fn an_error_in_a_text_has_its_line_and_column() {
    let refusal =
        |line: &str| parse(&format!("kir 1\ninput \"x\" %x: f32[2]\n{line}\n")).unwrap_err();
    assert_mentions(refusal("%y: f32[2] = neg(%z)"), &["line 3, column 19", "already defined"]);
    assert_mentions(refusal("%y: f32[3] = neg(%x)"), &["line 3, column 1", "`neg` gives [f32[2]]"]);
    assert_mentions(refusal("%y: f32[2] = not(%x)"), &["line 3", "expected bools or integers"]);
    assert_mentions(refusal("%y: u8[] = constant() [256]"), &["256 is no u8"]);
    assert_mentions(parse("kir 2").unwrap_err(), &["version 2"]);
}

#[test]
fn a_damaged_text_never_panics() {
    let texts = stored_texts();
    let mut random = fastrand::Rng::with_seed(0);
    let pieces = [
        "",
        "0",
        "1",
        "-",
        "9999999999",
        "9223372036854775807",
        "n",
        ",",
        "%1",
        "\"",
        "]",
        "(",
        "*n",
    ];
    let damage = |number: usize| {
        let mut characters: Vec<String> = texts[number % 2].chars().map(String::from).collect();
        let place = random.usize(..characters.len());
        characters[place] = pieces[random.usize(..pieces.len())].to_owned();
        knok_run_ir::text::parse(&characters.concat(), &|_| Err(String::new()))
    };
    assert!((0..8000).map(damage).filter(Result::is_err).count() > 4000);
}
