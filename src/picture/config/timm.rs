//! timm's `pretrained_cfg`, as its `create_transform` applies it for evaluation.

use anyhow::Result;
use serde_json::Value;

use super::settings::{Settings, channels, filter, positive, side};
use crate::picture::geometry::{Fill, Geometry};
use crate::picture::recipe::{IMAGENET, Values};
use crate::picture::sizing::{CropMode, Sizing};
use crate::picture::{Filter, Size};

pub fn read(config: &Value) -> Result<(Geometry, Values)> {
    let settings = Settings::new(config)?;
    let input_size = |value: &Value| match &value.as_array()?[..] {
        [_, height, width] => Some(Size { width: side(width)?, height: side(height)? }),
        _ => None,
    };
    let crop_mode = |value: &Value| match value.as_str()? {
        "center" => Some(CropMode::Centre),
        "squash" => Some(CropMode::Squash),
        "border" => Some(CropMode::Border),
        _ => None,
    };
    let mode = settings.get("crop_mode", crop_mode)?.unwrap_or(CropMode::Centre);
    let sizing = Sizing::Share(settings.get("crop_pct", positive)?.unwrap_or(0.875), mode);
    let filter = settings.get("interpolation", filter)?.unwrap_or(Filter::Bicubic);
    let mean = settings.get("mean", channels)?.unwrap_or(IMAGENET[0]);
    let deviation = settings.get("std", channels)?.unwrap_or(IMAGENET[1]);
    let border = Fill::Colour(mean.map(|own| (255.0 * own).round_ties_even() as u8));
    let geometry = Geometry {
        crop: settings.get("input_size", input_size)?,
        crop_fill: Some(if mode == CropMode::Border { border } else { Fill::BLACK }),
        ..Geometry::new(sizing, filter)
    };
    Ok((geometry, Values::new(1.0, [mean, deviation])))
}
