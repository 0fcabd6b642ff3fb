//! From a tensor to a PNG file.

use anyhow::{Result, bail, ensure};
use image::{ExtendedColorType, ImageEncoder, codecs::png::PngEncoder};

use super::{Arrangement, Png};
use crate::{ElementType, Tensor};

pub fn encode(tensor: &Tensor) -> Result<Png> {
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
    Ok(Png { bytes: file, black, white })
}
