//! What a caller can say about the preparation of a picture.

use std::fmt;

/// Overrides of the recipe in a model's side files. The command has a flag for each.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct PictureOptions {
    /// Takes the place of the model's recipe.
    pub preset: Option<Preset>,
    /// The first step.
    pub resize: Option<Resize>,
    /// The centre crop that follows. The default is the input's size.
    pub crop: Option<Size>,
    /// How to resize.
    pub filter: Option<Filter>,
    /// The value of white, before the mean and the deviation.
    pub scale: Option<f64>,
    /// Subtracted from each channel.
    pub mean: Option<[f64; 3]>,
    /// The standard deviation, by which each channel is then divided.
    pub deviation: Option<[f64; 3]>,
    /// Puts blue first. The mean and the deviation are then in that order.
    pub bgr: bool,
}

/// Declares an enum whose variants have a name and a description.
macro_rules! choices {
    ($(#[$meta:meta])* $type:ident { $($variant:ident $name:literal $description:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $type {
            $(#[doc = $description] $variant,)*
        }

        impl $type {
            /// Each, with its name on the command line and its description.
            pub const ALL: &[(Self, &str, &str)] = &[$((Self::$variant, $name, $description)),*];
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(Self::ALL[*self as usize].1)
            }
        }
    };
}

choices! {
    /// A common recipe.
    Preset {
        Imagenet "imagenet" "torchvision's: the centre 87.5%, bilinear, with ImageNet's mean and deviation",
        Timm "timm" "That of timm's ResNets: the centre 95%, bicubic, with ImageNet's mean and deviation",
        Clip "clip" "The centre, bicubic, with CLIP's mean and deviation",
        Inception "inception" "Stretched, from -1 to 1",
        Unit "unit" "Stretched, from 0 to 1",
    }
}

choices! {
    /// A resampling filter, as Pillow has it.
    Filter {
        Nearest "nearest" "The nearest pixel",
        Bilinear "bilinear" "Linear, with antialiasing",
        Bicubic "bicubic" "Cubic, with antialiasing",
        Lanczos "lanczos" "Lanczos with three lobes",
    }
}

/// The size of a picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// In pixels.
    pub width: u32,
    /// In pixels.
    pub height: u32,
}

impl Size {
    /// As wide as it is high.
    pub fn square(side: u32) -> Self {
        Self { width: side, height: side }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

/// How a picture is resized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resize {
    /// To this size, whatever its proportions.
    Stretch(Size),
    /// So that its shorter side has this length.
    Shorter(u32),
}
