//! Pictures, as the tensors that models take and give.

mod config;
mod decode;
mod recipe;
mod resize;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use image::imageops;
use image::{ExtendedColorType, ImageEncoder, Rgb, codecs::png::PngEncoder};
use knok_run::{Dim, ElementType, Port, Tensor};

use crate::arguments::Size;
pub use recipe::Recipe;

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
        // A first axis of one may be the batch of a grey picture, which is laid out the same.
        let (channels, channels_first) = match (colours(a), colours(c)) {
            (Some(channels), _) => (channels, true),
            (_, Some(channels)) => (channels, false),
            // Hugging Face's exports leave even the channels open.
            _ if is_channels(c) => (3, false),
            _ if is_channels(a) || shape.len() == 4 && a.as_symbol().is_some() => (3, true),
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

/// The tensor for `port`, and the words for what was done.
pub fn read(path: &Path, port: &Port, recipe: &Recipe) -> Result<(Tensor, String)> {
    let ty = &port.ty;
    let Some(arrangement) = Arrangement::of(&ty.shape)
        .filter(|_| ty.element.is_float() || ty.element == ElementType::U8)
    else {
        bail!(
            "expected {ty}, but got a picture, which needs floats or u8 with 1 or 3 channels, a height and a width"
        );
    };
    let channels = arrangement.channels;
    let recipe = &recipe.for_input(ty.element, channels)?;
    let original = decode::decode(path).context("cannot decode the picture")?;
    let own = Size { width: original.width(), height: original.height() };
    let (resized, size) = recipe.sizes(own, arrangement.width, arrangement.height)?;
    decode::within_limit(resized)?;
    decode::within_limit(Size { height: own.height, ..resized })?;
    let whole = resize::resize(original, resized, recipe.filter);
    let left = recipe.margin(resized.width - size.width);
    let top = recipe.margin(resized.height - size.height);
    let picture = imageops::crop_imm(&whole, left, top, size.width, size.height).to_image();

    let sample = |pixel: &Rgb<u16>, channel: usize| {
        let colours = pixel.0.map(|value| f64::from(value) / f64::from(u16::MAX));
        let value = match channels {
            // The weights of ITU-R BT.601, which Pillow and OpenCV use.
            1 => 0.299 * colours[0] + 0.587 * colours[1] + 0.114 * colours[2],
            _ => colours[if recipe.bgr { 2 - channel } else { channel }],
        };
        let value = (value * recipe.scale - recipe.mean[channel]) / recipe.deviation[channel];
        if ty.element.is_float() { value } else { value.round() }
    };
    let (height, width) = (size.height as usize, size.width as usize);
    let mut values = vec![0.0; channels * height * width];
    for (place, pixel) in picture.pixels().enumerate() {
        for channel in 0..channels {
            values[arrangement.position(place, channel, height * width)] = sample(pixel, channel);
        }
    }
    let mut shape = Vec::from_iter((ty.rank() == 4).then_some(1));
    shape.extend(match arrangement.channels_first {
        true => [channels, height, width],
        false => [height, width, channels],
    });
    let words = recipe.describe(own, resized, size, channels);
    Ok((Tensor::from_floats(ty.element, &shape, values)?, words))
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
