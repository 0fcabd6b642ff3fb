//! A model's own generation settings, as transformers and onnxruntime-genai save them.

use anyhow::{Context, Result};
use serde_json::Value;

use super::GenerateOptions;
use crate::SideFiles;
use crate::documents::{one_or_many, setting};
use crate::side_files::{CONFIG, GENAI_CONFIG, GENERATION_CONFIG};
use crate::text::{Tokenizer, position_limit};

/// The settings that would change the text and are not followed, each with the number that turns it off.
const NOT_FOLLOWED: [(&str, f64); 8] = [
    ("num_beams", 1.0),
    ("no_repeat_ngram_size", 0.0),
    ("min_length", 0.0),
    ("min_new_tokens", 0.0),
    ("typical_p", 1.0),
    ("penalty_alpha", 0.0),
    ("bad_words_ids", 0.0),
    ("suppress_tokens", 0.0),
];

pub(super) struct Config {
    pub defaults: GenerateOptions,
    pub samples: bool,
    pub stop_tokens: Vec<u32>,
    pub context_length: Option<usize>,
    pub ignored: Vec<String>,
}

impl Config {
    pub fn read(files: &SideFiles, tokenizer: &Tokenizer) -> Result<Self> {
        let [generation, genai, model] =
            [GENERATION_CONFIG, GENAI_CONFIG, CONFIG].map(|name| files.json(name));
        let [generation, genai, model] =
            [generation?, genai?, model?].map(Option::unwrap_or_default);
        let (search, name) = match generation.is_null() {
            true => (&genai["search"], GENAI_CONFIG),
            false => (&generation, GENERATION_CONFIG),
        };
        let origin = || format!("cannot use {}", files.describe(name));
        let number = |key| setting(search, key, "a number", Value::as_f64).with_context(origin);
        let count = |key| {
            setting(search, key, "a count", |own| own.as_u64()?.try_into().ok())
                .with_context(origin)
        };
        let strings = |own: &Value| one_or_many(own, |text| text.as_str().map(str::to_owned));
        let defaults = GenerateOptions {
            max_tokens: count("max_new_tokens")?,
            temperature: number("temperature")?,
            top_k: count("top_k")?,
            top_p: number("top_p")?,
            min_p: number("min_p")?,
            repetition_penalty: number("repetition_penalty")?,
            stop: setting(search, "stop_strings", "strings", strings)
                .with_context(origin)?
                .unwrap_or_default(),
            ..GenerateOptions::default()
        };

        let ids = |own: &Value| one_or_many(own, |id| id.as_u64()?.try_into().ok());
        let mut stop_tokens = None;
        for (json, name) in
            [(&generation, GENERATION_CONFIG), (&genai["model"], GENAI_CONFIG), (&model, CONFIG)]
        {
            let own = setting(json, "eos_token_id", "token ids", ids);
            stop_tokens = stop_tokens
                .or(own.with_context(|| format!("cannot use {}", files.describe(name)))?);
        }
        let is_on = |(key, off): &&(&str, f64)| match &search[key] {
            Value::Array(items) => !items.is_empty(),
            other => other.as_f64().is_some_and(|value| value != *off),
        };
        Ok(Self {
            defaults,
            samples: setting(search, "do_sample", "true or false", Value::as_bool)
                .with_context(origin)?
                .unwrap_or_default(),
            stop_tokens: stop_tokens
                .unwrap_or_else(|| Vec::from_iter(tokenizer.special_id("eos_token"))),
            context_length: genai["model"]["context_length"]
                .as_u64()
                .map(|length| length as usize)
                .or(position_limit(&model)),
            ignored: NOT_FOLLOWED.iter().filter(is_on).map(|(key, _)| (*key).to_owned()).collect(),
        })
    }
}
