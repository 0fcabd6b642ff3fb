//! What a build without the feature `compile` has in place of the commands that need it.

use std::path::Path;

use anyhow::Result;
use knok_run::{Error, Session};

use crate::arguments::{Compile, Execution, Inspect, Verify};
use crate::console::{Console, Report};

fn refusal<T>() -> Result<T> {
    let advice = "this build has no compiler, and runs only .knok bundles: \
                  write one with `knok-run compile` of a full build";
    Err(Error::Compiler(advice.to_owned()).into())
}

pub fn compile(_: &Compile, _: &Console) -> Result<Report> {
    refusal()
}

pub fn inspect(_: &Inspect, _: &Console) -> Result<Report> {
    refusal()
}

pub fn verify(_: &Verify, _: &Console) -> Result<Report> {
    refusal()
}

pub fn setup(_: &Console) -> Result<Report> {
    refusal()
}

pub fn compile_session(_: &Path, _: &Execution, _: &[String], _: &Console) -> Result<Session> {
    refusal()
}
