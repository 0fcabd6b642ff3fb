//! Sentence embeddings, as sentence-transformers computes them.
//!
//! ```no_run
//! # fn main() -> knok_run::Result<()> {
//! use knok_run::embed::{EmbedOptions, Embedder};
//!
//! let embedder = Embedder::open("minilm/model.onnx", &knok_run::Options::new(), &EmbedOptions::new())?;
//! let embeddings = embedder.embed(&["A cat sleeps.", "Rates rose."])?;
//! let vectors: &[f32] = embeddings.vectors.as_slice()?;
//! # Ok(())
//! # }
//! ```

mod file;
mod pooling;
mod recipe;

use std::fmt;
use std::path::Path;

use knok_run_ir::Port;
use tokenizers::{Encoding, PaddingDirection, TruncationDirection};

use crate::text::{Tokenizer, failure, ids_port, tensors, token_limit, tokenizer_failure};
use crate::{Error, Options, Outputs, Result, RunOptions, Session, SideFiles, Tensor};
pub use file::Tally;
pub use pooling::Pooling;
pub use recipe::EmbedOptions;
use recipe::Recipe;

/// The tokens of one call, with its padding. More would leave the activations out of the CPU's cache.
const CPU_BATCH_TOKENS: usize = 1 << 10;
const GPU_BATCH_TOKENS: usize = 1 << 14;

/// The output of a model that was exported with its pooling.
const POOLED: &str = "sentence_embedding";

/// A sentence encoder with its tokenizer and its pooling. Any number of threads may call it at once.
pub struct Embedder {
    session: Session,
    ports: Vec<Port>,
    tokenizer: tokenizers::Tokenizer,
    recipe: Recipe,
    /// The tokens of a text that fit beside the special ones.
    room: usize,
    cuts_left: bool,
    width: usize,
}

/// The vectors of some texts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Embeddings {
    /// `f32[texts, width]`, in the order of the texts.
    pub vectors: Tensor,
    /// How many texts were cut to [`Embedder::max_length`].
    pub truncated: usize,
}

impl Embedder {
    /// Opens a model or a bundle, with the tokenizer and the settings among its [side files](SideFiles).
    pub fn open(
        path: impl AsRef<Path>,
        options: &Options,
        settings: &EmbedOptions,
    ) -> Result<Self> {
        let side_files = SideFiles::of(&path)?;
        let tokenizer = Tokenizer::of_model(&side_files)?;
        Self::new(Session::open(path, options)?, tokenizer, &side_files, settings)
    }

    /// It fails if neither `settings`, the side files nor the model itself tell the pooling.
    pub fn new(
        session: Session,
        tokenizer: Tokenizer,
        side_files: &SideFiles,
        settings: &EmbedOptions,
    ) -> Result<Self> {
        let is_pooled = session.general_signature().outputs.iter().any(|port| port.name == POOLED);
        let limit = token_limit(&session, side_files, &tokenizer.settings);
        let recipe = Recipe::new(settings, side_files, is_pooled, limit).map_err(failure)?;
        let cuts_left = tokenizer.settings["truncation_side"] == "left";
        let (tokenizer, max_length) = (tokenizer.inner, recipe.max_length);
        let special = tokenizer.encode_fast("", true).map_err(tokenizer_failure)?.len();
        if max_length <= special {
            return Err(Error::Options(format!(
                "a length of {max_length} leaves no room beside {special} special tokens"
            )));
        }
        let mut embedder = Self {
            ports: session.settled_inputs(),
            session,
            tokenizer,
            recipe,
            room: max_length - special,
            cuts_left,
            width: 0,
        };
        let (sample, _) = embedder.encode(&["a"])?;
        embedder.width = embedder.run(vec![&sample[0]], &RunOptions::new())?[0].len();
        Ok(embedder)
    }

    /// The length of a vector.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The most tokens of a text, with the special ones. A longer one is cut.
    pub fn max_length(&self) -> usize {
        self.recipe.max_length
    }

    /// How the vectors are made, in a few words.
    pub fn description(&self) -> String {
        self.recipe.to_string()
    }

    /// Runs the texts in batches of similar lengths.
    pub fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Embeddings> {
        self.embed_with(texts, &RunOptions::new())
    }

    /// [`Self::embed`] with a deadline or a cancel token for all of the texts.
    pub fn embed_with(&self, texts: &[impl AsRef<str>], bounds: &RunOptions) -> Result<Embeddings> {
        self.embed_in_batches(texts, &bounds.starting_now(), &mut |_| ())
    }

    /// `on_batch` gets the number of texts of each.
    fn embed_in_batches(
        &self,
        texts: &[impl AsRef<str>],
        bounds: &RunOptions,
        on_batch: &mut dyn FnMut(usize),
    ) -> Result<Embeddings> {
        let ((rows, truncated), width) = (self.encode(texts)?, self.width);
        // A text with no tokens at all keeps its zeros.
        let mut order = Vec::from_iter((0..rows.len()).filter(|&text| !rows[text].is_empty()));
        order.sort_by_key(|&text| std::cmp::Reverse(rows[text].len()));
        let (mut vectors, mut rest) = (vec![0.0; rows.len() * width], &order[..]);
        while !rest.is_empty() {
            let batch;
            (batch, rest) =
                rest.split_at(self.batch_size(rest.iter().map(|&text| rows[text].len())));
            let results = self.run(batch.iter().map(|&text| &rows[text]).collect(), bounds)?;
            for (&text, vector) in batch.iter().zip(results) {
                if vector.len() != width {
                    return Err(Error::Text(
                        "the width of the model's output depends on the text".to_owned(),
                    ));
                }
                vectors[text * width..][..width].copy_from_slice(&vector);
            }
            on_batch(batch.len());
        }
        Ok(Embeddings { vectors: Tensor::new([rows.len(), width], vectors)?, truncated })
    }

