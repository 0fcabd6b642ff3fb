//! Quantised weights, which stay codes in memory and become floats in registers.
//!
//! A panel is a run of blocks. A block is rows of one 32-bit word for each column: the scales, the
//! zeros unless all are the same, and then the codes, with those of neighbouring depths in one word.

use knok_run_ir::ElementType::{F32, I32};
use knok_run_ir::Tensor;

use crate::cpu::tile::Tile;
use crate::kernel::{Frame, Memory};
use crate::mlir::{Index, Number};

const WORD_BITS: usize = 32;

/// A block is whole vectors of the data on every target, and fits a pass.
const BLOCK_UNIT: usize = 16;
const MAX_BLOCK: usize = 512;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Codes {
    bits: usize,
    pub block: usize,
    shared_zero: Option<f64>,
}

/// The columns and the blocks of a matrix of scales, or of each in a stack.
pub(super) fn matrix_shape(scales: &Tensor) -> [usize; 2] {
    [2, 1].map(|from_end| scales.shape()[scales.shape().len() - from_end])
}

impl Codes {
    pub fn new(bits: usize, block: usize, shared_zero: Option<f64>) -> Option<Self> {
        (block.is_multiple_of(BLOCK_UNIT) && block <= MAX_BLOCK).then_some(Self {
            bits,
            block,
            shared_zero,
        })
    }

    fn header_words(self) -> usize {
        1 + usize::from(self.shared_zero.is_none())
    }

    fn code_words(self) -> usize {
        self.block * self.bits / WORD_BITS
    }

    /// For one column.
    pub fn words_in_a_block(self) -> usize {
        self.header_words() + self.code_words()
    }

    /// `header` is the scales and the zeros. The last panel is filled up with zeros.
    pub fn pack(self, codes: &Tensor, header: [&Tensor; 2], width: usize) -> Option<Tensor> {
        let [columns, blocks] = matrix_shape(header[0]);
        let starts = (0..header[0].len() / blocks).step_by(columns);
        let panels = starts.flat_map(|start| {
            (start..start + columns).step_by(width).map(move |first| (first, start + columns))
        });
        let header = header[..self.header_words()].iter().map(|&tensor| (tensor, 1, 0));
        let rows: Vec<_> = header
            .chain((0..self.code_words()).map(|word| (codes, self.code_words(), word)))
            .collect();
        let mut packed = Vec::new();
        for ((first, end), block) in
            panels.flat_map(|panel| (0..blocks).map(move |block| (panel, block)))
        {
            for &(tensor, in_a_block, word) in &rows {
                let (words, _) = tensor.as_bytes().as_chunks::<4>();
                let of_column = |column| {
                    (column < end).then(|| words[(column * blocks + block) * in_a_block + word])
                };
                packed.extend(
                    (first..first + width).map(|column| of_column(column).unwrap_or_default()),
                );
            }
        }
        Tensor::from_bytes(I32, [packed.len()], packed.into_flattened()).ok()
    }

    /// The scales and zeros of the vector of columns whose block starts at `at`.
    fn header<'c>(self, frame: &Frame<'c>, at: Index<'c>, width: usize) -> [Number<'c>; 2] {
        let floats = |at| frame.inputs[1].load(at).cast("arith.bitcast", F32);
        [floats(at), self.shared_zero.map_or_else(|| floats(at + width), |zero| frame.splat(zero))]
    }

    /// Writes the weights of `blocks` blocks from `start` on into `target`.
    pub(super) fn widen<'c>(
        self,
        frame: &Frame<'c>,
        tile: Tile,
        start: Index<'c>,
        blocks: Index<'c>,
        target: Memory<'c>,
    ) {
        let (e, width, in_a_word) = (frame.e, tile.width(), WORD_BITS / self.bits);
        e.each((0, blocks), 1, |block| {
            e.each((0, width), tile.lanes, |column| {
                let at = start + block * (self.words_in_a_block() * width) + column;
                let [scale, zero] = self.header(frame, at, width);
                e.each((0, self.code_words()), 1, |word| {
                    let codes = frame.inputs[1].load(at + (word + self.header_words()) * width);
                    for field in 0..in_a_word {
                        let code = codes.binary("arith.shrui", (field * self.bits) as i64)
                            & ((1 << self.bits) - 1);
                        let k = block * self.block + word * in_a_word + field;
                        target.store(k * width + column, (code.convert(F32) - zero) * scale);
                    }
                });
            });
        });
    }

    /// Adds the products of one block of a row with the block of weights at `start` to `totals`.
    ///
    /// A field that is masked but not shifted is its code times a power of two. Each place in a
    /// half word has a sum of its own, so that factor, the zero and the scale apply once a block.
    pub(super) fn add_block<'c>(
        self,
        frame: &Frame<'c>,
        tile: Tile,
        row: Index<'c>,
        start: Index<'c>,
        totals: Vec<Number<'c>>,
    ) -> Vec<Number<'c>> {
        let (e, width, data, places) =
            (frame.e, tile.width(), frame.inputs[0], WORD_BITS / 2 / self.bits);
        let data_sum = e.fold((0, self.block), tile.lanes, vec![frame.splat(0.0)], |k, sum| {
            vec![sum[0] + data.load(row + k)]
        });
        let data_sum = data_sum[0].lane_sum().spread(tile.lanes);
        let add = |(vector, total): (usize, Number<'c>)| {
            let at = start + vector * tile.lanes;
            let accumulators = e.fold(
                (0, self.code_words()),
                1,
                vec![frame.splat(0.0); places],
                |word, mut accumulators| {
                    let low = frame.inputs[1].load(at + (word + self.header_words()) * width);
                    for (half, codes) in
                        [low, low.binary("arith.shrui", 16)].into_iter().enumerate()
                    {
                        for (place, sum) in accumulators.iter_mut().enumerate() {
                            let field = codes & (((1 << self.bits) - 1) << (place * self.bits));
                            let factor = data
                                .load_spread(row + word * (2 * places) + (half * places + place));
                            *sum = field.convert(F32).mul_add(factor, *sum);
                        }
                    }
                    accumulators
                },
            );
            let step = 0.5_f64.powi(self.bits as i32);
            let sum = accumulators[..places - 1]
                .iter()
                .rev()
                .fold(accumulators[places - 1], |higher, &sum| higher.mul_add(step, sum));
            let [scale, zero] = self.header(frame, at, width);
            (-zero).mul_add(data_sum, sum).mul_add(scale, total)
        };
        totals.into_iter().enumerate().map(add).collect()
    }
}
