//! The size that a picture is resized to.
//!
//! Each rule rounds as the library that it comes from does, since one pixel more shifts all others.

use crate::picture::Size;

#[derive(Clone, Copy, PartialEq)]
pub enum Sizing {
    Keep,
    /// To the input's size, along the axes where it has one.
    Fit,
    Stretch(Size),
    Shorter(u32),
    /// DETR's: the shorter side, unless the longer would pass `most`.
    Bounded {
        shorter: u32,
        most: u32,
        /// YOLOS scales the height of an upright picture even if its width is already right.
        rescales_upright: bool,
    },
    /// ViLT's form of the same.
    Capped(u32),
    /// As large as fits into this size.
    Within(Size),
    /// SAM's: the longer side.
    Longer(u32),
    /// Janus's: the longer side, and no side below `least`.
    LongerWithLeast {
        side: u32,
        least: u32,
    },
    /// DPT's: to this size, or by the one of its two scales that is nearer to 1.
    Nearest {
        size: Size,
        keeps_aspect: bool,
        multiple: u32,
    },
    /// timm's: so that the crop is this share of the whole.
    Share(f64, CropMode),
}

#[derive(Clone, Copy, PartialEq)]
pub enum CropMode {
    Centre,
    Squash,
    Border,
}

/// Rounds each side to a multiple of this number.
#[derive(Clone, Copy)]
pub enum Multiple {
    Down(u32),
    Up(u32),
    /// Up, and by a whole step if it is a multiple already.
    Above(u32),
}

impl Multiple {
    pub fn of(self, size: Size) -> Size {
        let round = |side: u32| match self {
            Self::Down(step) => side / step * step,
            Self::Up(step) => side.div_ceil(step).saturating_mul(step),
            Self::Above(step) => (side / step).saturating_add(1).saturating_mul(step),
        };
        Size { width: round(size.width), height: round(size.height) }
    }
}

fn sides(size: Size) -> [f64; 2] {
    [size.width, size.height].map(f64::from)
}

/// It drops the fractions.
fn whole([width, height]: [f64; 2]) -> Size {
    Size { width: width as u32, height: height as u32 }
}

impl Sizing {
    /// `target` is the crop for [`Self::Share`], and else the size that the input would give `original`.
    pub fn of(self, original: Size, target: Size) -> Size {
        let both @ [width, height] = sides(original);
        let (shorter, longer) = (width.min(height), width.max(height));
        let oriented = |short: f64, long: f64| {
            whole(if width < height { [short, long] } else { [long, short] })
        };
        match self {
            Self::Keep => original,
            Self::Fit => target,
            Self::Stretch(size) => size,
            Self::Shorter(side) => oriented(side.into(), f64::from(side) * longer / shorter),
            Self::Bounded { shorter: side, most, rescales_upright } => {
                let [mut side, most] = [side, most].map(f64::from);
                if longer / shorter * side > most {
                    side = most * shorter / longer;
                }
                match side.round_ties_even() {
                    short if short == shorter && !(rescales_upright && width < height) => original,
                    short => oriented(short, side * longer / shorter),
                }
            }
            Self::Capped(side) => {
                let side = f64::from(side);
                let (long, most) = (longer * (side / shorter), (1333.0 / 800.0 * side).floor());
                let scale = (most / long).min(1.0);
                oriented(side * scale + 0.5, long * scale + 0.5)
            }
            Self::Within(size) => {
                let [across, down] = sides(size);
                let scale = (across / width).min(down / height);
                whole(both.map(|side| side * scale))
            }
            Self::Longer(length) => {
                whole(both.map(|side| side * (f64::from(length) / longer) + 0.5))
            }
            Self::LongerWithLeast { side, least } => {
                let scale = f64::from(side) / longer;
                whole(both.map(|side| (side * scale).round_ties_even().max(least.into())))
            }
            Self::Nearest { size, keeps_aspect, multiple } => {
                let ([across, down], step) = (sides(size), f64::from(multiple));
                let scales = match [across / width, down / height] {
                    scales if !keeps_aspect => scales,
                    [across, down] if (1.0 - across).abs() < (1.0 - down).abs() => [across; 2],
                    [_, down] => [down; 2],
                };
                whole(
                    [0, 1].map(|axis| (scales[axis] * both[axis] / step).round_ties_even() * step),
                )
            }
            Self::Share(share, mode) => {
                let outer = whole(sides(target).map(|side| side / share));
                let [across, down] = sides(outer);
                let ratio = match mode {
                    CropMode::Squash => return outer,
                    CropMode::Centre if across == down => {
                        return Self::Shorter(outer.width).of(original, target);
                    }
                    CropMode::Centre => (width / across).min(height / down),
                    CropMode::Border => (width / across).max(height / down),
                };
                whole(both.map(|side| (side / ratio).round_ties_even()))
            }
        }
    }
}

/// Donut's second resize, for a picture that passes `size`.
pub fn thumbnail(original: Size, size: Size) -> Size {
    let cut =
        Size { width: original.width.min(size.width), height: original.height.min(size.height) };
    let ([width, height], [across, down]) = (sides(original), sides(cut));
    match original.height.cmp(&original.width) {
        std::cmp::Ordering::Greater if cut != original => whole([width * down / height, down]),
        std::cmp::Ordering::Less if cut != original => whole([across, height * across / width]),
        _ => cut,
    }
}
