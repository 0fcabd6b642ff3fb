//! `knok-run bench`.

use std::time::Instant;

use anyhow::Result;
use serde_json::json;

use super::profile;
use crate::arguments::Bench;
use crate::console::{Console, Report};
use crate::inputs;

pub fn bench(bench: &Bench, console: &Console) -> Result<Report> {
    let mut session = console.during("preparing the model", || {
        super::open_session(&bench.model, &bench.execution, console)
    })?;
    let inputs =
        inputs::gather(&bench.inputs, &bench.execution.compilation, session.inputs(), console)?;
    let named = || inputs.iter().map(|(name, value)| (name, value));
    let call = || {
        let outputs = session.run(named())?;
        let mut on_device = outputs.iter().filter(|(_, value)| value.is_on_device());
        on_device.try_for_each(|(_, value)| value.as_bytes().map(drop))
    };
    console.during("warming up", || (0..=bench.warm_up).try_for_each(|_| call()))?;

    let bar = console.bar("timing", bench.iterations.into());
    let mut times = Vec::new();
    for _ in bar.wrap_iter(0..bench.iterations) {
        let start = Instant::now();
        call()?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    let (median, min, max) = (profile::median(times.clone()), times[0], times[times.len() - 1]);

    let (backend, threads, calls) = (session.backend(), session.threads(), times.len());
    let device = session.device().name.clone();
    let workers = if backend.is_gpu() { device.clone() } else { format!("{threads} threads") };
    let text = format!(
        "median {median:.3} ms, from {min:.3} to {max:.3} ({calls} calls, {backend}, {workers})\n"
    );
    let json = json!({
        "model": bench.model.to_string_lossy(),
        "backend": backend.name(),
        "device": device,
        "threads": threads,
        "iterations": calls,
        "median_ms": median,
        "mean_ms": times.iter().sum::<f64>() / calls as f64,
        "min_ms": min,
        "max_ms": max,
    });
    let mut report = Report::done(text, json);
    if bench.profile {
        // Recording takes time, so these calls are not the timed ones.
        let profiles = console.during("profiling", || {
            (0..calls).map(|_| session.profile(named())).collect::<knok_run::Result<Vec<_>>>()
        })?;
        profile::add(&mut report, &profiles, median, threads)?;
    }
    Ok(report)
}
