//! Finds inputs by the names that people type.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Result, bail};
use knok_run::Port;
use unicode_normalization::UnicodeNormalization;

use super::Argument;

/// An accent may be part of its letter or follow it, and both look the same.
pub fn find<'a>(name: &str, ports: &'a [Port]) -> Option<&'a Port> {
    let exact = ports.iter().find(|port| port.name == name);
    exact.or_else(|| ports.iter().find(|port| port.name.nfc().eq(name.nfc())))
}

/// Splits `[NAME=]FILE`. Names and paths may both contain `=`.
pub fn split<'a>(argument: &OsStr, ports: &'a [Port]) -> Result<Argument<'a>> {
    let text = argument.to_str().unwrap_or_default();
    let mut cuts = text.rmatch_indices('=').map(|(at, _)| (&text[..at], &text[at + 1..]));
    match (cuts.find_map(|(name, path)| Some((find(name, ports)?, path))), text.split_once('=')) {
        (Some((port, path)), _) => Ok(Argument { port: Some(port), path: path.into() }),
        (None, Some((name, _))) if !Path::new(argument).exists() => {
            bail!("there is no input {name:?}: {}", Port::describe(ports))
        }
        (None, _) => Ok(Argument { port: None, path: argument.into() }),
    }
}
