//! The `.knok` file: a graph with its own weights, and the programs compiled from it.
//!
//! The graph is kept so that a release with another IREE can compile it again.

mod derived;
mod side_files;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use knok_run_ir::archive::{Archive, Blob};
use knok_run_ir::mapped::Mapped;
use knok_run_ir::{Bindings, Graph, Tensor, text};
use serde::{Deserialize, Serialize};

use derived::Derived;
pub use derived::Panels;
pub use side_files::{Carried, SideFileList};

use crate::{Backend, CpuTarget, IREE_VERSION, Manifest, Program, RuntimeError, with_known_hashes};

const PLAIN_VERSION: u32 = 1;
/// A release that knows no side files would run the model without them, so it has to refuse these.
const VERSION_WITH_SIDE_FILES: u32 = 2;
/// An earlier release would give the ids of strings, or the parts of an output, as the result.
const VERSION_WITH_CONVERSIONS: u32 = 3;

/// The first part of the archive, as JSON.
#[derive(Serialize, Deserialize)]
struct Contents {
    bundle: u32,
    /// The hash of the graph's text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    graph: Option<String>,
    /// In place of a graph.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    linalg: Option<LinalgSource<String>>,
    /// Read one at a time, so that a program for a backend of a later release does no harm.
    programs: Vec<serde_json::Value>,
    /// Likewise, those of a language model's decoding step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    decoder_steps: Vec<serde_json::Value>,
    /// The graph's constants that are no parts, by their hashes.
    #[serde(default)]
    derived: BTreeMap<String, Derived>,
    #[serde(flatten)]
    side_files: SideFileList,
}

/// What the programs of a bundle were compiled from.
pub enum Original {
    Graph(Box<Graph>),
    Linalg(LinalgSource),
}

/// An MLIR module of linalg, as its text or the hash of that.
#[derive(Clone, Serialize, Deserialize)]
pub struct LinalgSource<Text = Blob> {
    pub text: Text,
    pub function: String,
    /// The sizes of inputs that are pinned.
    pub sizes: Bindings,
}

impl<Text> LinalgSource<Text> {
    fn with<Other>(&self, text: Other) -> LinalgSource<Other> {
        LinalgSource { text, function: self.function.clone(), sizes: self.sizes.clone() }
    }
}

/// A bundle without its original cannot be compiled again, so it is only for a program to embed.
pub fn write(
    out: &mut dyn Write,
    original: Option<&Original>,
    programs: &[Program],
    decoder_steps: &[Program],
    side_files: &Carried,
) -> io::Result<()> {
    let (graph, linalg) = match original {
        Some(Original::Graph(graph)) => (Some(&**graph), None),
        Some(Original::Linalg(source)) => (None, Some(source)),
        None => (None, None),
    };
    let source = graph.map(|graph| Blob::new(graph.to_string()));
    let manifests = |programs: &[Program]| {
        programs
            .iter()
            .map(|program| serde_json::to_value(program.manifest()))
            .collect::<Result<_, _>>()
    };
    let constants = graph.map(text::named_constants).unwrap_or_default();
    let contents = Contents {
        bundle: match programs.iter().any(|program| program.signature.needs_conversion()) {
            true => VERSION_WITH_CONVERSIONS,
            false if side_files.is_empty() => PLAIN_VERSION,
            false => VERSION_WITH_SIDE_FILES,
        },
        graph: source.as_ref().map(Blob::digest),
        linalg: linalg.map(|source| source.with(source.text.digest())),
        programs: manifests(programs)?,
        decoder_steps: manifests(decoder_steps)?,
        derived: derived::find(&constants, programs),
        side_files: SideFileList::of(side_files),
    };
    let mut parts = vec![Blob::new(serde_json::to_vec(&contents)?)];
    parts.extend(source.or(linalg.map(|source| source.text.clone())));
    parts.extend(side_files.values().cloned());
    parts.extend(programs.iter().chain(decoder_steps).flat_map(Program::blobs).cloned());
    let originals = constants.iter().map(|tensor| tensor.blob());
    parts.extend(originals.filter(|blob| !contents.derived.contains_key(&blob.digest())).cloned());
    Archive::write(out, &parts)
}

/// An opened bundle. Its parts are checked as they are read.
pub struct Bundle {
    /// Nothing for one in memory.
    file: Option<File>,
    archive: Archive,
    contents: Contents,
    /// Those of the programs that this release can read.
    manifests: Vec<Manifest>,
}

fn readable(programs: &[serde_json::Value]) -> Vec<Manifest> {
    programs.iter().filter_map(|json| Manifest::deserialize(json).ok()).collect()
}

fn unreadable(reason: impl std::fmt::Display) -> RuntimeError {
    RuntimeError::Bundle(format!("not a usable bundle: {reason}"))
}

impl Bundle {
    pub fn open(file: File, mapped: &Mapped) -> Result<Self, RuntimeError> {
        Self::read(Some(file), mapped)
    }

