//! Streams a language model's greedy continuation of a prompt.
//!
//! ```sh
//! generate model.onnx tokenizer.json "The history of the printing press begins in" 64
//! ```
//!
//! The model is a Hugging Face export with a key-value cache, merged or not, or a bundle of one.

use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use knok_run::{Backend, Outputs, Port, Session, Tensor, Value};
use tokenizers::Tokenizer;

const DEFAULT_TOKENS: usize = 64;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, tokenizer, prompt, rest @ ..] = &arguments[..] else {
        bail!("usage: generate MODEL TOKENIZER.json PROMPT [TOKENS]");
    };
    let limit = rest.first().map_or(Ok(DEFAULT_TOKENS), |count| count.parse())?;
    let tokenizer = Tokenizer::from_file(tokenizer)
        .map_err(|error| anyhow!("cannot read {tokenizer:?}: {error}"))?;
    let session = if model.ends_with(".knok") {
        Session::load(model)?
    } else {
        knok_run::import_onnx(model)?.compile(Backend::LlvmCpu)?
    };

    let mut new =
        tokenizer.encode(prompt.as_str(), true).map_err(anyhow::Error::msg)?.get_ids().to_vec();
    ensure!(!new.is_empty(), "the prompt is empty");
    let mut text = tokenizer.decode_stream(true);
    let (mut decoder, mut times) = (Decoder { session, seen: 0, last: None }, Vec::new());
    for _ in 0..limit {
        let token = decoder.next(&new)?;
        times.push(Instant::now());
        let spelling = tokenizer.id_to_token(token).unwrap_or_default();
        if tokenizer.get_added_vocabulary().is_special_token(&spelling) {
            break;
        }
        // A token may be part of a character, which is then printed with the next.
        print!("{}", text.step(token).map_err(anyhow::Error::msg)?.unwrap_or_default());
        std::io::stdout().flush()?;
        new = vec![token];
    }
    println!();
    if let [first, .., last] = times[..] {
        let rate = (times.len() - 1) as f64 / (last - first).as_secs_f64();
        eprintln!("{} tokens, {rate:.1} a second after the first", times.len());
    }
    Ok(())
}

struct Decoder {
    session: Session,
    /// How many tokens the cache holds.
    seen: usize,
    /// The outputs of the call before. Their cache stays on the device.
    last: Option<Outputs>,
}

impl Decoder {
    /// Reads `tokens`, and returns the one that most likely follows.
    fn next(&mut self, tokens: &[u32]) -> Result<u32> {
        let inputs = self.session.inputs().iter().map(|port| self.input(port, tokens));
        let outputs = self.session.run_in_order(inputs.collect::<Result<Vec<_>>>()?)?;
        let logits = outputs.get("logits").context("the model gives no logits")?;
        let vocabulary = logits.shape().last().copied().unwrap_or(1);
        let scores = logits.as_slice::<f32>()?.rchunks(vocabulary).next().unwrap_or_default();
        let best = (0..).zip(scores).reduce(|best, next| if next.1 > best.1 { next } else { best });
        let (token, _) = best.context("the logits are empty")?;
        (self.seen, self.last) = (self.seen + tokens.len(), Some(outputs));
        Ok(token)
    }

    fn input(&self, port: &Port, tokens: &[u32]) -> Result<Value> {
        let total = self.seen + tokens.len();
        let row = |values: Vec<i64>| Tensor::new([1, values.len()], values);
        let tensor = match port.name.as_str() {
            "input_ids" => row(tokens.iter().map(|&token| token.into()).collect()),
            "attention_mask" => row(vec![1; total]),
            "position_ids" => row((self.seen as i64..total as i64).collect()),
            "use_cache_branch" => Tensor::new([1], [self.seen > 0]),
            _ => return self.cache(port),
        };
        Ok(tensor?.into())
    }

    /// The input `past_key_values.N.key` is the last call's `present.N.key`, and so for values.
    fn cache(&self, port: &Port) -> Result<Value> {
        let unknown = || format!("the input {:?}, {}, is not a decoder's", port.name, port.ty);
        let slot = port.name.strip_prefix("past_key_values").with_context(unknown)?;
        if let Some(last) = &self.last {
            return last.get(&format!("present{slot}")).cloned().with_context(unknown);
        }
        let size = |axis: usize| port.ty.shape.get(axis).and_then(|size| size.as_constant());
        let (heads, width) = size(1).zip(size(3)).with_context(unknown)?;
        let no_tokens = [1, heads as usize, 0, width as usize];
        Ok(Tensor::from_bytes(port.ty.element, no_tokens, Vec::new())?.into())
    }
}
