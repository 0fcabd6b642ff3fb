//! JPEG, PNG and WebP pictures as a model's input, prepared as transformers or timm would.
//!
//! ```no_run
//! # fn main() -> knok_run::Result<()> {
//! # let session = knok_run::Session::load("resnet.knok")?;
//! use knok_run::{SideFiles, picture};
//!
//! let side_files = SideFiles::of("resnet.knok")?;
//! let cat = picture::read("cat.jpg", &session.inputs()[0], &side_files, &Default::default())?;
//! let outputs = session.run_in_order([cat.tensor])?;
//! # Ok(())
//! # }
//! ```

mod arrangement;
mod config;
mod decode;
mod geometry;
mod options;
mod png;
mod prepare;
mod recipe;
mod resize;
mod sizing;

use std::fmt;
use std::path::Path;

use crate::{Error, Port, Result, SideFiles, Tensor};
use arrangement::Arrangement;
pub use options::{Filter, PictureOptions, Preset, Resize, Size};

fn failure(cause: impl Into<anyhow::Error>) -> Error {
    Error::Picture(format!("{:#}", cause.into()))
}

/// A picture that is resized, cropped, padded and normalised for one input.
#[derive(Clone)]
pub struct Prepared {
    /// It has a batch of one, if the input has a batch.
    pub tensor: Tensor,
    /// What was done, and which file or option said so.
    pub description: String,
    content: geometry::Content,
}

impl Prepared {
    /// The `pixel_mask` of Hugging Face's detectors: ones on the picture, and zeros on its padding.
    pub fn mask(&self, port: &Port) -> Result<Tensor> {
        prepare::mask(&self.content, port).map_err(failure)
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Prepared").field("description", &self.description).finish_non_exhaustive()
    }
}

/// Reads a picture for `port`, by the recipe in `side_files` as `options` change it. A recipe that is
/// missing or not understood is an error, since a guess gives plausible, wrong results.
pub fn read(
    path: impl AsRef<Path>,
    port: &Port,
    side_files: &SideFiles,
    options: &PictureOptions,
) -> Result<Prepared> {
    from_bytes(&std::fs::read(path).map_err(failure)?, port, side_files, options)
}

/// [`read`] for the bytes of a file.
pub fn from_bytes(
    bytes: &[u8],
    port: &Port,
    side_files: &SideFiles,
    options: &PictureOptions,
) -> Result<Prepared> {
    prepare::prepare(bytes, port, options, side_files).map_err(failure)
}

/// A PNG file, and the values that its ends stand for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Png {
    /// The file.
    pub bytes: Vec<u8>,
    /// The value that became 0.
    pub black: f64,
    /// The value that became 255.
    pub white: f64,
}

/// Encodes a tensor with one or three channels. The pictures of a batch are stacked.
pub fn to_png(tensor: &Tensor) -> Result<Png> {
    png::encode(tensor).map_err(failure)
}
