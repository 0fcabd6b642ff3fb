//! What users store: `.kir` graphs and `.knok` bundles.

use knok_run::{Backend, Model, Session, Tensor};
use knok_run_ir::Op;
use knok_run_runtime::bundle::Bundle;

use crate::support::onnx::exported_transformer_layer;
use crate::support::{
    assert_close, assert_mentions, counting, floats, graph, integers, noise, options, repository,
};

fn parse(text: &str) -> knok_run::Result<knok_run::Graph> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("graph.kir"), text).unwrap();
    Model::open(folder.path().join("graph.kir"))?.graph()
}

/// The files in `tests/data/stored` were written by a release, and must never be changed.
fn stored_texts() -> [String; 4] {
    ["operations-v1.kir", "data-sizes-v1.kir", "complex-v1.kir", "quantisation-v1.kir"].map(
        |name| std::fs::read_to_string(repository().join("tests/data/stored").join(name)).unwrap(),
    )
}

#[test]
fn texts_of_version_1_with_every_operation_are_read_whole() {
    for text in stored_texts() {
        assert_eq!(parse(&text).unwrap().to_string(), text);
        let as_windows_saves_it = format!("\u{feff}# A comment\r\n{}", text.replace('\n', " \r\n"));
        assert_eq!(
            parse(&knok_run_ir::decode_text(as_windows_saves_it.as_bytes()).unwrap())
                .unwrap()
                .to_string(),
            text
        );
    }
}

#[test]
fn the_quantised_operations_have_their_stated_values_when_evaluated_and_compiled() {
    let (shape, graph) = ([1, 2, 2], parse(&stored_texts()[3]).unwrap());
    let inputs = [
        floats(&shape, &[0.25, 0.75, -9.0, 500.0]),
        floats(&shape, &[0.5; 4]),
        Tensor::new(shape, [1_u8; 4]).unwrap(),
    ];
    // With the zero point first, the codes are 2, 2, 0 and 255. With it last, they start with 1 and 3.
    let expected = [
        floats(&shape, &[0.0, 1.0, -0.5, 127.0]),
        Tensor::new([1, 2, 1], [-2, -1020]).unwrap(),
        Tensor::new([1, 2, 1], [22, 1530]).unwrap(),
    ];
    assert_eq!(graph.evaluate(&inputs).unwrap(), expected);
    let session = Model::from(graph).compile_with(&options()).unwrap();
    assert_eq!(crate::support::onnx::run(&session, &inputs), expected);
}

#[test]
fn a_bundle_of_version_1_can_be_compiled_again() {
    let model = Model::open(repository().join("tests/data/stored/dense-v1.knok")).unwrap();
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
    let model = Model::open(repository().join("tests/data/stored/dense-v1.knok")).unwrap();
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

    // The rest is the graph, and code for other CPUs.
    let program = Bundle::in_memory(whole.clone()).unwrap().program(None, None).unwrap();
    let in_use = Vec::from_iter(program.blobs().map(|blob| {
        let start = whole.windows(blob.bytes().len()).rposition(|own| own == blob.bytes()).unwrap();
        start..start + blob.bytes().len()
    }));
    let mut refused = 0;
    for place in (0..whole.len()).step_by(53) {
        let mut bytes = whole.clone();
        bytes[place] ^= 0x10;
        match run(&bytes) {
            Ok(found) => {
                assert!(
                    !in_use.iter().any(|part| part.contains(&place)),
                    "byte {place} is not checked"
                );
                assert_eq!(found, expected);
            }
            Err(_) => refused += 1,
        }
    }
    assert!(refused > program.code.bytes().len() / 53);
}

