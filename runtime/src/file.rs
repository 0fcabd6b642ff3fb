//! Files that appear whole or not at all.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use atomic_write_file::AtomicWriteFile;

/// Writes beside `path` and renames, so that no reader ever sees half a file. On Linux the draft has
/// no name until it is whole, so even a kill leaves nothing behind.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let buffered = |file: &std::fs::File| {
        let mut out = BufWriter::new(file);
        write(&mut out).and_then(|()| out.flush())
    };
    // Renaming would replace a device or pipe, such as /dev/stdout, with a file.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return buffered(&std::fs::File::create(path)?);
    }
    // Renaming would also replace a symbolic link, and not the file that it names.
    let draft = AtomicWriteFile::open(path.canonicalize().unwrap_or_else(|_| path.to_owned()))?;
    buffered(draft.as_file())?;
    draft.commit()
}
