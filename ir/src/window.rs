//! How the window of a convolution or pool moves over its input.

use crate::Dim;

/// Strides, padding and dilation, with one entry for each spatial axis.
///
/// What is not set means a stride and dilation of one, and no padding.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Window {
    strides: Option<Vec<usize>>,
    dilations: Option<Vec<usize>>,
    padding: Option<Vec<(Dim, Dim)>>,
}

impl Window {
    /// A window that moves by one and stays inside the input.
    pub fn new() -> Self {
        Self::default()
    }

    /// The distance between neighbouring windows.
    pub fn strides(mut self, strides: impl Into<Vec<usize>>) -> Self {
        self.strides = Some(strides.into());
        self
    }

    /// The distance between neighbouring elements of one window.
    pub fn dilations(mut self, dilations: impl Into<Vec<usize>>) -> Self {
        self.dilations = Some(dilations.into());
        self
    }

    /// The padding before and after each axis.
    pub fn padding<D: Into<Dim>>(mut self, padding: impl IntoIterator<Item = (D, D)>) -> Self {
        self.padding = Some(padding.into_iter().map(|(a, b)| (a.into(), b.into())).collect());
        self
    }

    /// The movement of a window of `sizes`.
    pub(crate) fn axes(&self, sizes: &[Dim]) -> Result<Vec<WindowAxis>, String> {
        let rank = sizes.len();
        let strides = self.strides.clone().unwrap_or_else(|| vec![1; rank]);
        let dilations = self.dilations.clone().unwrap_or_else(|| vec![1; rank]);
        let padding = self.padding.clone().unwrap_or_else(|| vec![Default::default(); rank]);
        if [strides.len(), dilations.len(), padding.len()] != [rank; 3] {
            return Err(format!("strides, dilations and padding need {rank} entries each"));
        }
        let axes = padding.into_iter().enumerate().map(|(axis, (before, after))| WindowAxis {
            size: sizes[axis].clone(),
            stride: strides[axis],
            dilation: dilations[axis],
            before,
            after,
        });
        Ok(axes.collect())
    }
}

/// A window along one spatial axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WindowAxis {
    pub size: Dim,
    pub stride: usize,
    pub dilation: usize,
    pub before: Dim,
    pub after: Dim,
}

impl WindowAxis {
    /// The distance from the first element of the window to just past its last.
    pub fn extent(&self) -> Dim {
        (&self.size - 1) * self.dilation + 1
    }

    pub fn padded(&self, input: &Dim) -> Dim {
        input + &self.before + &self.after
    }

    /// How many windows fit an axis of size `input`.
    pub fn positions(&self, input: &Dim) -> Dim {
        (self.padded(input) - self.extent()).floor_div(self.stride) + 1
    }

    /// How much of a padded axis `count` windows cover.
    pub fn reach(&self, count: Dim) -> Dim {
        (count - 1) * self.stride + self.extent()
    }

    pub fn unpadded(&self) -> Self {
        Self { before: 0.into(), after: 0.into(), ..self.clone() }
    }

    pub fn is_padded(&self) -> bool {
        !(self.before.is(0) && self.after.is(0))
    }
}
