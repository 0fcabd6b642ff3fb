//! Runs compiled programs on IREE's runtime, behind input validation.
//!
//! Programs should depend on `knok-run`, which re-exports the stable part of this crate.

mod backend;
pub mod bundle;
mod check;
mod cpu;
mod devices;
mod error;
mod executable;
mod file;
mod hashes;
mod iree;
mod narrowing;
mod placed;
mod profile;
mod program;

pub use backend::Backend;
pub use check::{Check, Hazard, Requirement};
pub use cpu::{CpuTarget, IntegerDot};
pub use devices::{DeviceInfo, devices};
pub use error::RuntimeError;
pub use executable::Executable;
pub use file::write_atomically;
pub use hashes::with_known_hashes;
pub use iree::{Device, MAX_SCRATCH_BYTES, MAX_THREADS};
pub use narrowing::Narrowing;
pub use placed::Placed;
pub use profile::{Profile, ProfileStep, Site};
pub use program::{ENTRY_POINT, IREE_VERSION, Manifest, Program};
