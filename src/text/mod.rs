//! Sentences as the inputs of a language model, by Hugging Face's `tokenizer.json`.
//!
//! ```no_run
//! # fn main() -> knok_run::Result<()> {
//! # let session = knok_run::Session::load("minilm.knok")?;
//! use knok_run::{SideFiles, text::Tokenizer};
//!
//! let tokenizer = Tokenizer::of_model(&SideFiles::of("minilm.knok")?)?;
//! let outputs = session.run(tokenizer.encode(&["A cat sleeps."], &[], session.inputs())?)?;
//! # Ok(())
//! # }
//! ```

mod inputs;
mod limit;
mod settings;

use std::fmt;
use std::path::Path;

use anyhow::{Context, anyhow};
use serde_json::Value;

use crate::documents::read_text;
use crate::side_files::CHAT_TEMPLATE;
use crate::{Error, Port, Result, SideFiles, Tensor};
pub(crate) use inputs::{ids_port, tensors};
pub use limit::length_error;
pub(crate) use limit::{position_limit, token_limit};

const TOKENIZER: &str = "tokenizer.json";
const SETTINGS: &str = "tokenizer_config.json";

/// A tokenizer, with the padding and the splitting that its `tokenizer_config.json` sets.
#[derive(Clone)]
pub struct Tokenizer {
    pub(crate) inner: tokenizers::Tokenizer,
    pub(crate) settings: Value,
    pub(crate) chat_template: Option<String>,
    origin: String,
}

pub(crate) fn failure(cause: anyhow::Error) -> Error {
    Error::Text(format!("{cause:#}"))
}

pub(crate) fn tokenizer_failure(cause: tokenizers::Error) -> Error {
    Error::Text(format!("the tokenizer failed: {cause}"))
}

impl Tokenizer {
    /// The one among a model's side files.
    pub fn of_model(side_files: &SideFiles) -> Result<Self> {
        let origin = side_files.describe(TOKENIZER);
        let missing = || Error::Text(format!("there is no {origin}: name one with --tokenizer"));
        let text = side_files.text(TOKENIZER).map_err(failure)?.ok_or_else(missing)?;
        Self::parse(Ok(text), side_files, origin)
    }

    /// Reads a tokenizer's file. If it is named `tokenizer.json`, the settings and the chat template
    /// beside it count too.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let beside = path.ends_with(TOKENIZER).then(|| SideFiles::beside(path));
        Self::parse(read_text(path), &beside.unwrap_or_default(), format!("{path:?}"))
    }

    fn parse(text: anyhow::Result<String>, side_files: &SideFiles, origin: String) -> Result<Self> {
        let settings = side_files.json(SETTINGS).map_err(failure)?;
        let inner = text.and_then(|text| text.parse().map_err(|error| anyhow!("{error}")));
        let inner = inner.with_context(|| format!("cannot read the tokenizer {origin}"));
        let (mut inner, settings) = (inner.map_err(failure)?, settings.unwrap_or_default());
        settings::apply(&mut inner, &settings)
            .with_context(|| format!("cannot use the {SETTINGS} of {origin}"))
            .map_err(failure)?;
        let chat_template = side_files.text(CHAT_TEMPLATE).map_err(failure)?;
        // Jinja reads every kind of line end as a line feed.
        let chat_template = chat_template
            .or_else(|| settings::chat_template(&settings))
            .map(|own| own.replace("\r\n", "\n"));
        Ok(Self { inner, settings, chat_template, origin })
    }

    pub(crate) fn ids(&self, text: &str, with_special_tokens: bool) -> Result<Vec<u32>> {
        Ok(self
            .inner
            .encode_fast(text, with_special_tokens)
            .map_err(tokenizer_failure)?
            .get_ids()
            .to_vec())
    }

    /// Without the special tokens.
    pub(crate) fn decode(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, true).map_err(tokenizer_failure)
    }

    /// The token that the settings name under `key`, such as `eos_token`.
    pub(crate) fn special(&self, key: &str) -> Option<&str> {
        settings::special(&self.settings, key)
    }

    pub(crate) fn special_id(&self, key: &str) -> Option<u32> {
        self.inner.token_to_id(self.special(key)?)
    }

    /// Which file it came from, for messages.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The inputs among `ports` that follow from a batch of `texts`, by name, with the token ids first.
    /// The others are the mask, the token types, the positions and an empty KV cache, whose shape
    /// may take [`Session::settled_inputs`](crate::Session::settled_inputs) to know.
    ///
    /// `pairs` is empty, or has a second sentence for each text. Nothing is truncated. Rows are padded
    /// to the longest, or to the input's constant length.
    pub fn encode(
        &self,
        texts: &[&str],
        pairs: &[&str],
        ports: &[Port],
    ) -> Result<Vec<(String, Tensor)>> {
        inputs::encode(&self.inner, texts, pairs, ports).map_err(failure)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Tokenizer").field("origin", &self.origin).finish_non_exhaustive()
    }
}
