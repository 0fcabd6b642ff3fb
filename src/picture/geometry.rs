//! Resizing, cropping and padding, in the order in which they are done.

use anyhow::{Context, Result, ensure};
use image::Rgb;

use super::decode::{Picture, size_of, within_limit};
use super::resize::{Resampler, resize};
use super::sizing::{Multiple, Sizing, thumbnail};
use crate::picture::{Filter, PictureOptions, Resize, Size};

/// The side of the crop where neither the input nor anything else has one.
const USUAL_SIDE: u32 = 224;

#[derive(Clone)]
pub struct Geometry {
    pub first_padding: Option<Padding>,
    pub sizing: Sizing,
    pub multiple: Option<Multiple>,
    pub filter: Filter,
    pub resampler: Resampler,
    pub thumbnail: Option<Size>,
    pub crop: Option<Size>,
    /// Without a crop, it keeps as much as the input takes.
    pub crops_to_input: bool,
    /// Hugging Face rounds half a margin down, and torchvision to the even number.
    pub floors_margin: bool,
    /// What a crop shows beyond the picture. With nothing, such a crop is an error.
    pub crop_fill: Option<Fill>,
    pub last_padding: Option<Padding>,
}

#[derive(Clone, Copy)]
pub struct Padding {
    pub extent: Extent,
    /// Or else the picture is at the top left.
    pub is_centred: bool,
    pub fill: Fill,
}

#[derive(Clone, Copy)]
pub enum Extent {
    Square,
    Size(Size),
    Multiple(Multiple),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fill {
    Colour([u8; 3]),
    Mirror,
    /// Zero in the tensor, whatever the mean and the deviation are.
    Blank,
}

impl Fill {
    pub const BLACK: Self = Self::Colour([0; 3]);
}

/// The sides of an input that are constant.
#[derive(Clone, Copy)]
pub struct Fixed {
    pub width: Option<u32>,
    pub height: Option<u32>,
}

impl Fixed {
    fn or(self, other: Size) -> Size {
        Size {
            width: self.width.unwrap_or(other.width),
            height: self.height.unwrap_or(other.height),
        }
    }
}

/// The part of a padded picture that is not [`Fill::Blank`].
#[derive(Clone, Copy)]
pub struct Content {
    corner: [i64; 2],
    size: Size,
    pub whole: Size,
}

impl Content {
    pub fn has(&self, x: u32, y: u32) -> bool {
        (0..self.size.width.into()).contains(&(i64::from(x) - self.corner[0]))
            && (0..self.size.height.into()).contains(&(i64::from(y) - self.corner[1]))
    }

    pub fn is_whole(&self) -> bool {
        self.size == self.whole
    }
}

/// A picture on its way through the steps.
pub struct Shaped {
    pub picture: Picture,
    blank_around: Option<Content>,
    pub steps: Vec<String>,
}

impl Geometry {
    pub fn new(sizing: Sizing, filter: Filter) -> Self {
        Self {
            first_padding: None,
            sizing,
            multiple: None,
            filter,
            resampler: Resampler::Pillow,
            thumbnail: None,
            crop: None,
            crops_to_input: false,
            floors_margin: false,
            crop_fill: None,
            last_padding: None,
        }
    }

    pub fn with_options(mut self, options: &PictureOptions) -> Self {
        if let Some(resize) = options.resize {
            let (sizing, crop) = match resize {
                Resize::Stretch(size) => (Sizing::Stretch(size), None),
                Resize::Shorter(side) => (Sizing::Shorter(side), self.crop),
            };
            let Self { filter, resampler, floors_margin, .. } = self;
            let plain = Self::new(sizing, filter);
            self = Self { resampler, floors_margin, crop, crops_to_input: true, ..plain };
        } else if options.crop.is_some() && self.sizing == Sizing::Fit {
            self.sizing = Sizing::Keep;
        }
        if let Some(filter) = options.filter {
            (self.filter, self.resampler) = (filter, Resampler::Pillow);
        }
        Self { crop: options.crop.or(self.crop), ..self }
    }

