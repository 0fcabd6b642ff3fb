//! Runs compiled programs on IREE's runtime, behind input validation.
//!
//! Programs should depend on `knok-run`, which re-exports the stable part of this crate.
#![cfg_attr(not(feature = "iree"), allow(dead_code))]

mod backend;
pub mod bundle;
pub mod cache;
mod check;
mod cpu;
#[cfg(feature = "iree")]
mod devices;
mod emulation;
mod error;
#[cfg(feature = "iree")]
mod executable;
mod file;
mod hashes;
mod interrupt;
#[cfg(feature = "iree")]
mod iree;
#[cfg(feature = "iree")]
mod placed;
#[cfg(feature = "iree")]
mod placement;
#[cfg(feature = "iree")]
mod profile;
mod program;
#[cfg(feature = "iree")]
mod work_queue;
#[cfg(feature = "iree")]
mod workers;

pub use backend::Backend;
pub use check::{Check, Hazard, Requirement};
pub use cpu::{CpuTarget, DotProduct, MAX_SCRATCH_BYTES, MAX_THREADS};
#[cfg(feature = "iree")]
pub use devices::{DeviceInfo, devices};
pub use emulation::TypeEmulation;
pub use error::RuntimeError;
#[cfg(feature = "iree")]
pub use executable::Executable;
pub use file::write_atomically;
pub use hashes::{recorded_hash, with_known_hashes};
pub use interrupt::{CancelToken, Interruption, StopCondition};
#[cfg(feature = "iree")]
pub use iree::Device;
#[cfg(feature = "iree")]
pub use placed::Placed;
#[cfg(feature = "iree")]
pub use profile::{Profile, ProfileStep};
pub use program::{ENTRY_POINT, IREE_VERSION, Manifest, Program, Site};
#[cfg(feature = "iree")]
pub use workers::WorkerPool;

/// A hash of this crate's source, for the key of the cache.
pub const FINGERPRINT: &str = env!("KNOK_FINGERPRINT");
