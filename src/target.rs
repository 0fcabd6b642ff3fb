//! From the options to what the compiler generates code for.

use knok_run_compiler::{Machine, Target};
use knok_run_runtime::{Backend, Device};

use crate::{Error, Options, Result};

/// The one target of code that runs on `device`, or without one of code that is only written.
pub(crate) fn one(backend: Backend, device: Option<&Device>, options: &Options) -> Result<Target> {
    match <[_; 1]>::try_from(all(backend, device, options)?) {
        Ok([target]) => Ok(target),
        Err(_) => Err(Error::Options("only a bundle holds code for more than one CPU".to_owned())),
    }
}

/// With no target named, this CPU's code comes with code for the older CPUs of its architecture.
pub(crate) fn of_bundle(backend: Backend, options: &Options) -> Result<Vec<Target>> {
    let mut targets = all(backend, None, options)?;
    let is_named =
        Machine::listed(backend, options.target.as_deref()).is_ok_and(|own| !own.is_empty());
    if let (Machine::Cpu(host), false) = (&targets[0].machine, is_named) {
        let fallbacks =
            host.fallbacks().map(|cpu| Target { machine: Machine::Cpu(cpu), ..targets[0].clone() });
        targets.extend(Vec::from_iter(fallbacks));
    }
    Ok(targets)
}

/// At least one, and more only for CPUs.
fn all(backend: Backend, device: Option<&Device>, options: &Options) -> Result<Vec<Target>> {
    let mut machines =
        Machine::listed(backend, options.target.as_deref()).map_err(Error::Options)?;
    if machines.is_empty() {
        let own = device.and_then(Device::vulkan_emulation).map(Machine::vulkan);
        machines.push(own.or_else(|| Machine::usual(backend)).ok_or_else(|| {
            Error::Device(format!("this CPU is none of {:?}", Machine::examples(backend)))
        })?);
    }
    let target = |machine| Target {
        kernels: !options.plain,
        winograd: !options.direct,
        demotes_f64: options.demote_f64,
        flags: options.compiler_flags.clone(),
        ..Target::new(machine)
    };
    Ok(machines.into_iter().map(target).collect())
}

/// Fails for a target that is for none of `backends`.
pub(crate) fn check_names(backends: &[Backend], options: &Options) -> Result<()> {
    Machine::check_list(backends, options.target.as_deref()).map_err(Error::Options)
}
