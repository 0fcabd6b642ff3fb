//! Files as read-only memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::Path;

use bytes::Bytes;

/// Maps a whole file. The start is aligned to a page.
pub fn map_file(path: &Path) -> io::Result<Bytes> {
    // Asked first, since opening a pipe would block.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = File::open(path)?;
    // SAFETY: The map is only read. knok-run replaces files by renaming and never changes one in
    // place, and the manual asks the same of users while a file is loaded.
    let map = unsafe { memmap2::Mmap::map(&file)? };
    Ok(Bytes::from_owner(map))
}
