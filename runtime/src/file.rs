//! Where files are kept, and how they appear whole or not at all.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

/// `KNOK_CACHE_DIR`, or else a folder in the user's cache.
pub fn cache_folder() -> Option<PathBuf> {
    let named = std::env::var_os("KNOK_CACHE_DIR").filter(|folder| !folder.is_empty());
    named.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("knok-run")))
}

/// Writes beside `path` and renames, so that no reader ever sees half a file.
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
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    // Made with `create_new`, to get the user's usual permissions in place of private ones.
    let folder = path.parent().unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path))?;
    buffered(draft.as_file())?;
    draft.persist(path).map(drop).map_err(|failure| failure.error)
}
