//! What is done to a picture before a model sees it.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use knok_run::ElementType;

use super::config;
use crate::arguments::{Filter, Pictures, Preset, Resize, Size};
use crate::beside::Beside;

const IMAGENET: [[f64; 3]; 2] = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]];
const CLIP: [[f64; 3]; 2] =
    [[0.481_454_66, 0.457_827_5, 0.408_210_73], [0.268_629_54, 0.261_302_58, 0.275_777_11]];

/// The side of the crop where neither the input nor anything else has one.
const USUAL_SIDE: u32 = 224;

#[derive(Clone)]
pub struct Recipe {
    pub resize: Resize,
    pub filter: Filter,
    pub crop: Option<Size>,
    /// Hugging Face rounds half a margin down, and torchvision to the even number.
    pub floors_margin: bool,
    /// What white becomes, before the mean and the deviation.
    pub scale: f64,
    pub mean: [f64; 3],
    pub deviation: [f64; 3],
    pub bgr: bool,
    /// Where it came from.
    pub origin: Vec<String>,
    /// A flag asked for values other than the file's own.
    pub is_scaled_by_flag: bool,
}

impl Recipe {
    /// Flags change a preset, or else what the model's files say. `guess` is the last resort.
    pub fn choose(flags: &Pictures, beside: &Beside, guess: Option<Preset>) -> Result<Self> {
        let has_flags = Pictures { preset: flags.preset, ..Pictures::default() } != *flags;
        let named = |preset: Preset, why: &str| Self {
            origin: vec![format!("the preset {}{why}", word(&preset))],
            ..Self::of(preset)
        };
        let mut recipe = match (flags.preset, guess.filter(|_| !has_flags)) {
            (Some(preset), _) => named(preset, ""),
            _ if let Some(recipe) = config::read(beside)? => recipe,
            (_, Some(preset)) => named(preset, ", a guess from the labels that --preset overrides"),
            _ => Self::of(Preset::Unit),
        };
        if flags.crop.is_some() && recipe.resize == Resize::Fit {
            recipe.resize = Resize::Keep;
        }
        if let Some(Resize::Stretch(_)) = flags.resize {
            recipe.crop = None;
        }
        recipe.origin.extend(has_flags.then(|| "the flags".to_owned()));
        let recipe = Self {
            resize: flags.resize.unwrap_or(recipe.resize),
            filter: flags.filter.unwrap_or(recipe.filter),
            crop: flags.crop.or(recipe.crop),
            scale: flags.scale.unwrap_or(recipe.scale),
            mean: flags.mean.unwrap_or(recipe.mean),
            deviation: flags.deviation.unwrap_or(recipe.deviation),
            bgr: flags.bgr || recipe.bgr,
            is_scaled_by_flag: flags.scale.is_some() || flags.mean.or(flags.deviation).is_some(),
            ..recipe
        };
        ensure!(!recipe.deviation.contains(&0.0), "a deviation cannot be zero");
        Ok(recipe)
    }

    pub fn of(preset: Preset) -> Self {
        let (resize, filter, [mean, deviation]) = match preset {
            Preset::Imagenet => (Resize::Share(0.875), Filter::Bilinear, IMAGENET),
            Preset::Timm => (Resize::Share(0.95), Filter::Bicubic, IMAGENET),
            Preset::Clip => (Resize::Share(1.0), Filter::Bicubic, CLIP),
            Preset::Inception => (Resize::Fit, Filter::Bilinear, [[0.5; 3]; 2]),
            Preset::Unit => (Resize::Fit, Filter::Bilinear, [[0.0; 3], [1.0; 3]]),
        };
        Self {
            resize,
            filter,
            crop: None,
            floors_margin: false,
            scale: 1.0,
            mean,
            deviation,
            bgr: false,
            origin: Vec::new(),
            is_scaled_by_flag: false,
        }
    }

    /// A model that takes bytes scales them itself.
    pub fn for_input(&self, element: ElementType, channels: usize) -> Result<Self> {
        if element == ElementType::U8 {
            ensure!(!self.is_scaled_by_flag, "an input of u8 takes no --scale, --mean or --std");
            return Ok(Self { scale: 255.0, mean: [0.0; 3], deviation: [1.0; 3], ..self.clone() });
        }
        let is_even = [self.mean, self.deviation].iter().all(|own| *own == [own[0]; 3]);
        ensure!(channels == 3 || is_even, "a grey input takes one --mean and one --std, not three");
        Ok(self.clone())
    }

    /// The size after resizing and that after cropping, for an input of this width and height.
    pub fn sizes(
        &self,
        own: Size,
        width: Option<u32>,
        height: Option<u32>,
    ) -> Result<(Size, Size)> {
        let fitted = |other: Size| Size {
            width: width.unwrap_or(other.width),
            height: height.unwrap_or(other.height),
        };
        let scaled = |side: u32, from: u32, to: u32| {
            (u64::from(side) * u64::from(to) / u64::from(from)).try_into().unwrap_or(u32::MAX)
        };
        let by = |from: u32, to: u32| Size {
            width: scaled(own.width, from, to).max(1),
            height: scaled(own.height, from, to).max(1),
        };
        let (shorter, longer) = (own.width.min(own.height), own.width.max(own.height));
        let mut crop = self.crop;
        let resized = match self.resize {
            Resize::Keep => own,
            Resize::Fit => fitted(own),
            Resize::Stretch(size) => size,
            Resize::Shorter { side, most: Some(most) } if scaled(longer, shorter, side) > most => {
                by(longer, most)
            }
            Resize::Shorter { side, .. } => by(shorter, side),
            Resize::Share(share) => {
                let crop = *crop.get_or_insert(fitted(Size::square(USUAL_SIDE)));
                let [width, height] =
                    [crop.width, crop.height].map(|side| (f64::from(side) / share) as u32);
                let by_width = by(own.width, width);
                if by_width.height >= height { by_width } else { by(own.height, height) }
            }
        };
        let crop = crop.unwrap_or_else(|| fitted(resized));
        ensure!(
            crop.width <= resized.width && crop.height <= resized.height,
            "{crop} cannot be cropped from {resized}: give another --resize or --crop"
        );
        ensure!(
            crop == fitted(crop),
            "the picture would be {crop}, but the input takes {}: give --resize and --crop, or a --preset",
            fitted(crop)
        );
        Ok((resized, crop))
    }

    /// How much of `excess` is cut before the centre.
    pub fn margin(&self, excess: u32) -> u32 {
        if self.floors_margin {
            excess / 2
        } else {
            (f64::from(excess) / 2.0).round_ties_even() as u32
        }
    }

    pub fn describe(&self, own: Size, resized: Size, cropped: Size, channels: usize) -> String {
        let mut steps = vec![format!("a {own} picture")];
        if resized != own {
            steps.push(format!("resized to {resized} ({})", word(&self.filter)));
        }
        steps.extend((cropped != resized).then(|| format!("cropped to {cropped}")));
        let colours = match (channels, self.bgr) {
            (1, _) => "grey",
            (_, true) => "BGR",
            _ => "RGB",
        };
        steps.push(format!("{colours} from 0 to {}", self.scale as f32));
        steps.push(match (&self.mean[..channels], &self.deviation[..channels]) {
            _ if (self.mean, self.deviation) == ([0.0; 3], [1.0; 3]) => {
                "with no mean or deviation applied".to_owned()
            }
            (mean, deviation) => format!("with the mean {mean:?} and the deviation {deviation:?}"),
        });
        steps
            .extend((!self.origin.is_empty()).then(|| format!("by {}", self.origin.join(" and "))));
        steps.join(", ")
    }
}

fn word(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
