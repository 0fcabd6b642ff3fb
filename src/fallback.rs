//! Choices that failed on the way to a session.

use std::fmt;
use std::sync::Arc;

use knok_run_runtime::{Backend, Device};

use crate::{Error, Result, Session};

/// Something that was tried for a session and failed, so that a slower way was taken.
#[derive(Debug)]
#[non_exhaustive]
pub enum Fallback {
    /// One compile could not serve all sizes, so the first call with each shape compiles it.
    #[non_exhaustive]
    PerShape {
        /// It holds any log of the compiler.
        cause: Error,
    },
    /// A backend that has a device here could not run the model, so a later one was chosen.
    #[non_exhaustive]
    Backend {
        /// The one that was passed over.
        backend: Backend,
        /// It holds any log of the compiler.
        cause: Error,
    },
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::PerShape { cause } => {
                write!(
                    f,
                    "each new shape will be compiled, since one compile for all failed: {cause}"
                )
            }
            Self::Backend { backend, cause } => write!(f, "{backend} was passed over: {cause}"),
        }
    }
}

/// The session of the first real one of `devices` where `attempt` succeeds, or else the last error.
pub(crate) fn on_first_device(
    devices: impl Iterator<Item = Result<Arc<Device>>>,
    attempt: impl Fn(Arc<Device>) -> Result<Session>,
) -> Result<Session> {
    let mut absent = Error::Bundle("the bundle has no code that this release runs".to_owned());
    let mut failed = Vec::new();
    for device in devices {
        match device.and_then(refuse_emulated).map(|device| (device.backend(), attempt(device))) {
            Ok((_, Ok(session))) => {
                let fallbacks =
                    failed.into_iter().map(|(backend, cause)| Fallback::Backend { backend, cause });
                return Ok(session.after(fallbacks));
            }
            Ok((backend, Err(cause))) => failed.push((backend, cause)),
            Err(error) => absent = error,
        }
    }
    Err(failed.pop().map_or(absent, |(_, cause)| cause))
}

fn refuse_emulated(device: Arc<Device>) -> Result<Arc<Device>> {
    match device.info() {
        info if info.is_software => Err(Error::Device(format!(
            "the only {} device is emulated ({}): name the backend to use it",
            info.backend, info.name
        ))),
        _ => Ok(device),
    }
}
