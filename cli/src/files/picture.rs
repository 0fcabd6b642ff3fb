//! Pictures, fitted to the input that they are for.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageReader, Rgb32FImage};
use knok_run::{Dim, ElementType, Port, Tensor};

use crate::console::Console;

const MAX_PIXELS: u64 = 1 << 26;

/// How an input holds a picture.
struct Arrangement<'a> {
    channels: usize,
    channels_first: bool,
    height: &'a Dim,
    width: &'a Dim,
}

impl<'a> Arrangement<'a> {
    fn of(shape: &'a [Dim]) -> Option<Self> {
        let colours = |size: &Dim| size.as_usize().filter(|count| [1, 3].contains(count));
        let ([_, a, b, c] | [a, b, c]) = shape else { return None };
        let first =
            colours(a).map(|channels| Self { channels, channels_first: true, height: b, width: c });
        // A first axis of one may be the batch of a grey picture, which is laid out the same.
        first.or_else(|| {
            Some(Self { channels: colours(c)?, channels_first: false, height: a, width: b })
        })
    }
}

pub fn read(path: &Path, port: &Port, console: &Console) -> Result<Tensor> {
    let ty = &port.ty;
    let Some(arrangement) = Arrangement::of(&ty.shape)
        .filter(|_| ty.element.is_float() || ty.element == ElementType::U8)
    else {
        bail!(
            "expected {ty}, but got a picture, which needs floats or u8 with 1 or 3 channels, a height and a width"
        );
    };
    let original = decode(path).context("cannot decode the picture")?;
    let size = |wanted: &Dim, own: u32| {
        wanted.as_usize().map_or(own, |size| size.try_into().unwrap_or(u32::MAX))
    };
    let (width, height) =
        (size(arrangement.width, original.width()), size(arrangement.height, original.height()));
    within_limit(width, height)?;
    let picture = imageops::resize(&original, width, height, FilterType::Triangle);

    let Arrangement { channels, channels_first, .. } = arrangement;
    let sample = |pixel: &image::Rgb<f32>, channel: usize| {
        let [red, green, blue] = pixel.0.map(f64::from);
        // The weights of ITU-R BT.601, which Pillow and OpenCV use.
        let value = if channels == 1 {
            0.299 * red + 0.587 * green + 0.114 * blue
        } else {
            pixel[channel].into()
        };
        if ty.element.is_float() { value } else { (255.0 * value).round() }
    };
    let (mut shape, values): (_, Vec<f64>) = if channels_first {
        let planes =
            (0..channels).flat_map(|channel| picture.pixels().map(move |pixel| (pixel, channel)));
        (
            vec![channels, height as usize, width as usize],
            planes.map(|(pixel, channel)| sample(pixel, channel)).collect(),
        )
    } else {
        let samples =
            picture.pixels().flat_map(|pixel| (0..channels).map(move |channel| (pixel, channel)));
        (
            vec![height as usize, width as usize, channels],
            samples.map(|(pixel, channel)| sample(pixel, channel)).collect(),
        )
    };
    shape.splice(..0, (ty.rank() == 4).then_some(1));
    console.note(&format!(
        "input {:?}: a {}x{} picture as {width}x{height} {}, from 0 to {}, with no mean or deviation applied",
        port.name,
        original.width(),
        original.height(),
        if channels == 1 { "grey" } else { "RGB" },
        if ty.element.is_float() { 1 } else { 255 },
    ));
    Ok(Tensor::from_floats(ty.element, &shape, values)?)
}

fn within_limit(width: u32, height: u32) -> Result<()> {
    let fits = (1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height)));
    ensure!(fits, "{width}x{height} is not within the limit of 1 to {MAX_PIXELS} pixels");
    Ok(())
}

/// The picture as a viewer shows it: upright, and on white where it is transparent.
fn decode(path: &Path) -> Result<Rgb32FImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let ((width, height), orientation) = (decoder.dimensions(), decoder.orientation()?);
    within_limit(width, height)?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    let picture = picture.into_rgba32f();
    Ok(Rgb32FImage::from_fn(picture.width(), picture.height(), |x, y| {
        let [red, green, blue, alpha] = picture.get_pixel(x, y).0;
        [red, green, blue].map(|value| value * alpha + (1.0 - alpha)).into()
    }))
}
