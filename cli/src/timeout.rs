//! `--timeout` for calls.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, anyhow};
use knok_run::{Error, RunOptions};

use crate::console::Console;

/// A deadline cannot stop a GPU or a single workgroup. This long after it, the process ends.
const GRACE: Duration = Duration::from_secs(2);

pub fn within<T>(
    limit: Option<Duration>,
    console: &Console,
    call: impl FnOnce(&RunOptions) -> knok_run::Result<T>,
) -> Result<T> {
    let Some(limit) = limit else { return Ok(call(&RunOptions::new())?) };
    let passed = || {
        let seconds = limit.as_secs_f64();
        anyhow!(
            "the call passed the --timeout of {seconds} s: the model may have a loop that never ends"
        )
    };
    std::thread::scope(|scope| {
        let (_running, end) = mpsc::channel::<()>();
        scope.spawn(move || {
            if end.recv_timeout(limit + GRACE) == Err(RecvTimeoutError::Timeout) {
                std::process::exit(console.conclude(Err(passed())).into());
            }
        });
        match call(&RunOptions::new().timeout(limit)) {
            Err(Error::DeadlineExceeded) => Err(passed()),
            result => Ok(result?),
        }
    })
}
