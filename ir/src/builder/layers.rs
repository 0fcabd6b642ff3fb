//! Reductions, matmuls, convolutions and normalisations.

use crate::{AttentionGuard, Dim, GraphBuilder, Layout, Op, Reduction, Result, ValueId, Window};

macro_rules! reductions {
    ($($(#[$doc:meta])* $method:ident => $variant:ident,)*) => {$(
        $(#[$doc])*
        pub fn $method(&mut self, x: ValueId, axes: &[isize], keep_axes: bool) -> Result<ValueId> {
            self.reduce(Reduction::$variant, x, axes, keep_axes)
        }
    )*};
}

impl GraphBuilder {
    reductions! {
        /// The sum over `axes`. With `keep_axes` they stay, with size one.
        reduce_sum => Sum,
        /// The product over `axes`.
        reduce_product => Product,
        /// The least element over `axes`, or NaN if there is one.
        reduce_min => Min,
        /// The greatest element over `axes`, or NaN if there is one.
        reduce_max => Max,
        /// The mean over `axes`.
        reduce_mean => Mean,
    }

    /// NumPy's `matmul`: leading axes broadcast, and a vector counts as one row on the left and as
    /// one column on the right.
    pub fn matmul(&mut self, a: ValueId, b: ValueId) -> Result<ValueId> {
        let (left, right) = (self.ty(a)?.shape.clone(), self.ty(b)?.shape.clone());
        if left.is_empty() || right.is_empty() {
            return Err(self.error("a scalar cannot take part in a matrix product"));
        }
        let one = [Dim::from(1)];
        let rows = if left.len() == 1 { [&one, &left[..]].concat() } else { left.clone() };
        let columns = if right.len() == 1 { [&right[..], &one].concat() } else { right.clone() };
        let (left_batch, left_matrix) = rows.split_at(rows.len() - 2);
        let (right_batch, right_matrix) = columns.split_at(columns.len() - 2);
        let batch = self.common_shape(left_batch, right_batch)?;

        let a = self.reshape(a, &rows)?;
        let a = self.broadcast(a, batch.iter().chain(left_matrix))?;
        let b = if right_batch.iter().all(|size| size.is(1)) {
            self.reshape(b, right_matrix)?
        } else {
            self.broadcast(b, batch.iter().chain(right_matrix))?
        };
        let product = self.op(Op::MatMul, &[a, b])?;

        let mut shape = batch;
        shape.extend((left.len() > 1).then(|| left_matrix[0].clone()));
        shape.extend((right.len() > 1).then(|| right_matrix[1].clone()));
        self.reshape(product, shape)
    }

    /// Convolves `[batch, channels, height, width]` with `[out, channels / groups, height, width]`,
    /// and adds the `[out]` bias.
    pub fn conv2d(
        &mut self,
        x: ValueId,
        weights: ValueId,
        bias: Option<ValueId>,
        window: &Window,
        groups: usize,
    ) -> Result<ValueId> {
        let ty = self.ty(x)?;
        if ty.rank() != 4 {
            return Err(self.error(format!("conv2d needs four axes, but the input is {ty}")));
        }
        self.conv(x, weights, bias, window, groups)
    }

    /// [`Self::conv2d`] for any number of spatial axes.
    pub fn conv(
        &mut self,
        x: ValueId,
        weights: ValueId,
        bias: Option<ValueId>,
        window: &Window,
        groups: usize,
    ) -> Result<ValueId> {
        let shape = self.ty(weights)?.shape.clone();
        let window = window.axes(shape.get(2..).unwrap_or(&[])).map_err(|why| self.error(why))?;
        let op = Op::Conv { window, groups, layout: Layout::ChannelsFirst };
        let result = self.op(op, &[x, weights])?;
        let Some(bias) = bias else { return Ok(result) };
        let bias = self.per_channel(bias, result)?;
        self.add(result, bias)
    }

    /// The greatest element of each window of `sizes` over `[batch, channels, spatial..]`.
    pub fn max_pool(&mut self, x: ValueId, sizes: &[usize], window: &Window) -> Result<ValueId> {
        self.pool(Reduction::Max, x, sizes, window)
    }

    /// The sum of each window of `sizes` over `[batch, channels, spatial..]`.
    pub fn sum_pool(&mut self, x: ValueId, sizes: &[usize], window: &Window) -> Result<ValueId> {
        self.pool(Reduction::Sum, x, sizes, window)
    }

    /// Softmax along one axis. Large elements do not overflow.
    pub fn softmax(&mut self, x: ValueId, axis: isize) -> Result<ValueId> {
        let axis = self.axis(x, axis)?;
        self.op(Op::Softmax { axis }, &[x])
    }

    /// Gives the last axis a mean of zero and a variance of one. `epsilon` is added to the variance.
    pub fn layer_norm(&mut self, x: ValueId, epsilon: f64) -> Result<ValueId> {
        self.op(Op::LayerNorm { epsilon }, &[x])
    }

    /// `softmax(scale * q * transpose(k) + mask) * v` over `[batch.., length, depth]` operands. The
    /// mask broadcasts to `[batch.., queries, keys]`.
    pub fn attention(
        &mut self,
        operands: [ValueId; 3],
        mask: Option<ValueId>,
        scale: f64,
    ) -> Result<ValueId> {
        self.guarded_attention(operands, mask, scale, AttentionGuard::None)
    }

    #[doc(hidden)]
    pub fn guarded_attention(
        &mut self,
        [q, k, v]: [ValueId; 3],
        mask: Option<ValueId>,
        scale: f64,
        guard: AttentionGuard,
    ) -> Result<ValueId> {
        let mut operands = vec![q, k, v];
        if let Some(mask) = mask {
            let mut scores = self.ty(q)?.shape.clone();
            scores[self.axis(q, -1)?] = self.ty(k)?.shape[self.axis(k, -2)?].clone();
            operands.push(self.broadcast(mask, scores)?);
        }
        self.op(Op::Attention { scale, guard }, &operands)
    }

    #[doc(hidden)]
    pub fn reduce(
        &mut self,
        reduction: Reduction,
        x: ValueId,
        axes: &[isize],
        keep_axes: bool,
    ) -> Result<ValueId> {
        let mut axes = axes.iter().map(|&axis| self.axis(x, axis)).collect::<Result<Vec<_>>>()?;
        axes.sort_unstable();
        axes.dedup();
        if axes.is_empty() {
            return Ok(x);
        }
        let mut kept = self.ty(x)?.shape.clone();
        for &axis in &axes {
            kept[axis] = 1.into();
        }
        let reduced = self.op(Op::Reduce { reduction, axes }, &[x])?;
        if keep_axes { self.reshape(reduced, kept) } else { Ok(reduced) }
    }

    /// Shapes a vector so that it broadcasts along axis one of `like`.
    #[doc(hidden)]
    pub fn per_channel(&mut self, vector: ValueId, like: ValueId) -> Result<ValueId> {
        let mut shape = vec![Dim::from(1); self.axis(like, -1)?];
        let channels = self.ty(like)?.shape[self.axis(like, 1)?].clone();
        let ty = self.ty(vector)?;
        let fits =
            ty.rank() == 1 && (&ty.shape[0] - &channels).as_constant().is_none_or(|d| d == 0);
        if !fits {
            return Err(self.error(format!(
                "expected one element for each of {channels} channels, but got {ty}"
            )));
        }
        shape[0] = channels;
        self.reshape(vector, shape)
    }

    fn pool(
        &mut self,
        reduction: Reduction,
        x: ValueId,
        sizes: &[usize],
        window: &Window,
    ) -> Result<ValueId> {
        let sizes: Vec<Dim> = sizes.iter().map(|&size| size.into()).collect();
        let window = window.axes(&sizes).map_err(|why| self.error(why))?;
        self.op(Op::Pool { reduction, window, layout: Layout::ChannelsFirst }, &[x])
    }
}
