//! The recipes that Hugging Face's transformers and timm store beside a model.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::Recipe;
use crate::arguments::{Filter, Preset, Resize, Size};
use crate::beside::Beside;
use crate::files::json;

/// Steps that some processors have, and knok-run has not.
const NOT_APPLIED: [&str; 9] = [
    "do_align_long_axis",
    "do_image_splitting",
    "do_thumbnail",
    "include_top",
    "keep_aspect_ratio",
    "pad_size",
    "rescale_offset",
    "size_divisibility",
    "size_divisor",
];

/// From this side on, a processor with `crop_pct` stretches the picture and crops nothing.
const LEAST_STRETCHED_SIDE: u32 = 384;

pub fn read(beside: &Beside) -> Result<Option<Recipe>> {
    let (path, recipe) = match (beside.find("preprocessor_config.json"), beside.config()) {
        (Some(path), _) => {
            let recipe = json::read(&path).and_then(|config| of_transformers(&config));
            (path, recipe)
        }
        (_, Some((path, config))) if config["pretrained_cfg"].is_object() => {
            (path.clone(), of_timm(&config["pretrained_cfg"]))
        }
        _ => return Ok(None),
    };
    let mut recipe =
        recipe.with_context(|| format!("cannot use {path:?}, which --preset replaces"))?;
    recipe.origin = vec![format!("{path:?}{}", recipe.origin.concat())];
    Ok(Some(recipe))
}

/// Nothing if the key is missing or null.
fn field<T>(config: &Value, key: &str, read: impl Fn(&Value) -> Option<T>) -> Result<Option<T>> {
    let value = config.get(key).filter(|value| !value.is_null());
    value.map(|value| read(value).with_context(|| format!("{key} cannot be {value}"))).transpose()
}

fn side(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok().filter(|&side| side > 0)
}

fn size(value: &Value) -> Option<Size> {
    let [height, width] = match value {
        Value::Object(_) => [&value["height"], &value["width"]],
        Value::Array(sides) => sides.last_chunk::<2>()?.each_ref(),
        _ => [value; 2],
    };
    Some(Size { width: side(width)?, height: side(height)? })
}

fn channels(value: &Value) -> Option<[f64; 3]> {
    match value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
        [all] => Some([all.as_f64()?; 3]),
        [red, green, blue] => Some([red.as_f64()?, green.as_f64()?, blue.as_f64()?]),
        _ => None,
    }
}

fn share(value: &Value) -> Option<f64> {
    value.as_f64().filter(|&share| share > 0.0 && share <= 1.0)
}

/// Pillow's number or timm's word.
fn filter(value: &Value) -> Option<Filter> {
    match value.as_u64() {
        Some(0) => Some(Filter::Nearest),
        Some(1) => Some(Filter::Lanczos),
        Some(2) => Some(Filter::Bilinear),
        Some(3) => Some(Filter::Bicubic),
        _ => clap::ValueEnum::from_str(value.as_str()?, true).ok(),
    }
}

fn of_transformers(config: &Value) -> Result<Recipe> {
    if !["size", "image_mean", "do_resize", "do_rescale", "do_normalize", "crop_size"]
        .iter()
        .any(|key| config.get(key).is_some())
    {
        bail!("it says nothing about pictures");
    }
    let step = |key: &str, usual: bool| {
        Ok::<_, anyhow::Error>(field(config, key, Value::as_bool)?.unwrap_or(usual))
    };
    let mut recipe = Recipe { floors_margin: true, ..Recipe::of(Preset::Unit) };
    if step("do_center_crop", true)? {
        recipe.crop = field(config, "crop_size", size)?;
    }

    let kind = ["image_processor_type", "feature_extractor_type"].map(|key| config[key].as_str());
    // These processors take a bare number for a square even when they crop.
    let is_square = |kind: &&str| kind.starts_with("DeiT") || kind.starts_with("Beit");
    let crops_shorter = recipe.crop.is_some() && !kind.iter().flatten().any(is_square);
    let (share, most) = (field(config, "crop_pct", share)?, field(config, "max_size", side)?);
    let resize =
        field(config, "size", |value| match (side(value), side(&value["shortest_edge"])) {
            (_, Some(edge)) => {
                Some(Resize::Shorter { side: edge, most: side(&value["longest_edge"]) })
            }
            (Some(side), _) if crops_shorter || share.is_some() || most.is_some() => {
                Some(Resize::Shorter { side, most })
            }
            _ => size(value).map(Resize::Stretch),
        })?;
    recipe.resize = match (resize, share) {
        _ if !step("do_resize", true)? => Resize::Keep,
        (Some(Resize::Shorter { side, .. }), Some(_)) if side >= LEAST_STRETCHED_SIDE => {
            Resize::Stretch(Size::square(side))
        }
        (Some(Resize::Shorter { side, .. }), Some(share)) => {
            recipe.crop.get_or_insert(Size::square(side));
            Resize::Shorter { side: (f64::from(side) / share) as u32, most: None }
        }
        (resize, _) => resize.unwrap_or(Resize::Fit),
    };
    recipe.filter = field(config, "resample", filter)?.unwrap_or(recipe.filter);

    let factor = field(config, "rescale_factor", Value::as_f64)?.unwrap_or(1.0 / 255.0);
    recipe.scale = if step("do_rescale", true)? { 255.0 * factor } else { 255.0 };
    if step("do_normalize", true)? {
        recipe.mean = field(config, "image_mean", channels)?.unwrap_or(recipe.mean);
        recipe.deviation = field(config, "image_std", channels)?.unwrap_or(recipe.deviation);
    }
    recipe.bgr = step("do_flip_channel_order", false)? || step("do_flip_channels", false)?;
    let asked = |key: &&str| !matches!(config[key], Value::Null | Value::Bool(false));
    let skipped = Vec::from_iter(NOT_APPLIED.into_iter().filter(asked));
    recipe
        .origin
        .extend((!skipped.is_empty()).then(|| format!(" without its {}", skipped.join(", "))));
    Ok(recipe)
}

fn of_timm(config: &Value) -> Result<Recipe> {
    let usual = Recipe::of(Preset::Imagenet);
    let crop = field(config, "input_size", size)?;
    let share = field(config, "crop_pct", share)?;
    let resize = match (config["crop_mode"].as_str(), crop, share) {
        (Some("squash"), Some(crop), Some(share)) => {
            let [width, height] =
                [crop.width, crop.height].map(|own| (f64::from(own) / share) as u32);
            Resize::Stretch(Size { width, height })
        }
        (None | Some("center"), ..) => share.map_or(usual.resize, Resize::Share),
        _ => bail!("crop_mode cannot be {}", config["crop_mode"]),
    };
    Ok(Recipe {
        resize,
        crop,
        filter: field(config, "interpolation", filter)?.unwrap_or(Filter::Bicubic),
        mean: field(config, "mean", channels)?.unwrap_or(usual.mean),
        deviation: field(config, "std", channels)?.unwrap_or(usual.deviation),
        ..usual
    })
}
