//! `knok-run bench`.

use std::time::Instant;

use anyhow::Result;
use knok_run::RunOptions;
use serde_json::json;

use super::profile;
use crate::arguments::Bench;
use crate::console::{Console, Report};
use crate::inputs::Gatherer;
use crate::timeout;

pub fn bench(bench: &Bench, console: &Console) -> Result<Report> {
    let (path, fixed) = (super::locate(&bench.model, console)?, &bench.execution.compilation);
    let mut session = console.during(super::preparing(&path), || {
        super::open_session(&path, &bench.execution, &[], console)
    })?;
    let side_files = super::side_files(&path)?;
    let inputs = Gatherer::new(&bench.inputs, &fixed.dims, &session.settled_inputs(), &side_files)
        .gather(console)?
        .values;
    let named = || inputs.iter().map(|(name, value)| (name, value));
    let call = |bounds: &RunOptions| {
        let outputs = session.run_with(named(), bounds)?;
        let mut on_device = outputs.iter().filter(|(_, value)| value.is_on_device());
        on_device.try_for_each(|(_, value)| value.as_bytes().map(drop))
    };
    // The timed calls do the same work, and need no watching.
    let watched = |_| timeout::within(fixed.timeout, console, call);
    console.during("warming up", || (0..=bench.warm_up).try_for_each(watched))?;

    let bar = console.bar("timing", bench.iterations.into());
    let mut times = Vec::new();
    for _ in bar.wrap_iter(0..bench.iterations) {
        let start = Instant::now();
        call(&RunOptions::new())?;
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
        profile::add(
            &mut report,
            &profiles,
            median,
            Some(threads).filter(|_| !session.backend().is_gpu()),
        )?;
    }
    Ok(report)
}
