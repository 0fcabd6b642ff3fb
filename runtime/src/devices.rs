//! The devices of this machine, and the choice among them.

use crate::iree::Driver;
use crate::{Backend, CpuTarget, Device, RuntimeError};

/// A device that a backend has here, or the lack of one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// What runs on it.
    pub backend: Backend,
    /// Its number among the backend's devices.
    pub index: usize,
    /// What its driver calls it. This is empty if the backend has no device.
    pub name: String,
    /// Whether it is a GPU that the CPU emulates.
    pub is_software: bool,
    /// Why it cannot be used, if it cannot.
    pub unusable: Option<String>,
}

/// Every device of every backend. A backend that has none has one entry, which says why.
///
/// This loads the GPU drivers.
pub fn devices() -> Vec<DeviceInfo> {
    Backend::ALL.iter().flat_map(|&backend| of_backend(backend)).collect()
}

fn of_backend(backend: Backend) -> Vec<DeviceInfo> {
    let pool = Device::own_pool(backend, 1).unwrap_or_default();
    let found = Driver::open(backend).and_then(|driver| driver.devices());
    let tried = |device: Found| {
        let opened =
            Device::open_chosen(backend, Some(&device.info.index.to_string()), pool.clone());
        DeviceInfo { unusable: opened.err().map(RuntimeError::into_reason), ..device.info }
    };
    found.map(|found| found.into_iter().map(tried).collect()).unwrap_or_else(|error| {
        let unusable = Some(error.into_reason());
        vec![DeviceInfo { backend, index: 0, name: String::new(), is_software: false, unusable }]
    })
}

/// A device as its driver describes it.
pub(crate) struct Found {
    pub id: usize,
    pub info: DeviceInfo,
    is_discrete: bool,
}

impl Found {
    /// `report` has lines of `key: value`.
    pub fn new(backend: Backend, index: usize, id: usize, name: &str, report: String) -> Self {
        let name = match backend {
            Backend::LlvmCpu => {
                format!("CPU ({})", CpuTarget::host().map_or("unknown", |cpu| cpu.name))
            }
            Backend::Vmvx => "CPU (interpreter)".to_owned(),
            _ => name.replace(char::is_control, " "),
        };
        let missing: Vec<_> = field(&report, "missing").collect();
        let unusable = (!missing.is_empty()).then(|| format!("it lacks {}", missing.join(", ")));
        let is_software = field(&report, "type").eq(["cpu"]);
        let is_discrete = field(&report, "type").any(|kind| kind.starts_with("discrete"));
        Self { id, info: DeviceInfo { backend, index, name, is_software, unusable }, is_discrete }
    }

    /// Lower is better.
    fn rank(&self) -> impl Ord + use<> {
        (self.info.unusable.is_some(), self.info.is_software, !self.is_discrete)
    }
}

fn field<'a>(report: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    report.lines().filter_map(move |line| line.trim().strip_prefix(key)?.strip_prefix(": "))
}

/// The best of the devices that `wanted` means: by its number, or by a part of its name.
pub(crate) fn choose(found: Vec<Found>, wanted: Option<&str>) -> Result<Found, String> {
    let names: Vec<_> =
        found.iter().map(|x| format!("{} is {:?}", x.info.index, x.info.name)).collect();
    let is_meant = |device: &Found| {
        wanted.is_none_or(|wanted| match wanted.parse::<usize>() {
            Ok(index) if index < names.len() => index == device.info.index,
            // A longer number may be part of a name, such as 4090.
            Ok(..100) => false,
            _ => device.info.name.to_lowercase().contains(&wanted.to_lowercase()),
        })
    };
    let best = found.into_iter().filter(is_meant).min_by_key(Found::rank);
    let best = best
        .ok_or_else(|| format!("none is {:?}: {}", wanted.unwrap_or_default(), names.join(", ")))?;
    match &best.info.unusable {
        Some(reason) => Err(format!("{:?}: {reason}", best.info.name)),
        None => Ok(best),
    }
}
