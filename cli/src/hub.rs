//! `hf:OWNER/REPO[/FILE]`: a model on Hugging Face, kept in the cache that its own clients use.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};
use indicatif::ProgressBar;
use knok_run_importer::onnx;

use crate::console::Console;
use crate::files;

const USUAL_MODELS: [&str; 2] = ["onnx/model.onnx", "model.onnx"];
const SIDE_FILES: [&str; 3] = ["config.json", "preprocessor_config.json", "tokenizer.json"];

struct Repository<'a> {
    client: HFClientSync,
    owner: &'a str,
    name: &'a str,
    is_offline: bool,
    console: &'a Console,
}

/// Downloads the model with its external data and side files, and returns its path.
pub fn fetch(address: &str, console: &Console) -> Result<PathBuf> {
    let (owner, name, file) = match Vec::from_iter(address.splitn(3, '/'))[..] {
        [owner, name] if is_inside(address) => (owner, name, None),
        [owner, name, file] if is_inside(address) => (owner, name, Some(file)),
        _ => bail!("expected hf:OWNER/REPO or hf:OWNER/REPO/FILE"),
    };
    let is_on = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
    let is_offline = std::env::var("HF_HUB_OFFLINE").is_ok_and(is_on);
    let repository = Repository { client: HFClientSync::new()?, owner, name, is_offline, console };
    let (file, path) = repository.model(file)?;

    let folder = file.rsplit_once('/').map_or(String::new(), |(folder, _)| format!("{folder}/"));
    for side in SIDE_FILES {
        let is_beside = !folder.is_empty() && repository.get(&format!("{folder}{side}"))?.is_some();
        if !is_beside && ["", "onnx/"].contains(&&*folder) {
            repository.get(side)?;
        }
    }
    let data = match &*files::extension(&path) {
        "onnx" => onnx::outline(&path)?.external_files,
        _ => Vec::new(),
    };
    for location in data.iter().map(|location| location.trim_start_matches("./")) {
        ensure!(is_inside(location), "its external data {location:?} lies outside its folder");
        repository
            .get(&format!("{folder}{location}"))?
            .with_context(|| repository.lacks(location))?;
    }
    if files::extension(&path) == "kir" {
        repository.get(&format!("{file}.weights"))?;
    }
    Ok(path)
}

fn is_inside(path: &str) -> bool {
    Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
        && !path.split('/').any(str::is_empty)
}

impl Repository<'_> {
    /// Its name in the repository, and its path here.
    fn model(&self, file: Option<&str>) -> Result<(String, PathBuf)> {
        // A bundle would run whatever code its publisher put there.
        ensure!(
            file.is_none_or(|file| files::extension(file.as_ref()) != "knok"),
            "a bundle is native code: download it yourself, if you trust it like a program"
        );
        for candidate in file.as_ref().map_or(&USUAL_MODELS[..], std::slice::from_ref) {
            if let Some(path) = self.get(candidate)? {
                return Ok((candidate.to_string(), path));
            }
        }
        let lacks = self.lacks(file.unwrap_or(USUAL_MODELS[0]));
        ensure!(!self.is_offline, lacks);
        let info = self.client.model(self.owner, self.name).info().send().context(lacks.clone())?;
        let names = info.siblings.into_iter().flatten().map(|sibling| sibling.rfilename);
        match &Vec::from_iter(names.filter(|name| name.ends_with(".onnx") && is_inside(name)))[..] {
            [only] if file.is_none() => self.model(Some(only)),
            [] => bail!("{lacks}, and no other ONNX file"),
            others => bail!("{lacks}: name one of {:?}", &others[..others.len().min(20)]),
        }
    }

    fn lacks(&self, file: &str) -> String {
        let place =
            if self.is_offline { "HF_HUB_OFFLINE is set, and the cache" } else { "the repository" };
        format!("{place} has no {file:?}")
    }

    /// Nothing if there is no such file.
    fn get(&self, file: &str) -> Result<Option<PathBuf>> {
        let bar = self.console.download_bar(file);
        let repository = self.client.model(self.owner, self.name);
        let download = repository.download_file().filename(file).local_files_only(self.is_offline);
        let outcome = download.progress(Progress(bar.clone())).send();
        bar.finish_and_clear();
        match outcome {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot download {file:?}")),
        }
    }
}

struct Progress(ProgressBar);

impl ProgressHandler for Progress {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                self.0.set_position(*bytes_completed);
            }
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed));
            }
            _ => {}
        }
    }
}
