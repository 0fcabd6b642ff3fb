//! The default command.

use anyhow::{Context, Result};
use serde_json::json;

use crate::arguments::Run;
use crate::console::{Console, Report};
use crate::summary::summarise;
use crate::{files, inputs};

pub fn run(run: &Run, console: &Console) -> Result<Report> {
    let path = run.model.as_deref().context("no model was given")?;
    let session = console
        .during("preparing the model", || super::open_session(path, &run.execution, console))?;
    let inputs =
        inputs::gather(&run.inputs, &run.execution.compilation, session.inputs(), console)?;
    let outputs = console.during("running", || session.run(inputs))?;
    let (texts, mut summaries): (Vec<_>, Vec<_>) =
        outputs.iter().map(|(name, value)| summarise(name, value)).unzip();
    if let Some(folder) = &run.output_dir {
        for (summary, file) in
            summaries.iter_mut().zip(files::write_outputs(folder, run.output_format, &outputs)?)
        {
            console.note(&format!("wrote {file:?}"));
            summary["file"] = file.into();
        }
    }
    let json = json!({
        "model": path.to_string_lossy(),
        "backend": session.backend().name(),
        "device": session.device().name,
        "seeded_inputs": run.inputs.files.is_empty() && !session.inputs().is_empty(),
        "outputs": summaries,
    });
    Ok(Report::done(texts.concat(), json))
}
