//! Compiled programs on disk.
//!
//! An entry names a manifest, and the `iree-compile` that made it. Its code and weights are files named
//! by their hashes, so that programs for different shapes of one model share their weights, on disk and
//! in memory. Weights are no part of the MLIR, so a second kind of entry names the code for a text of MLIR,
//! and serves every model of one architecture.

use std::any::TypeId;
use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use knok_run_ir::archive::Blob;
use knok_run_ir::mapped::Mapped;
use knok_run_ir::{Tensor, text};
use knok_run_runtime::{Manifest, Program, cache, with_known_hashes};
use knok_run_toolchain::IreeCompiler;

use crate::staged::Invocation;
use crate::{CompileError, Computation, Target};

/// A folder of compiled programs. Any number of processes may share it.
pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Like [`Computation::compile`], but starts no compiler for a computation and target that it has seen.
    ///
    /// An entry that is damaged is compiled again, and a cache that cannot be written is skipped.
    pub fn compile(
        &self,
        computation: &Computation,
        target: &Target,
        limit: Duration,
    ) -> Result<Program, CompileError> {
        let (text, sources) = match computation {
            Computation::Graph(graph) => {
                let constants = text::named_constants(graph).into_iter().map(Tensor::blob);
                let constants = Vec::from_iter(constants);
                let known = constants.iter().copied();
                (with_known_hashes(&self.folder, known, || graph.to_string()), constants)
            }
            Computation::Linalg(module) => (module.identity(), vec![&module.stored().text]),
        };
        let (key, compiler) = (key(&text, target), IreeCompiler::identity());
        let load = || self.load(&key, compiler.as_deref());
        if let Some(program) = load() {
            let _ = cache::touch(&self.entry_path(&key));
            return Ok(program);
        }
        let store_weights = |weights: &[Tensor]| {
            weights.iter().try_for_each(|x| self.store_blob(x.blob()))?;
            // Else the key of a file's old weights would name a program with its new ones.
            let are_unchanged = sources.iter().all(|blob| blob.is_unchanged());
            are_unchanged.then_some(()).ok_or(io::Error::from(io::ErrorKind::InvalidData))
        };
        let iree = IreeCompiler::find_within(limit)?;
        let generate = |source: &Invocation| {
            let compile = || Ok(Blob::new(source.compile(&iree, limit)?));
            self.code_for(
                &format!("{:?}\n{}", source.flags, source.mlir),
                compiler.as_deref().unwrap_or_default(),
                compile,
            )
        };
        let (program, stored) = computation.compile_beside(target, generate, store_weights)?;
        // The stored copy is preferred, since the runtime uses mapped weights in place.
        let stored = stored.and_then(|()| self.store_entry(&key, &program, compiler.as_deref()));
        let program = stored.ok().and_then(|()| load()).unwrap_or(program);
        let _ = cache::trim(&self.folder, cache::limit(&self.folder));
        Ok(program)
    }

    /// The code that `compiler` made of `source` for any model, or else that of `compile`.
    fn code_for(
        &self,
        source: &str,
        compiler: &str,
        compile: impl FnOnce() -> Result<Blob, CompileError>,
    ) -> Result<Blob, CompileError> {
        let entry = self.folder.join(cache::CODE).join(blake3::hash(source.as_bytes()).to_string());
        let known = cache::read_entry(&entry).filter(|(_, maker)| maker == compiler);
        if let Some(code) =
            known.and_then(|(digest, _)| self.load_blobs([&*digest])?.remove(&digest))
        {
            let _ = cache::touch(&entry);
            return Ok(code);
        }
        let code = compile()?;
        // The code itself is stored with its program, and only if it is whole.
        let _ = cache::store_entry(&entry, &code.digest(), compiler);
        Ok(code)
    }

    fn entry_path(&self, key: &str) -> PathBuf {
        self.folder.join(cache::PROGRAMS).join(key)
    }

    fn blob_path(&self, digest: &str) -> PathBuf {
        self.folder.join(cache::BLOBS).join(digest)
    }

    /// Where no compiler is installed, the program of any serves.
    fn load(&self, key: &str, compiler: Option<&str>) -> Option<Program> {
        let (digest, maker) = cache::read_entry(&self.entry_path(key))?;
        if compiler.is_some_and(|compiler| compiler != maker) {
            return None;
        }
        let manifest: Manifest =
            serde_json::from_slice(self.load_blobs([&*digest])?[&digest].bytes()).ok()?;
        let blobs = self.load_blobs(manifest.digests())?;
        manifest.resolve(|digest| Ok(blobs[digest].clone())).ok()
    }

    /// Nothing unless all are there and intact.
    fn load_blobs<'a>(
        &self,
        digests: impl IntoIterator<Item = &'a str>,
    ) -> Option<HashMap<String, Blob>> {
        let load = |digest: &str| {
            let file = Mapped::open_immutable(&self.blob_path(digest)).ok()?;
            Some((digest.to_owned(), file.blob(file.bytes.clone())))
        };
        let blobs: HashMap<_, _> = digests.into_iter().map(load).collect::<Option<_>>()?;
        let are_intact = || blobs.iter().all(|(digest, blob)| blob.digest() == *digest);
        with_known_hashes(&self.folder, blobs.values(), are_intact).then_some(blobs)
    }

    fn store_blob(&self, blob: &Blob) -> io::Result<()> {
        if self.load_blobs([&*blob.digest()]).is_some() {
            return Ok(());
        }
        cache::store(&self.blob_path(&blob.digest()), blob.bytes())
    }

    /// The weights must have been stored.
    fn store_entry(&self, key: &str, program: &Program, compiler: Option<&str>) -> io::Result<()> {
        if !is_whole_module(program.code.bytes()) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let manifest = Blob::new(serde_json::to_vec(&program.manifest())?);
        [&program.code, &manifest].into_iter().try_for_each(|blob| self.store_blob(blob))?;
        // The entry comes last, so it never names a file that is not there yet.
        cache::store_entry(&self.entry_path(key), &manifest.digest(), compiler.unwrap_or_default())
    }
}

/// The text of a graph names its weights by hash, so it stands for all of the graph.
fn key(text: &str, target: &Target) -> String {
    let sources = [
        env!("KNOK_FINGERPRINT"),
        knok_run_ir::FINGERPRINT,
        knok_run_linalg::FINGERPRINT,
        knok_run_runtime::FINGERPRINT,
        knok_run_toolchain::FINGERPRINT,
    ];
    // Cargo mixes the versions and features of all dependencies, and Rust's release, into each type's id.
    let build = TypeId::of::<Cache>();
    let description =
        format!("{sources:?} {build:?}\n{target:?}\n{:?}\n{text}", target.iree_flags());
    blake3::hash(description.as_bytes()).to_string()
}

/// A module is a ZIP file. What a failing compiler left of one must not outlive that failure.
fn is_whole_module(code: &[u8]) -> bool {
    code.last_chunk::<22>().is_some_and(|end_record| end_record.starts_with(b"PK\x05\x06"))
}
