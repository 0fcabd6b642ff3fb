//! The files that tell how a model's inputs are prepared, and what its classes are called.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use knok_run_ir::archive::Blob;
use knok_run_runtime::bundle::Carried;

use crate::model::open_bundle;
use crate::{Error, Result, kir};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const PREPROCESSOR_CONFIG: &str = "preprocessor_config.json";
pub(crate) const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(crate) const GENAI_CONFIG: &str = "genai_config.json";
pub(crate) const MODULES: &str = "modules.json";
pub(crate) const POOLING_CONFIG: &str = "1_Pooling/config.json";
pub(crate) const ENCODER_CONFIG: &str = "sentence_bert_config.json";
pub(crate) const PROMPT_CONFIG: &str = "config_sentence_transformers.json";
/// A Piper voice's settings. Their file is named after the model's own.
pub(crate) const VOICE_CONFIG: &str = "model.onnx.json";
const MODEL_KEYS: [&str; 5] =
    ["model_type", "architectures", "id2label", "label_names", "pretrained_cfg"];

/// A model's configuration, processor, tokenizer, and settings for generating or embedding, as Hugging Face's libraries save them.
///
/// A bundle or a `.kir` graph carries those of the model that it was written from.
#[derive(Clone, Default)]
pub struct SideFiles {
    files: BTreeMap<&'static str, SideFile>,
    are_carried: bool,
}

#[derive(Clone)]
struct SideFile {
    path: PathBuf,
    /// A file that cannot be read fails only what needs it.
    content: Result<Blob, Arc<std::io::Error>>,
}

impl SideFiles {
    /// The names that are looked for.
    pub const NAMES: &[&str] = &[
        CONFIG,
        PREPROCESSOR_CONFIG,
        "processor_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        CHAT_TEMPLATE,
        GENERATION_CONFIG,
        GENAI_CONFIG,
        MODULES,
        POOLING_CONFIG,
        ENCODER_CONFIG,
        PROMPT_CONFIG,
        VOICE_CONFIG,
    ];

    /// Those that the file `model` carries. If it carries none, they are those beside it, or in the
    /// folder above if its own is named `onnx`.
    pub fn of(model: impl AsRef<Path>) -> Result<Self> {
        let model = model.as_ref();
        let carried = match model.extension().and_then(|extension| extension.to_str()) {
            Some("knok") => open_bundle(model)?.side_files().map_err(Error::from_runtime)?,
            Some("kir") => kir::side_files(model)?,
            _ => Carried::new(),
        };
        if carried.is_empty() {
            return Ok(Self::beside(model));
        }
        let file = |&name: &&'static str| {
            Some((name, SideFile { path: model.into(), content: Ok(carried.get(name)?.clone()) }))
        };
        Ok(Self { files: Self::NAMES.iter().filter_map(file).collect(), are_carried: true })
    }

    /// The bytes of the file with this name, if there is one.
    pub fn get(&self, name: &str) -> Result<Option<&[u8]>> {
        self.files.get(name).map(|file| Ok(&file.blob()?.bytes()[..])).transpose()
    }

    /// The names of the files that there are.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.files.keys().copied()
    }

    /// Where the file with this name is: its own path, or that of the model which carries it.
    pub fn path(&self, name: &str) -> Option<&Path> {
        self.files.get(name).map(|file| &*file.path)
    }

    /// Whether they are inside the model's file, so that nothing beside it counts.
    pub fn are_carried(&self) -> bool {
        self.are_carried
    }

    pub(crate) fn beside(model: &Path) -> Self {
        let own = model.parent().unwrap_or(Path::new(""));
        // Repositories keep their ONNX files in `onnx/`, and the rest above it.
        let is_onnx = |folder: PathBuf| folder.ends_with("onnx");
        let above =
            std::path::absolute(own.join(".")).is_ok_and(is_onnx).then(|| match own.parent() {
                Some(above) if own.ends_with("onnx") => above.to_owned(),
                _ => own.join(".."),
            });
        let find = |&name: &&'static str| {
            let paths = match name {
                VOICE_CONFIG => vec![model.with_added_extension("json")],
                _ => [own]
                    .into_iter()
                    .chain(above.as_deref())
                    .map(|folder| folder.join(name))
                    .collect(),
            };
            let mut files = paths.into_iter().filter(|path| path.is_file()).map(SideFile::read);
            Some((name, files.find(|file| file.may_be(name))?))
        };
        Self { files: Self::NAMES.iter().filter_map(find).collect(), are_carried: false }
    }

    pub(crate) fn to_carry(&self) -> Result<Carried> {
        self.files.iter().map(|(&name, file)| Ok((name.to_owned(), file.blob()?.clone()))).collect()
    }
}

impl SideFile {
    fn read(path: PathBuf) -> Self {
        Self { content: std::fs::read(&path).map(Blob::new).map_err(Arc::new), path }
    }

    fn blob(&self) -> Result<&Blob> {
        let copy = |cause: &Arc<std::io::Error>| std::io::Error::new(cause.kind(), cause.clone());
        self.content.as_ref().map_err(copy).map_err(Error::file("read", &self.path))
    }

    /// Any program may keep its settings and secrets in a file of so common a name, and those must not be
    /// shipped in a bundle. The file is not parsed, so that a damaged one is still reported.
    fn may_be(&self, name: &str) -> bool {
        let keys: &[&str] = match name {
            CONFIG => &MODEL_KEYS,
            MODULES => &["idx"],
            VOICE_CONFIG => &["sample_rate"],
            _ => return true,
        };
        let Ok(blob) = &self.content else { return true };
        // Without its zeros, UTF-16 spells the keys as UTF-8 does.
        let text = String::from_utf8_lossy(blob.bytes()).replace('\0', "");
        text.is_empty() || keys.iter().any(|key| text.contains(&format!("\"{key}\"")))
    }
}

impl std::fmt::Debug for SideFiles {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_set().entries(self.names()).finish()
    }
}
