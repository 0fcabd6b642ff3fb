//! Which axes of a tensor hold the channels, the height and the width of a picture.

use crate::Dim;

/// How a tensor holds a picture.
pub struct Arrangement {
    pub channels: usize,
    pub channels_first: bool,
    pub height: Option<u32>,
    pub width: Option<u32>,
}

impl Arrangement {
    pub fn of(shape: &[Dim]) -> Option<Self> {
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
    pub fn position(&self, place: usize, channel: usize, pixels: usize) -> usize {
        if self.channels_first { channel * pixels + place } else { place * self.channels + channel }
    }
}
