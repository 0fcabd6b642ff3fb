//! `knok-run generate`, and the library's `Generator`.

use std::collections::HashSet;

use knok_run::ElementType::{F16, F32};
use knok_run::generate::{GenerateOptions, Generator, Message};
use knok_run::{Backend, CancelToken, Error, RunOptions};
use serde_json::{Value, json};

use crate::support::decoder::{Form, POSITIONS, decoder, expected, greedy, tokenizer, words};
use crate::support::shell::Shell;
use crate::support::{assert_mentions, options};

const TEMPLATE: &str = "{% for m in messages %}\n  {% if m.role == 'system' %}w2 {% elif m.role == 'user' %}w3 {% endif %}\n\
    {%- generation %}{{ m.content.strip() }} {% endgeneration %}{% if m.role == 'user' %}w4 {% endif %}{% endfor %}";

fn shell(form: Form) -> Shell {
    let shell = Shell::new();
    shell.write("model.onnx", decoder(form, F32).bytes());
    shell.write("tokenizer.json", tokenizer());
    shell
}

fn open(shell: &Shell) -> Generator {
    Generator::open(shell.path("model.onnx"), &options()).unwrap()
}

fn prompt(length: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(length as u64);
    (0..length).map(|_| random.u32(1..96)).collect()
}

fn continued(generator: &mut Generator, prompt: &[u32], count: usize) -> Vec<u32> {
    generator
        .complete(&words(prompt), &GenerateOptions::new().max_tokens(count), |_| ())
        .unwrap()
        .tokens
}

fn appends_in_place(generator: &Generator) -> bool {
    let states = &generator.session().inputs()[2..];
    !states.is_empty() && states.iter().all(|port| port.ty.to_string().contains("cache_capacity"))
}

#[test]
fn every_form_of_decoder_writes_what_the_evaluator_does() {
    use Form::{Cacheless, Concatenating, Copying, Genai, Merged};
    for form in [Concatenating, Genai, Merged, Copying, Cacheless] {
        let mut generator = open(&shell(form));
        assert_eq!(appends_in_place(&generator), ![Copying, Cacheless].contains(&form), "{form:?}");
        // The second takes several chunks, and its cache has to grow. The third shares its start.
        let long = prompt(if form == Cacheless { 20 } else { 250 });
        for (prompt, count) in [(prompt(3), 12), (long.clone(), 12), (long[..9].to_vec(), 4)] {
            assert_eq!(
                continued(&mut generator, &prompt, count),
                expected(if form == Merged { Concatenating } else { form }, &prompt, count),
                "{form:?}"
            );
        }
    }
}

#[test]
fn gpus_the_interpreter_and_plain_linalg_append_in_place_too() {
    let shell = shell(Form::Genai);
    let mut all = vec![options().backend(Backend::Vmvx), options().kernels(false)];
    all.extend(cfg!(target_os = "linux").then(|| options().backend(Backend::VulkanSpirv)));
    for options in all {
        let mut generator = Generator::open(shell.path("model.onnx"), &options).unwrap();
        for prompt in [prompt(5), prompt(254)] {
            assert_eq!(continued(&mut generator, &prompt, 6), expected(Form::Genai, &prompt, 6));
        }
    }
}

#[test]
fn a_cache_of_halves_is_read_where_it_is() {
    let (shell, model) = (shell(Form::Genai), decoder(Form::Genai, F16));
    shell.write("model.onnx", model.bytes());
    let (mut generator, session) = (open(&shell), model.session());
    let call = |inputs| {
        let outputs = session.run_in_order(inputs).unwrap();
        outputs.iter().map(|(name, value)| (name.to_owned(), value.to_tensor().unwrap())).collect()
    };
    assert!(appends_in_place(&generator));
    assert_eq!(
        continued(&mut generator, &prompt(7), 8),
        greedy(&session.settled_inputs(), call, &prompt(7), true, 8)
    );
}

