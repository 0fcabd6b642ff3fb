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
mod settings;

use std::fmt;
use std::path::Path;

use anyhow::{Context, anyhow};
use serde_json::Value;

use crate::documents::read_text;
use crate::{Error, Port, Result, SideFiles, Tensor};

const TOKENIZER: &str = "tokenizer.json";
const SETTINGS: &str = "tokenizer_config.json";

/// A tokenizer, with the padding and the splitting that its `tokenizer_config.json` sets.
#[derive(Clone)]
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    origin: String,
}

fn failure(cause: anyhow::Error) -> Error {
    Error::Text(format!("{cause:#}"))
}

impl Tokenizer {
    /// The one among a model's side files.
    pub fn of_model(side_files: &SideFiles) -> Result<Self> {
        let origin = side_files.describe(TOKENIZER);
        let missing = || Error::Text(format!("there is no {origin}: name one with --tokenizer"));
        let text = side_files.text(TOKENIZER).map_err(failure)?.ok_or_else(missing)?;
        Self::parse(Ok(text), side_files.json(SETTINGS).map_err(failure)?, origin)
    }

    /// Reads a tokenizer's file. If it is named `tokenizer.json`, the settings beside it count too.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let settings = match path.ends_with(TOKENIZER) {
            true => SideFiles::beside(path).json(SETTINGS).map_err(failure)?,
            false => None,
        };
        Self::parse(read_text(path), settings, format!("{path:?}"))
    }

    fn parse(
        text: anyhow::Result<String>,
        settings: Option<Value>,
        origin: String,
    ) -> Result<Self> {
        let inner = text.and_then(|text| text.parse().map_err(|error| anyhow!("{error}")));
        let inner = inner.with_context(|| format!("cannot read the tokenizer {origin}"));
        let (mut inner, settings) = (inner.map_err(failure)?, settings.unwrap_or_default());
        settings::apply(&mut inner, &settings)
            .with_context(|| format!("cannot use the {SETTINGS} of {origin}"))
            .map_err(failure)?;
        Ok(Self { inner, origin })
    }

    /// Which file it came from, for messages.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The inputs among `ports` that follow from a batch of `texts`, by name, with the token ids first.
    /// The others are the mask, the token types, the positions and an empty KV cache.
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
