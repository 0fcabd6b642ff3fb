//! One module for each command.

mod bench;
#[cfg_attr(not(feature = "compile"), path = "runtime_only.rs")]
mod compile;
mod devices;
mod profile;
mod run;
mod test;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use knok_run::{Port, Session};

use crate::arguments::{Choice, Execution};
use crate::console::Console;
pub use bench::bench;
use compile::compile_session;
pub use compile::{compile, setup};
pub use devices::devices;
pub use run::run;
pub use test::test;

/// Loads a bundle, or imports and compiles anything else.
fn open_session(path: &Path, execution: &Execution, console: &Console) -> Result<Session> {
    let session = match path.extension() {
        Some(extension) if extension == "knok" => load_session(path, execution)?,
        _ => compile_session(path, execution, console)?,
    };
    if execution.backend == Some(Choice::Best) {
        console.note(&format!("chose {} on {}", session.backend(), session.device().name));
    }
    Ok(session)
}

fn load_session(path: &Path, execution: &Execution) -> Result<Session> {
    let fixed = &execution.compilation;
    let given = [
        ("--target", !fixed.target.is_empty()),
        ("--no-kernels", fixed.no_kernels),
        ("--no-winograd", fixed.no_winograd),
        ("--demote-f64", fixed.demote_f64),
        ("--compiler-flag", !fixed.compiler_flags.is_empty()),
        ("--function", fixed.function.is_some()),
        ("--weights", !fixed.weights.is_empty()),
    ];
    if let Some((flag, _)) = given.iter().find(|(_, is_given)| *is_given) {
        bail!("a bundle is already compiled: give {flag} to `knok-run compile`");
    }
    let session = Session::load_with(path, &execution.options())
        .with_context(|| format!("cannot load {path:?}"))?;
    let symbols = Port::symbols(session.inputs());
    for (name, _) in &fixed.dims {
        ensure!(symbols.contains(&name.as_str()), "the bundle has no symbolic size {name:?}");
    }
    Ok(session)
}
