//! The default command.

use std::path::Path;

use anyhow::{Context, Result, bail};
use knok_run::{Session, SideFiles, Sources, audio};
use serde_json::{Value, json};

use super::folder;
use crate::arguments::{OutputFormat, Run};
use crate::console::{Console, Report};
use crate::inputs::{Gathered, Gatherer};
use crate::ranking::Ranking;
use crate::summary::{self, summarise};
use crate::{outputs, timeout};

pub fn run(run: &Run, console: &Console) -> Result<Report> {
    let model = run.model.as_deref().context("no model was given")?;
    let path = super::locate(model, console)?;
    let side_files = super::side_files(&path)?;
    let ranking = Ranking::new(run, &side_files, console)?;
    let session = console.during(super::preparing(&path), || {
        super::open_session(&path, &run.execution, &run.outputs, console)
    })?;
    let pinned = &run.execution.compilation.dims;
    let ports = [&session.settled_inputs(), session.overridable_inputs()].concat();
    let gatherer = Gatherer::new(&run.inputs, pinned, &ports, &side_files);
    let sources = match run.output_dir {
        Some(_) => sources(run, &path, &gatherer)?,
        None => Sources::default(),
    };
    let mut caller = Caller {
        run,
        session: &session,
        side_files: &side_files,
        ranking: &ranking,
        console,
        sources,
    };
    let mut json = json!({
        "model": model.to_string_lossy(),
        "backend": session.backend().name(),
        "device": session.device().name,
    });
    if let Some(position) = gatherer.arguments()?.iter().position(|own| own.path.is_dir()) {
        return folder::run_each(&mut caller, &gatherer, position, json);
    }

    let inputs = gatherer.gather(console)?;
    let answer = console.during("running", || caller.call(inputs, run.output_dir.as_deref()))?;
    answer.notes.iter().for_each(|note| console.note(note));
    json["seeded_inputs"] = (run.inputs.is_empty() && !session.inputs().is_empty()).into();
    json["outputs"] = answer.summaries.into();
    Ok(Report::done(answer.text, json))
}

fn sources(run: &Run, model: &Path, gatherer: &Gatherer) -> Result<Sources> {
    let mut sources = Sources::of_model(model);
    let weights = &run.execution.compilation.weights;
    weights.iter().for_each(|file| sources.add(file, "a file of weights"));
    gatherer.arguments()?.iter().for_each(|argument| sources.add(&argument.path, "an input"));
    run.labels.iter().for_each(|file| sources.add(file, "the file of labels"));
    if let Some(file) = &run.inputs.tokenizer {
        sources.add(file, "the tokenizer");
        sources.add(&file.with_file_name("tokenizer_config.json"), "the tokenizer's settings");
    }
    Ok(sources)
}

pub struct Caller<'a> {
    pub run: &'a Run,
    session: &'a Session,
    side_files: &'a SideFiles,
    ranking: &'a Ranking,
    pub console: &'a Console,
    /// What no output may replace.
    pub sources: Sources,
}

pub struct Answer {
    text: String,
    pub summaries: Vec<Value>,
    notes: Vec<String>,
}

impl Caller<'_> {
    /// Summarises the outputs, and writes them into `folder`.
    pub fn call(&self, inputs: Gathered, folder: Option<&Path>) -> Result<Answer> {
        let limit = self.run.execution.compilation.timeout;
        let sample_rate = self.sample_rate(&inputs)?;
        let outputs = timeout::within(limit, self.console, |bounds| {
            let outputs = self.session.run_with(inputs.values, bounds);
            #[cfg(feature = "text")]
            if let Some(tokens) = inputs.tokens {
                return outputs.map_err(|error| {
                    knok_run::text::length_error(error, tokens, self.session, self.side_files)
                });
            }
            outputs
        })?;
        self.ranking.check(&outputs)?;
        let (texts, summaries): (Vec<_>, Vec<_>) =
            outputs.iter().map(|(name, value)| summarise(name, value, self.ranking)).unzip();
        let text = summary::shortened(&texts, &summaries);
        let mut answer = Answer { text, summaries, notes: Vec::new() };
        let Some(folder) = folder else { return Ok(answer) };
        let written =
            outputs::write(folder, self.run.output_format, sample_rate, &outputs, &self.sources)?;
        for (summary, (file, remark)) in answer.summaries.iter_mut().zip(written) {
            answer.notes.push(format!("wrote {file:?}{remark}"));
            summary["file"] = file.to_string_lossy().into();
        }
        if answer.notes.len() > summary::MOST_IN_FULL {
            answer.notes = vec![format!("wrote {} files into {folder:?}", answer.notes.len())];
        }
        Ok(answer)
    }

    /// That of the WAV files to write, or zero if there are none.
    fn sample_rate(&self, inputs: &Gathered) -> Result<u32> {
        if self.run.output_format != OutputFormat::Wav {
            return Ok(0);
        }
        match (self.run.sample_rate, audio::sample_rate(self.side_files)?) {
            (Some(given), Some(own)) if given != own => {
                bail!(
                    "--sample-rate is {given}, but the model's config says {own} Hz, and nothing is resampled"
                )
            }
            (given, own) => {
                (given.or(own).or(inputs.sounds.first().map(|sound| sound.sample_rate)))
                    .context("no config beside the model tells its sample rate: give --sample-rate")
            }
        }
    }
}
