//! What comes before and after the encoder: from the options, or from sentence-transformers' files.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::Pooling;
use crate::SideFiles;
use crate::documents::{one_or_many, setting};
use crate::side_files::{ENCODER_CONFIG, MODULES, POOLING_CONFIG, PROMPT_CONFIG};

/// What takes the place of a model's sentence-transformers settings. Each method sets one option.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EmbedOptions {
    pooling: Option<Pooling>,
    normalize: Option<bool>,
    max_length: Option<usize>,
}

impl EmbedOptions {
    /// The model's own settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// It is needed for a model with no settings.
    pub fn pooling(mut self, pooling: Pooling) -> Self {
        self.pooling = Some(pooling);
        self
    }

    /// Whether each vector is scaled to a length of one. With no settings it is not.
    pub fn normalize(mut self, normalize: bool) -> Self {
        self.normalize = Some(normalize);
        self
    }

    /// The most tokens of a text. With no settings it is the most that the model takes.
    pub fn max_length(mut self, tokens: usize) -> Self {
        self.max_length = Some(tokens);
        self
    }
}

pub(super) struct Recipe {
    /// Nothing if the model pools.
    pub pooling: Option<Pooling>,
    pub max_length: usize,
    normalizes: bool,
    lowercases: bool,
    prompt: String,
    kept_width: Option<usize>,
}

impl Recipe {
    /// `limit` is the most tokens that the model is known to take.
    pub fn new(
        options: &EmbedOptions,
        files: &SideFiles,
        is_pooled: bool,
        limit: Option<usize>,
    ) -> Result<Self> {
        let read = |name| files.json(name).map(Option::unwrap_or_default);
        let origin = |name| move || format!("cannot use {}", files.describe(name));
        let (encoder, prompts, pooler) =
            (read(ENCODER_CONFIG)?, read(PROMPT_CONFIG)?, read(POOLING_CONFIG)?);
        let modules = modules(&read(MODULES)?).with_context(origin(MODULES))?;
        let pooling = match options.pooling {
            None if is_pooled => None,
            None if pooler.is_null() => bail!(
                "there is no {}, so say how to pool: give --pooling mean, cls or last, and --normalize if \
                 the vectors are to have a length of one. The model's card tells which",
                files.describe(POOLING_CONFIG)
            ),
            None => {
                let is_known = |module: &&String| {
                    ["Transformer", "Pooling", "Normalize"].contains(&module.as_str())
                };
                if let Some(module) = modules.iter().find(|module| !is_known(module)) {
                    bail!(
                        "the model lacks the {module:?} module of its {MODULES}: export it with its output \"sentence_embedding\""
                    );
                }
                Some(pooling(&pooler).with_context(origin(POOLING_CONFIG))?)
            }
            given => given,
        };
        let is_told = options.normalize.or(options.pooling.map(|_| false)).is_some()
            || is_pooled
            || !modules.is_empty();
        ensure!(
            is_told,
            "there is no {}, so give --normalize or --normalize=false",
            files.describe(MODULES)
        );

        let count =
            |value: &Value| value.as_u64()?.try_into().ok().filter(|&count: &usize| count > 0);
        let stated = setting(&encoder, "max_seq_length", "a count", count)
            .with_context(origin(ENCODER_CONFIG))?;
        let max_length = options.max_length.or(stated).or(limit);
        let prompt = prompts["default_prompt_name"]
            .as_str()
            .and_then(|name| prompts["prompts"][name].as_str());
        let prompt = prompt.unwrap_or_default().to_owned();
        ensure!(
            prompt.is_empty()
                || pooler["include_prompt"] != false
                || pooling != Some(Pooling::Mean),
            "pooling that leaves out the prompt is not supported"
        );
        Ok(Self {
            pooling,
            max_length: max_length
                .context("nothing tells how many tokens the model takes: give --max-length")?,
            normalizes: options
                .normalize
                .unwrap_or(modules.iter().any(|module| module == "Normalize")),
            lowercases: encoder["do_lower_case"] == true,
            prompt,
            kept_width: setting(&prompts, "truncate_dim", "a count", count)
                .with_context(origin(PROMPT_CONFIG))?,
        })
    }

    pub fn prepared(&self, text: &str) -> String {
        let text = format!("{}{text}", self.prompt);
        if self.lowercases { text.to_lowercase() } else { text }
    }

    pub fn finished(&self, mut vector: Vec<f32>) -> Vec<f32> {
        if self.normalizes {
            let norm =
                vector.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt().max(1e-12) as f32;
            vector.iter_mut().for_each(|x| *x /= norm);
        }
        vector.truncate(self.kept_width.unwrap_or(usize::MAX));
        vector
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (pooling, length) =
            (self.pooling.map_or("the model's own", Pooling::name), self.max_length);
        write!(f, "{pooling} pooling of up to {length} tokens")?;
        if !self.prompt.is_empty() {
            write!(f, " after {:?}", self.prompt)?;
        }
        f.write_str(if self.normalizes {
            ", normalised"
        } else if self.pooling.is_some() {
            ", not normalised"
        } else {
            ""
        })
    }
}

/// The name of each module's class.
fn modules(json: &Value) -> Result<Vec<String>> {
    let class = |module: &Value| Some(module["type"].as_str()?.rsplit('.').next()?.to_owned());
    let classes = if json.is_null() { Some(Vec::new()) } else { one_or_many(json, class) };
    classes.context("it must list modules that each have a type")
}

fn pooling(json: &Value) -> Result<Pooling> {
    // Older releases save a flag for each mode.
    let flags = json.as_object().into_iter().flatten().filter(|(_, is_on)| **is_on == true);
    let flagged = flags.filter_map(|(key, _)| key.strip_prefix("pooling_mode_").map(str::to_owned));
    let named = setting(json, "pooling_mode", "a name", |own| {
        one_or_many(own, |name| name.as_str().map(str::to_owned))
    })?;
    let modes = named.unwrap_or_else(|| flagged.collect());
    Ok(match Vec::from_iter(modes.iter().map(String::as_str))[..] {
        ["mean" | "mean_tokens"] => Pooling::Mean,
        ["cls" | "cls_token"] => Pooling::Cls,
        ["lasttoken"] => Pooling::Last,
        ["max" | "max_tokens"] => Pooling::Max,
        _ => bail!("the pooling {modes:?} is not supported"),
    })
}
