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

/// At least one, and more only for CPUs.
pub(crate) fn all(
    backend: Backend,
    device: Option<&Device>,
    options: &Options,
) -> Result<Vec<Target>> {
    let mut machines = Vec::new();
    for entry in options.target.iter().flat_map(|list| list.split(',')) {
        machines
            .extend(meanings(entry)?.into_iter().filter(|machine| machine.backend() == backend));
    }
    if machines.is_empty() {
        let own = device.and_then(Device::vulkan_narrowing).map(Machine::vulkan);
        machines.push(own.or_else(|| Machine::usual(backend)).ok_or_else(|| {
            Error::Device(format!("this CPU is none of {:?}", Machine::examples(backend)))
        })?);
    }
    if machines.len() > 1 && backend != Backend::LlvmCpu {
        return Err(Error::Options(format!(
            "more than one target is for {backend}: say which each is for, as in {backend}=NAME"
        )));
    }
    let target = |machine| Target {
        machine,
        kernels: !options.plain,
        winograd: !options.direct,
        demotes_f64: options.demote_f64,
        flags: options.compiler_flags.clone(),
    };
    Ok(machines.into_iter().map(target).collect())
}

/// Fails for a target that is for none of `backends`. That of a CPU does no harm to the others.
pub(crate) fn check_names(backends: &[Backend], options: &Options) -> Result<()> {
    for entry in options.target.iter().flat_map(|list| list.split(',')) {
        let owners: Vec<_> = meanings(entry)?.iter().map(Machine::backend).collect();
        if !owners.iter().any(|owner| backends.contains(owner) || *owner == Backend::LlvmCpu) {
            let owners: Vec<_> = owners.into_iter().map(Backend::name).collect();
            return Err(Error::Options(format!(
                "the target {entry:?} is for the backend {}",
                owners.join(" or ")
            )));
        }
    }
    Ok(())
}

/// The machines that `[BACKEND=]NAME` stands for, of which there is at least one.
fn meanings(entry: &str) -> Result<Vec<Machine>> {
    let (owner, name) =
        entry.split_once('=').map_or((None, entry), |(owner, name)| (Some(owner), name));
    let backends =
        Backend::ALL.iter().filter(|backend| owner.is_none_or(|owner| owner == backend.name()));
    let machines: Vec<_> = backends.filter_map(|&backend| Machine::named(backend, name)).collect();
    if !machines.is_empty() {
        return Ok(machines);
    }
    let gpus: Vec<_> = [Backend::VulkanSpirv, Backend::Cuda].map(Machine::examples).concat();
    let cpus = Machine::examples(Backend::LlvmCpu);
    Err(Error::Options(format!(
        "the target {entry:?} is none of {cpus:?}, and no GPU such as {gpus:?}"
    )))
}
