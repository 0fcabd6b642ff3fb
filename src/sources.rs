//! The files that were read, and that no write may therefore replace.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use knok_run_importer::onnx;

use crate::{Error, Result, SideFiles, kir};

/// Files by their identity, so that no link and no other spelling hides one.
#[derive(Default)]
pub struct Sources(HashMap<Identity, (PathBuf, &'static str)>);

impl Sources {
    /// The file `model`, and all files that belong to it.
    pub fn of_model(model: &Path) -> Self {
        let (mut sources, folder) = (Self::default(), model.parent().unwrap_or(Path::new("")));
        sources.add(model, "the model itself");
        match model.extension().and_then(|extension| extension.to_str()) {
            Some("knok" | "mlir" | "mlirbc") => {}
            Some("kir") => sources.add(&kir::weights_path(model), "the model's weights"),
            _ => {
                for file in onnx::outline(model).into_iter().flat_map(|own| own.external_files) {
                    sources.add(&folder.join(file), "the model's external data");
                }
            }
        }
        sources.add_side_files(&SideFiles::of(model).unwrap_or_default());
        sources
    }

    pub(crate) fn add_side_files(&mut self, files: &SideFiles) {
        for path in files.names().filter_map(|name| files.path(name)) {
            self.add(path, "a side file of the model");
        }
    }

    /// `role` says in an error what the file is.
    pub fn add(&mut self, path: &Path, role: &'static str) {
        if let Some(identity) = identity(path) {
            self.0.entry(identity).or_insert_with(|| (path.to_owned(), role));
        }
    }

    /// Lets `path` be written after all.
    pub fn remove(&mut self, path: &Path) {
        identity(path).and_then(|identity| self.0.remove(&identity));
    }

    /// Fails if writing `path` would replace one of them.
    pub fn spare(&self, path: &Path) -> Result<()> {
        let Some((source, role)) = identity(path).and_then(|own| self.0.get(&own)) else {
            return Ok(());
        };
        let cause = io::Error::other(format!("it is {role}, {source:?}: write to another place"));
        Err(Error::file("write", path)(cause))
    }

    /// [`Self::spare`] for a `.kir` file and the archive beside it.
    pub fn spare_from_graph(&self, path: &Path) -> Result<()> {
        self.spare(path).and_then(|()| self.spare(&kir::weights_path(path)))
    }
}

#[cfg(unix)]
type Identity = (u64, u64);
#[cfg(not(unix))]
type Identity = PathBuf;

/// Only a regular file has one, since a terminal or a pipe loses nothing by a write.
fn identity(path: &Path) -> Option<Identity> {
    let metadata = path.metadata().ok().filter(std::fs::Metadata::is_file)?;
    #[cfg(unix)]
    return Some({
        use std::os::unix::fs::MetadataExt;
        (metadata.dev(), metadata.ino())
    });
    #[cfg(not(unix))]
    path.canonicalize().ok()
}
