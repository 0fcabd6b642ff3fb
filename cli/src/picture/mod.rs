//! Pictures, as the tensors that models take and give.

mod config;
mod decode;
mod geometry;
mod recipe;
mod resize;
mod sizing;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use image::{ExtendedColorType, ImageEncoder, codecs::png::PngEncoder};
use knok_run::{Dim, ElementType, Port, Tensor};

use crate::arguments::{Pictures, Size};
use crate::beside::Beside;
pub use geometry::Content;
use geometry::Fixed;
use recipe::Recipe;

/// How a tensor holds a picture.
struct Arrangement {
    channels: usize,
    channels_first: bool,
    height: Option<u32>,
    width: Option<u32>,
}

impl Arrangement {
    fn of(shape: &[Dim]) -> Option<Self> {
        let colours = |size: &Dim| size.as_usize().filter(|count| [1, 3].contains(count));
        let ([_, a, b, c] | [a, b, c]) = shape else { return None };
        let is_channels = |size: &Dim| size.as_symbol().is_some_and(|own| own.contains("channel"));
        let is_open = |size: &Dim| size.as_symbol().is_some();
        // A first axis of one may be the batch of a grey picture, which is laid out the same.
        let (channels, channels_first) = match (colours(a), colours(c)) {
            (Some(channels), _) => (channels, true),
            (_, Some(channels)) => (channels, false),
            // Hugging Face's exports leave even the channels open.
            _ if is_channels(c) => (3, false),
            _ if is_channels(a) => (3, true),
            // `[n, height, width, 4]` has its channels last, and too many.
            _ if shape.len() == 4 && is_open(a) && (is_open(c) || !is_open(b)) => (3, true),
            _ => return None,
        };
        let side = |size: &Dim| size.as_usize().map(|size| size.try_into().unwrap_or(u32::MAX));
        let [height, width] = if channels_first { [b, c] } else { [a, b] }.map(side);
        Some(Self { channels, channels_first, height, width })
    }

    /// Where a channel of the pixel at `place` lies, among `pixels` pixels.
    fn position(&self, place: usize, channel: usize, pixels: usize) -> usize {
        if self.channels_first { channel * pixels + place } else { place * self.channels + channel }
    }
}

/// The tensor for `port`, the part of it that is no padding, and the words for what was done.
pub fn read(
    path: &Path,
    port: &Port,
    flags: &Pictures,
    beside: &Beside,
) -> Result<(Tensor, Content, String)> {
    let ty = &port.ty;
    let takes_bytes = ty.element == ElementType::U8;
    let Some(arrangement) =
        Arrangement::of(&ty.shape).filter(|_| ty.element.is_float() || takes_bytes)
    else {
        bail!(
            "expected {ty}, but got a picture, which needs floats or u8 with 1 or 3 channels, a height and a width"
        );
    };
    let original = decode::decode(path).context("cannot decode the picture")?;
    let recipe = Recipe::choose(flags, beside, &arrangement, takes_bytes)?;
    let fixed = Fixed { width: arrangement.width, height: arrangement.height };
    let shaped = recipe.geometry.apply(original, fixed)?;

    let (channels, content) = (arrangement.channels, shaped.content());
    let scaling = if takes_bytes { recipe.values.of_bytes() } else { recipe.values };
    let (height, width) = (content.whole.height as usize, content.whole.width as usize);
    let mut values = vec![0.0; channels * height * width];
    for (place, (x, y, pixel)) in shaped.picture.enumerate_pixels().enumerate() {
        for channel in 0..channels {
            let value = match content.has(x, y) {
                true => scaling.sample(pixel, channel, channels),
                false if takes_bytes => recipe.values.neutral_byte(channel),
                false => 0.0,
            };
            values[arrangement.position(place, channel, height * width)] =
                if takes_bytes { value.round() } else { value };
        }
    }
    let mut shape = Vec::from_iter((ty.rank() == 4).then_some(1));
    shape.extend(match arrangement.channels_first {
        true => [channels, height, width],
        false => [height, width, channels],
    });
    let mut steps = shaped.steps;
    steps.push(scaling.describe(channels));
    steps
        .extend((!recipe.origin.is_empty()).then(|| format!("by {}", recipe.origin.join(" and "))));
    Ok((Tensor::from_floats(ty.element, &shape, values)?, content, steps.join(", ")))
}