#[test]
fn a_bundle_generates_with_no_compiler_and_stores_no_weight_twice() {
    let mut shell = shell(Form::Genai);
    shell.write("chat_template.jinja", TEMPLATE);
    shell.succeeds("compile model.onnx -o away.knok");
    std::fs::create_dir(shell.path("away")).unwrap();
    std::fs::rename(shell.path("away.knok"), shell.path("away/model.knok")).unwrap();
    shell.set("KNOK_CACHE_DIR", "empty");
    shell.use_compiler("exit 1");
    let found = shell.json("generate away/model.knok --prompt w9 --max-tokens 5");
    assert_eq!(found["text"], words(&expected(Form::Genai, &[3, 9, 4], 5)));

    let bytes = std::fs::read(shell.path("away/model.knok")).unwrap();
    let archive =
        knok_run_ir::archive::Archive::open(&knok_run_ir::mapped::Mapped::in_memory(bytes))
            .unwrap();
    let contents: Value = serde_json::from_slice(archive.first().unwrap().bytes()).unwrap();
    let weights = |key: &str| {
        HashSet::<_>::from_iter(
            contents[key][0]["weights"].as_array().unwrap().iter().map(|own| &own[1]),
        )
    };
    assert!(
        weights("decoder_steps").len() > 6
            && weights("decoder_steps").is_subset(&weights("programs"))
    );
}

#[test]
fn a_chat_applies_the_template_and_keeps_its_cache() {
    let shell = shell(Form::Concatenating);
    shell.fails(
        "generate model.onnx --prompt w9 --system w8",
        2,
        &["--system needs a chat template"],
    );
    let named =
        json!([{ "name": "tools", "template": "w1" }, { "name": "default", "template": TEMPLATE }]);
    shell.write("tokenizer_config.json", json!({ "chat_template": named }).to_string());
    let done = shell.script("printf 'w9 w10\\r\\n\\nw11\\n' | $knok generate model.onnx --system w8 --max-tokens 3 --json");
    let found: Value = done.out.parse().expect(&done.err);
    let mut all = vec![2, 8, 3, 9, 10, 4];
    for turn in found["turns"].as_array().unwrap() {
        let answer = expected(Form::Concatenating, &all, 3);
        assert_eq!(
            [&turn["text"], &turn["tokens"], &turn["prompt_tokens"]],
            [&json!(words(&answer)), &json!(3), &json!(all.len())]
        );
        assert!(
            turn["tokens_per_second"].as_f64() > Some(0.0)
                && turn["prompt_tokens_per_second"].as_f64() > Some(0.0)
        );
        all.extend(answer.into_iter().chain([3, 11, 4]));
    }
    assert_eq!([&found["turns"][0]["cached_tokens"], &found["cached_tokens"]], [0, 8]);

    let raw = shell.succeeds("generate model.onnx --raw --prompt w9 --max-tokens 2").out;
    assert_eq!(raw, format!(" {}\n", words(&expected(Form::Concatenating, &[9], 2))));
    for (template, cause) in [
        ("{{ raise_exception('no such role') }}", "no such role"),
        ("{% if %}", "syntax error"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "fuel"),
    ] {
        shell.write("chat_template.jinja", template);
        shell.fails("generate model.onnx --prompt w9", 2, &["chat template", cause]);
    }
}

