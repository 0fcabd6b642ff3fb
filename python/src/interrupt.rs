//! Runs work without the GIL, so that Ctrl-C, a deadline or another thread can end it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use knok_run::{CancelToken, Error, RunOptions};
use pyo3::prelude::*;

use crate::errors::{exception, raised};
use crate::process::Building;
use crate::signals;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What the command has for the usual limit on nesting.
const STACK_BYTES: usize = 16 << 20;

/// A time limit for each call, and a switch that ends all calls.
#[pyclass(frozen)]
pub struct Bounds {
    timeout: Option<Duration>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_terminated: bool,
    calls: u64,
    running: Vec<(u64, CancelToken)>,
}

#[pymethods]
impl Bounds {
    #[new]
    fn new(timeout: Option<f64>) -> PyResult<Self> {
        let timeout = timeout.map(Duration::try_from_secs_f64).transpose();
        let timeout =
            timeout.map_err(|_| exception("OptionError", "a timeout is a number of seconds"))?;
        Ok(Self { timeout, state: Mutex::default() })
    }

    #[getter]
    fn terminate(&self) -> bool {
        self.state().is_terminated
    }

    #[setter]
    fn set_terminate(&self, terminate: bool) {
        let mut state = self.state();
        state.is_terminated = terminate;
        state.running.iter().filter(|_| terminate).for_each(|(_, token)| token.cancel());
    }
}

impl Bounds {
    /// It is locked only under the GIL.
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn during<T>(&self, token: &CancelToken, work: impl FnOnce() -> T) -> T {
        let mut state = self.state();
        state.calls += 1;
        let number = state.calls;
        state.running.push((number, token.clone()));
        if state.is_terminated {
            token.cancel();
        }
        drop(state);
        let result = work();
        self.state().running.retain(|(own, _)| *own != number);
        result
    }
}

/// A call on this thread, which costs least. It starts again after a Ctrl-C whose handler raises nothing.
pub fn call<T: Send>(
    py: Python,
    is_main_thread: bool,
    bounds: Option<&Bounds>,
    work: impl Fn(&RunOptions) -> knok_run::Result<T> + Sync,
) -> PyResult<T> {
    let deadline = bounds.and_then(|bounds| Instant::now().checked_add(bounds.timeout?));
    loop {
        let token = CancelToken::new();
        let options =
            deadline.into_iter().fold(RunOptions::new().cancel_token(&token), RunOptions::deadline);
        let run = || match is_main_thread {
            true => py.detach(|| signals::cancelling(&token, || work(&options))),
            false => (py.detach(|| work(&options)), false),
        };
        match bounds.map_or_else(run, |bounds| bounds.during(&token, run)) {
            (Err(Error::Cancelled), true) => py.check_signals()?,
            (result, _) => return result.map_err(raised),
        }
    }
}

/// Long work, on a thread of its own. After Ctrl-C that is cancelled, and left to end by itself.
pub fn job<T: Send + 'static>(
    py: Python,
    bounds: Option<&Bounds>,
    work: impl FnOnce(&RunOptions) -> knok_run::Result<T> + Send + 'static,
) -> PyResult<T> {
    let (token, (sender, mut receiver)) = (CancelToken::new(), mpsc::channel());
    let timeout = bounds.and_then(|bounds| bounds.timeout);
    let options =
        timeout.into_iter().fold(RunOptions::new().cancel_token(&token), RunOptions::timeout);
    std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || sender.send(work(&options)).is_ok())?;
    let mut wait = || loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(POLL_INTERVAL)) {
            Ok(result) => return result.map_err(raised),
            Err(RecvTimeoutError::Timeout) => py.check_signals().inspect_err(|_| token.cancel())?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(exception("Error", "knok-run has panicked, which is a bug"));
            }
        }
    };
    match bounds {
        Some(bounds) => bounds.during(&token, wait),
        None => wait(),
    }
}

/// A [`job`] that imports, compiles or loads.
pub fn build<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> knok_run::Result<T> + Send + 'static,
) -> PyResult<T> {
    let building = Building::start()?;
    job(py, None, move |_| {
        let _building = building;
        work()
    })
}