    /// The tokens of each text, and how many texts were cut. The tokenizer's own truncation does not tell that.
    fn encode(&self, texts: &[impl AsRef<str>]) -> Result<(Vec<Encoding>, usize)> {
        let (mut rows, mut truncated) = (Vec::with_capacity(texts.len()), 0);
        let side =
            if self.cuts_left { TruncationDirection::Left } else { TruncationDirection::Right };
        for text in texts {
            let row = self.tokenizer.encode_fast(self.recipe.prepared(text.as_ref()), false);
            let mut row = row.map_err(tokenizer_failure)?;
            truncated += usize::from(row.len() > self.room);
            row.truncate(self.room, 0, side);
            row.take_overflowing();
            rows.push(self.tokenizer.post_process(row, None, true).map_err(tokenizer_failure)?);
        }
        Ok((rows, truncated))
    }

    /// How many of the texts with these falling `lengths` go into the next call.
    fn batch_size(&self, mut lengths: impl Iterator<Item = usize>) -> usize {
        let (longest, [rows, _]) = (lengths.next().unwrap_or(1), self.fixed_shape());
        let tokens =
            if self.session.backend().is_gpu() { GPU_BATCH_TOKENS } else { CPU_BATCH_TOKENS };
        // A model with no mask would read the padding.
        let has_mask = self.ports.iter().any(|port| port.name.ends_with("_mask"));
        // Padding costs as much as text does, so a batch that is efficient already takes little more of it.
        let padding = |taken: usize| match has_mask {
            true if rows.is_some() || taken * longest < tokens / 4 => longest / 8,
            true => longest / 32,
            false => 0,
        };
        let most = rows.unwrap_or(tokens / longest).max(1);
        1 + lengths
            .zip(1..most)
            .take_while(|&(length, taken)| longest - length <= padding(taken))
            .count()
    }

    /// The batch and the length, where the model has constants for them.
    fn fixed_shape(&self) -> [Option<usize>; 2] {
        [0, 1].map(|axis| ids_port(&self.ports).ok()?.ty.shape[axis].as_usize())
    }

    /// The vector of each text of a batch, whose first is the longest.
    fn run(&self, batch: Vec<&Encoding>, bounds: &RunOptions) -> Result<Vec<Vec<f32>>> {
        let ([rows, length], padding) =
            (self.fixed_shape(), self.tokenizer.get_padding().cloned().unwrap_or_default());
        let (rows, length) = (rows.unwrap_or(batch.len()), length.unwrap_or(batch[0].len()));
        let padded = |row: usize| {
            let mut row = batch[row.min(batch.len() - 1)].clone();
            // On the right, a text has the same positions in any batch.
            row.pad(
                length,
                padding.pad_id,
                padding.pad_type_id,
                &padding.pad_token,
                PaddingDirection::Right,
            );
            row
        };
        let inputs =
            tensors(&Vec::from_iter((0..rows).map(padded)), &self.ports).map_err(failure)?;
        let outputs = self.session.run_with(inputs, bounds)?;
        let states = self.states(&outputs, rows, length)?;
        let converted;
        let floats = match states.as_slice::<f32>() {
            Ok(floats) => floats,
            Err(_) => {
                converted =
                    Vec::from_iter(states.to_tensor()?.to_floats().into_iter().map(|x| x as f32));
                &converted
            }
        };
        let width = states.shape()[states.shape().len() - 1];
        let vector = |(text, states): (&&Encoding, &[f32])| {
            let pooled = self
                .recipe
                .pooling
                .map(|pooling| pooling.apply(&states[..text.len() * width], width));
            self.recipe.finished(pooled.unwrap_or_else(|| states.to_vec()))
        };
        Ok(batch.iter().zip(floats.chunks(floats.len() / rows)).map(vector).collect())
    }

    /// The output that holds the state of each token, or that of each text if the model pools.
    fn states<'o>(
        &self,
        outputs: &'o Outputs,
        rows: usize,
        length: usize,
    ) -> Result<&'o crate::Value> {
        let (names, outer) = match self.recipe.pooling {
            Some(_) => (&["last_hidden_state", "token_embeddings"][..], vec![rows, length]),
            None => (&[POOLED][..], vec![rows]),
        };
        let fits = |value: &&crate::Value| {
            value.shape().split_last().is_some_and(|(&width, own)| own == outer && width > 0)
        };
        // Logits have that shape too, and are no embeddings.
        let others = outputs.iter().filter(|(name, _)| *name != "logits").map(|(_, value)| value);
        names.iter().filter_map(|name| outputs.get(name)).chain(others).find(fits).ok_or_else(
            || {
                let shapes = Vec::from_iter(
                    outputs
                        .iter()
                        .take(4)
                        .map(|(name, value)| format!("{name:?} {:?}", value.shape())),
                );
                Error::Text(format!(
                    "the model gives no hidden state for each token, only {}",
                    shapes.join(", ")
                ))
            },
        )
    }
}

impl fmt::Debug for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Embedder").field("recipe", &self.description()).finish_non_exhaustive()
    }
}
