//! One module for each command.

mod bench;
mod compile;
mod profile;
mod run;
mod test;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use knok_run::{Model, Port, Session};
use serde_json::json;

use crate::arguments::Execution;
use crate::console::{Console, Report};
pub use bench::bench;
pub use compile::compile;
pub use run::run;
pub use test::test;

pub fn setup(console: &Console) -> Result<Report> {
    let path = console.during("installing the IREE compiler", knok_run::install_compiler)?;
    Ok(Report::done(
        format!("the IREE compiler is {}\n", path.display()),
        json!({ "compiler": path.to_string_lossy() }),
    ))
}

fn open_model(path: &Path) -> Result<Model> {
    Model::open(path).with_context(|| format!("cannot import {path:?}"))
}

/// Loads a bundle, or imports and compiles anything else.
fn open_session(path: &Path, execution: &Execution) -> Result<Session> {
    if path.extension().is_none_or(|extension| extension != "knok") {
        return Ok(open_model(path)?.compile_with(&execution.options())?);
    }
    let fixed = &execution.compilation;
    ensure!(
        fixed.target.is_none() && !fixed.no_kernels && !fixed.no_winograd,
        "a bundle is already compiled: give --target, --no-kernels and --no-winograd to `knok-run compile`"
    );
    let session = Session::load_with(path, &execution.options())
        .with_context(|| format!("cannot load {path:?}"))?;
    let symbols = Port::symbols(session.inputs());
    for (name, _) in &fixed.dims {
        ensure!(symbols.contains(&name.as_str()), "the bundle has no symbolic size {name:?}");
    }
    Ok(session)
}
