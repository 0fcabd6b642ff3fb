//! `--timeout` for calls. IREE cannot interrupt one, so the process ends.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::anyhow;

use crate::console::Console;

pub fn within<T>(limit: Option<Duration>, console: &Console, call: impl FnOnce() -> T) -> T {
    let Some(limit) = limit else { return call() };
    std::thread::scope(|scope| {
        let (_running, end) = mpsc::channel::<()>();
        scope.spawn(move || {
            if end.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                let seconds = limit.as_secs_f64();
                let error = anyhow!(
                    "the call passed the --timeout of {seconds} s: the model may have a loop that never ends"
                );
                std::process::exit(console.conclude(Err(error)).into());
            }
        });
        call()
    })
}
