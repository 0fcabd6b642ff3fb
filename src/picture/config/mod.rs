//! The recipes that Hugging Face's transformers and timm store beside a model.

mod classes;
mod settings;
mod timm;
mod transformers;

use anyhow::{Context, Result};
use serde_json::Value;

use super::recipe::Recipe;
use crate::SideFiles;
use crate::side_files::CONFIG;

/// Holds the image processor of a processor that has a tokenizer too.
const PROCESSOR: &str = "processor_config.json";
const PREPROCESSOR: &str = "preprocessor_config.json";

/// Nothing if no file has a recipe.
pub fn read(side_files: &SideFiles) -> Result<Option<Recipe>> {
    let processor = side_files.json(PROCESSOR)?.unwrap_or_default();
    let (name, recipe) = if let Some(own) = member(&processor, "image_processor") {
        (PROCESSOR, transformers::read(own, &processor, side_files))
    } else if let Some(own) = side_files.json(PREPROCESSOR)? {
        (PREPROCESSOR, transformers::read(&own, &processor, side_files))
    } else if let Some(own) =
        member(&side_files.json(CONFIG)?.unwrap_or_default(), "pretrained_cfg")
    {
        (CONFIG, timm::read(own))
    } else {
        return Ok(None);
    };
    let file = side_files.describe(name);
    let (geometry, values) = recipe.with_context(|| format!("cannot use {file}"))?;
    Ok(Some(Recipe { geometry, values, origin: vec![file] }))
}

fn member<'a>(config: &'a Value, key: &str) -> Option<&'a Value> {
    config.get(key).filter(|value| !value.is_null())
}
