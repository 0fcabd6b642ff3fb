//! The files that come with a model, as text and as JSON.

use std::path::Path;

use anyhow::{Context, Result};
use knok_run::SideFiles;
use serde_json::Value;

use crate::files::{self, json};

pub const CONFIG: &str = "config.json";

pub struct Beside(SideFiles);

impl Beside {
    pub fn new(model: &Path) -> Result<Self> {
        Ok(Self(SideFiles::of(model).with_context(|| format!("cannot load {model:?}"))?))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let text = self.0.get(name)?.map(files::decode_text).transpose();
        text.with_context(|| format!("cannot read {}", self.describe(name)))
    }

    pub fn json(&self, name: &str) -> Result<Option<Value>> {
        let json = self.text(name)?.map(|text| json::parse(&text)).transpose();
        json.with_context(|| format!("cannot read {}", self.describe(name)))
    }

    pub fn describe(&self, name: &str) -> String {
        match self.0.path(name) {
            Some(path) if self.0.are_carried() => format!("the {name} in {path:?}"),
            Some(path) => format!("{path:?}"),
            None if self.0.are_carried() => format!("{name} in the model's file"),
            None => format!("{name} beside the model"),
        }
    }
}