    pub fn apply(&self, picture: Picture, fixed: Fixed) -> Result<Shaped> {
        let steps = vec![format!("a {} picture", size_of(&picture))];
        let mut shaped =
            Shaped { picture, blank_around: None, steps }.padded(self.first_padding)?;
        let (current, mut crop) = (shaped.size(), self.crop);
        let target = match self.sizing {
            Sizing::Share(..) => *crop.get_or_insert(fixed.or(Size::square(USUAL_SIDE))),
            _ => fixed.or(current),
        };
        let size = self.sizing.of(current, target);
        shaped = shaped.resized(self.multiple.map_or(size, |multiple| multiple.of(size)), self)?;
        if let Some(size) = self.thumbnail.map(|most| thumbnail(shaped.size(), most)) {
            shaped = shaped.resized(size, self)?;
        }
        if let Some(crop) = crop.or(self.crops_to_input.then(|| fixed.or(shaped.size()))) {
            shaped = shaped.cropped(crop, self)?;
        }
        let shaped = shaped.padded(self.last_padding)?;
        let (size, wanted) = (shaped.size(), fixed.or(shaped.size()));
        ensure!(
            size == wanted,
            "the picture would be {size}, but the input takes {wanted}: stretch it with \
             --resize {wanted}, or give --resize N and --crop {wanted}, or a --preset"
        );
        Ok(shaped)
    }
}

impl Shaped {
    pub fn size(&self) -> Size {
        size_of(&self.picture)
    }

    pub fn content(&self) -> Content {
        let size = self.size();
        self.blank_around.unwrap_or(Content { corner: [0; 2], size, whole: size })
    }

    fn resized(mut self, size: Size, geometry: &Geometry) -> Result<Self> {
        let current = self.size();
        if size != current {
            within_limit(size)
                .and_then(|()| within_limit(Size { height: current.height, ..size }))
                .with_context(|| {
                    format!("cannot resize {current} to {size}: give another --resize")
                })?;
            self.picture = resize(self.picture, size, geometry.filter, geometry.resampler);
            self.steps.push(format!("resized to {size} ({})", geometry.filter));
        }
        Ok(self)
    }

    fn cropped(self, crop: Size, geometry: &Geometry) -> Result<Self> {
        let current = self.size();
        ensure!(
            geometry.crop_fill.is_some() || fits(crop, current),
            "{crop} cannot be cropped from {current}: give another --resize or --crop"
        );
        let start = |room: i64| match room {
            ..0 if !geometry.floors_margin => (room as f64 / 2.0).round_ties_even() as i64,
            _ => room / 2,
        };
        let fill = geometry.crop_fill.unwrap_or(Fill::BLACK);
        self.placed(crop, room(current, crop).map(start), fill, "cropped")
    }

    fn padded(self, padding: Option<Padding>) -> Result<Self> {
        let Some(Padding { extent, is_centred, fill }) = padding else { return Ok(self) };
        let current = self.size();
        let size = match extent {
            Extent::Square => Size::square(current.width.max(current.height)),
            Extent::Size(size) => size,
            Extent::Multiple(multiple) => multiple.of(current),
        };
        let outgrows_mirror = fill == Fill::Mirror
            && !fits(
                size,
                Size {
                    width: current.width.saturating_mul(2),
                    height: current.height.saturating_mul(2),
                },
            );
        ensure!(
            fits(current, size) && !outgrows_mirror,
            "{current} cannot be padded to {size}: give a --resize"
        );
        let corner = room(current, size).map(|room| if is_centred { room / 2 } else { 0 });
        self.placed(size, corner, fill, "padded")
    }

    /// The picture on a canvas of `size`, with its top left at `corner`.
    fn placed(mut self, size: Size, corner: [i64; 2], fill: Fill, verb: &str) -> Result<Self> {
        let current = self.size();
        if size == current {
            return Ok(self);
        }
        within_limit(size)?;
        let content = Content { corner, size: current, whole: size };
        let mirrored = |place: u32, axis: usize, side: u32| {
            let period = 2 * i64::from(side);
            let place = (i64::from(place) - corner[axis]).rem_euclid(period);
            place.min(period - 1 - place) as u32
        };
        self.picture = Picture::from_fn(size.width, size.height, |x, y| match fill {
            Fill::Colour(colour) if !content.has(x, y) => {
                Rgb(colour.map(|value| u16::from_be_bytes([value; 2])))
            }
            _ => self.picture[(mirrored(x, 0, current.width), mirrored(y, 1, current.height))],
        });
        self.blank_around = (fill == Fill::Blank).then_some(content);
        self.steps.push(format!("{verb} to {size}"));
        Ok(self)
    }
}

fn room(inner: Size, outer: Size) -> [i64; 2] {
    [(inner.width, outer.width), (inner.height, outer.height)]
        .map(|(inner, outer)| i64::from(outer) - i64::from(inner))
}

fn fits(inner: Size, outer: Size) -> bool {
    room(inner, outer).iter().all(|&room| room >= 0)
}
