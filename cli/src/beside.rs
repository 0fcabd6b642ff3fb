//! The files that come with a model.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::console::Console;
use crate::files::json;

pub struct Beside {
    folders: Vec<PathBuf>,
    config: Option<(PathBuf, Value)>,
}

impl Beside {
    pub fn new(model: &Path, console: &Console) -> Self {
        let own = model.parent().unwrap_or(Path::new(""));
        // Repositories keep their ONNX files in `onnx/`, and the rest above it.
        let is_onnx = |folder: PathBuf| folder.ends_with("onnx");
        let above =
            std::path::absolute(own.join(".")).is_ok_and(is_onnx).then(|| match own.parent() {
                Some(above) if own.ends_with("onnx") => above.to_owned(),
                _ => own.join(".."),
            });
        let mut beside =
            Self { folders: [own.to_owned()].into_iter().chain(above).collect(), config: None };
        // The name is so common that the file may have nothing to do with the model.
        if let Some(path) = beside.find("config.json") {
            match json::read(&path) {
                Ok(config) => beside.config = Some((path, config)),
                Err(error) => console.note(&format!("ignoring {path:?}: {error:#}")),
            }
        }
        beside
    }

    pub fn find(&self, name: &str) -> Option<PathBuf> {
        self.folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file())
    }

    pub fn config(&self) -> Option<&(PathBuf, Value)> {
        self.config.as_ref()
    }
}
