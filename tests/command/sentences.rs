//! From a sentence to the inputs of a language model.

use serde_json::{Value, json};

use crate::support::onnx::Onnx;
use crate::support::shell::Shell;

/// As many are saved, it pads and cuts to a length of its own.
pub fn tokenizer() -> String {
    let vocabulary = json!({ "?": 0, "[CLS]": 1, "[SEP]": 2, "[PAD]": 3, "hello": 4, "wörld": 5 });
    let padding = json!({
        "strategy": { "Fixed": 9 }, "direction": "Right", "pad_id": 3, "pad_type_id": 0, "pad_token": "[PAD]",
    });
    let tokenizer = json!({
        "truncation": { "max_length": 3, "strategy": "LongestFirst", "stride": 0 },
        "padding": padding,
        "pre_tokenizer": { "type": "Whitespace" },
        "post_processor": { "type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2] },
        "model": { "type": "WordLevel", "vocab": vocabulary, "unk_token": "?" },
    });
    tokenizer.to_string()
}

fn firsts(shell: &Shell, arguments: &str) -> Value {
    shell.json(arguments)["outputs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|own| own["first"].clone())
        .collect()
}

#[test]
fn sentences_become_tokens_masks_types_and_positions() {
    let shell = Shell::new();
    let names = "input_ids, attention_mask, token_type_ids, position_ids";
    let model =
        names.split(", ").fold(Onnx::new(17), |model, name| model.input(name, "i64[n,length]"));
    shell.write(
        "onnx/model.onnx",
        model.input("past", "f32[n,2,past_length,4]").output(names).bytes(),
    );
    shell.fails("onnx/model.onnx --text hello", 2, &["no tokenizer.json", "--tokenizer"]);
    shell.write("tokenizer.json", format!("\u{feff}{}", tokenizer()));
    assert_eq!(
        firsts(&shell, "onnx/model.onnx --text hello␣wörld --text other"),
        json!([
            [1, 4, 5, 2, 1, 0, 2, 3],
            [1, 1, 1, 1, 1, 1, 1, 0],
            [0, 0, 0, 0, 0, 0, 0, 0],
            [0, 1, 2, 3, 0, 1, 2, 0]
        ])
    );
    let pair = firsts(&shell, "onnx/model.onnx --text hello --text-pair wörld");
    assert_eq!([&pair[0], &pair[2]], [&json!([1, 4, 2, 5, 2]), &json!([0, 0, 0, 1, 1])]);
    shell.fails("digits.onnx --text hello", 2, &["needs an input of integers"]);
}

#[test]
fn a_fixed_length_is_padded_to_and_never_cut_to() {
    let shell = Shell::new();
    shell.write("model.onnx", Onnx::new(17).input("tokens", "i32[1,4]").output("tokens").bytes());
    shell.write("own.json", tokenizer());
    assert_eq!(
        firsts(&shell, "model.onnx --tokenizer own.json --text hello"),
        json!([[1, 4, 2, 3]])
    );
    shell.fails("model.onnx --tokenizer own.json --text a␣b␣c", 2, &["5 tokens", "takes 4"]);
    shell.write("own.json", "{}");
    shell.fails("model.onnx --tokenizer own.json --text a", 2, &["cannot read the tokenizer"]);
}

#[test]
fn the_settings_beside_a_tokenizer_override_it() {
    let shell = Shell::new();
    shell.write("model.onnx", Onnx::new(17).input("tokens", "i32[1,4]").output("tokens").bytes());
    let mut cased: Value = tokenizer().parse().unwrap();
    cased["normalizer"] = json!({
        "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": false,
    });
    shell.write("tokenizer.json", cased.to_string());
    assert_eq!(firsts(&shell, "model.onnx --text HELLO"), json!([[1, 0, 2, 3]]));
    let settings = json!({ "do_lower_case": true, "pad_token": { "content": "[SEP]" }, "padding_side": "left" });
    shell.write("tokenizer_config.json", settings.to_string());
    for flags in ["", " --tokenizer tokenizer.json"] {
        assert_eq!(
            firsts(&shell, &format!("model.onnx --text HELLO{flags}")),
            json!([[2, 1, 4, 2]])
        );
    }
}
