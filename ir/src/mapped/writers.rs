//! Asks Linux whether a file can still change without a change of its times.
//!
//! On a disk's file system, the first write to a page of a shared mapping faults and sets the times.
//! Further writes to that page set nothing until it has been written back. On tmpfs even the first
//! may set nothing.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

/// A call of `write` sets the times when it starts. After this long it has ended.
const LONGEST_WRITE: Duration = Duration::from_secs(60);

/// From `linux/fcntl.h` and `linux/fiemap.h`, which the crate `libc` leaves out.
const F_SETSIG: libc::c_int = 10;
const FIEMAP_FLAG_SYNC: u32 = 1;

/// `struct fiemap` with no room for extents.
#[repr(C)]
#[derive(Default)]
struct ExtentQuery {
    start: u64,
    length: u64,
    flags: u32,
    found: u32,
    room: u32,
    reserved: u32,
}

/// Whether every write from now on will set the times of `file`, which last changed `age` ago.
pub fn will_show(file: &File, age: Duration) -> bool {
    let write_back = || has_extents(file, FIEMAP_FLAG_SYNC);
    match has_writer(file) {
        Ok(true) => false,
        // A mapping holds the file underneath the overlay, where the lease does not see it.
        Ok(false) if is_on_overlay(file) => write_back(),
        Ok(false) => has_extents(file, 0),
        // Only its owner may lease a file.
        Err(_) => age > LONGEST_WRITE && write_back(),
    }
}

/// A lease for reading is refused while anyone has the file open for writing or mapped writable.
fn has_writer(file: &File) -> io::Result<bool> {
    let control = |command: libc::c_int, argument: libc::c_int| {
        // SAFETY: The descriptor is open, and these commands take an integer.
        let status = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
        if status == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // A writer that comes during the lease sends a signal. SIGIO would kill, and this one is ignored.
    control(F_SETSIG, libc::SIGURG)?;
    match control(libc::F_SETLEASE, libc::F_RDLCK) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
        leased => leased.and_then(|()| control(libc::F_SETLEASE, libc::F_UNLCK)).map(|()| false),
    }
}

/// Only the file systems of disks answer this, also through an overlay.
fn has_extents(file: &File, flags: u32) -> bool {
    let mut query = ExtentQuery { length: 1, flags, ..ExtentQuery::default() };
    let fiemap = libc::_IOWR::<ExtentQuery>(b'f'.into(), 11);
    // SAFETY: The query has the kernel's layout, and asks for no extents to be written after it.
    unsafe { libc::ioctl(file.as_raw_fd(), fiemap, &raw mut query) == 0 }
}

/// True also if that cannot be told.
fn is_on_overlay(file: &File) -> bool {
    // SAFETY: The struct holds only integers, and the call writes no more than it.
    unsafe {
        let mut system: libc::statfs = std::mem::zeroed();
        libc::fstatfs(file.as_raw_fd(), &raw mut system) != 0
            || i128::from(system.f_type) == i128::from(libc::OVERLAYFS_SUPER_MAGIC)
    }
}
