//! Compiled programs on disk.
//!
//! An entry is a manifest. Its code and weights are files named by their hashes, so that programs
//! for different shapes of one model share their weights, on disk and in memory.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use knok_run_ir::Graph;
use knok_run_ir::archive::Blob;
use knok_run_ir::mapped::map_file;
use knok_run_runtime::{IREE_VERSION, Manifest, Program, write_atomically};

use crate::{CompileError, Target};

/// A folder of compiled programs. Any number of processes may share it.
pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Like [`crate::compile`], but starts no compiler for a graph and target that it has seen.
    ///
    /// An entry that is damaged is compiled again, and a cache that cannot be written is skipped.
    pub fn compile(
        &self,
        graph: &Graph,
        target: &Target,
        limit: Duration,
    ) -> Result<Program, CompileError> {
        let key = key(graph, target);
        if let Some(program) = self.load(&key) {
            return Ok(program);
        }
        let program = crate::compile(graph, target, limit)?;
        // The stored copy is preferred, since the runtime uses mapped weights in place.
        Ok(self.store(&key, &program).ok().and_then(|()| self.load(&key)).unwrap_or(program))
    }

    fn entry_path(&self, key: &str) -> PathBuf {
        self.folder.join("programs").join(key)
    }

    fn blob_path(&self, digest: &str) -> PathBuf {
        self.folder.join("blobs").join(digest)
    }

    fn load(&self, key: &str) -> Option<Program> {
        let manifest = self.load_blob(&std::fs::read_to_string(self.entry_path(key)).ok()?)?;
        let manifest: Manifest = serde_json::from_slice(manifest.bytes()).ok()?;
        manifest.resolve(|digest| self.load_blob(digest).ok_or_else(String::new)).ok()
    }

    fn load_blob(&self, digest: &str) -> Option<Blob> {
        Some(Blob::new(map_file(&self.blob_path(digest)).ok()?))
            .filter(|blob| blob.digest() == digest)
    }

    fn store(&self, key: &str, program: &Program) -> io::Result<()> {
        std::fs::create_dir_all(self.entry_path(""))?;
        std::fs::create_dir_all(self.blob_path(""))?;
        let manifest = Blob::new(serde_json::to_vec(&program.manifest())?);
        for blob in program.blobs().chain([&manifest]) {
            if self.load_blob(&blob.digest()).is_none() {
                write_atomically(&self.blob_path(&blob.digest()), |out| {
                    out.write_all(blob.bytes())
                })?;
            }
        }
        // The entry comes last, so it never names a file that is not there yet.
        write_atomically(&self.entry_path(key), |out| out.write_all(manifest.digest().as_bytes()))
    }
}

/// The text of a graph names its weights by hash, so it stands for all of the graph.
fn key(graph: &Graph, target: &Target) -> String {
    let versions = [env!("CARGO_PKG_VERSION"), env!("KNOK_COMPILER_FINGERPRINT"), IREE_VERSION];
    let description = format!("{versions:?}\n{target:?}\n{:?}\n{graph}", target.iree_flags());
    blake3::hash(description.as_bytes()).to_string()
}
