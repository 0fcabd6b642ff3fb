//! The names of a classifier's classes.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::Error;
use crate::SideFiles;
use crate::documents::{extension, parse_json, read_text};
use crate::side_files::CONFIG;

/// Reads a file with a label on each line, or JSON: a list, a map by number or by name, or a config.
pub fn read(path: impl AsRef<Path>) -> crate::Result<Vec<String>> {
    in_file(path.as_ref()).map_err(|cause| {
        Error::Labels(format!("cannot read the labels in {:?}: {cause:#}", path.as_ref()))
    })
}

/// Those in the model's `config.json`, or none.
pub fn of_model(side_files: &SideFiles) -> crate::Result<Vec<String>> {
    in_side_files(side_files).map_err(|cause| Error::Labels(format!("{cause:#}")))
}

fn in_file(path: &Path) -> Result<Vec<String>> {
    let text = read_text(path)?;
    let labels = match parse_json(&text) {
        Ok(json @ (Value::Array(_) | Value::Object(_))) => of_json(&json)?,
        Err(error) if extension(path) == "json" => return Err(error),
        _ => {
            let lines = text.trim_end().replace("\r\n", "\n");
            lines.split_terminator(['\n', '\r']).map(|line| line.trim().to_owned()).collect()
        }
    };
    ensure!(!labels.is_empty(), "the file is empty");
    Ok(labels)
}

fn in_side_files(side_files: &SideFiles) -> Result<Vec<String>> {
    let config = side_files.json(CONFIG)?.unwrap_or_default();
    let labels = in_config(&config).map_or(Ok(Vec::new()), of_json);
    labels.with_context(|| format!("cannot use {}", side_files.describe(CONFIG)))
}

/// A list, a map from numbers to names or the other way round, or a config that holds one.
fn of_json(json: &Value) -> Result<Vec<String>> {
    let name = |value: &Value| {
        // Keras lists each class as its WordNet id and its name.
        let name = value.as_array().and_then(|parts| parts.last()).unwrap_or(value).as_str();
        name.map(str::to_owned).with_context(|| format!("a label cannot be {value}"))
    };
    let entries = match json {
        Value::Array(names) => return names.iter().map(name).collect(),
        _ if let Some(inner) = in_config(json) => return of_json(inner),
        Value::Object(entries) => entries,
        _ => bail!("labels cannot be {json}"),
    };
    let numbered = |(key, value): (&String, &Value)| match (value.as_u64(), key.parse()) {
        (Some(class), _) => Ok((class, key.clone())),
        (_, Ok(class)) => Ok((class, name(value)?)),
        _ => bail!("it has no id2label, and the key {key:?} is not the number of a class"),
    };
    let names: BTreeMap<u64, String> = entries.iter().map(numbered).collect::<Result<_>>()?;
    match (0..entries.len() as u64).find(|class| !names.contains_key(class)) {
        Some(class) => bail!("class {class} has no label"),
        None => Ok(names.into_values().collect()),
    }
}

fn in_config(config: &Value) -> Option<&Value> {
    let found = ["id2label", "label_names"].into_iter().filter_map(|key| config.get(key));
    found.into_iter().find(|inner| inner.is_object() || inner.is_array())
}
