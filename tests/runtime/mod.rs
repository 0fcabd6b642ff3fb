//! Sessions, the cache and stored files.

mod cache;
mod faults;
mod formats;
mod memory;
mod overwriting;
mod session;
pub(crate) mod side_files;
