//! `.kir` files, and the archives of weights and side files beside them.

use std::path::{Path, PathBuf};

use knok_run_importer::{ImportError, as_text};
use knok_run_ir::archive::{Archive, ArchiveError};
use knok_run_ir::mapped::Mapped;
use knok_run_ir::{Graph, text};
use knok_run_runtime::bundle::{Carried, SideFileList};
use knok_run_runtime::write_atomically;

use crate::{Error, Result, SideFiles};

pub(crate) fn write(path: &Path, graph: &Graph, side_files: &SideFiles) -> Result<()> {
    let (beside, carried, mut parts) = (weights_path(path), side_files.to_carry()?, Vec::new());
    if !carried.is_empty() {
        parts.push(SideFileList::of(&carried).to_part().map_err(Error::file("write", &beside))?);
    }
    parts.extend(carried.into_values());
    parts.extend(text::named_constants(graph).iter().map(|x| x.blob().clone()));
    // The archive of an earlier graph must not lend this one its side files.
    if !parts.is_empty() || self::side_files(path).is_ok_and(|earlier| !earlier.is_empty()) {
        write_atomically(&beside, |out| Archive::write(out, &parts))
            .map_err(Error::file("write", &beside))?;
    }
    write_atomically(path, |out| write!(out, "{graph}")).map_err(Error::file("write", path))
}

pub(crate) fn weights_path(text: &Path) -> PathBuf {
    text.with_added_extension("weights")
}

/// None if the graph has no archive.
pub(crate) fn side_files(path: &Path) -> Result<Carried> {
    let beside = weights_path(path);
    if !beside.is_file() {
        return Ok(Carried::new());
    }
    let file = Mapped::open(&beside).map_err(Error::file("read", &beside))?;
    let carried = Archive::open(&file).and_then(|archive| match archive.parts().count() {
        0 => Ok(Carried::new()),
        _ => SideFileList::from_part(&archive.first()?).resolve(&archive),
    });
    let unreadable =
        |reason: ArchiveError| format!("cannot read the weights in {beside:?}: {reason}");
    Ok(carried.map_err(unreadable).map_err(ImportError::Invalid)?)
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
    Ok(text::parse(&source, &weight)?)
}
