//! How tokens are chosen, and when that ends.

use crate::{Error, Result, RunOptions};

/// The settings of one generation. What is not set comes from the model's `generation_config.json` or
/// `genai_config.json`, and without those the choice is greedy.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GenerateOptions {
    pub(super) max_tokens: Option<usize>,
    pub(super) temperature: Option<f64>,
    pub(super) top_k: Option<usize>,
    pub(super) top_p: Option<f64>,
    pub(super) min_p: Option<f64>,
    pub(super) repetition_penalty: Option<f64>,
    pub(super) seed: Option<u64>,
    pub(super) stop: Vec<String>,
    pub(super) bounds: RunOptions,
}

impl GenerateOptions {
    /// The model's own settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most new tokens. The default is the model's `max_new_tokens`, or else 512.
    pub fn max_tokens(mut self, tokens: usize) -> Self {
        self.max_tokens = Some(tokens);
        self
    }

    /// What the logits are divided by before sampling. Zero is greedy.
    pub fn temperature(mut self, temperature: f64) -> Self {
        self.temperature = Some(temperature);
        self
    }

    /// Samples among the `k` likeliest tokens. Zero is no limit.
    pub fn top_k(mut self, k: usize) -> Self {
        self.top_k = Some(k);
        self
    }

    /// Samples among the fewest likeliest tokens whose probabilities add up to `p`.
    pub fn top_p(mut self, p: f64) -> Self {
        self.top_p = Some(p);
        self
    }

    /// Makes the tokens of the text so far less likely, by this factor. One turns it off.
    pub fn repetition_penalty(mut self, penalty: f64) -> Self {
        self.repetition_penalty = Some(penalty);
        self
    }

    /// Makes sampling repeatable. By default each call draws its own.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Adds a string before which the text ends.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stop.push(text.into());
        self
    }

    /// A deadline or a cancel token for the whole generation.
    pub fn run_options(mut self, bounds: &RunOptions) -> Self {
        self.bounds = bounds.clone();
        self
    }

    /// These over the model's `defaults`, whose temperature counts if it `samples` or these ask for that.
    pub(super) fn or(&self, defaults: &Self, samples: bool) -> Result<Self> {
        let samples = samples || self.top_k.is_some() || self.top_p.is_some();
        let all = Self {
            max_tokens: self.max_tokens.or(defaults.max_tokens),
            temperature: self.temperature.or(samples.then(|| defaults.temperature.unwrap_or(1.0))),
            top_k: self.top_k.or(defaults.top_k),
            top_p: self.top_p.or(defaults.top_p),
            min_p: defaults.min_p,
            repetition_penalty: self.repetition_penalty.or(defaults.repetition_penalty),
            stop: [&self.stop[..], &defaults.stop].concat(),
            ..self.clone()
        };
        let is_within = |value: Option<f64>, least: f64, most: f64| {
            value.is_none_or(|value| (least..=most).contains(&value))
        };
        let rules = [
            (all.max_tokens != Some(0), "the number of tokens must be at least 1"),
            (is_within(all.temperature, 0.0, f64::MAX), "the temperature must be 0 or more"),
            (is_within(all.top_p, 0.0, 1.0), "top-p must be from 0 to 1"),
            (is_within(all.min_p, 0.0, 1.0), "min-p must be from 0 to 1"),
            (
                is_within(all.repetition_penalty, 1e-6, 1e6),
                "the repetition penalty must be positive",
            ),
            (!all.stop.iter().any(String::is_empty), "a stop string cannot be empty"),
        ];
        match rules.iter().find(|(holds, _)| !holds) {
            Some((_, rule)) => Err(Error::Options((*rule).to_owned())),
            None => Ok(all),
        }
    }
}