/// The `pixel_mask` of Hugging Face's detectors: ones on the picture, and zeros on its padding.
pub fn mask(content: &Content, port: &Port) -> Result<Tensor> {
    let (ty, whole) = (&port.ty, content.whole);
    let [_, height, width] = &ty.shape[..] else { bail!("{ty} is no batch of masks") };
    let side = |size: &Dim, own: u32| {
        size.as_usize().map_or(own, |size| size.try_into().unwrap_or(u32::MAX))
    };
    let size = Size { width: side(width, whole.width), height: side(height, whole.height) };
    // Some exports fix the mask's size, and the model stretches it.
    ensure!(
        size == whole || content.is_whole(),
        "the padded picture is {whole}, but its mask is {size}: give the mask with --input"
    );
    decode::within_limit(size)?;
    let places = (0..size.height).flat_map(|y| (0..size.width).map(move |x| (x, y)));
    let values = places.map(|(x, y)| i128::from(content.is_whole() || content.has(x, y)));
    let shape = [1, size.height as usize, size.width as usize];
    Ok(match ty.element.is_float() {
        true => Tensor::from_floats(ty.element, &shape, values.map(|value| value as f64))?,
        false => Tensor::from_integers(ty.element, &shape, values)?,
    })
}

fn word(choice: &impl clap::ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// A PNG file, and the words for how its values were chosen. The pictures of a batch are stacked.
pub fn encode(tensor: &Tensor) -> Result<(Vec<u8>, String)> {
    let ty = tensor.ty();
    let arrangement = match &ty.shape[..] {
        [height, width] => Arrangement::of(&[1.into(), height.clone(), width.clone()]),
        shape => Arrangement::of(shape),
    };
    let usable = !tensor.is_empty() && ty.element.part().is_none();
    let Some(arrangement @ Arrangement { channels, height: Some(height), width: Some(width), .. }) =
        arrangement.filter(|_| usable)
    else {
        bail!("{ty} is no picture, which has a height, a width, and 1 or 3 channels");
    };
    let values = tensor.to_floats();
    let finite = || values.iter().copied().filter(|value| value.is_finite());
    let (low, high) = (finite().fold(0.0, f64::min), finite().fold(0.0, f64::max));
    // Models that make pictures overshoot a little, and that is clipped.
    let usual = [(0.0, 1.0), (-1.0, 1.0), (0.0, 255.0)].into_iter().find(|&(black, white)| {
        let slack = if ty.element.is_float() { (white - black) / 2.0 - 0.01 } else { 0.0 };
        let is_apt = match ty.element {
            ElementType::U8 => white == 255.0,
            _ => white != 255.0 || high > 64.0,
        };
        is_apt && low >= black - slack && high <= white + slack
    });
    let (black, white) = usual.unwrap_or((low, high));

    let pixels = height as usize * width as usize;
    let mut bytes = Vec::with_capacity(values.len());
    for picture in values.chunks(pixels * channels) {
        for (place, channel) in (0..pixels).flat_map(|at| (0..channels).map(move |own| (at, own))) {
            let value = picture[arrangement.position(place, channel, pixels)];
            bytes.push((255.0 * (value - black) / (white - black)).round() as u8);
        }
    }
    let rows = values.len() / channels / width as usize;
    ensure!(rows < 1 << 31, "{ty} is too tall for a picture");
    let colours = if channels == 1 { ExtendedColorType::L8 } else { ExtendedColorType::Rgb8 };
    let mut file = Vec::new();
    PngEncoder::new(&mut file).write_image(&bytes, width, rows as u32, colours)?;
    Ok((file, format!(", with {black} as black and {white} as white")))
}
