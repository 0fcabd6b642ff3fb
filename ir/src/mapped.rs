//! Files as read-only memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::archive::Blob;

/// Tells a file, and the state that it was in when it was mapped.
#[derive(PartialEq, Eq, Hash)]
pub struct Stamp {
    /// Its device and inode.
    pub file: String,
    /// Any write to the file changes this, and no program can set it back.
    pub state: String,
}

/// A whole file. The start is aligned to a page.
#[derive(Default)]
pub struct Mapped {
    pub bytes: Bytes,
    stamp: Option<Arc<Stamp>>,
}

impl Mapped {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::with_file(path).map(|(mapped, _)| mapped)
    }

    /// [`Self::open`], with the very file that was mapped.
    pub fn with_file(path: &Path) -> io::Result<(Self, File)> {
        // Asked first, since opening a pipe would block.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let bytes = map_range(&file, 0, metadata.len().try_into().map_err(io::Error::other)?)?;
        Ok((Self { bytes, stamp: stamp(&metadata).map(Arc::new) }, file))
    }

    pub fn in_memory(bytes: impl Into<Bytes>) -> Self {
        Self { bytes: bytes.into(), stamp: None }
    }

    /// `part` with its place, if it lies in this file.
    pub fn blob(&self, part: Bytes) -> Blob {
        let start = part.as_ptr().addr().wrapping_sub(self.bytes.as_ptr().addr());
        let stamp = self.stamp.clone().filter(|_| start < self.bytes.len());
        Blob::placed(part, stamp.map(|stamp| (stamp, start)))
    }
}

/// File systems keep times in steps, and a write within the step of the last would leave no trace.
/// So a file that has only just changed has no stamp.
#[cfg(unix)]
fn stamp(m: &std::fs::Metadata) -> Option<Stamp> {
    use std::os::unix::fs::MetadataExt;
    use std::time::{Duration, UNIX_EPOCH};

    let changed = Duration::new(m.ctime().try_into().ok()?, m.ctime_nsec().try_into().ok()?);
    let has_fine_times = !changed.subsec_nanos().is_multiple_of(10_000_000);
    let step = Duration::from_millis(if has_fine_times { 50 } else { 2000 });
    (UNIX_EPOCH.elapsed().ok()? > changed + step).then(|| Stamp {
        file: format!("{}-{}", m.dev(), m.ino()),
        state: format!("{} {} {} {changed:?}", m.size(), m.mtime(), m.mtime_nsec()),
    })
}

/// Only Unix tells when a file last changed.
#[cfg(not(unix))]
fn stamp(_: &std::fs::Metadata) -> Option<Stamp> {
    None
}

/// The range must lie within the file.
pub(crate) fn map_range(file: &File, start: u64, length: usize) -> io::Result<Bytes> {
    // SAFETY: The map is only read. knok-run replaces files by renaming and never changes one in
    // place, and the manual asks the same of users while a file is loaded.
    let map = unsafe { memmap2::MmapOptions::new().offset(start).len(length).map(file)? };
    Ok(Bytes::from_owner(map))
}
