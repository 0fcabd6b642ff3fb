//! Loads from a GEMM's operands in device memory, and stores to its result.

use knok_run_ir::ElementType::{F32, I32, U32};

use super::Gemm;
use super::weights::Storage;
use crate::gpu::taps::{both, load_if};
use crate::kernel::{Frame, Pick};
use crate::mlir::{Index, Number, QUAD};

/// The matrices of one batch and group. Loads keep their stored type, and are zero past the depth.
pub(super) struct Operands<'a, 'c> {
    pub gemm: &'a Gemm,
    pub frame: &'a Frame<'c>,
    batch: Index<'c>,
    data_matrix: Index<'c>,
    weight_matrix: Index<'c>,
    group: Index<'c>,
}

/// Where a row's window starts.
pub(super) struct Row<'c>(Vec<Index<'c>>);

impl<'a, 'c> Operands<'a, 'c> {
    pub fn new(gemm: &'a Gemm, frame: &'a Frame<'c>, matrix: Index<'c>) -> Self {
        let batch = matrix / gemm.groups;
        let [data_matrix, weight_matrix] = Pick::matrices(gemm.pick, frame, batch);
        Self { gemm, frame, batch, data_matrix, weight_matrix, group: matrix % gemm.groups }
    }

    /// Those past the end repeat the last.
    pub fn row(&self, row: Index<'c>) -> Row<'c> {
        let rows = self.frame.e.index(&self.gemm.rows);
        Row(self.gemm.taps.origin(self.data_matrix * rows + row.min(rows - 1)))
    }

    /// Nothing if no tile passes the end of the depth.
    fn is_in_depth(&self, k: Index<'c>) -> Option<Number<'c>> {
        let depth = self.gemm.depth();
        depth.exact_div(&super::tiled::DEPTH.into()).is_none().then(|| k.is_below(&depth))
    }

    fn data_place(
        &self,
        row: &Row<'c>,
        k: Index<'c>,
        exists: Option<Number<'c>>,
    ) -> (Index<'c>, Option<Number<'c>>) {
        let Gemm { taps, channels, groups, .. } = self.gemm;
        let (tap, channel) =
            if taps.count().is(1) { (k.e.index(0), k) } else { (k / channels, k % channels) };
        let (pixel, is_inside) = taps.pixel(&row.0, tap);
        (
            (pixel * *groups + self.group) * channels + channel,
            exists.into_iter().fold(is_inside, both),
        )
    }

    pub fn data(&self, row: &Row<'c>, k: Index<'c>, exists: Option<Number<'c>>) -> Number<'c> {
        let (at, exists) = self.data_place(row, k, exists);
        load_if(exists, at, 0.0, |at| [self.frame.inputs[0].load(at)])[0]
    }

    pub fn data_quad(&self, row: &Row<'c>, k: Index<'c>) -> [Number<'c>; QUAD] {
        if !self.gemm.has_data_quads {
            return std::array::from_fn(|step| {
                self.data(row, k + step, self.is_in_depth(k + step))
            });
        }
        let (at, exists) = self.data_place(row, k, self.is_in_depth(k));
        load_if(exists, at / QUAD, 0.0, |at| self.frame.inputs[0].load_quad(at))
    }

    pub fn plain_weight(
        &self,
        column: Index<'c>,
        k: Index<'c>,
        exists: Option<Number<'c>>,
    ) -> Number<'c> {
        let gemm = self.gemm;
        let at =
            ((self.batch * &gemm.depth() + k) * gemm.groups + self.group) * &gemm.columns + column;
        load_if(exists, at, 0.0, |at| [self.frame.inputs[1].load(at)])[0]
    }

    /// A [unit](Storage::unit) of a column, from `k` on.
    pub fn weights(&self, column: Index<'c>, k: Index<'c>) -> Vec<Number<'c>> {
        let (gemm, inputs, exists) = (self.gemm, &self.frame.inputs, self.is_in_depth(k));
        let at = ((self.weight_matrix * gemm.groups + self.group) * &gemm.columns + column)
            * &gemm.depth()
            + k;
        let fields = |word: Number<'c>, bits: usize| {
            let starts = (0..U32.bits()).step_by(bits);
            starts
                .map(move |start| word.binary("arith.shrui", start as i64) & ((1_i64 << bits) - 1))
        };
        match gemm.storage {
            Storage::Plain => (0..QUAD)
                .map(|step| self.plain_weight(column, k + step, self.is_in_depth(k + step)))
                .collect(),
            Storage::Floats(_) => {
                load_if(exists, at / QUAD, 0.0, |at| inputs[1].load_quad(at)).into()
            }
            // Past the depth, the data is zero.
            Storage::Bytes { least } => {
                let [word] = load_if(exists, at / QUAD, 0.0, |at| [inputs[1].load(at)]);
                fields(word, 8).map(|byte| byte.convert(I32) + i64::from(least)).collect()
            }
            Storage::Codes { bits, block, zero } => {
                let (scale, in_a_word) = (inputs[2].load(at / block), U32.bits() / bits);
                let zero = zero.map_or_else(|| inputs[3].load(at / block), |zero| scale.like(zero));
                let words = (0..gemm.storage.unit() / in_a_word)
                    .map(|word| inputs[1].load(at / in_a_word + word));
                words
                    .flat_map(|word| fields(word, bits))
                    .map(|code| (code.convert(F32) - zero) * scale)
                    .collect()
            }
        }
    }

    pub fn store(&self, row: Index<'c>, column: Index<'c>, sum: Number<'c>) {
        let Gemm { rows, columns, groups, epilogue, .. } = self.gemm;
        let start = (self.batch * rows + row) * *groups * columns;
        epilogue.store(self.frame, start, self.group * columns + column, None, sum);
    }
}
