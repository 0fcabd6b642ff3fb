//! `.kir` files, and the weights beside them.

use std::path::{Path, PathBuf};

use knok_run_importer::{ImportError, as_text};
use knok_run_ir::archive::Archive;
use knok_run_ir::mapped::Mapped;
use knok_run_ir::{Graph, text};
use knok_run_runtime::write_atomically;

use crate::{Error, Result};

pub(crate) fn write(path: &Path, graph: &Graph) -> Result<()> {
    let weights: Vec<_> = text::named_constants(graph).iter().map(|x| x.blob().clone()).collect();
    let beside = weights_path(path);
    if !weights.is_empty() {
        write_atomically(&beside, |out| Archive::write(out, &weights))
            .map_err(Error::file("write", &beside))?;
    }
    write_atomically(path, |out| write!(out, "{graph}")).map_err(Error::file("write", path))
}

fn weights_path(text: &Path) -> PathBuf {
    text.with_added_extension("weights")
}

pub(crate) fn read(path: &Path) -> Result<Graph> {
    let file = std::fs::read(path).map_err(Error::file("read", path))?;
    let source = as_text(&file)
        .map_err(|reason| ImportError::Invalid(format!("no usable graph: {reason}")))?;
    let beside = weights_path(path);
    let archive = Mapped::open(&beside).map_err(|error| error.to_string());
    let archive = archive.and_then(|file| Archive::open(&file).map_err(|error| error.to_string()));
    let weight = |digest: &str| {
        let blob = archive.as_ref().map_err(String::clone);
        let blob = blob.and_then(|archive| archive.get(digest).map_err(|error| error.to_string()));
        blob.map_err(|reason| format!("cannot read the weights in {beside:?}: {reason}"))
    };
    Ok(text::parse(source, &weight)?)
}
