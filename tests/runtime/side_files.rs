//! Bundles and `.kir` graphs carry their model's preprocessing, labels and tokenizer.

use knok_run::{Backend, Model, SideFiles};
use serde_json::{Value, json};

use crate::support::onnx::Onnx;
use crate::support::shell::Shell;
use crate::support::{assert_mentions, options, repository};

const PROCESSOR: &str = r#"{"image_processor": {"image_processor_type": "ViTImageProcessor",
    "size": 1, "image_mean": [0, 0.5, -1]}}"#;
const CONFIG: &str = r#"{"id2label": {"0": "red", "1": "green", "2": "blue"}}"#;

/// `repo` has a model that scores the channels of a picture, and `away` the files of another.
pub fn shell() -> Shell {
    let shell = Shell::new();
    let model = Onnx::new(17).input("x", "f32[1,3,1,1]").input("input_ids", "i64[1,n]");
    shell.write("repo/onnx/model.onnx", model.output("x, input_ids").bytes());
    shell.write("repo/processor_config.json", PROCESSOR);
    shell.write("repo/config.json", CONFIG);
    shell.write("repo/tokenizer.json", crate::command::sentences::tokenizer());
    image::RgbImage::from_pixel(2, 2, [255; 3].into()).save(shell.path("white.png")).unwrap();

    shell.write("away/processor_config.json", PROCESSOR.replace("-1", "1"));
    shell.write("away/config.json", CONFIG.replace("blue", "other"));
    shell.write(
        "away/tokenizer.json",
        crate::command::sentences::tokenizer().replace("hello", "other"),
    );
    shell.write("away/tokenizer_config.json", "{");
    shell
}

/// The best class, its score, and the tokens.
fn answer(shell: &Shell, arguments: &str) -> Value {
    let outputs = &shell.json(&format!("{arguments} --input white.png --text hello"))["outputs"];
    json!([outputs[0]["top"][0]["label"], outputs[0]["top"][0]["score"], outputs[1]["first"]])
}

#[track_caller]
fn assert_carries_all(shell: &Shell, model: &str) {
    assert_eq!(answer(shell, model), json!(["blue", 4.0, [1, 4, 2]]), "{model}");
}

#[test]
fn what_is_compiled_carries_its_side_files_and_ignores_those_around_it() {
    let shell = shell();
    assert_carries_all(&shell, "repo/onnx/model.onnx");
    let notes = shell.succeeds("compile repo/onnx/model.onnx -o away/m.knok").err;
    assert_mentions(notes, &["config.json, processor_config.json, tokenizer.json"]);
    shell.succeeds("compile repo/onnx/model.onnx --emit ir -o away/m.kir");
    std::fs::remove_dir_all(shell.path("repo")).unwrap();
    shell.succeeds("compile away/m.knok -o away/m.knok");
    shell.succeeds("compile away/m.knok --emit schedule -o away/schedule.kir");
    shell.succeeds("compile away/m.kir -o again.knok");
    for model in ["away/m.knok", "away/m.kir", "away/schedule.kir", "again.knok"] {
        assert_carries_all(&shell, model);
    }
    shell.write("labels.txt", "a\nb\nc");
    let flags = "--mean 0,-2,0 --labels labels.txt --tokenizer ./own.json";
    std::fs::copy(shell.path("away/tokenizer.json"), shell.path("own.json")).unwrap();
    assert_eq!(answer(&shell, &format!("away/m.knok {flags}")), json!(["b", 6.0, [1, 0, 2]]));
}

#[test]
fn a_file_that_is_not_carried_is_not_taken_from_another_model() {
    let shell = shell();
    for name in ["processor_config.json", "tokenizer.json"] {
        std::fs::remove_file(shell.path("repo").join(name)).unwrap();
    }
    shell.succeeds("compile repo/onnx/model.onnx -o away/m.knok");
    shell.fails("away/m.knok --input white.png", 2, &["--preset"]);
    shell.fails("away/m.knok --text hello", 2, &["no tokenizer.json in the model's file"]);
}

#[test]
fn a_model_without_side_files_takes_none_along() {
    let shell = shell();
    shell.succeeds("compile repo/onnx/model.onnx --emit ir -o m.kir");
    shell.write("bare/config.json", r#"{"password": "not for bundles"}"#);
    std::fs::copy(shell.path("repo/onnx/model.onnx"), shell.path("bare/model.onnx")).unwrap();
    shell.succeeds("compile bare/model.onnx --emit ir -o m.kir");
    shell.fails("m.kir --input white.png", 2, &["--preset"]);

    shell.succeeds("compile bare/model.onnx -o repo/m.knok");
    let bundle = std::fs::read(shell.path("repo/m.knok")).unwrap();
    let text = String::from_utf8_lossy(&bundle);
    assert!(text.contains(r#"{"bundle":1,"#) && !text.contains("password"));
    assert_carries_all(&shell, "repo/m.knok");
}

#[test]
fn the_library_saves_them_and_gives_them_back() {
    let shell = shell();
    let model = Model::open(shell.path("repo/onnx/model.onnx")).unwrap();
    std::fs::remove_dir_all(shell.path("repo")).unwrap();
    let path = shell.path("m.knok");
    let saved = |model: &Model| {
        model.save_bundle(&path, &[Backend::LlvmCpu], &options()).unwrap();
        SideFiles::of(&path).unwrap()
    };
    assert_eq!(saved(&model.with_side_files(SideFiles::default())).names().count(), 0);
    let files = saved(&model.with_outputs(["x", "input_ids"]).unwrap());
    assert_eq!(files.get("config.json").unwrap(), Some(CONFIG.as_bytes()));
    assert_carries_all(&shell, "m.knok");

    let mut bytes = std::fs::read(&path).unwrap();
    let place = bytes.windows(10).position(|own| own == b"image_mean").unwrap();
    bytes[place] ^= 1;
    shell.write("damaged.knok", bytes);
    shell.fails("damaged.knok --input white.png --text hello", 2, &["damaged"]);
}

#[test]
fn a_bundle_of_version_2_keeps_its_side_files() {
    let shell = shell();
    let stored = std::fs::read(repository().join("tests/data/stored/side-files-v2.knok")).unwrap();
    shell.write("away/stored.knok", stored);
    shell.succeeds("compile away/stored.knok -o away/again.knok");
    assert_carries_all(&shell, "away/again.knok");
}
