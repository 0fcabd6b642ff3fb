//! One module for each command.

mod bench;
mod cache;
#[cfg_attr(not(feature = "compile"), path = "runtime_only.rs")]
mod compile;
mod devices;
#[cfg(feature = "compile")]
mod dot;
#[cfg(feature = "text")]
mod embed;
mod folder;
#[cfg(feature = "text")]
mod generate;
#[cfg(feature = "compile")]
mod inspect;
mod profile;
mod run;
mod test;
#[cfg(feature = "compile")]
mod verify;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::CommandFactory;
use knok_run::{Port, Session, SideFiles};

use crate::arguments::{Arguments, Choice, Compilation, Execution};
use crate::console::{Console, Report};
pub use bench::bench;
pub use cache::cache;
use compile::compile_session;
pub use compile::{compile, setup};
#[cfg(not(feature = "compile"))]
pub use compile::{inspect, verify};
pub use devices::devices;
#[cfg(feature = "compile")]
pub use inspect::inspect;
pub use run::run;
pub use test::test;
#[cfg(feature = "compile")]
pub use verify::verify;
#[cfg(feature = "text")]
pub use {embed::embed, generate::generate};

pub fn completions(shell: clap_complete::Shell) -> Result<Report> {
    let mut script = Vec::new();
    // The script for Bash would spell a hyphen in two ways, and so complete nothing after a command.
    let name = if shell == clap_complete::Shell::Bash { "knok_run" } else { "knok-run" };
    clap_complete::generate(shell, &mut Arguments::command(), name, &mut script);
    let script = String::from_utf8(script)?.replace(" knok_run\n", " knok-run\n");
    Ok(Report::done(script.clone(), serde_json::json!({ "script": script })))
}

#[cfg(not(feature = "text"))]
pub fn generate(_: &crate::arguments::Generate, _: &Console) -> Result<Report> {
    bail!("this build lacks the feature `text`, which `generate` needs")
}

#[cfg(not(feature = "text"))]
pub fn embed(_: &crate::arguments::Embed, _: &Console) -> Result<Report> {
    bail!("this build lacks the feature `text`, which `embed` needs")
}

/// What is being done while the model at `path` becomes a session.
fn preparing(path: &Path) -> &'static str {
    match is_bundle(path) {
        true => "loading the bundle",
        false => "compiling the model for this machine, which later runs find in the cache",
    }
}

/// The file that MODEL stands for, which may have to be downloaded.
#[cfg_attr(not(feature = "hub"), allow(unused_variables))]
fn locate(model: &Path, console: &Console) -> Result<PathBuf> {
    let address = model.to_str().and_then(|text| text.strip_prefix("hf:"));
    let Some(address) = address.filter(|_| !model.exists()) else { return Ok(model.to_owned()) };
    #[cfg(feature = "hub")]
    return knok_run::hub::fetch_with(address, &console.downloads())
        .with_context(|| format!("cannot fetch {model:?}"));
    #[cfg(not(feature = "hub"))]
    bail!("this build lacks the feature `hub`, which {model:?} needs")
}

fn side_files(model: &Path) -> Result<SideFiles> {
    SideFiles::of(model).with_context(|| format!("cannot load {model:?}"))
}

/// Loads a bundle, or imports and compiles anything else. `inner` names tensors that are to take the
/// place of the outputs.
fn open_session(
    path: &Path,
    execution: &Execution,
    inner: &[String],
    console: &Console,
) -> Result<Session> {
    let session = match is_bundle(path) && inner.is_empty() {
        true => load_session(path, execution)?,
        false => compile_session(path, execution, inner, console)?,
    };
    Ok(announced(session, execution, console))
}

fn is_bundle(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "knok")
}

/// Says what was chosen for `session`, and what failed before that.
fn announce(session: &Session, execution: &Execution, console: &Console) {
    session.fallbacks().iter().for_each(|fallback| console.note(&fallback.to_string()));
    if execution.backend == Some(Choice::Best) {
        console.note(&format!("chose {} on {}", session.backend(), session.device().name));
    }
}

/// Also says why any call compiles.
fn announced(session: Session, execution: &Execution, console: &Console) -> Session {
    announce(&session, execution, console);
    let console = console.clone();
    session.on_compile(move |reason| {
        console.note(&format!("this call needs its own compile: {reason}"))
    })
}

fn refuse_compiler_flags(fixed: &Compilation) -> Result<()> {
    let given = [
        ("--target", !fixed.target.is_empty()),
        ("--no-kernels", fixed.no_kernels),
        ("--no-winograd", fixed.no_winograd),
        ("--demote-f64", fixed.demote_f64),
        ("--compiler-flag", !fixed.compiler_flags.is_empty()),
        ("--function", fixed.function.is_some()),
        ("--weights", !fixed.weights.is_empty()),
        ("--keep-input", !fixed.kept_inputs.is_empty()),
    ];
    if let Some((flag, _)) = given.iter().find(|(_, is_given)| *is_given) {
        bail!("a bundle is already compiled: give {flag} to `knok-run compile`");
    }
    Ok(())
}

fn load_session(path: &Path, execution: &Execution) -> Result<Session> {
    let fixed = &execution.compilation;
    refuse_compiler_flags(fixed)?;
    let session = Session::load_with(path, &execution.options())
        .with_context(|| format!("cannot load {path:?}"))?;
    let symbols = Port::symbols(session.inputs());
    for (name, _) in &fixed.dims {
        ensure!(symbols.contains(&name.as_str()), "the bundle has no symbolic size {name:?}");
    }
    Ok(session)
}
