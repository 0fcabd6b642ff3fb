//! Quantises each block of a matmul's data to 8 bits.
//!
//! A block becomes 32-bit words: its codes, its scale, and the negated sum of its codes as a float.

use knok_run_ir::ElementType::{F32, I8, I32};
use knok_run_ir::{Dim, GREATEST_CODE, NEGLIGIBLE_MAGNITUDE, TensorType};

use crate::kernel::{Call, Code, Frame, Input, VectorKernel};
use crate::mlir::{Emitter, Index, Number};

/// What a block is a multiple of.
pub(super) const UNIT: usize = 16;

#[derive(Clone, Debug)]
struct RoundBlocks {
    blocks: Dim,
    block: usize,
}

/// Where the scale of a block is. The sum follows it, and ends the block.
pub(super) fn scale_word(block: usize) -> usize {
    block / I32.bytes()
}

pub(super) fn words(block: usize) -> usize {
    scale_word(block) + 2
}

pub(super) fn call<'g>(data: Input<'g>, blocks: Dim, block: usize) -> Input<'g> {
    let result = TensorType::new(I32, [&blocks * words(block)]);
    Input::Call(Call {
        code: Code::vector(RoundBlocks { blocks, block }),
        inputs: vec![data],
        result,
    })
}

impl VectorKernel for RoundBlocks {
    fn name(&self) -> &'static str {
        "quantise"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&self.blocks) * self.block
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        open(&mut self.blocks);
    }

    fn shares_result(&self) -> bool {
        true
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, frame) = (frame.e, frame.with_lanes(UNIT));
        e.each(frame.part(&self.blocks), 1, |number| {
            let (source, target) = (number * self.block, number * words(self.block));
            let over_block = |step: &dyn Fn(Number<'c>, Index<'c>, Number<'c>) -> Number<'c>| {
                e.fold((0, self.block), UNIT, vec![frame.splat(0.0)], |at, so_far| {
                    vec![step(so_far[0], at, frame.inputs[0].load(source + at))]
                })[0]
            };
            // As integers, magnitudes have the same order and a cheaper maximum.
            let greatest = over_block(&|greatest, _, x| greatest.at_least(x.abs()));
            let greatest =
                greatest.cast("arith.bitcast", I32).greatest_lane().cast("arith.bitcast", F32);
            let inverse = greatest.like(GREATEST_CODE) / greatest;
            let inverse = greatest.like(0).unless(greatest.greater(NEGLIGIBLE_MAGNITUDE), inverse);
            // A NaN or an infinity makes the sum NaN, and so the result.
            let sum = over_block(&|sum, at, x| {
                let codes = (x * inverse.spread(UNIT)).unary("math.roundeven");
                let bytes = codes.cast("arith.fptosi", I32).cast("arith.trunci", I8);
                frame.output.store(target + at / I32.bytes(), bytes.regrouped(I32));
                sum - codes
            });
            for (place, float) in [greatest / GREATEST_CODE, sum.lane_sum()].into_iter().enumerate()
            {
                frame.output.store(
                    target + (scale_word(self.block) + place),
                    float.cast("arith.bitcast", I32),
                );
            }
        });
    }
}
