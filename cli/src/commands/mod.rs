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

use crate::arguments::{Compilation, Execution};
use crate::console::{Console, Report};
use crate::weights;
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

fn open_model(path: &Path, compilation: &Compilation, console: &Console) -> Result<Model> {
    let model = match &compilation.function {
        Some(function) => {
            let is_other = path.extension().is_some_and(|own| {
                ["onnx", "kir", "knok"].map(Into::into).contains(&own.to_owned())
            });
            ensure!(!is_other, "only a StableHLO module has functions to choose from");
            knok_run::import_stablehlo_function(path, function)
        }
        None => Model::open(path),
    };
    let model = model.with_context(|| format!("cannot import {path:?}"))?;
    if compilation.weights.is_empty() {
        return Ok(model);
    }
    weights::bind(&model, &compilation.weights, console)
}

/// Loads a bundle, or imports and compiles anything else.
fn open_session(path: &Path, execution: &Execution, console: &Console) -> Result<Session> {
    if path.extension().is_none_or(|extension| extension != "knok") {
        return Ok(open_model(path, &execution.compilation, console)?
            .compile_with(&execution.options())?);
    }
    let fixed = &execution.compilation;
    ensure!(
        fixed.target.is_none() && !fixed.no_kernels && !fixed.no_winograd,
        "a bundle is already compiled: give --target, --no-kernels and --no-winograd to `knok-run compile`"
    );
    ensure!(
        fixed.function.is_none() && fixed.weights.is_empty(),
        "a bundle is already compiled: give --function and --weights to `knok-run compile`"
    );
    let session = Session::load_with(path, &execution.options())
        .with_context(|| format!("cannot load {path:?}"))?;
    let symbols = Port::symbols(session.inputs());
    for (name, _) in &fixed.dims {
        ensure!(symbols.contains(&name.as_str()), "the bundle has no symbolic size {name:?}");
    }
    Ok(session)
}
