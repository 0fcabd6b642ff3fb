//! Checks a bundle's weights once, and remembers the file as it was then.
//!
//! A damaged weight would be a silently wrong result, so each is hashed before its first use. Later
//! loads of the unchanged file only map them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use knok_run_ir::archive::Blob;

use crate::write_atomically;

/// File systems keep times in steps of up to this. A write within one step would leave no trace.
const TIME_STEP: Duration = Duration::from_secs(2);

/// The note that some parts of a file were found intact.
pub(super) struct Record {
    path: PathBuf,
    /// Any write to the file changes this, and no program can set it back.
    state: String,
    is_settled: bool,
}

impl Record {
    /// `subject` names the parts. Make the record before they are checked.
    #[cfg(unix)]
    pub fn new(cache: &Path, file: &File, subject: &str) -> Option<Self> {
        use std::os::unix::fs::MetadataExt;

        let m = file.metadata().ok()?;
        let changed = Duration::new(m.ctime().try_into().ok()?, m.ctime_nsec().try_into().ok()?);
        let name = Blob::new(format!("{} {} {subject}", m.dev(), m.ino())).digest();
        Some(Self {
            path: cache.join("intact").join(name),
            state: format!("{} {} {} {changed:?}", m.size(), m.mtime(), m.mtime_nsec()),
            is_settled: SystemTime::UNIX_EPOCH.elapsed().ok()? > changed + TIME_STEP,
        })
    }

    /// Only Unix tells when a file last changed.
    #[cfg(not(unix))]
    pub fn new(_cache: &Path, _file: &File, _subject: &str) -> Option<Self> {
        None
    }

    pub fn exists(&self) -> bool {
        std::fs::read_to_string(&self.path).is_ok_and(|state| state == self.state)
    }

    /// Without a record the next load checks again, so a cache that cannot be written is no fault.
    pub fn write(&self) {
        if self.is_settled
            && self.path.parent().is_some_and(|dir| std::fs::create_dir_all(dir).is_ok())
        {
            let _ = write_atomically(&self.path, |out| out.write_all(self.state.as_bytes()));
        }
    }
}
