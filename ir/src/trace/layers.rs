//! Matmuls, convolutions and normalisations.

use super::{Operand, Var};
use crate::{Result, Window};

/// The layers of networks.
impl Var<'_> {
    /// NumPy's `matmul`: leading axes broadcast, and a vector counts as one row on the left and as
    /// one column on the right.
    #[track_caller]
    pub fn matmul(self, other: impl Into<Operand>) -> Result<Self> {
        self.apply(|x| x.matmul(other.into()))
    }

    /// Convolves `[batch, channels, spatial..]` with `[out, channels / groups, spatial..]`.
    #[track_caller]
    pub fn conv(self, weights: impl Into<Operand>, window: &Window, groups: usize) -> Result<Self> {
        self.apply(|x| x.conv(weights.into(), window, groups))
    }

    /// Adds one element of `bias` to each channel of `[batch, channels, spatial..]`.
    #[track_caller]
    pub fn add_bias(self, bias: impl Into<Operand>) -> Result<Self> {
        let bias = self.trace.constant(bias)?;
        self.map(|b, x| b.per_channel(bias.id, x).and_then(|bias| b.add(x, bias)))
    }

    /// The greatest element of each window of `sizes` over `[batch, channels, spatial..]`.
    #[track_caller]
    pub fn max_pool(self, sizes: &[usize], window: &Window) -> Result<Self> {
        self.map(|b, x| b.max_pool(x, sizes, window))
    }

    /// The mean of each window of `sizes` over `[batch, channels, spatial..]`. Padding counts as zeros.
    #[track_caller]
    pub fn mean_pool(self, sizes: &[usize], window: &Window) -> Result<Self> {
        self.map(|b, x| b.sum_pool(x, sizes, window))?
            / sizes.iter().map(|&x| x as f64).product::<f64>()
    }

    /// Softmax along one axis. Large elements do not overflow.
    #[track_caller]
    pub fn softmax(self, axis: isize) -> Result<Self> {
        self.apply(|x| x.softmax(axis))
    }

    /// The logarithm of [`Self::softmax`], without losing small probabilities.
    #[track_caller]
    pub fn log_softmax(self, axis: isize) -> Result<Self> {
        self.apply(|x| x.log_softmax(axis))
    }

    /// Gives the last axis a mean of zero and a variance of one. `epsilon` is added to the variance.
    #[track_caller]
    pub fn layer_norm(self, epsilon: f64) -> Result<Self> {
        self.apply(|x| x.layer_norm(epsilon))
    }

    /// Divides by the root of `epsilon` plus the mean square of the last axis.
    #[track_caller]
    pub fn rms_norm(self, epsilon: f64) -> Result<Self> {
        self.apply(|x| x.rms_norm(epsilon))
    }

    /// `softmax(scale * self * keys.t() + mask) * values` over `[batch.., length, depth]`. The mask
    /// holds floats, and broadcasts to `[batch.., queries, keys]`.
    #[track_caller]
    pub fn attention(
        self,
        keys: Self,
        values: Self,
        mask: Option<Self>,
        scale: f64,
    ) -> Result<Self> {
        let mask = mask.map(|mask| mask.id);
        self.map(|b, x| b.attention([x, keys.id, values.id], mask, scale))
    }
}
