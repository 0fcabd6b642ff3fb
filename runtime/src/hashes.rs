//! Remembers the hashes of the parts of files, so that an unchanged file is not read again.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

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
        let path = cache.join(HASHES).join(&stamp.file);
        let record = read(&path).filter(|record| record.state == stamp.state);
        let record =
            record.unwrap_or_else(|| Record { state: stamp.state.clone(), ..Record::default() });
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

/// A record starts with its own hash, since a damaged one could name the wrong weights.
fn read(path: &Path) -> Option<Record> {
    let text = std::fs::read_to_string(path).ok()?;
    let (hash, json) = text.split_once('\n')?;
    serde_json::from_str(json).ok().filter(|_| Blob::new(json.to_owned()).digest() == hash)
}

fn write(path: &Path, record: &Record) -> std::io::Result<()> {
    let json = serde_json::to_string(record)?;
    store(path, format!("{}\n{json}", Blob::new(json.clone()).digest()).as_bytes())
}
