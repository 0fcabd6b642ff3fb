//! Strings, maps and trees, where no oracle is needed or ONNX Runtime is none.

use knok_run::{MapKeys, Model, Value};
use serde_json::json;

use crate::support::onnx::Attribute::{self, Floats, Int, Ints, Text, Texts};
use crate::support::onnx::{Onnx, run};
use crate::support::shell::Shell;
use crate::support::{assert_mentions, floats, list, options};

/// One split of feature 0 at 0.5, with these changes.
fn stump(
    changes: Vec<(&'static str, Attribute<'static>)>,
) -> Vec<(&'static str, Attribute<'static>)> {
    let mut attributes = vec![
        ("nodes_treeids", Ints(&[0, 0, 0])),
        ("nodes_nodeids", Ints(&[0, 1, 2])),
        ("nodes_featureids", Ints(&[0, 0, 0])),
        ("nodes_modes", Texts(&["BRANCH_LEQ", "LEAF", "LEAF"])),
        ("nodes_values", Floats(&[0.5, 0.0, 0.0])),
        ("nodes_truenodeids", Ints(&[1, 0, 0])),
        ("nodes_falsenodeids", Ints(&[2, 0, 0])),
        ("class_treeids", Ints(&[0, 0, 0, 0])),
        ("class_nodeids", Ints(&[1, 1, 2, 2])),
        ("class_ids", Ints(&[0, 1, 0, 1])),
        ("class_weights", Floats(&[0.75, 0.25, 0.125, 0.875])),
    ];
    attributes.retain(|own| changes.iter().all(|change| change.0 != own.0));
    attributes.into_iter().chain(changes).collect()
}

/// Whether a text has the word "good".
fn sentiment() -> Onnx {
    let tokens = [
        ("tokenexp", Text(r"\w+")),
        ("mark", Int(0)),
        ("pad_value", Text("#")),
        ("mincharnum", Int(1)),
    ];
    let counts = [
        ("mode", Text("TF")),
        ("min_gram_length", Int(1)),
        ("max_gram_length", Int(1)),
        ("max_skip_count", Int(0)),
        ("ngram_counts", Ints(&[0])),
        ("ngram_indexes", Ints(&[0])),
        ("pool_strings", Texts(&["good"])),
    ];
    let labels = || ("classlabels_strings", Texts(&["no \"way\"", "yes\n"]));
    (Onnx::new(20).input("text", "i32[n]").of_strings())
        .node("lower = StringNormalizer(text)", &[("case_change_action", Text("LOWER"))])
        .node("words = com.microsoft.Tokenizer(lower)", &tokens)
        .node("counts = TfIdfVectorizer(words)", &counts)
        .node("label, scores = ai.onnx.ml.TreeEnsembleClassifier(counts)", &stump(vec![labels()]))
        .node("maps = ai.onnx.ml.ZipMap(scores)", &[labels()])
        .nodes("reply = StringConcat(label, lower)")
        .output("label, maps, reply")
}

#[test]
fn strings_pass_through_a_session_a_bundle_and_a_text_graph() {
    let (model, folder) = (sentiment(), tempfile::tempdir().unwrap());
    let path = folder.path().join("model.kir");
    model.import().unwrap().save_ir(&path, &options()).unwrap();
    let stored = Model::open(path).unwrap().compile_with(&options()).unwrap();
    let pinned = model.import().unwrap().compile_with(&options().symbolic(false)).unwrap();
    for session in [model.session(), model.bundled(), stored, pinned] {
        assert!(matches!(session.inputs(), [text] if text.is_strings()));
        let outputs =
            session.run([("text", Value::strings([2], ["So GOOD, É", ""]).unwrap())]).unwrap();
        assert_eq!(outputs["label"].as_strings().unwrap(), ["yes\n", "no \"way\""]);
        assert_eq!(outputs["reply"].as_strings().unwrap(), ["yes\nso good, é", "no \"way\""]);
        let keys = MapKeys::Strings(vec!["no \"way\"".to_owned(), "yes\n".to_owned()]);
        assert_eq!(outputs["maps"].map_keys(), Some(&keys));
        assert_eq!(outputs["maps"].as_slice::<f32>().unwrap(), [0.125, 0.875, 0.75, 0.25]);
        let ids = knok_run::Tensor::new([1], [0_i32]).unwrap();
        assert_mentions(session.run_in_order([ids]).unwrap_err(), &["\"text\"", "strings"]);
    }
}

