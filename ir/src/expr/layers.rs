//! Matmuls, convolutions and normalisations.

use super::{Axis, Expr, v};
use crate::{Op, Reduction, Window};

impl Expr {
    pub fn matmul(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        self.then(|b, x| other.build(b).and_then(|y| b.matmul(x, y)))
    }

    /// Channels come first.
    pub fn conv(self, weights: impl Into<Self>, window: &Window, groups: usize) -> Self {
        let (weights, window) = (weights.into(), window.clone());
        self.then(move |b, x| weights.build(b).and_then(|w| b.conv(x, w, None, &window, groups)))
    }

    pub fn softmax(self, axis: impl Axis) -> Self {
        self.then(move |b, x| b.softmax(x, axis.signed()))
    }

    pub fn log_softmax(self, axis: impl Axis) -> Self {
        let shifted = self.with(move |x| v(x) - v(x).reduce(Reduction::Max, [axis], true));
        shifted.with(move |x| v(x) - v(x).log_sum_exp_of_shifted(vec![axis.signed()]))
    }

    /// `log(sum(exp(x)))` of elements whose maximum is zero, with `axes` kept.
    pub fn log_sum_exp_of_shifted(self, axes: Vec<isize>) -> Self {
        self.then(move |b, x| {
            // The greatest term is one, beside which small ones would be rounded away.
            let (is_greatest, one) = (v(x).equal(0).build(b)?, b.scalar_like(x, 1.0)?);
            let total = |terms: Self| terms.reduce(Reduction::Sum, axes.clone(), true);
            let ties = total(v(is_greatest).select(one, 0)) - one;
            (ties + total(v(is_greatest).select(0, v(x).exp()))).log1p().build(b)
        })
    }

    pub fn layer_norm(self, epsilon: f64) -> Self {
        Self::node(Op::LayerNorm { epsilon }, [self])
    }

    pub fn rms_norm(self, epsilon: f64) -> Self {
        Self::node(Op::RmsNorm { epsilon }, [self])
    }
}
