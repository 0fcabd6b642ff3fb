//! The flags that give a model its inputs.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use knok_run::picture::{Filter, PictureOptions, Preset, Resize, Size};

#[derive(Args)]
pub struct Inputs {
    /// An array (.npy, .npz, .safetensors, .json, .pb), a picture (.jpg, .png, .webp), a sound (.wav), a
    /// folder of them, or a value in JSON such as sr=16000. Unnamed ones fill the inputs in order
    #[arg(long = "input", value_name = "[NAME=]FILE")]
    pub files: Vec<OsString>,
    /// A sentence for a language model. Several make a batch
    #[arg(long = "text", value_name = "TEXT", allow_hyphen_values = true)]
    pub texts: Vec<String>,
    /// The second sentence of a pair, one for each --text
    #[arg(long = "text-pair", value_name = "TEXT", allow_hyphen_values = true, requires = "texts")]
    pub pairs: Vec<String>,
    /// [default: the model's tokenizer.json]
    #[arg(long, value_name = "FILE", requires = "texts")]
    pub tokenizer: Option<PathBuf>,
    /// The seed of the inputs that are made when none is given
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub pictures: Pictures,
}

impl Inputs {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.texts.is_empty()
    }
}

const PICTURES: &str = "Pictures";

#[derive(Args)]
pub struct Pictures {
    /// A usual preparation [default: that of the model's image processor or timm config]
    #[arg(long, value_name = "NAME", value_parser = one_of(Preset::ALL), help_heading = PICTURES)]
    pub preset: Option<Preset>,
    /// Resize the shorter side to N, or stretch to WxH
    #[arg(long, value_name = "N|WxH", value_parser = resize, help_heading = PICTURES)]
    pub resize: Option<Resize>,
    /// Then keep the centre [default: the input's size]
    #[arg(long, value_name = "N|WxH", value_parser = size, help_heading = PICTURES)]
    pub crop: Option<Size>,
    /// How to resize
    #[arg(long, value_name = "NAME", value_parser = one_of(Filter::ALL), help_heading = PICTURES)]
    pub filter: Option<Filter>,
    /// The value of white, before the mean and the deviation [default: 1]
    #[arg(long, value_name = "N", value_parser = finite, help_heading = PICTURES)]
    pub scale: Option<f64>,
    /// Subtracted from each channel: one number, or three
    #[arg(long, value_name = "R,G,B", value_parser = channels, allow_hyphen_values = true, help_heading = PICTURES)]
    pub mean: Option<[f64; 3]>,
    /// The deviation, by which each channel is then divided
    #[arg(long = "std", value_name = "R,G,B", value_parser = channels, help_heading = PICTURES)]
    pub deviation: Option<[f64; 3]>,
    /// Put blue first. The mean and the deviation are then in that order
    #[arg(long, help_heading = PICTURES)]
    pub bgr: bool,
}

impl Pictures {
    pub fn options(&self) -> PictureOptions {
        let mut options = PictureOptions::default();
        (options.preset, options.filter, options.bgr) = (self.preset, self.filter, self.bgr);
        (options.resize, options.crop) = (self.resize, self.crop);
        (options.scale, options.mean, options.deviation) = (self.scale, self.mean, self.deviation);
        options
    }
}

fn one_of<T: Copy + Send + Sync>(
    choices: &'static [(T, &'static str, &'static str)],
) -> impl TypedValueParser<Value = T> {
    let values = choices.iter().map(|(_, name, help)| PossibleValue::new(name).help(help));
    PossibleValuesParser::new(values).try_map(|given| {
        choices
            .iter()
            .find(|(_, name, _)| *name == given)
            .map(|choice| choice.0)
            .ok_or("no such choice")
    })
}

fn size(text: &str) -> Result<Size, &'static str> {
    let (width, height) = text.split_once('x').unwrap_or((text, text));
    let side = |text: &str| text.parse().ok().filter(|&side| side > 0);
    let size = side(width).zip(side(height)).map(|(width, height)| Size { width, height });
    size.ok_or("expected a number of pixels, or a width, `x` and a height")
}

fn resize(text: &str) -> Result<Resize, &'static str> {
    size(text).map(|size| match text.contains('x') {
        true => Resize::Stretch(size),
        false => Resize::Shorter(size.width),
    })
}

fn finite(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|value: &f64| value.is_finite()).ok_or("expected a number")
}

fn channels(text: &str) -> Result<[f64; 3], &'static str> {
    match text.split(',').map(finite).collect::<Result<Vec<_>, _>>()?[..] {
        [all] => Ok([all; 3]),
        [red, green, blue] => Ok([red, green, blue]),
        _ => Err("expected one number, or three with commas between them"),
    }
}
