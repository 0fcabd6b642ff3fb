//! From a picture's file to an input.

use anyhow::{Context, Result, bail, ensure};

use super::geometry::{Content, Fixed};
use super::recipe::Recipe;
use super::{Arrangement, PictureOptions, Prepared, Size, decode};
use crate::{Dim, ElementType, Port, SideFiles, Tensor};

pub fn prepare(
    bytes: &[u8],
    port: &Port,
    options: &PictureOptions,
    side_files: &SideFiles,
) -> Result<Prepared> {
    let ty = &port.ty;
    let takes_bytes = ty.element == ElementType::U8;
    let Some(arrangement) =
        Arrangement::of(&ty.shape).filter(|_| ty.element.is_float() || takes_bytes)
    else {
        bail!(
            "expected {ty}, but got a picture, which needs floats or u8 with 1 or 3 channels, a height and a width"
        );
    };
    let original = decode::decode(bytes).context("cannot decode the picture")?;
    let recipe = Recipe::choose(options, side_files, &arrangement, takes_bytes)?;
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
    let tensor = Tensor::from_floats(ty.element, &shape, values)?;
    Ok(Prepared { tensor, description: steps.join(", "), content })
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
