//! Parses `--target`: a comma list of `[BACKEND=]NAME`.

use knok_run_runtime::Backend;

use crate::Machine;

type Result<T> = std::result::Result<T, String>;

impl Machine {
    /// Those of `list` that are for `backend`. There is more than one only for CPUs.
    pub fn listed(backend: Backend, list: Option<&str>) -> Result<Vec<Self>> {
        let mut machines = Vec::new();
        for entry in entries(list) {
            machines.extend(meanings(entry)?.into_iter().filter(|own| own.backend() == backend));
        }
        if machines.len() > 1 && backend != Backend::LlvmCpu {
            return Err(format!(
                "more than one target is for {backend}: say which each is for, as in {backend}=NAME"
            ));
        }
        Ok(machines)
    }

    /// Fails for a name that is for none of `backends`. That of a CPU does no harm to the others.
    pub fn check_list(backends: &[Backend], list: Option<&str>) -> Result<()> {
        for entry in entries(list) {
            let owners: Vec<_> = meanings(entry)?.iter().map(Self::backend).collect();
            if !owners.iter().any(|owner| backends.contains(owner) || *owner == Backend::LlvmCpu) {
                let owners: Vec<_> = owners.into_iter().map(Backend::name).collect();
                return Err(format!(
                    "the target {entry:?} is for the backend {}",
                    owners.join(" or ")
                ));
            }
        }
        Ok(())
    }
}

fn entries(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.into_iter().flat_map(|list| list.split(','))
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
    Err(format!("the target {entry:?} is none of {cpus:?}, and no GPU such as {gpus:?}"))
}
