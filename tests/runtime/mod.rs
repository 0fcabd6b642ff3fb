//! Sessions, the cache and stored files.

mod cache;
mod engine;
mod faults;
mod formats;
mod library_files;
mod memory;
mod overwriting;
mod session;
pub(crate) mod side_files;
