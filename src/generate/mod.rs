//! Text from a language model.
//!
//! ```no_run
//! # fn main() -> knok_run::Result<()> {
//! use knok_run::generate::{GenerateOptions, Generator, Message};
//!
//! let mut generator = Generator::open("smollm2/model.onnx", &knok_run::Options::new())?;
//! let question = [Message::user("Why is the sky blue?")];
//! let reply = generator.chat(&question, &GenerateOptions::new(), |text| print!("{text}"))?;
//! eprintln!("{} tokens", reply.tokens.len());
//! # Ok(())
//! # }
//! ```

mod config;
mod context;
mod options;
mod sampler;
mod stream;
mod template;

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::model::{is_bundle, open_bundle};
use crate::text::{Tokenizer, failure};
use crate::{Error, Options, Result, Session, SideFiles};
use config::Config;
use context::Context;
pub use options::GenerateOptions;
use sampler::Sampler;
use stream::TextStream;

/// Where neither the call nor the model limits a reply.
const USUAL_MAX_TOKENS: usize = 512;

/// A decoder-only language model with its tokenizer and its KV cache.
///
/// The cache is kept between calls, so a call reads only what differs from the last one's text.
pub struct Generator {
    context: Context,
    tokenizer: Tokenizer,
    config: Config,
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// `system`, `user`, `assistant`, or another that the chat template knows.
    pub role: String,
    /// What was said.
    pub content: String,
}

/// What a call generated.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Generation {
    /// Without the prompt, special tokens and any stop string.
    pub text: String,
    /// The ids of the new tokens, without the stop token.
    pub tokens: Vec<u32>,
    /// Why it ended.
    pub finish: Finish,
    /// The tokens of the prompt.
    pub prompt_tokens: usize,
    /// How many of those the KV cache held already.
    pub cached_tokens: usize,
    /// The rate at which the others were read.
    pub prompt_tokens_per_second: f64,
    /// The rate after the first token, which comes with the prompt. Zero if that was the only one.
    pub tokens_per_second: f64,
}

/// Why a generation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model gave a stop token, or the text reached a stop string.
    Stop,
    /// It reached [`GenerateOptions::max_tokens`].
    Length,
}

impl Message {
    /// An instruction that comes before the conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self { role: "system".to_owned(), content: content.into() }
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self { role: "user".to_owned(), content: content.into() }
    }

    /// What the model has answered.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self { role: "assistant".to_owned(), content: content.into() }
    }
}

impl Finish {
    /// `stop` or `length`.
    pub fn name(self) -> &'static str {
        if self == Self::Stop { "stop" } else { "length" }
    }
}

impl Generator {
    /// Opens a model or a bundle, with the tokenizer and the settings among its [side files](SideFiles).
    pub fn open(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let tokenizer = Tokenizer::of_model(&SideFiles::of(&path)?)?;
        Self::open_with(path, tokenizer, options)
    }

    /// [`Self::open`] with another tokenizer, and its chat template.
    pub fn open_with(
        path: impl AsRef<Path>,
        tokenizer: Tokenizer,
        options: &Options,
    ) -> Result<Self> {
        let path = path.as_ref();
        let config = Config::read(&SideFiles::of(path)?, &tokenizer).map_err(failure)?;
        let step = is_bundle(path).then(|| open_bundle(path)).transpose()?;
        let session = match step.and_then(|bundle| bundle.into_decoder_step()) {
            Some(step) => Session::from_bundle(&step, options, &|_| options.clone())?,
            #[cfg(feature = "compile")]
            None => crate::decoder::step_session(&crate::Model::open(path)?, options)?,
            #[cfg(not(feature = "compile"))]
            None => {
                let advice =
                    "write a bundle of the decoder with `knok-run compile` of a full build";
                return Err(Error::Compiler(format!(
                    "the file has no code for generating text: {advice}"
                )));
            }
        };
        Ok(Self { context: Context::new(session, config.context_length)?, tokenizer, config })
    }

    /// The session of the decoding step, which tells the backend and the device.
    pub fn session(&self) -> &Session {
        self.context.session()
    }

    /// Whether the tokenizer has the template that [`Self::chat`] needs.
    pub fn has_chat_template(&self) -> bool {
        self.tokenizer.chat_template.is_some()
    }

    /// The model's generation settings that are not followed, such as a beam search.
    pub fn ignored_settings(&self) -> &[String] {
        &self.config.ignored
    }

    /// Answers the last of `messages`. `on_text` gets each piece of the answer as it comes.
    pub fn chat(
        &mut self,
        messages: &[Message],
        options: &GenerateOptions,
        on_text: impl FnMut(&str),
    ) -> Result<Generation> {
        let prompt = template::render(&self.tokenizer, messages).map_err(failure)?;
        // The template has written the special tokens.
        let prompt = self.tokenizer.ids(&prompt, false)?;
        self.generate(&prompt, &[], options, on_text)
    }

    /// Continues `prompt` as it is, with no chat template.
    pub fn complete(
        &mut self,
        prompt: &str,
        options: &GenerateOptions,
        on_text: impl FnMut(&str),
    ) -> Result<Generation> {
        let prompt = self.tokenizer.ids(prompt, true)?;
        self.generate(&prompt, &prompt, options, on_text)
    }

    /// The new text follows that of the tokens `continued`, which decides its leading space.
    fn generate(
        &mut self,
        prompt: &[u32],
        continued: &[u32],
        options: &GenerateOptions,
        mut on_text: impl FnMut(&str),
    ) -> Result<Generation> {
        let options = options.or(&self.config.defaults, self.config.samples)?;
        let (mut sampler, bounds) = (Sampler::new(&options), options.bounds.starting_now());
        let most = options.max_tokens.unwrap_or(USUAL_MAX_TOKENS);
        if prompt.is_empty() {
            return Err(Error::Text("the prompt has no tokens".to_owned()));
        }
        let mut stream = TextStream::new(&self.tokenizer, continued, &options.stop);
        let (mut all, cached_tokens) = (prompt.to_vec(), self.context.rewind(prompt)?);
        let (mut start, mut times) = (Instant::now(), Vec::new());
        let finish = loop {
            let token = sampler.pick(self.context.logits_after(&all, &bounds)?, &all)?;
            times.push(start.elapsed());
            if self.config.stop_tokens.contains(&token) {
                break Finish::Stop;
            }
            all.push(token);
            if stream.push(token, &mut on_text)? {
                break Finish::Stop;
            } else if all.len() - prompt.len() == most {
                break Finish::Length;
            }
            start = Instant::now();
        };
        let rate =
            |count: usize, time: Duration| count as f64 / time.as_secs_f64().max(f64::MIN_POSITIVE);
        Ok(Generation {
            text: stream.finish(&mut on_text)?,
            tokens: all.split_off(prompt.len()),
            finish,
            prompt_tokens: prompt.len(),
            cached_tokens,
            prompt_tokens_per_second: rate(prompt.len() - cached_tokens, times[0]),
            tokens_per_second: rate(times.len() - 1, times[1..].iter().sum()),
        })
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Generator").field("tokenizer", &self.tokenizer).finish_non_exhaustive()
    }
}
