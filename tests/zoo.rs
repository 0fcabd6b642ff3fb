//! Real models against ONNX Runtime's outputs. `scripts/test` fetches them and sets `KNOK_ZOO`.

use std::ops::Range;
use std::path::{Path, PathBuf};

use knok_run::{Backend, Model, Session, Tensor};
use knok_run_importer::onnx::files::decode_tensor;

use crate::support::onnx::run;
use crate::support::{
    Tolerance, assert_mentions, difference, integers, options, repository, shell,
};

fn folder(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("KNOK_ZOO").expect("scripts/test sets KNOK_ZOO")).join(name)
}

pub fn model(name: &str) -> Model {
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

/// Those that `scripts/test` has fetched.
fn fetched(are_families: bool) -> Vec<String> {
    let (mut models, all) = (manifest(), std::env::var_os("KNOK_ZOO_ALL").is_some());
    models.retain(|_, entry| {
        (all || entry.get("in_ci").is_some()) && entry.get("family").is_some() == are_families
    });
    models.keys().cloned().collect()
}

fn names() -> Vec<String> {
    fetched(false)
}

/// A broken manifest would pass for a missing network, and the other tests would be left out.
#[test]
fn the_manifest_names_models_to_test() {
    assert!(names().len() >= 7);
}

/// How far a quantised model ends from the float one on a group of passages, over ONNX Runtime's distance.
fn distance_ratio(name: &str, session: &Session, group: usize) -> f64 {
    let sets = folder(name).join(format!("passages_{group}")).read_dir().unwrap();
    let (mut own, mut peer) = (0.0, 0.0);
    for set in sets.map(|set| set.unwrap().path()) {
        let exact = tensors(&set, "float").remove(0);
        let squares = |found: &Tensor| {
            assert_eq!(found.ty(), exact.ty());
            let pairs = found.to_floats().into_iter().zip(exact.to_floats());
            pairs.map(|(a, b)| (a - b).powi(2)).sum::<f64>()
        };
        own += squares(&run(session, &tensors(&set, "input"))[0]);
        peer += squares(&tensors(&set, "output")[0]);
    }
    (own / peer).sqrt()
}

/// The mean difference in loudness, over tenths of a second of the shorter of two voices.
fn decibels_apart(found: &Tensor, expected: &Tensor) -> f64 {
    assert!(found.len().abs_diff(expected.len()) * 10 < expected.len());
    let [found, expected] = [found, expected].map(|voice| {
        let loudness =
            |part: &[f64]| 10.0 * (part.iter().map(|x| x * x).sum::<f64>() / 2400.0 + 1e-6).log10();
        Vec::from_iter(voice.to_floats().chunks_exact(2400).map(loudness))
    });
    let gaps = found.iter().zip(&expected).map(|(a, b)| (a - b).abs());
    gaps.sum::<f64>() / found.len().min(expected.len()) as f64
}

/// For a quantised model, `chosen` are groups of passages.
fn assert_cases_match(name: &str, session: &Session, chosen: Range<usize>) {
    let entry = &manifest()[name];
    let cases = entry.get("passages").or(entry.get("cases"));
    let cases = cases.map_or(2, |cases| cases.as_array().unwrap().len());
    assert!(cases > chosen.start);
    for number in chosen.start..cases.min(chosen.end) {
        if let Some(most) = entry.get("distance_ratio") {
            let ratio = distance_ratio(name, session, number);
            assert!(ratio <= most.as_float().unwrap(), "{name}, group {number}: {ratio}");
            continue;
        }
        let set = folder(name).join(format!("test_data_set_{number}"));
        let (outputs, expected) = (run(session, &tensors(&set, "input")), tensors(&set, "output"));
        assert_eq!(outputs.len(), expected.len());
        let setting = |key: &str| entry.get(key).map(|value| value.as_float().unwrap());
        for (found, expected) in outputs.iter().zip(&expected) {
            if let Some(most) = setting("decibels") {
                assert!(decibels_apart(found, expected) <= most, "{set:?}");
                continue;
            }
            let tolerance = Tolerance::OfLargest(setting("error").unwrap_or(1e-3));
            assert_eq!(difference(found, expected, tolerance), None, "{set:?}");
        }
    }
}

#[test]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn a_quantised_model_that_rounds_down_is_too_far_from_the_float_one() {
    let (name, scratch) = ("minilm_int8", tempfile::tempdir().unwrap());
    let path = scratch.path().join("model.kir");
    model(name).save_ir(&path, &options()).unwrap();
    let text = std::fs::read_to_string(&path).unwrap();
    let rounding_down = |(number, line): (usize, &str)| {
        let Some((result, operands)) = line.split_once("= quantize(") else {
            return format!("{line}\n");
        };
        let [x, scale, rest] = operands.splitn(3, ", ").collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        format!(
            "%steps{number} = div({x}, {scale})\n%whole{number} = floor(%steps{number})\n\
             %down{number} = mul(%whole{number}, {scale})\n\
             {result}= quantize(%down{number}, {scale}, {rest}\n"
        )
    };
    std::fs::write(&path, String::from_iter(text.lines().enumerate().map(rounding_down))).unwrap();
    let session = Model::open(&path).unwrap().compile_with(&options()).unwrap();
    for group in 0..3 {
        let ratio = distance_ratio(name, &session, group);
        assert!(ratio > manifest()[name]["distance_ratio"].as_float().unwrap(), "{ratio}");
    }
}

