//! The values of a config, as their types.

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use crate::picture::{Filter, Size};

pub struct Settings(pub Map<String, Value>);

impl Settings {
    pub fn new(config: &Value) -> Result<Self> {
        Ok(Self(config.as_object().context("it is not a JSON object")?.clone()))
    }

    /// Nothing if the key is missing or null.
    pub fn get<T>(&self, key: &str, read: impl Fn(&Value) -> Option<T>) -> Result<Option<T>> {
        let value = self.0.get(key).filter(|value| !value.is_null());
        value.map(|own| read(own).with_context(|| format!("{key} cannot be {own}"))).transpose()
    }

    pub fn need<T>(&self, key: &str, read: impl Fn(&Value) -> Option<T>) -> Result<T> {
        self.get(key, read)?.with_context(|| format!("it has no {key}"))
    }

    pub fn is_on(&self, key: &str) -> Result<bool> {
        Ok(self.get(key, Value::as_bool)?.unwrap_or_default())
    }
}

pub fn side(value: &Value) -> Option<u32> {
    let is_side = |&side: &f64| side.fract() == 0.0 && (1.0..=f64::from(u32::MAX)).contains(&side);
    value.as_f64().filter(is_side).map(|side| side as u32)
}

/// A square's side, a height and a width, or an object of those two.
pub fn size(value: &Value) -> Option<Size> {
    let [height, width] = match value {
        Value::Object(sides) if sides.len() == 2 => [&value["height"], &value["width"]],
        Value::Array(sides) => <&[Value; 2]>::try_from(&sides[..]).ok()?.each_ref(),
        _ => [value; 2],
    };
    Some(Size { width: side(width)?, height: side(height)? })
}

pub fn channels(value: &Value) -> Option<[f64; 3]> {
    match value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
        [all] => Some([all.as_f64()?; 3]),
        [red, green, blue] => Some([red.as_f64()?, green.as_f64()?, blue.as_f64()?]),
        _ => None,
    }
}

pub fn positive(value: &Value) -> Option<f64> {
    value.as_f64().filter(|&number| number > 0.0)
}

/// Pillow's number or its word.
pub fn filter(value: &Value) -> Option<Filter> {
    match value.as_f64() {
        Some(0.0) => Some(Filter::Nearest),
        Some(1.0) => Some(Filter::Lanczos),
        Some(2.0) => Some(Filter::Bilinear),
        Some(3.0) => Some(Filter::Bicubic),
        _ => {
            let given = value.as_str()?;
            Filter::ALL
                .iter()
                .find(|(_, name, _)| name.eq_ignore_ascii_case(given))
                .map(|row| row.0)
        }
    }
}
