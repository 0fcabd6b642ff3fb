//! The hashes by which the hub names files.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use knok_run_ir::mapped::Stamp;
use knok_run_runtime::{cache, recorded_hash};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

/// A file's ETag, which is also the name of its blob in the cache.
#[derive(Clone)]
pub struct Checksum(String);

impl Checksum {
    /// Git's hash of a small file, or the SHA-256 of a large one.
    pub fn parse(etag: &str) -> Option<Self> {
        let digits = etag.trim_start_matches("W/").trim_matches('"');
        let is_hash = [40, 64].contains(&digits.len()) && const_hex::check_raw(digits);
        is_hash.then(|| Self(digits.to_ascii_lowercase()))
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    /// Git hashes the size first.
    pub fn needs_size(&self) -> bool {
        self.0.len() == 40
    }

    /// What `content` gives by this kind of hash.
    pub fn compute(&self, size: u64, content: impl Read) -> io::Result<String> {
        let algorithm = if self.needs_size() { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 };
        let mut hasher = Hasher(Context::new(algorithm));
        if self.needs_size() {
            hasher.0.update(format!("blob {size}\0").as_bytes());
        }
        io::copy(&mut io::BufReader::with_capacity(1 << 18, content), &mut hasher)?;
        Ok(const_hex::encode(hasher.0.finish()))
    }

    /// The file is read only if it has changed since it was last hashed.
    pub fn matches(&self, path: &Path) -> bool {
        let hash = |file: File| {
            let compute = || self.compute(file.metadata()?.len(), &file);
            let algorithm = if self.needs_size() { "git" } else { "sha256" };
            match cache::folder().zip(Stamp::of_immutable(&file)) {
                Some((cache, stamp)) => recorded_hash(&cache, &stamp, algorithm, compute),
                None => compute(),
            }
        };
        path.is_file() && File::open(path).and_then(hash).is_ok_and(|hash| hash == self.0)
    }
}

struct Hasher(Context);

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