#[test]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn every_model_matches_onnx_runtime_and_so_does_its_text() {
    for name in &names() {
        let (model, scratch) = (model(name), tempfile::tempdir().unwrap());
        assert_cases_match(
            name,
            &model.compile_with(&options().symbolic(true)).unwrap(),
            0..usize::MAX,
        );

        let [first, second] = ["first.kir", "second.kir"].map(|file| scratch.path().join(file));
        model.save_ir(&first, &options()).unwrap();
        let parsed = Model::open(&first).unwrap();
        parsed.save_ir(&second, &options()).unwrap();
        assert!(std::fs::read(first).unwrap() == std::fs::read(second).unwrap(), "{name}");
        assert_cases_match(name, &parsed.compile_with(&options().symbolic(true)).unwrap(), 0..1);
    }
}

#[test]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn every_model_of_a_family_matches_onnx_runtime_from_a_bundle() {
    for name in fetched(true) {
        let shell = shell::Shell::new();
        let script = format!(
            "set -e; cp -r '{}' cases; for case in cases/*/; do \
             $knok compile $case/model.onnx -o $case/model.knok; rm $case/model.onnx; done; $knok test cases",
            folder(&name).display()
        );
        let finished = shell.script(&script);
        assert_eq!(finished.code, Some(0), "{name}: {}{}", finished.out, finished.err);
    }
}

#[test]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn one_bundle_serves_every_shape_and_stores_each_weight_once() {
    let scratch = tempfile::tempdir().unwrap();
    // Winograd's weights come on top: those of twelve layers, which are 69% of this model.
    for (name, winograd, excess) in
        [("minilm", true, 5), ("resnet18", false, 5), ("resnet18", true, 74)]
    {
        let bundle = scratch.path().join(name).with_extension("knok");
        model(name)
            .save_bundle(&bundle, &[Backend::LlvmCpu], &options().winograd(winograd))
            .unwrap();
        assert_cases_match(name, &Session::load_with(&bundle, &options()).unwrap(), 0..usize::MAX);

        let [own, source] =
            [&bundle, &folder(name).join("model.onnx")].map(|path| path.metadata().unwrap().len());
        assert!(own < source + source * excess / 100, "{own} bytes, and the model has {source}");
        let stored = Model::open(&bundle).unwrap().graph().unwrap();
        assert!(stored.to_string() == model(name).graph().unwrap().to_string());
    }
}

/// The standard output of an example on a model of the zoo.
fn example(name: &str, model: &str, arguments: &[&str]) -> String {
    let files = ["model.onnx", "tokenizer.json"].map(|file| folder(model).join(file));
    shell::example(
        name,
        &[&files.each_ref().map(|file| file.to_str().unwrap()), arguments].concat(),
    )
}

#[test]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn the_decoders_write_what_onnx_runtime_does() {
    let decoders = names().into_iter().filter(|name| manifest()[name].get("prompt").is_some());
    let decoders = Vec::from_iter(decoders);
    assert!(!decoders.is_empty());
    for name in &decoders {
        let expected = std::fs::read_to_string(folder(name).join("generated.txt")).unwrap();
        let text = example("generate", name, &[manifest()[name]["prompt"].as_str().unwrap(), "64"]);
        assert_eq!(text, expected + "\n");
    }
}

