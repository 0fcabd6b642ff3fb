//! Resizing with the roundings of Pillow, since those can decide between close classes.

use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageBuffer, Pixel};

use super::decode::Picture;
use crate::arguments::{Filter, Size};

/// What one step of eight bits is in sixteen.
const STEP: u16 = 257;

pub fn resize(picture: Picture, size: Size, filter: Filter) -> Picture {
    let filter = match filter {
        Filter::Nearest => FilterType::Nearest,
        Filter::Bilinear => FilterType::Triangle,
        Filter::Bicubic => FilterType::CatmullRom,
        Filter::Lanczos => FilterType::Lanczos3,
    };
    if picture.iter().any(|value| value % STEP != 0) {
        return by_axis(picture, size, filter);
    }
    let narrow = DynamicImage::from(picture).into_rgb8();
    DynamicImage::from(by_axis(narrow, size, filter)).into_rgb16()
}

/// The width comes first. `imageops` starts with the height, so it gets the picture on its side.
fn by_axis<P: Pixel + 'static>(
    picture: ImageBuffer<P, Vec<P::Subpixel>>,
    size: Size,
    filter: FilterType,
) -> ImageBuffer<P, Vec<P::Subpixel>> {
    let narrowed =
        imageops::resize(&imageops::rotate90(&picture), picture.height(), size.width, filter);
    imageops::resize(&imageops::rotate270(&narrowed), size.width, size.height, filter)
}
