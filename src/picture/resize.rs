//! Resizing with the roundings of Pillow, since those can decide between close classes.

use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageBuffer, Pixel, Rgb};

use super::decode::Picture;
use crate::picture::{Filter, Size};

/// What one step of eight bits is in sixteen.
const STEP: u16 = 257;

#[derive(Clone, Copy, PartialEq)]
pub enum Resampler {
    Pillow,
    /// Always starts with the width, and breaks ties between nearest pixels in its own way.
    Torch,
    /// The same without rounding to eight bits.
    Unrounded,
    /// Bilinear between the four pixels around each point, with no smoothing.
    Points,
    /// The same after a Gaussian blur, as in scikit-image.
    BlurredPoints,
}

/// The places along an axis that make up one pixel, and their weights.
type Taps = Vec<(u32, f64)>;

pub fn resize(picture: Picture, size: Size, filter: Filter, resampler: Resampler) -> Picture {
    let filter = match (resampler, filter) {
        (Resampler::Points, _) => {
            return weighted(&picture, size, |from, to| points(from, to, 0.0));
        }
        (Resampler::BlurredPoints, _) => {
            let blur = |from: u32, to: u32| (f64::from(from) / f64::from(to) - 1.0) / 2.0;
            return weighted(&picture, size, |from, to| points(from, to, blur(from, to)));
        }
        (_, Filter::Nearest) => {
            return weighted(&picture, size, |from, to| nearest(from, to, resampler));
        }
        (_, Filter::Bilinear) => FilterType::Triangle,
        (_, Filter::Bicubic) => FilterType::CatmullRom,
        (_, Filter::Lanczos) => FilterType::Lanczos3,
    };
    // Pillow starts with the height if that shrinks by more than twice as much as the width.
    let [across, down] = [(picture.width(), size.width), (picture.height(), size.height)]
        .map(|(from, to)| i64::from(from) - i64::from(to));
    let is_height_first = resampler == Resampler::Pillow && down > (2 * across).max(0);
    if resampler == Resampler::Unrounded || picture.iter().any(|value| value % STEP != 0) {
        return by_axis(picture, size, filter, is_height_first);
    }
    let narrow = DynamicImage::from(picture).into_rgb8();
    DynamicImage::from(by_axis(narrow, size, filter, is_height_first)).into_rgb16()
}

/// Rounds and clips after each axis. `imageops` starts with the height, so it gets the picture on
/// its side for the width.
fn by_axis<P: Pixel + 'static>(
    picture: ImageBuffer<P, Vec<P::Subpixel>>,
    size: Size,
    filter: FilterType,
    is_height_first: bool,
) -> ImageBuffer<P, Vec<P::Subpixel>> {
    let along_height = |own: &ImageBuffer<P, Vec<P::Subpixel>>, height| {
        imageops::resize(own, own.width(), height, filter)
    };
    let along_width = |own: &ImageBuffer<P, Vec<P::Subpixel>>| {
        imageops::rotate270(&along_height(&imageops::rotate90(own), size.width))
    };
    match is_height_first {
        true => along_width(&along_height(&picture, size.height)),
        false => along_height(&along_width(&picture), size.height),
    }
}

fn weighted(picture: &Picture, size: Size, taps: impl Fn(u32, u32) -> Vec<Taps>) -> Picture {
    fn sum(taps: &Taps, pixel: impl Fn(u32) -> Rgb<u16>) -> Rgb<u16> {
        let term =
            |channel: usize, &(at, weight): &(u32, f64)| weight * f64::from(pixel(at)[channel]);
        Rgb([0, 1, 2]
            .map(|channel| taps.iter().map(|tap| term(channel, tap)).sum::<f64>().round() as u16))
    }
    let (columns, rows) = (taps(picture.width(), size.width), taps(picture.height(), size.height));
    let narrowed = Picture::from_fn(size.width, picture.height(), |x, y| {
        sum(&columns[x as usize], |at| picture[(at, y)])
    });
    Picture::from_fn(size.width, size.height, |x, y| sum(&rows[y as usize], |at| narrowed[(x, at)]))
}

/// Each library's own rounding errors decide the ties, which are common.
fn nearest(from: u32, to: u32, resampler: Resampler) -> Vec<Taps> {
    let step = f64::from(from) / f64::from(to);
    let summed = std::iter::successors(Some(step / 2.0), |centre| Some(centre + step));
    let place = |(index, centre): (u32, f64)| match resampler {
        Resampler::Torch => {
            ((f64::from(index) + 0.5) * f64::from(from as f32 / to as f32)) as f32 as u32
        }
        _ => centre as u32,
    };
    (0..to).zip(summed).map(|own| vec![(place(own).min(from - 1), 1.0)]).collect()
}

/// `blur` is the deviation of the Gaussian, if it is positive. The edges are mirrored for it.
fn points(from: u32, to: u32, blur: f64) -> Vec<Taps> {
    let radius = (3.0 * blur.max(0.0)).ceil() as i64;
    let bell =
        |offset: i64| if offset == 0 { 1.0 } else { (-0.5 * (offset as f64 / blur).powi(2)).exp() };
    let (total, last) = ((-radius..=radius).map(bell).sum::<f64>(), i64::from(from) - 1);
    let blurred = |(place, weight): (i64, f64)| {
        (-radius..=radius).map(move |offset| {
            let mirrored = last - (last - (place.min(last) + offset).abs()).abs();
            (mirrored.max(0) as u32, weight * bell(offset) / total)
        })
    };
    let taps = |index: u32| {
        let point = ((f64::from(index) + 0.5) * f64::from(from) / f64::from(to) - 0.5).max(0.0);
        let (before, share) = (point as i64, point.fract());
        [(before, 1.0 - share), (before + 1, share)].into_iter().flat_map(blurred).collect()
    };
    (0..to).map(taps).collect()
}
