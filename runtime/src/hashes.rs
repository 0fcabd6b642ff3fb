//! Remembers the hashes of the parts of files, so that an unchanged file is not read again.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use knok_run_ir::archive::Blob;
use knok_run_ir::mapped::Stamp;
use serde::{Deserialize, Serialize};

use crate::cache::{HASHES, store};

/// Fewer bytes are hashed sooner than a record is read.
const LEAST_BYTES: usize = 4 << 10;

/// The hashes of one file, by the start and length of each part.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    state: String,
    hashes: BTreeMap<String, String>,
}

impl Record {
    /// Where the record of a file is kept, and what it says of the file in its present state.
    fn of(cache: &Path, stamp: &Stamp) -> (PathBuf, Self) {
        let path = cache.join(HASHES).join(&stamp.file);
        let record = read(&path).filter(|record| record.state == stamp.state);
        (path, record.unwrap_or_else(|| Self { state: stamp.state.clone(), ..Self::default() }))
    }
}

/// The hash of a whole file by another `algorithm` than the cache's: on record, or else from `compute`.
pub fn recorded_hash(
    cache: &Path,
    stamp: &Stamp,
    algorithm: &str,
    compute: impl FnOnce() -> io::Result<String>,
) -> io::Result<String> {
    let (path, mut record) = Record::of(cache, stamp);
    if let Some(hash) = record.hashes.get(algorithm) {
        return Ok(hash.clone());
    }
    let hash = compute()?;
    record.hashes.insert(algorithm.to_owned(), hash.clone());
    let _ = write(&path, &record);
    Ok(hash)
}

/// Gives `blobs` the hashes that `cache` has on record, runs `work`, and records those that it computed.
pub fn with_known_hashes<'a, T>(
    cache: &Path,
    blobs: impl IntoIterator<Item = &'a Blob>,
    work: impl FnOnce() -> T,
) -> T {
    let mut files = HashMap::<&Stamp, Vec<(String, &Blob)>>::new();
    for blob in blobs.into_iter().filter(|blob| blob.bytes().len() >= LEAST_BYTES) {
        if let Some((stamp, start)) = blob.place() {
            files.entry(stamp).or_default().push((format!("{start}+{}", blob.bytes().len()), blob));
        }
    }
    let mut incomplete = Vec::new();
    for (stamp, mut parts) in files {
        let (path, record) = Record::of(cache, stamp);
        parts.retain(|(part, blob)| {
            !record.hashes.get(part).is_some_and(|hash| blob.assume_digest(hash))
        });
        incomplete.push((path, record, parts));
    }
    let result = work();
    for (path, mut record, parts) in incomplete {
        let known = record.hashes.len();
        record.hashes.extend(
            parts.into_iter().filter_map(|(part, blob)| Some((part, blob.known_digest()?))),
        );
        if record.hashes.len() > known {
            // Without a record the next load hashes again, so a cache that cannot be written is no fault.
            let _ = write(&path, &record);
        }
    }
    result
}

pub(crate) fn is_record(path: &Path) -> bool {
    read(path).is_some()
}

/// A record starts with its own hash, since a damaged one could name the wrong weights.
fn read(path: &Path) -> Option<Record> {
    let text = std::fs::read_to_string(path).ok()?;
    let (hash, json) = text.split_once('\n')?;
    serde_json::from_str(json).ok().filter(|_| Blob::new(json.to_owned()).digest() == hash)
}

fn write(path: &Path, record: &Record) -> io::Result<()> {
    let json = serde_json::to_string(record)?;
    store(path, format!("{}\n{json}", Blob::new(json.clone()).digest()).as_bytes())
}