#[test]
fn the_command_reads_and_writes_strings_and_maps() {
    let shell = Shell::new();
    shell.write("model.onnx", sentiment().bytes());
    shell.write("text.json", "\u{feff}[\"good\", \"bad \\u001b[2J\"]");
    assert_eq!(shell.json("inspect model.onnx")["inputs"][0]["element_type"], "string");
    let shown =
        shell.succeeds("model.onnx --input text.json --output-dir out --output-format json");
    assert!(!shown.out.contains('\u{1b}'));
    let written = |name: &str| {
        serde_json::from_slice::<serde_json::Value>(&std::fs::read(shell.path(name)).unwrap())
            .unwrap()
    };
    assert_eq!(written("out/output_0.json"), json!(["yes\n", "no \"way\""]));
    assert_eq!(written("out/output_1.json")[0], json!({ "no \"way\"": 0.125, "yes\n": 0.875 }));
    shell.succeeds("verify model.onnx --input text.json");
    shell.succeeds("bench model.onnx --iterations 1");
}

fn classifier(changes: Vec<(&'static str, Attribute<'static>)>) -> Onnx {
    let attributes =
        stump([("classlabels_int64s", Ints(&[7, 9]))].into_iter().chain(changes).collect());
    Onnx::new(17)
        .input("x", "f32[n,1]")
        .node("y = ai.onnx.ml.TreeEnsembleClassifier(x)", &attributes)
        .output("y")
}

/// ONNX Runtime gives the label 1 for both.
#[test]
fn of_two_classes_that_both_have_scores_the_greater_wins() {
    assert_eq!(
        run(&classifier(Vec::new()).session(), &[floats(&[2, 1], &[0.0, 1.0])]),
        [list(&[7, 9])]
    );
}

#[test]
fn broken_trees_and_patterns_are_refused() {
    for (change, message) in [
        (("nodes_truenodeids", Ints(&[0, 0, 0])), "cycle"),
        (("nodes_falsenodeids", Ints(&[5, 0, 0])), "not there"),
        (("nodes_featureids", Ints(&[1, 0, 0])), "node \"y\""),
        (("nodes_featureids", Ints(&[-1, 0, 0])), "node \"y\""),
        (("nodes_nodeids", Ints(&[0, 1])), "needs 3 entries"),
        (("class_ids", Ints(&[0, 1, 0, -1])), "not there"),
    ] {
        assert_mentions(classifier(vec![change]).import().unwrap_err(), &[message]);
    }
    let model = Onnx::new(20).input("x", "i32[1]").of_strings();
    let model = model.node("y = RegexFullMatch(x)", &[("pattern", Text("(a"))]).output("y");
    assert_mentions(
        model.import().unwrap().compile_with(&options()).unwrap_err(),
        &["pattern \"(a\""],
    );
}

#[test]
fn an_unknown_category_fails_its_call_unless_zeros_are_asked_for() {
    let attributes = [("cats_int64s", Ints(&[4, 2])), ("zeros", Int(0))];
    let session = Onnx::new(17)
        .input("x", "i64[n]")
        .node("y = ai.onnx.ml.OneHotEncoder(x)", &attributes)
        .output("y")
        .session();
    assert_eq!(run(&session, &[list(&[2])]), [floats(&[1, 2], &[0.0, 1.0])]);
    assert_mentions(session.run_in_order([list(&[3])]).unwrap_err(), &["one of its categories"]);
}
