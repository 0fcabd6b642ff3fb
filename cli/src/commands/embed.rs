//! `knok-run embed`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use knok_run::embed::{EmbedOptions, Embedder, Pooling};
use knok_run::{RunOptions, Sources};
use serde_json::json;

use crate::arguments::Embed;
use crate::console::{Console, Report};
use crate::inputs;

pub fn embed(flags: &Embed, console: &Console) -> Result<Report> {
    let (path, output) = (super::locate(&flags.model, console)?, &flags.output);
    let (input, length) =
        open(&flags.file).with_context(|| format!("cannot read {:?}", flags.file))?;
    let mut sources = Sources::of_model(&path);
    sources.add(
        if flags.file == Path::new("-") { Path::new("/dev/stdin") } else { &flags.file },
        "the file of texts",
    );
    flags.tokenizer.iter().for_each(|file| sources.add(file, "the tokenizer"));
    sources.spare(output)?;

    let side_files = super::side_files(&path)?;
    let tokenizer = inputs::tokenizer(flags.tokenizer.as_deref(), &side_files)?;
    let session = console.during(super::preparing(&path), || {
        super::open_session(&path, &flags.execution, &[], console)
    })?;
    let embedder = Embedder::new(session, tokenizer, &side_files, &options(flags))?;
    console.note(&embedder.description());

    let bounds = flags
        .execution
        .compilation
        .timeout
        .into_iter()
        .fold(RunOptions::new(), RunOptions::timeout);
    let (start, mut meter) = (Instant::now(), console.meter(length));
    let tally = embedder.embed_lines(input, output, &bounds, |tally| {
        meter.show(tally.bytes, &format!("{} texts", tally.texts))
    })?;
    drop(meter);
    let (rate, max_length) =
        (tally.texts as f64 / start.elapsed().as_secs_f64(), embedder.max_length());
    console.note(&format!(
        "{} of {} texts were cut to {max_length} tokens",
        tally.truncated, tally.texts
    ));
    Ok(Report::done(
        format!(
            "wrote {output:?}: f32[{},{}], at {rate:.0} texts a second\n",
            tally.texts,
            embedder.width()
        ),
        json!({
            "file": output.to_string_lossy(),
            "texts": tally.texts,
            "width": embedder.width(),
            "truncated": tally.truncated,
            "max_length": max_length,
            "texts_per_second": rate,
        }),
    ))
}

/// The texts, and their bytes if those are known.
fn open(path: &Path) -> Result<(Box<dyn Read>, Option<u64>)> {
    if path == Path::new("-") {
        return Ok((Box::new(io::stdin()), None));
    }
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "it is a folder");
    Ok((Box::new(file), metadata.is_file().then_some(metadata.len())))
}

fn options(flags: &Embed) -> EmbedOptions {
    let pooling = flags.pooling.as_deref().and_then(Pooling::named);
    let options = pooling.into_iter().fold(EmbedOptions::new(), EmbedOptions::pooling);
    let options = flags.normalize.into_iter().fold(options, EmbedOptions::normalize);
    flags.max_length.into_iter().fold(options, EmbedOptions::max_length)
}
