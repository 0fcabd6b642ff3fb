//! `knok-run embed`.

use knok_run::{Tensor, arrays};
use serde_json::json;

use crate::support::decoder::{VOCABULARY, tokenizer, words};
use crate::support::onnx::Onnx;
use crate::support::shell::Shell;
use crate::support::{assert_close, assert_mentions, floats, noise};

const WIDTH: usize = 5;

/// The state of a token is its row of a table.
fn shell(shape: &str) -> Shell {
    let model = Onnx::new(17)
        .input("input_ids", &format!("i64[{shape}]"))
        .input("attention_mask", &format!("i64[{shape}]"));
    let model = model
        .constant("table", noise(&[VOCABULARY, WIDTH], 0))
        .nodes("last_hidden_state = Gather(table, input_ids)");
    let shell = Shell::new();
    shell.write("model.onnx", model.output("last_hidden_state").bytes());
    shell.write("tokenizer.json", tokenizer());
    shell
}

fn texts(count: usize) -> Vec<Vec<u32>> {
    let mut random = fastrand::Rng::with_seed(0);
    (0..count).map(|_| (0..random.usize(..20)).map(|_| random.u32(1..96)).collect()).collect()
}

fn lines(texts: &[Vec<u32>]) -> String {
    texts.iter().map(|text| words(text) + "\n").collect()
}

fn expected(texts: &[Vec<u32>], pooling: &str, normalizes: bool, most: usize) -> Tensor {
    let table = noise(&[VOCABULARY, WIDTH], 0).to_floats();
    let vector = |text: &Vec<u32>| {
        let text = &text[..text.len().min(most)];
        let pooled = match pooling {
            "cls" => &text[..text.len().min(1)],
            "last" => &text[text.len().saturating_sub(1)..],
            _ => text,
        };
        let sum = |column: usize| {
            pooled.iter().map(|&token| table[token as usize * WIDTH + column]).sum::<f64>()
        };
        let sums: [f64; WIDTH] = std::array::from_fn(sum);
        let divisor = if normalizes {
            sums.iter().map(|x| x * x).sum::<f64>().sqrt()
        } else {
            pooled.len() as f64
        };
        sums.map(|sum| if pooled.is_empty() { 0.0 } else { (sum / divisor) as f32 })
    };
    floats(&[texts.len(), WIDTH], &Vec::from_iter(texts.iter().flat_map(vector)))
}

fn written(shell: &Shell) -> Tensor {
    arrays::read_npy(shell.path("out.npy")).unwrap()
}

#[test]
fn each_line_gets_its_row_in_any_batch() {
    // More than one window of lines.
    let texts = texts(4200);
    for (shape, pooling, flags) in
        [("n,length", "mean", " --normalize"), ("n,length", "last", ""), ("3,12", "cls", "")]
    {
        let shell = shell(shape);
        shell.write("texts.txt", lines(&texts));
        let report = shell.json(&format!(
            "embed model.onnx texts.txt -o out.npy --max-length 12 --pooling {pooling}{flags}"
        ));
        assert_close(&written(&shell), &expected(&texts, pooling, !flags.is_empty(), 12));
        assert_eq!(report["truncated"], texts.iter().filter(|text| text.len() > 12).count());
    }
}

#[test]
fn the_recipe_is_that_of_sentence_transformers_or_else_is_asked_for() {
    let (shell, texts, command) =
        (shell("n,length"), texts(30), "embed model.onnx texts.txt -o out.npy");
    shell.write("texts.txt", lines(&texts));
    shell.fails(command, 2, &["--pooling mean, cls or last", "--normalize"]);
    shell.fails(&format!("{command} --pooling mean"), 2, &["--max-length"]);
    assert!(!shell.path("out.npy").exists());

    let modules = |classes: &[&str]| {
        let module = |class: &&str| json!({ "idx": 0, "type": format!("sentence_transformers.models.{class}") });
        shell.write(
            "modules.json",
            serde_json::Value::from_iter(classes.iter().map(module)).to_string(),
        )
    };
    modules(&["Transformer", "Pooling", "Normalize"]);
    shell.write("sentence_bert_config.json", r#"{"max_seq_length": 7}"#);
    for (config, pooling) in [
        (r#"{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}"#, "cls"),
        (r#"{"pooling_mode": "lasttoken"}"#, "last"),
    ] {
        shell.write("1_Pooling/config.json", config);
        assert_mentions(shell.succeeds(command).err, &["were cut to 7 tokens"]);
        assert_close(&written(&shell), &expected(&texts, pooling, true, 7));
    }
    shell.succeeds("compile model.onnx -o model.knok");
    shell.write("1_Pooling/config.json", r#"{"pooling_mode_weightedmean_tokens": true}"#);
    shell.fails(command, 2, &["weightedmean", "not supported"]);
    modules(&["Transformer", "Pooling", "Dense"]);
    shell.fails(command, 2, &["\"Dense\" module", "sentence_embedding"]);
    shell.succeeds("embed model.knok texts.txt -o out.npy --normalize=false --max-length 9");
    assert_close(&written(&shell), &expected(&texts, "last", false, 9));
}

#[test]
fn files_as_people_save_them_give_the_same_rows() {
    let (shell, texts) = (shell("n,length"), [vec![5, 6], vec![], vec![7]]);
    let (clean, flags) = (lines(&texts), "-o out.npy --pooling mean --max-length 9");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [clean.trim_end().as_bytes(), windows.as_bytes(), &utf16] {
        shell.write("texts.txt", bytes);
        assert_eq!(
            shell.script(&format!("cat texts.txt | $knok embed model.onnx - {flags}")).code,
            Some(0)
        );
        assert_close(&written(&shell), &expected(&texts, "mean", false, 9));
    }
    let command = format!("embed model.onnx texts.txt {flags}");
    for (bytes, cause) in [
        (&b"w5\ncaf\xe9\n"[..], "line 2: it is not UTF-8"),
        (&utf16[2..], "not UTF-8"),
        (b"w5\rw6\r", "carriage returns"),
        (&vec![b'w'; 3 << 20], "limit of 2 MB"),
    ] {
        shell.write("texts.txt", bytes);
        shell.fails(&command, 2, &[cause]);
        assert_eq!(written(&shell).shape(), [3, WIDTH]);
    }
    shell.write("texts.txt", "");
    shell.succeeds(&command);
    assert_eq!(written(&shell).shape(), [0, WIDTH]);
    shell.fails(&command.replace("out.npy", "texts.txt"), 2, &["it is the file of texts"]);
}
