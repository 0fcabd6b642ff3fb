//! Tiny language models in the forms that exporters write, and their plain decoding loop.

use knok_run::ElementType::{self, F32};
use knok_run::{Port, Tensor};
use serde_json::{Map, json};

use super::noise;
use super::onnx::Attribute::{Graph, Int};
use super::onnx::Onnx;

pub const VOCABULARY: usize = 96;
pub const POSITIONS: usize = 700;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// The cache is concatenated, as in optimum's exports.
    Concatenating,
    /// `GroupQueryAttention`, with a symbolic head size, as onnxruntime-genai's builder writes it.
    Genai,
    /// Behind `use_cache_branch`. The branch with the cache has no causal mask, as in older exports.
    Merged,
    /// The cache is given back negated twice, so the step cannot append to it.
    Copying,
    Cacheless,
}

/// Token `n` is the word `wN`, and 0 is the special `<end>`.
pub fn tokenizer() -> String {
    let words = (1..VOCABULARY).map(|id| (format!("w{id}"), id.into()));
    let vocabulary = Map::from_iter(words.chain([("<end>".to_owned(), 0.into())]));
    let end = json!({
        "id": 0, "content": "<end>", "special": true,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    });
    let model = json!({ "type": "WordLevel", "vocab": vocabulary, "unk_token": "w1" });
    json!({ "added_tokens": [end], "pre_tokenizer": { "type": "Whitespace" }, "model": model })
        .to_string()
}

pub fn words(tokens: &[u32]) -> String {
    Vec::from_iter(tokens.iter().map(|token| format!("w{token}"))).join(" ")
}

const SLOTS: [&str; 4] = ["0.key", "0.value", "1.key", "1.value"];

fn layers(mut model: Onnx, form: Form, has_past: bool, is_causal: bool) -> Onnx {
    model = model
        .nodes("e = Gather(words, input_ids); p = Gather(places, position_ids); x0 = Add(e, p)");
    for (layer, next) in [(0, 1), (1, 2)] {
        model = ["q", "k", "v"].iter().fold(model, |model, part| {
            model.nodes(&format!("{part}{layer} = MatMul(x{layer}, {part}_weights{layer})"))
        });
        let past = format!(", past_key_values.{layer}.key, past_key_values.{layer}.value");
        let stem = if form == Form::Copying { "grown" } else { "present" };
        let results = format!("a{layer}, {stem}.{layer}.key, {stem}.{layer}.value");
        let operands = format!("q{layer}, k{layer}, v{layer}");
        model = match form {
            Form::Genai => model.node(
                &format!(
                    "{results} = com.microsoft.GroupQueryAttention({operands}{past}, last, total)"
                ),
                &[("num_heads", Int(2)), ("kv_num_heads", Int(1))],
            ),
            _ => model.node(
                &format!(
                    "{results} = Attention({operands}{})",
                    if has_past { format!(", {past}") } else { String::new() }
                ),
                &[
                    ("q_num_heads", Int(2)),
                    ("kv_num_heads", Int(1)),
                    ("is_causal", Int(is_causal.into())),
                ],
            ),
        };
        model =
            model.nodes(&format!("s{layer} = Add(x{layer}, a{layer}); x{next} = Tanh(s{layer})"));
    }
    for slot in SLOTS.iter().filter(|_| form == Form::Copying) {
        model = model.nodes(&format!(
            "minus.{slot} = Neg(grown.{slot}); present.{slot} = Neg(minus.{slot})"
        ));
    }
    model.nodes("scores = MatMul(x2, head); logits = Add(scores, bias)")
}