#[test]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn the_builders_decoders_generate_what_their_plain_calls_give() {
    use crate::support::decoder::{greedy, tokenizer, words};
    if !fetched(true).iter().any(|name| name == "genai") {
        return crate::support::route::say_once("the builder's decoders, without --all".to_owned());
    }
    let shell = shell::Shell::new();
    shell.write("tokenizer.json", tokenizer());
    let cases =
        folder("genai").read_dir().unwrap().map(|case| case.unwrap().path().join("model.onnx"));
    let cases = Vec::from_iter(cases.filter(|path| path.exists()));
    assert!(cases.len() >= 7);
    for path in cases {
        let (session, prompt) =
            (Session::open(&path, &options()).unwrap(), [5, 17, 3, 90, 41, 8, 23]);
        let call = |inputs| {
            let outputs = session.run_in_order(inputs).unwrap();
            outputs
                .iter()
                .map(|(name, value)| (name.to_owned(), value.to_tensor().unwrap()))
                .collect()
        };
        let tokenizer = knok_run::text::Tokenizer::open(shell.path("tokenizer.json")).unwrap();
        let mut generator = knok_run::Generator::open_with(&path, tokenizer, &options()).unwrap();
        let twelve = knok_run::generate::GenerateOptions::new().max_tokens(12);
        let found = generator.complete(&words(&prompt), &twelve, |_| ()).unwrap().tokens;
        assert_eq!(found, greedy(&session.settled_inputs(), call, &prompt, true, 12), "{path:?}");
        assert_mentions(format!("{:?}", generator.session().inputs()), &["cache_capacity"]);
    }
}

#[test]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn sentences_that_mean_the_same_are_alike_whatever_their_padding() {
    let similarities = |sentences: &[&str]| -> Vec<f32> {
        let table = example("embed", "minilm", sentences);
        table.split_whitespace().map_while(|word| word.parse().ok()).collect()
    };
    let sentences = [
        "A cat sleeps.",
        "The kitten is napping.",
        "Interest rates rose again last month, as the bank had warned.",
    ];
    let to_the_first = similarities(&sentences);
    assert!(
        to_the_first[0] == 1.0 && to_the_first[1] > 0.5 && to_the_first[2] < 0.2,
        "{to_the_first:?}"
    );
    assert_eq!(similarities(&sentences[..2]), to_the_first[..2]);
}

#[test]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn minilm_checks_its_inputs() {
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
fn plain_linalg_and_code_for_one_shape_match_too() {
    for name in ["resnet18", "minilm"] {
        for options in [options().symbolic(false), options().symbolic(false).kernels(false)] {
            assert_cases_match(name, &model(name).compile_with(&options).unwrap(), 0..2);
        }
    }
}

#[test]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn the_models_compile_for_every_gpu() {
    let all = std::env::var_os("KNOK_ZOO_ALL").is_some();
    let usual = ["resnet18", "minilm", "whisper_encoder"];
    for name in names().iter().filter(|name| all || usual.contains(&name.as_str())) {
        let model = model(name);
        let codes = [
            (Backend::MetalSpirv, "kernel void"),
            (Backend::VulkanSpirv, "GLSL.std.450"),
            (Backend::Cuda, ".entry"),
        ];
        for (backend, code) in codes {
            // Its noise is a hash of 64 bits.
            let target =
                if name == "piper" { "vulkan-spirv=apple" } else { "vulkan-spirv=portable" };
            let options = options().backend(backend);
            let options =
                if backend == Backend::VulkanSpirv { options.target(target) } else { options };
            let module = model
                .to_vmfb(&options)
                .unwrap_or_else(|error| panic!("{name}, {backend}: {error}"));
            assert!(String::from_utf8_lossy(&module).contains(code));
        }
        crate::compiler::gpu::assert_within_limits(&model, Backend::MetalSpirv);
    }
}

#[test]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn gpus_take_few_dispatches() {
    let all = std::env::var_os("KNOK_ZOO_ALL").is_some();
    for (name, most) in
        [("minilm", 60), ("resnet18", 25)].into_iter().chain(all.then_some(("resnet50", 65)))
    {
        for backend in crate::compiler::gpu::GPUS {
            let plan = model(name).plan(&options().backend(backend)).unwrap();
            assert!(
                plan.kernels().count() <= most && !plan.to_string().contains("LINALG"),
                "{plan}"
            );
        }
    }
}

#[test]
#[cfg(not(target_os = "macos"))]
#[ignore = "needs the zoo: run scripts/test with a network"]
fn small_cases_match_on_vulkan() {
    let options = options().backend(Backend::VulkanSpirv).target("portable").symbolic(true);
    for (name, case) in [("minilm", 1), ("resnet18", 2)] {
        assert_cases_match(name, &model(name).compile_with(&options).unwrap(), case..case + 1);
    }
}
