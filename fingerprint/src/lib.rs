//! For build scripts: hashes a crate's source, so that no build reuses the cached programs of another.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Sets `KNOK_FINGERPRINT` for the crate that is being built. `ignored` are names in its `src`.
pub fn emit(ignored: &[&str]) -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for path in entries(Path::new("src"))? {
        if !ignored.iter().any(|name| path.ends_with(name)) {
            println!("cargo::rerun-if-changed={}", path.display());
            hash_tree(&path, &mut hasher)?;
        }
    }
    println!("cargo::rustc-env=KNOK_FINGERPRINT={:016x}", hasher.finish());
    Ok(())
}

/// In order, and without the hidden files of editors.
fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    Ok(entries.iter().map(fs::DirEntry::path).collect())
}

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        (path, fs::read(path)?).hash(hasher);
        return Ok(());
    }
    entries(path)?.iter().try_for_each(|entry| hash_tree(entry, hasher))
}
