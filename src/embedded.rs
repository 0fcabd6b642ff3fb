//! What the macros' expansions call. It changes with them.

use std::sync::OnceLock;

use knok_run_runtime::bundle::Bundle;

use crate::{Backend, Error, Options, Outputs, Result, Session, Value};

/// Lets IREE use the weights where they lie in the program.
#[repr(C, align(64))]
pub struct Aligned<Bytes: ?Sized>(pub Bytes);

/// How one backend's driver is opened, unless the options of a load say otherwise.
pub struct Driver {
    pub backend: &'static str,
    pub device: Option<&'static str>,
    pub threads: Option<usize>,
}

pub fn load(
    bundle: &'static Aligned<[u8]>,
    drivers: &[Driver],
    options: &Options,
) -> Result<Session> {
    let on = |backend: Backend| {
        let mut options = options.clone();
        if let Some(driver) = drivers.iter().find(|driver| driver.backend == backend.name()) {
            options.device = options.device.or(driver.device.map(str::to_owned));
            options.threads = options.threads.or(driver.threads);
        }
        options
    };
    Session::from_bundle(&Bundle::embedded(&bundle.0).map_err(Error::from_runtime)?, options, &on)
}

/// A load that failed is tried again by the next call.
pub fn shared<T>(cell: &'static OnceLock<T>, load: fn() -> Result<T>) -> Result<&'static T> {
    match cell.get() {
        Some(loaded) => Ok(loaded),
        None => load().map(|loaded| cell.get_or_init(|| loaded)),
    }
}

pub fn run<const N: usize>(session: &Session, inputs: [Value; N]) -> Result<Outputs> {
    session.run_in_order(inputs)
}

/// An output as a tensor with a type, or as the `Value` itself.
pub fn output<T: TryFrom<Value, Error: Into<Error>>>(
    outputs: &Outputs,
    position: usize,
) -> Result<T> {
    outputs[position].clone().try_into().map_err(Into::into)
}
