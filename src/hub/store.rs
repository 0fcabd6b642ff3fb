//! A repository's folder in the cache of Hugging Face's own clients.
//!
//! `blobs` holds files by their hashes, and `snapshots/COMMIT` links to them by their names.
//! `.no_exist/COMMIT` marks names that a commit lacks, and `refs` has the commit of each revision.

use std::io;
use std::path::{Path, PathBuf};

use knok_run_ir::archive::Blob;
use knok_run_runtime::write_atomically;

use super::address::{Address, is_commit, is_inside};
use super::checksum::Checksum;

/// Other clients move a ref as soon as they have one file of a commit. This folder, which they
/// ignore, keeps the last commit that was complete for each address.
const COMPLETE: &str = ".knok-run";

pub struct Store {
    folder: PathBuf,
}

/// What the cache knows of a file in a commit.
pub enum Cached {
    Intact,
    /// It is no link, so only the hub knows its hash. Clients write such files where links do not work.
    Unchecked,
    Damaged,
    Absent,
    Unknown,
}

/// All files of a model, of which the first is the model itself.
#[derive(PartialEq)]
pub struct Fetched {
    pub commit: String,
    pub files: Vec<String>,
}

impl Store {
    pub fn new(cache: &Path, repository: &str) -> Self {
        Self { folder: cache.join(format!("models--{}", repository.replace('/', "--"))) }
    }

    pub fn blob(&self, checksum: &Checksum) -> PathBuf {
        self.folder.join("blobs").join(checksum.name())
    }

    pub fn path(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit).join(file)
    }

    pub fn look_up(&self, commit: &str, file: &str) -> Cached {
        let path = self.path(commit, file);
        let link = path.read_link().ok();
        match link.as_ref().and_then(|blob| Checksum::parse(blob.file_name()?.to_str()?)) {
            Some(checksum) if checksum.matches(&path) => Cached::Intact,
            Some(_) => Cached::Damaged,
            None if path.is_file() => Cached::Unchecked,
            None if link.is_some() => Cached::Damaged,
            None if self.absence(commit, file).is_file() => Cached::Absent,
            None => Cached::Unknown,
        }
    }

    pub fn mark_absent(&self, commit: &str, file: &str) -> io::Result<()> {
        write(&self.absence(commit, file), |_| Ok(()))
    }

    pub fn link(&self, commit: &str, file: &str, checksum: &Checksum) -> io::Result<()> {
        let path = self.path(commit, file);
        std::fs::create_dir_all(path.parent().unwrap_or(&self.folder))?;
        let up = "../".repeat(2 + file.matches('/').count());
        let target = PathBuf::from(format!("{up}blobs/{}", checksum.name()));
        if path.read_link().is_ok_and(|present| present == target) {
            return Ok(());
        }
        // Renamed into place, so that another process never misses the file.
        let draft = path.with_added_extension(format!("{:x}.incomplete", fastrand::u64(..)));
        #[cfg(unix)]
        if std::os::unix::fs::symlink(target, &draft).is_ok() {
            return std::fs::rename(draft, path);
        }
        std::fs::copy(self.blob(checksum), &draft)?;
        std::fs::rename(draft, path)
    }

    /// The commit that a client last saw at `revision`.
    pub fn commit_of(&self, revision: &str) -> Option<String> {
        if is_commit(revision) {
            return Some(revision.to_owned());
        }
        let text = std::fs::read_to_string(self.reference(revision)).ok()?;
        Some(text.trim().to_owned()).filter(|commit| is_commit(commit))
    }

    pub fn last_complete(&self, address: &Address) -> Option<Fetched> {
        let text = std::fs::read(self.completion(address)).ok()?;
        let (commit, files): (String, Vec<String>) = serde_json::from_slice(&text).ok()?;
        let is_sound =
            is_commit(&commit) && !files.is_empty() && files.iter().all(|file| is_inside(file));
        is_sound.then_some(Fetched { commit, files })
    }

    pub fn mark_complete(&self, address: &Address, fetched: &Fetched) -> io::Result<()> {
        if self.commit_of(&address.revision).as_ref() != Some(&fetched.commit) {
            write(&self.reference(&address.revision), |out| write!(out, "{}", fetched.commit))?;
        }
        if self.last_complete(address).as_ref() != Some(fetched) {
            let json = serde_json::json!([fetched.commit, fetched.files]);
            write(&self.completion(address), |out| write!(out, "{json}"))?;
        }
        Ok(())
    }

    fn reference(&self, revision: &str) -> PathBuf {
        self.folder.join("refs").join(revision)
    }

    fn absence(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }

    fn completion(&self, Address { revision, file, .. }: &Address) -> PathBuf {
        let name = Blob::new(serde_json::json!([revision, file]).to_string()).digest();
        self.folder.join(COMPLETE).join(name)
    }
}

/// The file appears only if `fill` succeeds.
pub fn write(
    path: &Path,
    fill: impl FnOnce(&mut dyn io::Write) -> io::Result<()>,
) -> io::Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    write_atomically(path, fill)
}
