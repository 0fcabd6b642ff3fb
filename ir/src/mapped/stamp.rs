//! Tells from a file's metadata that its content is as it was.

use std::fs::File;
use std::time::Duration;

/// A file, and the state that it is in.
#[derive(PartialEq, Eq, Hash)]
pub struct Stamp {
    /// Its device and inode, and the kind of stamp.
    pub file: String,
    /// Its size and times. No program can set the time of the last change back.
    pub state: String,
}

impl Stamp {
    /// Nothing unless every later write gives the file another stamp, also one through a mapping.
    pub fn of(file: &File) -> Option<Self> {
        let (stamp, age) = from_times(file, "watched")?;
        super::writers::will_show(file, age).then_some(stamp)
    }

    /// For a file that is named by its hash and written only once. Its stamp shows damage, and need
    /// not show a write through a mapping.
    pub fn of_immutable(file: &File) -> Option<Self> {
        from_times(file, "immutable").map(|(stamp, _)| stamp)
    }
}

/// File systems keep times in steps, and a write within the step of the last would leave no trace.
/// So a file that has only just changed has no stamp. With it comes the time since that change.
#[cfg(unix)]
fn from_times(file: &File, kind: &str) -> Option<(Stamp, Duration)> {
    use std::os::unix::fs::MetadataExt;

    let (now, m) = (std::time::UNIX_EPOCH.elapsed().ok()?, file.metadata().ok()?);
    let changed = Duration::new(m.ctime().try_into().ok()?, m.ctime_nsec().try_into().ok()?);
    let has_fine_times = !changed.subsec_nanos().is_multiple_of(10_000_000);
    let step = Duration::from_millis(if has_fine_times { 50 } else { 2000 });
    let age = now.checked_sub(changed).filter(|&age| age > step)?;
    let stamp = Stamp {
        file: format!("{}-{}-{kind}", m.dev(), m.ino()),
        state: format!("{} {} {} {changed:?}", m.size(), m.mtime(), m.mtime_nsec()),
    };
    Some((stamp, age))
}

/// Only Unix tells when a file last changed.
#[cfg(not(unix))]
fn from_times(_: &File, _: &str) -> Option<(Stamp, Duration)> {
    None
}
