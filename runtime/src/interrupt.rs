//! Deadlines and cancellation.
//!
//! Once a call is interrupted, the CPU's threads skip its remaining workgroups, and its program stops after
//! that kernel or at the next branch. Its results are discarded.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::time::Instant;

/// Cancels the calls that were given it, from any thread. Clones share its state.
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Arc<AtomicBool>);

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops the calls that are under way, and fails those that start later.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`Self::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Why a call was stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Interruption {
    #[error("the call passed its deadline")]
    Deadline,
    #[error("the call was cancelled")]
    Cancelled,
}

/// When a call must stop.
#[derive(Clone, Debug, Default)]
pub struct StopCondition {
    pub deadline: Option<Instant>,
    pub token: Option<CancelToken>,
}

impl StopCondition {
    pub fn check(&self) -> Result<(), Interruption> {
        if self.token.as_ref().is_some_and(CancelToken::is_cancelled) {
            return Err(Interruption::Cancelled);
        }
        match self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            true => Err(Interruption::Deadline),
            false => Ok(()),
        }
    }
}

/// What the calls of one VM context poll. Once it has fired, that context is not used again.
#[derive(Default)]
pub(crate) struct Interrupt {
    /// Spares a call that has no condition the lock.
    is_armed: AtomicBool,
    condition: RwLock<StopCondition>,
    fired: OnceLock<Interruption>,
}

impl Interrupt {
    pub fn arm(&self, condition: &StopCondition) {
        *self.condition.write().unwrap_or_else(PoisonError::into_inner) = condition.clone();
        let can_stop = condition.deadline.is_some() || condition.token.is_some();
        self.is_armed.store(can_stop, Ordering::Relaxed);
    }

    /// Whether the call must stop. Once true it stays so, and no kernel reads what a skipped one left.
    pub fn poll(&self) -> bool {
        if !self.is_armed.load(Ordering::Relaxed) {
            return false;
        }
        if let Err(cause) = self.condition.read().unwrap_or_else(PoisonError::into_inner).check() {
            self.fired.get_or_init(|| cause);
        }
        self.fired.get().is_some()
    }

    pub fn fired(&self) -> Option<Interruption> {
        self.fired.get().copied()
    }
}
