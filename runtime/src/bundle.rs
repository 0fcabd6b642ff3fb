//! The `.knok` file: a graph with its own weights, and the programs compiled from it.
//!
//! The graph is kept so that a release with another IREE can compile it again.

use std::io::{self, Write};

use bytes::Bytes;
use knok_run_ir::archive::{Archive, Blob};
use knok_run_ir::{Graph, text};
use serde::{Deserialize, Serialize};

use crate::{Backend, IREE_VERSION, Manifest, Program, RuntimeError};

const VERSION: u32 = 1;

/// The first part of the archive, as JSON.
#[derive(Serialize, Deserialize)]
struct Contents {
    bundle: u32,
    /// The hash of the graph's text.
    graph: String,
    /// Read one at a time, so that a program for a backend of a later release does no harm.
    programs: Vec<serde_json::Value>,
}

pub fn write(out: &mut dyn Write, graph: &Graph, programs: &[Program]) -> io::Result<()> {
    let source = Blob::new(graph.to_string());
    let manifests = programs.iter().map(|program| serde_json::to_value(program.manifest()));
    let contents = Contents {
        bundle: VERSION,
        graph: source.digest(),
        programs: manifests.collect::<Result<_, _>>()?,
    };
    let mut parts = vec![Blob::new(serde_json::to_vec(&contents)?), source];
    parts.extend(programs.iter().flat_map(Program::blobs).cloned());
    parts.extend(text::weights(graph));
    Archive::write(out, &parts)
}

/// An opened bundle. Its parts are checked as they are read.
pub struct Bundle {
    archive: Archive,
    contents: Contents,
}

fn unreadable(reason: impl std::fmt::Display) -> RuntimeError {
    RuntimeError::Bundle(format!("not a usable bundle: {reason}"))
}

impl Bundle {
    pub fn open(file: &Bytes) -> Result<Self, RuntimeError> {
        let archive = Archive::open(file).map_err(unreadable)?;
        let first = archive.first().map_err(unreadable)?;
        let json: serde_json::Value = serde_json::from_slice(first.bytes()).map_err(unreadable)?;
        if json["bundle"] != VERSION {
            let found = &json["bundle"];
            return Err(unreadable(format!(
                "it has version {found}, and this release reads {VERSION}"
            )));
        }
        Ok(Self { archive, contents: serde_json::from_value(json).map_err(unreadable)? })
    }

    pub fn graph(&self) -> Result<Graph, RuntimeError> {
        let source = self.part(&self.contents.graph).map_err(unreadable)?;
        let source = std::str::from_utf8(source.bytes()).map_err(unreadable)?;
        text::parse(source, &|digest| self.part(digest)).map_err(unreadable)
    }

    /// The program for `backend`, or the first one.
    pub fn program(&self, backend: Option<Backend>) -> Result<Program, RuntimeError> {
        let mut manifests =
            self.contents.programs.iter().filter_map(|json| Manifest::deserialize(json).ok());
        let manifest =
            manifests.find(|manifest| backend.is_none_or(|wanted| manifest.backend == wanted));
        let Some(manifest) = manifest.filter(|manifest| manifest.iree == IREE_VERSION) else {
            let backend = backend.map_or("usable", Backend::name);
            return Err(RuntimeError::Bundle(format!(
                "the bundle has no {backend} code for IREE {IREE_VERSION}: rebuild it with `knok-run compile`"
            )));
        };
        manifest.resolve(|digest| self.part(digest)).map_err(unreadable)
    }

    fn part(&self, digest: &str) -> Result<Blob, String> {
        self.archive.get(digest).map_err(|error| error.to_string())
    }
}
