//! `knok-run bench --profile`.

use std::fmt::Write;

use anyhow::Result;
use knok_run::{Profile, ProfileStep};
use serde_json::json;

use crate::console::Report;
use crate::peak;

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let last = values.len() - 1;
    values[last / 2].midpoint(values[last.div_ceil(2)])
}

/// Adds a table of each step's median time over `profiles` to the report of calls of `call_ms`.
/// A GPU has no `threads`, and its peak is not known.
pub fn add(
    report: &mut Report,
    profiles: &[Profile],
    call_ms: f64,
    threads: Option<usize>,
) -> Result<()> {
    let peak = threads.map(peak::flops_per_second);
    let share = |flops: f64, ms: f64| {
        peak.filter(|_| flops > 0.0 && ms > 0.0).map(|peak| flops * 1e3 / ms / peak)
    };
    let ms_of = |position: usize| {
        let steps = profiles.iter().filter_map(|profile| profile.steps.get(position));
        median(steps.map(|step| step.time.as_secs_f64() * 1e3).collect())
    };
    let Profile { steps, flops, .. } = &profiles[0];
    let mut rows: Vec<(&ProfileStep, f64)> =
        steps.iter().zip((0..steps.len()).map(ms_of)).collect();
    rows.retain(|&(_, ms)| ms > 0.0);
    rows.sort_by(|a, b| b.1.total_cmp(&a.1));

    let out = &mut report.text;
    writeln!(
        out,
        "\n{:>9} {:>6} {:>10} {:>8}  {:<12} node",
        "ms", "share", "MFLOP", "of peak", "kernel"
    )?;
    let mut line = |ms: f64, flops: f64, kernel: &str, node: &str| {
        let mflop = if flops > 0.0 { format!("{:.1}", flops / 1e6) } else { String::new() };
        let of_peak =
            share(flops, ms).map(|share| format!("{:.0}%", 100.0 * share)).unwrap_or_default();
        let part = 100.0 * ms / call_ms;
        writeln!(out, "{ms:>9.3} {part:>5.1}% {mflop:>10} {of_peak:>8}  {kernel:<12} {node}")
    };
    for &(step, ms) in &rows {
        let node = step.node.as_ref().map(|name| format!("{name:?}")).unwrap_or_default();
        line(ms, step.flops, &step.kernel.escape_debug().to_string(), &node)?;
    }
    let outside = (call_ms - rows.iter().map(|(_, ms)| ms).sum::<f64>()).max(0.0);
    line(outside, 0.0, "", "between kernels")?;
    let with_peak = peak.map(|peak| format!(", with a peak of {:.0} GFLOPS", peak / 1e9));
    line(call_ms, *flops, "", &format!("the call{}", with_peak.unwrap_or_default()))?;

    let row = |&(step, ms): &(&ProfileStep, f64)| {
        json!({
            "node": step.node,
            "kernel": step.kernel,
            "ms": ms,
            "flops": step.flops,
            "share_of_peak": share(step.flops, ms),
        })
    };
    report.json["flops"] = json!(flops);
    report.json["peak_gflops"] = json!(peak.map(|peak| peak / 1e9));
    report.json["share_of_peak"] = json!(share(*flops, call_ms));
    report.json["profile"] = rows.iter().map(row).collect();
    Ok(())
}