#[test]
#[cfg(target_os = "linux")]
fn a_bundle_that_changes_is_checked_again() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (path, options) = (folder.path().join("dense.knok"), options().cache_dir(folder.path()));
    Model::open(repository().join("tests/data/stored/decoder-v1.knok"))
        .unwrap()
        .save_bundle(&path, &[Backend::LlvmCpu], &options)
        .unwrap();
    let records = || folder.path().join("hashes").read_dir().map_or(0, Iterator::count);
    // A file is remembered only once a further write would give it a later time.
    std::thread::sleep(std::time::Duration::from_millis(2100));
    for _ in 0..2 {
        Session::load_with(&path, &options).unwrap();
        assert_eq!(records(), 1);
    }

    let (mut bytes, modified) =
        (std::fs::read(&path).unwrap(), path.metadata().unwrap().modified().unwrap());
    let table = noise(&[9, 32], 1);
    let weight = bytes.windows(64).position(|window| window == &table.as_bytes()[..64]).unwrap();
    bytes[weight] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    std::fs::File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
    assert_mentions(Session::load_with(&path, &options).unwrap_err(), &["damaged"]);
}

/// What `decoder-v1.knok` was compiled from: weights that are used as they are, packed in
/// 16 bits, quantised, and transposed and packed.
fn stored_decoder() -> knok_run::Graph {
    let decoder = graph(&["i64[n]"], |b, x| {
        let table = b.constant(noise(&[9, 32], 1));
        let state = b.gather(table, x[0], 0)?;
        let state = b.op(Op::RmsNorm { epsilon: 1e-5 }, &[state])?;
        let state = b.op(
            Op::Attention { scale: 0.5, guard: knok_run_ir::AttentionGuard::NanWeights },
            &[state; 3],
        )?;
        let whole_numbers =
            b.constant(floats(&[32, 32], &Vec::from_iter((0..1024).map(|i| (i % 7 - 3) as f32))));
        let state = b.matmul(state, whole_numbers)?;
        let codes = Tensor::new([5, 16], Vec::from_iter((0..80).map(|i: u8| i.wrapping_mul(37))))?;
        let [codes, scales, zeros] =
            [codes, noise(&[5, 1], 2), counting(&[5, 1])].map(|x| b.constant(x));
        let state = b.op(
            Op::QuantisedMatMul { bits: 4, rounds_data: false },
            &[state, codes, scales, zeros],
        )?;
        let turned = b.constant(noise(&[7, 5], 3));
        let turned = b.transpose(turned, &[1, 0])?;
        b.matmul(state, turned)
    });
    decoder.unwrap()
}

#[test]
fn a_bundle_of_version_1_gives_its_graph_back_and_runs() {
    let (path, graph) = (repository().join("tests/data/stored/decoder-v1.knok"), stored_decoder());
    let model = Model::open(&path).unwrap();
    assert_eq!(model.graph().unwrap().to_string(), graph.to_string());
    let mut sessions = vec![model.compile_with(&options()).unwrap()];
    match Session::load_with(&path, &options()) {
        Ok(session) => sessions.push(session),
        Err(error) if cfg!(target_arch = "x86_64") => panic!("{error}"),
        Err(error) => assert_mentions(error, &["x86-64-v2", "this CPU lacks"]),
    }
    let inputs = [integers(&[4], &[8, 0, 3, 3])];
    for session in sessions {
        let found = session.run_in_order(&inputs).unwrap()[0].to_tensor().unwrap();
        assert_close(&found, &graph.evaluate(&inputs).unwrap()[0]);
    }
}

#[test]
fn a_bundle_for_another_cpu_is_refused_with_what_is_missing() {
    let folder = tempfile::tempdir().unwrap();
    let (path, foreign) = (
        folder.path().join("foreign.knok"),
        if cfg!(target_arch = "x86_64") { "aarch64" } else { "x86-64-v3" },
    );
    Model::from(stored_decoder())
        .save_bundle(&path, &[Backend::LlvmCpu], &options().target(foreign))
        .unwrap();
    assert_mentions(Session::load(&path).unwrap_err(), &[foreign, "this CPU lacks"]);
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
