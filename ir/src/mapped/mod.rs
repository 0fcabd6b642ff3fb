//! Files as read-only memory.
#![allow(unsafe_code)]

mod stamp;
#[cfg(target_os = "linux")]
mod writers;
/// Other systems cannot tell whether a file is mapped for writing.
#[cfg(not(target_os = "linux"))]
mod writers {
    pub fn will_show(_: &std::fs::File, _: std::time::Duration) -> bool {
        false
    }
}

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::archive::Blob;
pub use stamp::Stamp;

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
        Self::stamped(path, Stamp::of)
    }

    /// [`Self::open`] for a file that is named by its hash.
    pub fn open_immutable(path: &Path) -> io::Result<Self> {
        Self::stamped(path, Stamp::of_immutable).map(|(mapped, _)| mapped)
    }

    fn stamped(path: &Path, stamp: fn(&File) -> Option<Stamp>) -> io::Result<(Self, File)> {
        // Asked first, since opening a pipe would block.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        let (stamp, metadata) = (stamp(&file).map(Arc::new), file.metadata()?);
        let bytes = map_range(&file, 0, metadata.len().try_into().map_err(io::Error::other)?)?;
        Ok((Self { bytes, stamp }, file))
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

/// The range must lie within the file.
pub(crate) fn map_range(file: &File, start: u64, length: usize) -> io::Result<Bytes> {
    // SAFETY: The map is only read. knok-run replaces files by renaming and never changes one in
    // place, and the manual asks the same of users while a file is loaded.
    let map = unsafe { memmap2::MmapOptions::new().offset(start).len(length).map(file)? };
    Ok(Bytes::from_owner(map))
}