#[test]
fn stop_tokens_stop_strings_and_defaults_come_from_the_configs() {
    let shell = shell(Form::Genai);
    let (all, command) = (expected(Form::Genai, &[9], 8), "generate model.onnx --prompt w9");
    let new = (2..8).find(|&at| !all[..at].contains(&all[at])).unwrap();
    shell.write(
        "genai_config.json",
        json!({ "model": { "eos_token_id": [0, all[new]] }, "search": { "num_beams": 4 } })
            .to_string(),
    );
    let found = shell.json(command);
    assert_eq!(
        [&found["token_ids"], &found["finish_reason"]],
        [&json!(all[..new]), &json!("stop")]
    );
    assert_mentions(shell.succeeds(command).err, &["num_beams is not followed"]);

    shell.write(
        "generation_config.json",
        "\u{feff}{\"eos_token_id\": 0, \"max_new_tokens\": 8, \"temperature\": 9}",
    );
    assert_eq!(shell.json(command)["token_ids"], json!(all));
    // It spans two tokens, and no part of it is printed.
    let (text, stop) = (format!(" {}", words(&all)), format!("{} w", all[new]));
    let printed =
        shell.succeeds(&format!("{command} --stop never --stop {}", stop.replace(' ', "␣"))).out;
    assert_eq!(printed, format!("{}\n", text.split(&stop).next().unwrap()));

    shell.write("generation_config.json", r#"{"top_k": "many"}"#);
    shell.fails(command, 2, &["generation_config.json", "top_k must be a count"]);
    shell.write("generation_config.json", "{}");
    for (flags, rule) in [
        ("--temperature -1", "temperature"),
        ("--top-p 2", "top-p"),
        ("--max-tokens 0", "at least 1"),
        ("--stop=", "empty"),
    ] {
        shell.fails(&format!("{command} {flags}"), 2, &[rule]);
    }
    shell.fails("generate digits.onnx --prompt w9", 2, &["cannot generate text", "input_ids"]);
}

#[test]
fn sampling_follows_the_filtered_softmax() {
    let model = decoder(Form::Cacheless, F32);
    let ids = |id: i64| knok_run::Tensor::new([1, 1], [id]).unwrap();
    let logits = model.evaluate(&[ids(9), ids(1), ids(0)])[0].to_floats();
    let mut order = Vec::from_iter(0..logits.len());
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    let weights = Vec::from_iter(order.iter().map(|&token| (logits[token] / 2.0).exp()));
    let share = |kept: usize, among: usize| {
        weights[..kept].iter().sum::<f64>() / weights[..among].iter().sum::<f64>()
    };

    let mut generator = open(&shell(Form::Cacheless));
    let warm = GenerateOptions::new().temperature(2.0).max_tokens(1);
    let cases = [
        (warm.clone(), logits.len()),
        (warm.clone().top_k(5), 5),
        (warm.clone().top_k(9).top_p(share(3, 9) - 1e-3), 3),
        (warm.top_p(0.0), 1),
    ];
    for (options, kept) in cases {
        let mut draw = |seed| {
            generator.complete("w9", &options.clone().seed(seed), |_| ()).unwrap().tokens[0]
                as usize
        };
        let drawn = Vec::from_iter((0..3000).map(&mut draw));
        assert_eq!(drawn[..20], Vec::from_iter((0..20).map(draw)));
        assert!(drawn.iter().all(|token| order[..kept].contains(token)));
        for (rank, token) in order.iter().enumerate().take(kept.min(5)) {
            let found = drawn.iter().filter(|own| *own == token).count() as f64 / 3000.0;
            assert!(
                (found - (share(rank + 1, kept) - share(rank, kept))).abs() < 0.03,
                "{kept}: {rank} has {found}"
            );
        }
    }
}

#[test]
fn a_full_context_is_an_error_and_the_generator_goes_on() {
    let shell = shell(Form::Concatenating);
    let command = format!(
        "generate model.onnx --max-tokens 9 --prompt {}",
        words(&prompt(POSITIONS - 2)).replace(' ', "␣")
    );
    shell.fails(&command, 2, &["701 tokens", "context may be full"]);
    shell.write("config.json", r#"{"model_type": "gpt2", "n_positions": 12}"#);
    shell.fails(
        &command,
        2,
        &["the context is full: the model takes 12 tokens, and this needs 698"],
    );

    let (mut generator, mut text) = (open(&shell), String::new());
    let outcome =
        generator.complete(&words(&prompt(9)), &GenerateOptions::new(), |piece| text += piece);
    assert!(matches!(outcome, Err(Error::ContextFull { needed: 13, limit: 12, .. })));
    assert_eq!(text.trim(), words(&expected(Form::Concatenating, &prompt(9), 4)));

    let token = CancelToken::new();
    let cancellable = GenerateOptions::new().run_options(&RunOptions::new().cancel_token(&token));
    assert!(matches!(
        generator.complete("w5", &cancellable, |_| token.cancel()),
        Err(Error::Cancelled)
    ));
    assert_eq!(continued(&mut generator, &[5, 6], 5), expected(Form::Concatenating, &[5, 6], 5));
    assert_mentions(
        generator.chat(&[Message::user("w5")], &cancellable, |_| ()).unwrap_err(),
        &["no chat template"],
    );
}

#[test]
fn a_plain_run_takes_text_for_a_symbolic_head_size_and_says_when_it_is_too_long() {
    let shell = shell(Form::Genai);
    assert_eq!(shell.json("model.onnx --text w5␣w6")["outputs"][1]["shape"], json!([1, 1, 2, 16]));
    shell.write(
        "config.json",
        json!({ "model_type": "gpt2", "n_positions": POSITIONS }).to_string(),
    );
    let long = words(&prompt(POSITIONS + 1)).replace(' ', "␣");
    shell.fails(
        &format!("model.onnx --text {long}"),
        2,
        &["the text has 701 tokens, but the model takes at most 700"],
    );
}
