//! What bounds one call.

use std::time::{Duration, Instant};

use knok_run_runtime::{CancelToken, StopCondition};

/// A deadline and a cancel token for [`Session::run_with`](crate::Session::run_with).
///
/// On the CPU a call stops after the workgroups that are running. A GPU first finishes what it was
/// given, which is at most the rest of a call with no loop. The session stays usable.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RunOptions {
    timeout: Option<Duration>,
    stop: StopCondition,
}

impl RunOptions {
    /// No deadline and no token.
    pub fn new() -> Self {
        Self::default()
    }

    /// Each call fails with [`Error::DeadlineExceeded`](crate::Error::DeadlineExceeded) this long after
    /// its start.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// [`Self::timeout`] as a point in time. With both, the earlier holds.
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.stop.deadline = Some(deadline);
        self
    }

    /// Calls fail with [`Error::Cancelled`](crate::Error::Cancelled) once `token` is cancelled. A call
    /// that has to compile notices that after the compile.
    pub fn cancel_token(mut self, token: &CancelToken) -> Self {
        self.stop.token = Some(token.clone());
        self
    }

    /// With the timeout as a deadline, which then bounds several calls together.
    #[cfg(feature = "text")]
    pub(crate) fn starting_now(&self) -> Self {
        Self { timeout: None, stop: self.stop_condition() }
    }

    /// For a call that starts now.
    pub(crate) fn stop_condition(&self) -> StopCondition {
        let end = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        StopCondition {
            deadline: end.into_iter().chain(self.stop.deadline).min(),
            ..self.stop.clone()
        }
    }
}
