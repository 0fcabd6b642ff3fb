//! Files as read-only memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::Path;

use bytes::Bytes;

/// Maps a whole file. The start is aligned to a page.
pub fn map_file(path: &Path) -> io::Result<Bytes> {
    open_and_map(path).map(|(_, bytes)| bytes)
}

/// [`map_file`], with the very file that was mapped.
pub fn open_and_map(path: &Path) -> io::Result<(File, Bytes)> {
    // Asked first, since opening a pipe would block.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = File::open(path)?;
    let length = file.metadata()?.len().try_into().map_err(io::Error::other)?;
    map_range(&file, 0, length).map(|bytes| (file, bytes))
}

/// The range must lie within the file.
pub(crate) fn map_range(file: &File, start: u64, length: usize) -> io::Result<Bytes> {
    // SAFETY: The map is only read. knok-run replaces files by renaming and never changes one in
    // place, and the manual asks the same of users while a file is loaded.
    let map = unsafe { memmap2::MmapOptions::new().offset(start).len(length).map(file)? };
    Ok(Bytes::from_owner(map))
}
