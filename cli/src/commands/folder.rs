//! A run for each file in a folder, as JSON lines.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use walkdir::{DirEntry, WalkDir};

use super::run::Caller;
use crate::console::{Console, Report};
use crate::inputs::{EXTENSIONS, Gatherer};
use crate::{MACHINE_FAULT, WRONG_CALL, exit_code};

/// `position` is that of the folder among the inputs. With `--json` the lines are added to `document`.
pub fn run_each(
    caller: &mut Caller,
    gatherer: &Gatherer,
    position: usize,
    mut document: Value,
) -> Result<Report> {
    let (console, mut arguments) = (caller.console, gatherer.arguments()?);
    let folder = arguments[position].path.clone();
    let paths = list(&folder, console)?;
    paths.iter().for_each(|path| caller.sources.add(path, "an input"));
    let (mut lines, mut failed, mut has_noted) = (Vec::new(), 0, false);
    let bar = console.bar("running", paths.len() as u64);
    for path in bar.wrap_iter(paths.iter()) {
        arguments[position].path.clone_from(path);
        let own = path.strip_prefix(&folder)?;
        let destination = caller.run.output_dir.as_ref().map(|outer| outer.join(own));
        let mut line = json!({ "input": path.to_string_lossy() });
        let outcome = gatherer.gather_from(&arguments).and_then(|gathered| {
            if !std::mem::replace(&mut has_noted, true) {
                bar.suspend(|| gathered.notes.iter().for_each(|note| console.note(note)));
            }
            line["notes"] = gathered.notes.clone().into();
            caller.call(gathered, destination.as_deref())
        });
        match outcome {
            Ok(answer) => line["outputs"] = answer.summaries.into(),
            // It would fail every other file too.
            Err(error) if exit_code(&error) == MACHINE_FAULT => return Err(error),
            Err(error) => {
                bar.suspend(|| console.say(&format!("error: {own:?}: {error:#}")));
                line["error"] = format!("{error:#}").into();
                failed += 1;
            }
        }
        if console.is_json() {
            lines.push(line);
            continue;
        }
        match bar.suspend(|| io::stdout().write_all(format!("{line}\n").as_bytes())) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            written => written.context("cannot write to standard output")?,
        }
    }
    bar.finish_and_clear();
    if failed > 0 {
        console.note(&format!("{failed} of {} files failed", paths.len()));
    }
    document["failed"] = failed.into();
    document["results"] = lines.into();
    Ok(Report {
        text: String::new(),
        json: document,
        exit_code: if failed > 0 { WRONG_CALL } else { 0 },
    })
}

/// In the order of their names, with those of inner folders, and without hidden ones.
fn list(folder: &Path, console: &Console) -> Result<Vec<PathBuf>> {
    let is_shown = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_shown);
    let entries: Vec<DirEntry> = entries.collect::<Result<_, _>>()?;
    let paths = entries.into_iter().map(DirEntry::into_path).filter(|path| !path.is_dir());
    let (known, others): (Vec<_>, Vec<_>) =
        paths.partition(|path| EXTENSIONS.contains(&&*knok_run::documents::extension(path)));
    ensure!(!known.is_empty(), "{folder:?} has no file that ends in .{}", EXTENSIONS.join(", ."));
    if let [first, ..] = &others[..] {
        console.note(&format!(
            "skipping {} of the files for their kind, such as {first:?}",
            others.len()
        ));
    }
    Ok(known)
}
