//! What is done to a picture before a model sees it.

use anyhow::{Result, bail, ensure};
use image::Rgb;

use super::geometry::Geometry;
use super::sizing::{CropMode, Sizing};
use super::{Arrangement, config};
use crate::SideFiles;
use crate::picture::{Filter, PictureOptions, Preset};

/// The mean and the deviation of each channel.
pub type Statistics = [[f64; 3]; 2];

pub const IMAGENET: Statistics = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]];
pub const CLIP: Statistics =
    [[0.481_454_66, 0.457_827_5, 0.408_210_73], [0.268_629_54, 0.261_302_58, 0.275_777_11]];
pub const HALVES: Statistics = [[0.5; 3]; 2];
pub const UNCHANGED: Statistics = [[0.0; 3], [1.0; 3]];

#[derive(Clone)]
pub struct Recipe {
    pub geometry: Geometry,
    pub values: Values,
    /// Where it came from.
    pub origin: Vec<String>,
}

/// How colours become numbers.
#[derive(Clone, Copy)]
pub struct Values {
    /// What white becomes, before the mean and the deviation.
    pub scale: f64,
    pub mean: [f64; 3],
    pub deviation: [f64; 3],
    pub bgr: bool,
}

impl Recipe {
    /// Flags change a preset, or else what the model's files say.
    pub fn choose(
        options: &PictureOptions,
        side_files: &SideFiles,
        input: &Arrangement,
        takes_bytes: bool,
    ) -> Result<Self> {
        let has_overrides =
            PictureOptions { preset: options.preset, ..PictureOptions::default() } != *options;
        let has_values = options.scale.is_some() || options.mean.or(options.deviation).is_some();
        ensure!(!(takes_bytes && has_values), "an input of u8 takes no --scale, --mean or --std");
        let says_all =
            (options.resize.is_some() || options.crop.is_some()) && (has_values || takes_bytes);
        let mut recipe = match options.preset {
            Some(preset) => {
                Self { origin: vec![format!("the preset {preset}")], ..Self::of(preset) }
            }
            None => match config::read(side_files) {
                Ok(Some(recipe)) => recipe,
                Ok(None) if !has_overrides && !takes_bytes && input.channels == 3 => bail!(
                    "nothing says how this model wants its pictures, and a wrong guess gives \
                     plausible, wrong results. It is probably {}. The presets are imagenet, timm, \
                     clip, inception and unit, and --resize, --crop, --scale, --mean and --std \
                     give any other recipe",
                    likely_preset(input)
                ),
                Ok(None) => Self::of(Preset::Unit),
                Err(_) if says_all => Self::of(Preset::Unit),
                Err(error) => bail!(
                    "{error:#}. In its place give a --preset, or --resize (with any --crop and --filter){}",
                    if takes_bytes { "" } else { " together with --mean and --std, or --scale" }
                ),
            },
        };
        recipe.origin.extend(has_overrides.then(|| "the flags".to_owned()));
        let values = recipe.values.with_options(options);
        ensure!(!values.deviation.contains(&0.0), "a deviation cannot be zero");
        let is_even = [values.mean, values.deviation].iter().all(|own| *own == [own[0]; 3]);
        ensure!(
            input.channels == 3 || is_even || takes_bytes,
            "a grey input takes one --mean and one --std, not three"
        );
        Ok(Self { geometry: recipe.geometry.with_options(options), values, ..recipe })
    }

    fn of(preset: Preset) -> Self {
        let centre = |share| Sizing::Share(share, CropMode::Centre);
        let (sizing, filter, statistics) = match preset {
            Preset::Imagenet => (centre(0.875), Filter::Bilinear, IMAGENET),
            Preset::Timm => (centre(0.95), Filter::Bicubic, IMAGENET),
            Preset::Clip => (centre(1.0), Filter::Bicubic, CLIP),
            Preset::Inception => (Sizing::Fit, Filter::Bilinear, HALVES),
            Preset::Unit => (Sizing::Fit, Filter::Bilinear, UNCHANGED),
        };
        let geometry = Geometry::new(sizing, filter);
        Self { geometry, values: Values::new(1.0, statistics), origin: Vec::new() }
    }
}

/// For the advice only. Classifiers take small pictures, and detectors large ones.
fn likely_preset(input: &Arrangement) -> &'static str {
    match input.width {
        _ if !input.channels_first => {
            "--preset inception, as for most models of TensorFlow and Keras"
        }
        Some(400..) => "--preset unit, as for YOLO's detectors",
        _ => "--preset imagenet if it is from torchvision, or --preset timm if it is from timm",
    }
}

impl Values {
    pub fn new(scale: f64, [mean, deviation]: Statistics) -> Self {
        Self { scale, mean, deviation, bgr: false }
    }

    fn with_options(self, options: &PictureOptions) -> Self {
        Self {
            scale: options.scale.unwrap_or(self.scale),
            mean: options.mean.unwrap_or(self.mean),
            deviation: options.deviation.unwrap_or(self.deviation),
            bgr: options.bgr || self.bgr,
        }
    }

    /// For a model that takes bytes, and scales them itself.
    pub fn of_bytes(self) -> Self {
        Self { bgr: self.bgr, ..Self::new(255.0, UNCHANGED) }
    }

    /// The byte that such a model scales to zero.
    pub fn neutral_byte(&self, channel: usize) -> f64 {
        (255.0 * self.mean[channel] / self.scale).clamp(0.0, 255.0)
    }

    pub fn sample(&self, pixel: &Rgb<u16>, channel: usize, channels: usize) -> f64 {
        let colours = pixel.0.map(|value| f64::from(value) / f64::from(u16::MAX));
        let value = match channels {
            // The weights of ITU-R BT.601, which Pillow and OpenCV use.
            1 => 0.299 * colours[0] + 0.587 * colours[1] + 0.114 * colours[2],
            _ => colours[if self.bgr { 2 - channel } else { channel }],
        };
        (value * self.scale - self.mean[channel]) / self.deviation[channel]
    }

    pub fn describe(&self, channels: usize) -> String {
        let colours = match (channels, self.bgr) {
            (1, _) => "grey",
            (_, true) => "BGR",
            _ => "RGB",
        };
        let statistics = match (&self.mean[..channels], &self.deviation[..channels]) {
            _ if [self.mean, self.deviation] == UNCHANGED => "no mean or deviation applied".into(),
            (mean, deviation) => format!("the mean {mean:?} and the deviation {deviation:?}"),
        };
        format!("{colours} from 0 to {}, with {statistics}", self.scale as f32)
    }
}
