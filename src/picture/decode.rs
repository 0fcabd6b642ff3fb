//! Picture files, as a viewer shows them.

use std::io::Cursor;

use crate::Limit;
use anyhow::{Result, ensure};
use image::{DynamicImage, ImageBuffer, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb};

use crate::picture::Size;

pub type Picture = ImageBuffer<Rgb<u16>, Vec<u16>>;

pub fn size_of(picture: &Picture) -> Size {
    Size { width: picture.width(), height: picture.height() }
}

pub fn within_limit(size: Size) -> Result<()> {
    let pixels = u64::from(size.width) * u64::from(size.height);
    ensure!(pixels > 0, "{size} has no pixels");
    ensure!(pixels <= Limit::Pixels.get() as u64, "{size} is past {}", Limit::Pixels);
    Ok(())
}

/// Upright, and on white where it is transparent.
pub fn decode(bytes: &[u8]) -> Result<Picture> {
    ensure!(!bytes.is_empty(), "the file is empty");
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    // The decoder would paint the missing part grey.
    let is_cut = reader.format() == Some(ImageFormat::Jpeg) && !jpeg_ends(bytes);
    ensure!(!is_cut, "the file is truncated");
    let mut limits = Limits::default();
    limits.max_alloc = limits.max_alloc.max(Some(8 * Limit::Pixels.get() as u64));
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    within_limit(Size { width, height })?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    if !picture.has_alpha() {
        return Ok(picture.into_rgb16());
    }
    let is_narrow = picture.color().bytes_per_pixel() == picture.color().channel_count();
    let (picture, white) = (picture.into_rgba16(), u32::from(u16::MAX));
    let laid = Picture::from_fn(picture.width(), picture.height(), |x, y| {
        let [red, green, blue, alpha] = picture.get_pixel(x, y).0.map(u32::from);
        let laid = |value: u32| (white - ((white - value) * alpha + white / 2) / white) as u16;
        [red, green, blue].map(laid).into()
    });
    // Eight bits stay eight, so that they are resized with Pillow's roundings.
    Ok(match is_narrow {
        true => DynamicImage::from(DynamicImage::from(laid).into_rgb8()).into_rgb16(),
        false => laid,
    })
}

/// Whether the end marker follows the first scan. The segments before that may hold a thumbnail.
fn jpeg_ends(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    let mut rest = &bytes[2..];
    while let [0xff, marker, high, low, ..] = *rest
        && marker != START_OF_SCAN
    {
        let length =
            if marker == 0xff { 1 } else { 2 + usize::from(u16::from_be_bytes([high, low])) };
        rest = rest.get(length..).unwrap_or_default();
    }
    rest.windows(2).any(|pair| pair == [0xff, 0xd9])
}
