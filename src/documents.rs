//! Text and JSON, in files and among a model's side files.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use knok_run_ir::decode_text;
use serde_json::Value;

use crate::SideFiles;

/// JSON has no such numbers, so they are strings.
pub(crate) const NOT_FINITE: [(&str, f64); 3] =
    [("NaN", f64::NAN), ("Infinity", f64::INFINITY), ("-Infinity", f64::NEG_INFINITY)];

/// In lower case, and empty if there is none.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    Ok(decode_text(&std::fs::read(path)?)?.into_owned())
}

pub fn read_json(path: &Path) -> Result<Value> {
    parse_json(&read_text(path)?)
}

pub(crate) fn parse_json(text: &str) -> Result<Value> {
    ensure!(!text.trim().is_empty(), "the file is empty");
    serde_json::from_str(text).map_err(|error| {
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
        let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
        let cause = match NOT_FINITE.iter().find(|(word, _)| rest.starts_with(word)) {
            Some((word, _)) => format!("JSON needs quotes around {word}"),
            None if error.is_eof() => "the JSON is truncated".to_owned(),
            None => "it is not valid JSON".to_owned(),
        };
        anyhow::Error::new(error).context(cause)
    })
}

/// The member `key`, unless it is absent or null. It is an error if `read` does not find it to be `what`.
#[cfg(any(feature = "text", feature = "audio"))]
pub(crate) fn setting<'a, T>(
    json: &'a Value,
    key: &str,
    what: &str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<Option<T>> {
    let value = json.get(key).filter(|value| !value.is_null());
    value
        .map(|value| read(value).with_context(|| format!("{key} must be {what}, not {value}")))
        .transpose()
}

#[cfg(feature = "text")]
pub(crate) fn one_or_many<T>(json: &Value, read: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice).iter().map(read).collect()
}

impl SideFiles {
    pub(crate) fn text(&self, name: &str) -> Result<Option<String>> {
        let text = self.get(name)?.map(|bytes| decode_text(bytes).map(String::from)).transpose();
        text.with_context(|| format!("cannot read {}", self.describe(name)))
    }

    pub(crate) fn json(&self, name: &str) -> Result<Option<Value>> {
        let json = self.text(name)?.map(|text| parse_json(&text)).transpose();
        json.with_context(|| format!("cannot read {}", self.describe(name)))
    }

    pub(crate) fn describe(&self, name: &str) -> String {
        match self.path(name) {
            Some(path) if self.are_carried() => format!("the {name} in {path:?}"),
            Some(path) => format!("{path:?}"),
            None if self.are_carried() => format!("{name} in the model's file"),
            None => format!("{name} beside the model"),
        }
    }
}