    pub fn in_memory(bytes: impl Into<bytes::Bytes>) -> Result<Self, RuntimeError> {
        Self::read(None, &Mapped::in_memory(bytes))
    }

    /// Its parts are trusted like the rest of the program, and so are not read to check them.
    pub fn embedded(bytes: impl Into<bytes::Bytes>) -> Result<Self, RuntimeError> {
        let bundle = Self::in_memory(bytes)?;
        bundle.archive.trust();
        Ok(bundle)
    }

    fn read(file: Option<File>, mapped: &Mapped) -> Result<Self, RuntimeError> {
        let archive = Archive::open(mapped).map_err(unreadable)?;
        let first = archive.first().map_err(unreadable)?;
        let json: serde_json::Value = serde_json::from_slice(first.bytes()).map_err(unreadable)?;
        let found = &json["bundle"];
        if !(PLAIN_VERSION..=VERSION_WITH_CONVERSIONS).any(|version| *found == version) {
            return Err(unreadable(format!(
                "it has version {found}, and this release reads up to {VERSION_WITH_CONVERSIONS}"
            )));
        }
        let contents: Contents = serde_json::from_value(json).map_err(unreadable)?;
        Ok(Self { file, archive, manifests: readable(&contents.programs), contents })
    }

    /// The bundle with the programs of its decoding step in place of the model's, if it has any.
    pub fn into_decoder_step(self) -> Option<Self> {
        let manifests = readable(&self.contents.decoder_steps);
        (!manifests.is_empty()).then_some(Self { manifests, ..self })
    }

    pub fn original(&self) -> Result<Original, RuntimeError> {
        if let Some(source) = &self.contents.linalg {
            return Ok(Original::Linalg(source.with(self.part(&source.text).map_err(unreadable)?)));
        }
        let digest = self.contents.graph.as_ref().ok_or_else(|| unreadable("it holds no graph"))?;
        let source = self.part(digest).map_err(unreadable)?;
        let source = std::str::from_utf8(source.bytes()).map_err(unreadable)?;
        let graph = text::parse(source, &|digest| self.constant(digest)).map_err(unreadable)?;
        Ok(Original::Graph(Box::new(graph)))
    }

    pub fn side_files(&self) -> Result<Carried, RuntimeError> {
        self.contents.side_files.resolve(&self.archive).map_err(unreadable)
    }

    /// The backends that it has code for, in its own order.
    pub fn backends(&self) -> Vec<Backend> {
        self.manifests.iter().map(|manifest| manifest.backend).collect()
    }

    /// The program for `backend`, or for the first one. Of several for CPUs it is the most capable
    /// that runs here. `cache` remembers that its weights were intact.
    pub fn program(
        &self,
        backend: Option<Backend>,
        cache: Option<&Path>,
    ) -> Result<Program, RuntimeError> {
        let backend = backend.or_else(|| self.manifests.first().map(|first| first.backend));
        let fitness = |manifest: &Manifest| {
            CpuTarget::ALL.iter().position(|cpu| {
                manifest.cpu.as_deref() == Some(cpu.name) && cpu.missing_on_host().is_empty()
            })
        };
        let manifests = self.manifests.iter().filter(|manifest| Some(manifest.backend) == backend);
        let manifest = manifests.min_by_key(|manifest| std::cmp::Reverse(fitness(manifest)));
        let Some(manifest) = manifest.filter(|manifest| manifest.iree == IREE_VERSION).cloned()
        else {
            let backend = backend.map_or("usable", Backend::name);
            return Err(RuntimeError::Bundle(format!(
                "the bundle has no {backend} code for IREE {IREE_VERSION}: rebuild it with `knok-run compile`"
            )));
        };
        // A damaged weight would be a silently wrong result, so each is hashed before its first use.
        let part = |digest: &str| match &self.file {
            Some(file) => self.archive.get_apart(digest, file).map_err(|error| error.to_string()),
            None => self.part(digest),
        };
        match cache {
            Some(cache) => {
                with_known_hashes(cache, self.archive.parts(), || manifest.resolve(part))
            }
            None => manifest.resolve(part),
        }
        .map_err(unreadable)
    }

    fn constant(&self, digest: &str) -> Result<Blob, String> {
        let Some(derived) = self.contents.derived.get(digest) else { return self.part(digest) };
        let (ty, stored) = (&derived.panels.ty, self.part(&derived.weight)?);
        let weight =
            ty.static_shape().and_then(|shape| Tensor::from_blob(ty.element, shape, stored).ok());
        let restored = weight.and_then(|weight| derived.restore(&weight).ok());
        let blob =
            restored.map(|tensor| tensor.blob().clone()).filter(|blob| blob.digest() == digest);
        blob.ok_or_else(|| "a packed weight does not give its constant back".to_owned())
    }

    fn part(&self, digest: &str) -> Result<Blob, String> {
        self.archive.get(digest).map_err(|error| error.to_string())
    }
}
