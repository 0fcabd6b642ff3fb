//! `knok-run devices`.

use knok_run::DeviceInfo;
use serde_json::json;

use crate::console::Report;

pub fn devices() -> Report {
    let devices = knok_run::devices();
    let row = |device: &DeviceInfo| {
        json!({
            "backend": device.backend.name(),
            "index": (!device.name.is_empty()).then_some(device.index),
            "name": Some(&device.name).filter(|name| !name.is_empty()),
            "software": device.is_software,
            "usable": device.unusable.is_none(),
            "reason": device.unusable,
        })
    };
    let rows: Vec<_> = devices.iter().map(row).collect();
    Report::done(devices.iter().map(line).collect(), json!({ "devices": rows }))
}

fn line(device: &DeviceInfo) -> String {
    let DeviceInfo { backend, index, name, .. } = device;
    let state = match &device.unusable {
        Some(reason) if name.is_empty() => format!("-  not usable: {reason}"),
        Some(reason) => format!("{index}  {name}, not usable: {reason}"),
        None if device.is_software => format!("{index}  {name}, software: `auto` does not take it"),
        None => format!("{index}  {name}"),
    };
    format!("{:<13} {state}\n", backend.name())
}
