//! Compiles the part of IREE's runtime that knok-run calls, and generates its bindings.
//!
//! It calls the C compiler directly. IREE's CMake project is slow to configure, builds drivers and
//! microkernels that are never used, and needs a newer CMake than Debian 12 has.

mod archive;
mod bindings;
mod generate;
mod locate;
mod patches;
mod platform;
mod sources;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use platform::{Gpu, Platform};

fn main() {
    if let Err(error) = build() {
        for line in format!("{error:#}").lines() {
            println!("cargo::error={line}");
        }
    }
}

fn build() -> Result<()> {
    println!("cargo::rerun-if-changed=src");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    let platform = Platform::of_target()?;
    let iree = locate::iree(&out)?;
    let compiler = archive::build(&iree, &platform, &out)?;
    bindings::generate(&compiler, &out)?;

    println!("cargo::rustc-link-search=native={}", out.display());
    println!("cargo::rustc-link-lib=static={}", archive::NAME);
    if platform.gpus.contains(&Gpu::Metal) {
        for framework in ["CoreGraphics", "Foundation", "Metal"] {
            println!("cargo::rustc-link-lib=framework={framework}");
        }
    }
    Ok(())
}

/// A path from the environment. The script runs again when it changes.
fn path_variable(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Runs a program to completion, and returns its standard output.
fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {log}");
    Ok(output.stdout)
}