pub fn decoder(form: Form, element: ElementType) -> Onnx {
    let weights = |shape: &[usize], seed: u64| {
        Tensor::from_floats(element, shape, noise(shape, seed).to_floats()).unwrap()
    };
    let mut model = Onnx::new(23)
        .input("input_ids", "i64[batch,length]")
        .input("attention_mask", "i64[batch,all]")
        .input("position_ids", "i64[batch,length]")
        .constant("words", weights(&[VOCABULARY, 32], 1))
        .constant("places", weights(&[POSITIONS, 32], 2))
        .constant("head", weights(&[32, VOCABULARY], 3));
    // It never ends by itself.
    let bias = (0..VOCABULARY).map(|token| if token == 0 { -100.0 } else { 0.0 });
    model = model.constant("bias", Tensor::from_floats(element, &[VOCABULARY], bias).unwrap());
    for (layer, (part, width)) in
        (0..2).flat_map(|layer| [("q", 32), ("k", 16), ("v", 16)].map(|own| (layer, own)))
    {
        let seed = model.graph.initializer.len() as u64 + 1;
        model = model.constant(&format!("{part}_weights{layer}"), weights(&[32, width], seed));
    }
    if form == Form::Cacheless {
        return layers(model, form, false, true).output("logits");
    }
    let size = if form == Form::Genai { "kv_cache_dim" } else { "16" };
    for slot in SLOTS {
        model = model.input(
            &format!("past_key_values.{slot}"),
            &format!("{element}[batch,1,past_length,{size}]"),
        );
    }
    let outputs = format!("logits, {}", SLOTS.map(|slot| format!("present.{slot}")).join(", "));
    let model = match form {
        Form::Merged => {
            let [later, first] = [true, false]
                .map(|has_past| layers(Onnx::new(23), form, has_past, !has_past).output(&outputs));
            let branches = [("then_branch", Graph(&later)), ("else_branch", Graph(&first))];
            model
                .input("use_cache_branch", "bool[1]")
                .node(&format!("{outputs} = If(use_cache_branch)"), &branches)
        }
        Form::Genai => {
            let counted = (model.list("one", &[1]).constant("second", Tensor::scalar(1_i64)))
                .nodes("count = ReduceSum(attention_mask, one); less = Sub(count, one); sizes = Shape(attention_mask); wide = Gather(sizes, second)")
                .node("last = Cast(less)", &[("to", Int(6))])
                .node("total = Cast(wide)", &[("to", Int(6))]);
            layers(counted, form, true, true)
        }
        _ => layers(model, form, true, true),
    };
    model.output(&outputs)
}

/// The greedy continuation, with the states fed back as the model gives them. `call` gets inputs for `ports`
/// and gives all outputs by name. The prompt is read `at_once` or token by token.
pub fn greedy(
    ports: &[Port],
    call: impl Fn(Vec<Tensor>) -> Vec<(String, Tensor)>,
    prompt: &[u32],
    at_once: bool,
    count: usize,
) -> Vec<u32> {
    let has_cache = ports.iter().any(|port| port.name.starts_with("past"));
    let (mut all, mut seen, mut last) = (prompt.to_vec(), 0, Vec::<(String, Tensor)>::new());
    while all.len() < prompt.len() + count {
        let end = if at_once || !has_cache { all.len() } else { seen + 1 };
        let row = |values: Vec<i64>| Tensor::new([1, values.len()], values).unwrap();
        let input = |port: &Port| match port.name.as_str() {
            "input_ids" => row(all[seen..end].iter().map(|&token| token.into()).collect()),
            "attention_mask" => row(vec![1; end]),
            "position_ids" => row((seen as i64..end as i64).collect()),
            "use_cache_branch" => Tensor::new([1], [seen > 0]).unwrap(),
            name => {
                let present = name.replace("past_key_values", "past").replace("past", "present");
                let size = |size: &knok_run::Dim| match size.as_symbol() {
                    Some("past_sliding_length") => 4,
                    Some(symbol) => usize::from(symbol.starts_with("batch")),
                    None => size.as_usize().unwrap(),
                };
                let shape = Vec::from_iter(port.ty.shape.iter().map(size));
                let zeros =
                    Tensor::from_floats(port.ty.element, &shape, vec![0.0; shape.iter().product()]);
                last.iter()
                    .find(|(own, _)| *own == present)
                    .map_or(zeros.unwrap(), |(_, state)| state.clone())
            }
        };
        last = call(ports.iter().map(input).collect());
        if end == all.len() {
            let logits = last[0].1.to_floats();
            let scores = &logits[logits.len() - VOCABULARY..];
            all.push(
                (0..VOCABULARY).rev().max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap()
                    as u32,
            );
        }
        seen = if has_cache { end } else { 0 };
    }
    all.split_off(prompt.len())
}

/// [`greedy`] on the evaluator.
pub fn expected(form: Form, prompt: &[u32], count: usize) -> Vec<u32> {
    let graph = decoder(form, F32).import().unwrap().graph().unwrap();
    let mut ports = graph.inputs().to_vec();
    ports
        .iter_mut()
        .for_each(|port| port.ty = port.ty.substitute(&graph.signature().settled_sizes()));
    let names = || graph.outputs().iter().map(|port| port.name.clone());
    greedy(
        &ports,
        |inputs| names().zip(graph.evaluate(&inputs).unwrap()).collect(),
        prompt,
        form != Form::Merged,
        count,
    )
}
