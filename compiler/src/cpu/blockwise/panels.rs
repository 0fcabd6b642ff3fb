//! The weights as the kernel reads them.
//!
//! A panel is a run of blocks. A block is its scales, its zeros unless all are the same, and then rows of
//! one 32-bit word for each column. A word's low nibbles are four neighbouring codes, and its high nibbles
//! the next four. 8-bit codes are two planes of nibbles, the high one first.

use knok_run_ir::ElementType::{self, Bf16, F16, I32};
use knok_run_ir::{Tensor, f16};

pub(super) const NIBBLE_BITS: usize = 4;
pub(super) const CODES_IN_A_WORD: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(super) struct Panels {
    pub columns: usize,
    /// The columns of a panel.
    pub width: usize,
    pub blocks: usize,
    pub block: usize,
    pub planes: usize,
    /// A type that holds every scale exactly.
    pub scales: ElementType,
    pub shared_zero: Option<f64>,
}

/// It holds every integer up to 256.
pub(super) const ZEROS: ElementType = Bf16;

impl Panels {
    pub fn count(self) -> usize {
        self.columns.div_ceil(self.width)
    }

    /// Places within a block, in words.
    pub fn zeros_start(self) -> usize {
        self.width * self.scales.bytes() / I32.bytes()
    }

    pub fn plane_start(self, plane: usize) -> usize {
        let zeros =
            if self.shared_zero.is_some() { 0 } else { self.width * ZEROS.bytes() / I32.bytes() };
        self.zeros_start() + zeros + plane * self.block / CODES_IN_A_WORD * self.width
    }

    pub fn block_words(self) -> usize {
        self.plane_start(self.planes)
    }

    pub fn panel_words(self) -> usize {
        self.blocks * self.block_words()
    }

    /// The last panel repeats the last column.
    pub fn pack(self, [codes, scales, zeros]: [&Tensor; 3]) -> Tensor {
        let words = self.count() * self.panel_words();
        let (mut packed, word_bytes) =
            (Vec::with_capacity(words * I32.bytes()), self.planes * I32.bytes());
        for (panel, block) in
            (0..self.count()).flat_map(|panel| (0..self.blocks).map(move |block| (panel, block)))
        {
            let columns = panel * self.width..(panel + 1) * self.width;
            let own = columns.map(|column| column.min(self.columns - 1) * self.blocks + block);
            let header = [(scales, self.scales)]
                .into_iter()
                .chain(self.shared_zero.is_none().then_some((zeros, ZEROS)));
            for (floats, element) in header {
                for float in own.clone().map(|at| floats.as_bytes().as_chunks::<4>().0[at]) {
                    match element {
                        Bf16 => packed.extend(&float[2..]),
                        F16 => {
                            packed.extend(f16::from_f32(f32::from_le_bytes(float)).to_le_bytes())
                        }
                        _ => packed.extend(float),
                    }
                }
            }
            let rows = self.block / CODES_IN_A_WORD;
            for (plane, row) in
                (0..self.planes).flat_map(|plane| (0..rows).map(move |row| (plane, row)))
            {
                for at in own.clone() {
                    let source = &codes.as_bytes()[(at * rows + row) * word_bytes..][..word_bytes];
                    let nibble = |k: usize| match self.planes {
                        1 => source[k / 2] >> (k % 2 * NIBBLE_BITS) & 0xf,
                        _ => source[k] >> ((1 - plane) * NIBBLE_BITS) & 0xf,
                    };
                    packed.extend([0, 1, 2, 3].map(|k| nibble(k) | nibble(k + 4) << NIBBLE_BITS));
                }
            }
        }
        Tensor::from_bytes(I32, [words], packed).expect("a panel has that many words")
    }
}
