//! The cache's folder: where it is, what it holds, and how it keeps within its limit.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::Manifest;

pub const PROGRAMS: &str = "programs";
pub const BLOBS: &str = "blobs";
pub const HASHES: &str = "hashes";
pub const EMBEDDED: &str = "embedded";

const LIMIT_FILE: &str = "size-limit";
const DEFAULT_LIMIT: u64 = 20_000_000_000;
const DRAFT_PREFIX: &str = ".knok-draft";

/// `KNOK_CACHE_DIR`, or else a folder in the user's cache.
pub fn folder() -> Option<PathBuf> {
    let named = std::env::var_os("KNOK_CACHE_DIR").filter(|folder| !folder.is_empty());
    named.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("knok-run")))
}

/// Writes beside `path` and renames. It does not wait for the disk, since each reader checks a hash.
pub fn store(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    // Made with `create_new`, to get the user's usual permissions in place of private ones.
    let create = |path: &Path| std::fs::File::create_new(path);
    let mut draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).make_in(folder, create)?;
    draft.write_all(bytes)?;
    draft.persist(path).map(drop).map_err(|failure| failure.error)
}

/// The most bytes that the cache keeps.
pub fn limit(cache: &Path) -> u64 {
    let stored = std::fs::read_to_string(cache.join(LIMIT_FILE)).ok();
    stored.and_then(|text| text.trim().parse().ok()).unwrap_or(DEFAULT_LIMIT)
}

pub fn set_limit(cache: &Path, bytes: u64) -> io::Result<()> {
    store(&cache.join(LIMIT_FILE), format!("{bytes}\n").as_bytes())
}

pub struct File {
    pub path: PathBuf,
    pub bytes: u64,
    pub is_program: bool,
    last_use: SystemTime,
}

/// Only those that knok-run wrote, since the folder may be one that holds others too.
pub fn files(cache: &Path) -> Vec<File> {
    let is_own = |part: &str, name: &str| match part {
        _ if name.starts_with(DRAFT_PREFIX) => true,
        HASHES => name.split('-').map(|word| word.parse::<u64>().is_ok()).eq([true, true]),
        _ => name.len() == 64 && name.bytes().all(|letter| letter.is_ascii_hexdigit()),
    };
    let describe = |part: &str, entry: std::fs::DirEntry| {
        let (name, metadata) = (entry.file_name().into_string().ok()?, entry.metadata().ok()?);
        (metadata.is_file() && is_own(part, &name)).then_some(File {
            path: entry.path(),
            bytes: metadata.len(),
            is_program: part == PROGRAMS && !name.starts_with(DRAFT_PREFIX),
            // The macros date their bundles back.
            last_use: metadata.modified().ok().max(metadata.created().ok())?,
        })
    };
    let list = |part| {
        let entries = cache.join(part).read_dir().into_iter().flatten().flatten();
        entries.filter_map(move |entry| describe(part, entry))
    };
    [PROGRAMS, BLOBS, HASHES, EMBEDDED].into_iter().flat_map(list).collect()
}

/// Marks the entry of a program as just used.
pub fn touch(entry: &Path) -> io::Result<()> {
    std::fs::File::open(entry)?.set_modified(SystemTime::now())
}

/// Removes what was used longest ago, until no more than `limit` bytes are left.
///
/// A process that has a file mapped keeps it, and one that misses a file compiles again.
pub fn trim(cache: &Path, limit: u64) -> io::Result<()> {
    let mut files = files(cache);
    let mut total: u64 = files.iter().map(|file| file.bytes).sum();
    if total <= limit {
        return Ok(());
    }
    // Touching a weight would void the record of its hash, so it is as fresh as its programs.
    let mut uses = HashMap::new();
    for program in files.iter().filter(|file| file.is_program) {
        for part in parts(cache, &program.path).unwrap_or_default() {
            let last = uses.entry(cache.join(BLOBS).join(part)).or_insert(program.last_use);
            *last = program.last_use.max(*last);
        }
    }
    for file in &mut files {
        file.last_use = uses.get(&file.path).map_or(file.last_use, |&last| last.max(file.last_use));
    }
    files.sort_by_key(|file| (file.last_use, !file.is_program));
    for together in files.chunk_by(|a, b| a.last_use == b.last_use) {
        if total <= limit {
            break;
        }
        for file in together {
            match std::fs::remove_file(&file.path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => total -= file.bytes,
            }
        }
    }
    Ok(())
}

/// The hashes of a program's manifest, code and weights.
fn parts(cache: &Path, entry: &Path) -> Option<Vec<String>> {
    let digest = std::fs::read_to_string(entry).ok()?;
    let manifest = std::fs::read(cache.join(BLOBS).join(&digest)).ok()?;
    let manifest: Manifest = serde_json::from_slice(&manifest).ok()?;
    Some(manifest.digests().map(str::to_owned).chain([digest]).collect())
}
