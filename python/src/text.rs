//! Generating text, and embedding it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use knok_run::SideFiles;
use knok_run::embed::{EmbedOptions, Pooling};
use knok_run::generate::{GenerateOptions, Message};
use knok_run::text::Tokenizer;
use pyo3::prelude::*;

use crate::arrays;
use crate::errors::exception;
use crate::interrupt::{Bounds, build, job};
use crate::model::Settings;
use crate::process::OfProcess;

fn tokenizer(given: Option<PathBuf>, side_files: &SideFiles) -> knok_run::Result<Tokenizer> {
    given.map_or_else(|| Tokenizer::of_model(side_files), Tokenizer::open)
}

#[derive(FromPyObject)]
enum Prompt {
    Text(String),
    /// Each role and content.
    Chat(Vec<(String, String)>),
}

/// The attributes of `knok_run.Sampling`.
#[derive(FromPyObject)]
struct Sampling {
    max_tokens: Option<usize>,
    temperature: Option<f64>,
    top_k: Option<usize>,
    top_p: Option<f64>,
    repetition_penalty: Option<f64>,
    seed: Option<u64>,
    stop: Vec<String>,
}

impl Sampling {
    fn options(self) -> GenerateOptions {
        let mut options = self.stop.into_iter().fold(GenerateOptions::new(), GenerateOptions::stop);
        options = self.max_tokens.into_iter().fold(options, GenerateOptions::max_tokens);
        options = self.temperature.into_iter().fold(options, GenerateOptions::temperature);
        options = self.top_k.into_iter().fold(options, GenerateOptions::top_k);
        options = self.top_p.into_iter().fold(options, GenerateOptions::top_p);
        options =
            self.repetition_penalty.into_iter().fold(options, GenerateOptions::repetition_penalty);
        self.seed.into_iter().fold(options, GenerateOptions::seed)
    }
}

/// The fields of `knok_run.Generation`.
type Generation = (String, Vec<u32>, &'static str, usize, usize, f64, f64);

#[pyclass(frozen)]
pub struct Generator {
    generator: OfProcess<Arc<Mutex<knok_run::Generator>>>,
    #[pyo3(get)]
    has_chat_template: bool,
    #[pyo3(get)]
    ignored_settings: Vec<String>,
}

#[pymethods]
impl Generator {
    #[new]
    fn new(
        py: Python,
        path: PathBuf,
        given: Option<PathBuf>,
        settings: Settings,
    ) -> PyResult<Self> {
        let options = settings.options(py)?;
        let generator = build(py, move || {
            knok_run::Generator::open_with(
                &path,
                tokenizer(given, &SideFiles::of(&path)?)?,
                &options,
            )
        })?;
        Ok(Self {
            has_chat_template: generator.has_chat_template(),
            ignored_settings: generator.ignored_settings().to_vec(),
            generator: OfProcess::new(Arc::new(generator.into())),
        })
    }

    /// `on_text` is called on another thread, and must not raise.
    fn generate(
        &self,
        py: Python,
        prompt: Prompt,
        sampling: Sampling,
        bounds: &Bounds,
        on_text: Option<Py<PyAny>>,
    ) -> PyResult<Generation> {
        let generator = Arc::clone(self.generator.get()?);
        let done = job(py, Some(bounds), move |bounds| {
            let (mut generator, options) = (
                generator.lock().unwrap_or_else(PoisonError::into_inner),
                sampling.options().run_options(bounds),
            );
            let on_text = |text: &str| {
                on_text
                    .iter()
                    .for_each(|on_text| drop(Python::try_attach(|py| on_text.call1(py, (text,)))))
            };
            match prompt {
                Prompt::Text(text) => generator.complete(&text, &options, on_text),
                Prompt::Chat(turns) => {
                    let messages = Vec::from_iter(
                        turns.into_iter().map(|(role, content)| Message { role, content }),
                    );
                    generator.chat(&messages, &options, on_text)
                }
            }
        })?;
        let (finish, rates) =
            (done.finish.name(), (done.prompt_tokens_per_second, done.tokens_per_second));
        Ok((
            done.text,
            done.tokens,
            finish,
            done.prompt_tokens,
            done.cached_tokens,
            rates.0,
            rates.1,
        ))
    }
}

#[pyclass(frozen)]
pub struct Embedder(OfProcess<Arc<knok_run::Embedder>>);

#[pymethods]
impl Embedder {
    #[new]
    fn new(
        py: Python,
        path: PathBuf,
        given: Option<PathBuf>,
        recipe: (Option<String>, Option<bool>, Option<usize>),
        settings: Settings,
    ) -> PyResult<Self> {
        let (pooling, normalize, max_length) = recipe;
        let named = |name: String| {
            Pooling::named(&name)
                .ok_or_else(|| exception("OptionError", format!("there is no pooling {name:?}")))
        };
        let mut recipe = pooling
            .map(named)
            .transpose()?
            .into_iter()
            .fold(EmbedOptions::new(), EmbedOptions::pooling);
        recipe = normalize.into_iter().fold(recipe, EmbedOptions::normalize);
        recipe = max_length.into_iter().fold(recipe, EmbedOptions::max_length);
        let options = settings.options(py)?;
        let embedder = build(py, move || {
            let side_files = SideFiles::of(&path)?;
            let tokenizer = tokenizer(given, &side_files)?;
            knok_run::Embedder::new(
                knok_run::Session::open(&path, &options)?,
                tokenizer,
                &side_files,
                &recipe,
            )
        })?;
        Ok(Self(OfProcess::new(Arc::new(embedder))))
    }

    fn width(&self) -> PyResult<usize> {
        Ok(self.0.get()?.width())
    }

    fn max_length(&self) -> PyResult<usize> {
        Ok(self.0.get()?.max_length())
    }

    /// The vectors, and how many texts were cut.
    fn embed<'py>(
        &self,
        py: Python<'py>,
        texts: Vec<String>,
    ) -> PyResult<(Bound<'py, PyAny>, usize)> {
        let embedder = Arc::clone(self.0.get()?);
        let done = job(py, None, move |bounds| embedder.embed_with(&texts, bounds))?;
        Ok((arrays::of_tensor(py, &done.vectors)?, done.truncated))
    }
}
