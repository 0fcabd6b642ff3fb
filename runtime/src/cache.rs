//! The cache's folder: where it is, what it holds, and how it keeps within its limit.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use knok_run_ir::mapped::Mapped;

use crate::{Manifest, hashes};

pub const PROGRAMS: &str = "programs";
pub const CODE: &str = "code";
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

/// An entry has the hash of a program's manifest or of code, and the identity of the compiler that made it.
pub fn store_entry(path: &Path, digest: &str, compiler: &str) -> io::Result<()> {
    store(path, format!("{digest}\n{compiler}").as_bytes())
}

pub fn read_entry(path: &Path) -> Option<(String, String)> {
    let text = read_small(path)?;
    let (digest, compiler) = text.split_once('\n').unwrap_or((&text, ""));
    is_digest(digest).then(|| (digest.to_owned(), compiler.to_owned()))
}

fn read_small(path: &Path) -> Option<String> {
    io::read_to_string(std::fs::File::open(path).ok()?.take(1 << 16)).ok()
}

fn is_digest(name: &str) -> bool {
    name.len() == 64 && name.bytes().all(|letter| letter.is_ascii_hexdigit())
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
    kind: Kind,
    last_use: SystemTime,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Program,
    /// The entry of the code for a text of MLIR.
    Code,
    /// It is named by the hash of its content.
    Blob,
    Record,
    Draft,
}

impl File {
    pub fn is_program(&self) -> bool {
        self.kind == Kind::Program
    }
}

/// Only those that knok-run wrote. The folder may hold others, even with names like its own:
/// Hugging Face's cache also has `blobs` that are named by hashes.
pub fn files(cache: &Path) -> Vec<File> {
    let mut files = named_like_own(cache);
    let programs = files.iter().filter(|file| file.is_program());
    let used: HashSet<_> = programs.flat_map(|file| parts(cache, &file.path)).collect();
    let has_its_hash = |path: &Path| {
        let file = Mapped::open_immutable(path);
        file.is_ok_and(|file| path.ends_with(file.blob(file.bytes.clone()).digest()))
    };
    files.retain(|file| match file.kind {
        Kind::Program | Kind::Code => read_entry(&file.path).is_some(),
        Kind::Blob => used.contains(&file.path) || has_its_hash(&file.path),
        Kind::Record => hashes::is_record(&file.path),
        Kind::Draft => true,
    });
    files
}

fn named_like_own(cache: &Path) -> Vec<File> {
    let kind = |part: &str, name: &str| match part {
        _ if name.starts_with(DRAFT_PREFIX) => Some(Kind::Draft),
        HASHES => name.split_once('-')?.0.parse::<u64>().ok().map(|_| Kind::Record),
        PROGRAMS => is_digest(name).then_some(Kind::Program),
        CODE => is_digest(name).then_some(Kind::Code),
        _ => is_digest(name).then_some(Kind::Blob),
    };
    let describe = |part: &str, entry: std::fs::DirEntry| {
        let (name, metadata) = (entry.file_name().into_string().ok()?, entry.metadata().ok()?);
        metadata.is_file().then_some(File {
            path: entry.path(),
            bytes: metadata.len(),
            kind: kind(part, &name)?,
            // The macros date their bundles back.
            last_use: metadata.modified().ok().max(metadata.created().ok())?,
        })
    };
    let list = |part| {
        let entries = cache.join(part).read_dir().into_iter().flatten().flatten();
        entries.filter_map(move |entry| describe(part, entry))
    };
    [PROGRAMS, CODE, BLOBS, HASHES, EMBEDDED].into_iter().flat_map(list).collect()
}

/// Marks an entry as just used.
pub fn touch(entry: &Path) -> io::Result<()> {
    std::fs::File::open(entry)?.set_modified(SystemTime::now())
}

/// Removes what was used longest ago, until no more than `limit` bytes are left.
///
/// A process that has a file mapped keeps it, and one that misses a file compiles again.
pub fn trim(cache: &Path, limit: u64) -> io::Result<()> {
    let size = |files: &[File]| files.iter().map(|file| file.bytes).sum::<u64>();
    if size(&named_like_own(cache)) <= limit {
        return Ok(());
    }
    let mut files = files(cache);
    let mut total = size(&files);
    // Touching a weight would void the record of its hash, so it is as fresh as its programs.
    let mut uses = HashMap::new();
    for program in files.iter().filter(|file| file.is_program()) {
        for part in parts(cache, &program.path) {
            let last = uses.entry(part).or_insert(program.last_use);
            *last = program.last_use.max(*last);
        }
    }
    for file in &mut files {
        file.last_use = uses.get(&file.path).map_or(file.last_use, |&last| last.max(file.last_use));
    }
    files.sort_by_key(|file| (file.last_use, !file.is_program()));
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

/// The files of a program's manifest, code and weights. None if the manifest is missing or damaged.
fn parts(cache: &Path, entry: &Path) -> Vec<PathBuf> {
    let blob = |digest: &str| cache.join(BLOBS).join(digest);
    let parts = read_entry(entry).and_then(|(digest, _)| {
        let manifest: Manifest =
            serde_json::from_slice(&std::fs::read(blob(&digest)).ok()?).ok()?;
        Some(manifest.digests().chain([&*digest]).map(blob).collect())
    });
    parts.unwrap_or_default()
}
