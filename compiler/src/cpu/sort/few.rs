//! The first few of a short row, as a router picks its experts: one minimum over the row for each rank.

use knok_run_ir::ElementType::U64;
use knok_run_ir::{Dim, ElementType};

use super::key;
use crate::cpu::reduce;
use crate::kernel::{Frame, VectorKernel, is_vectorisable};
use crate::mlir::{Emitter, Index, Number};

/// The ranks times the length. Beyond it, skipping vectors that cannot enter the result is faster.
const MOST_VISITS: usize = 2 << 10;
const MOST_RANKS: usize = 8;

const POSITION_BITS: i64 = 32;

#[derive(Clone, Debug)]
pub(super) struct Few {
    pub rows: Dim,
    pub length: usize,
    pub count: usize,
    pub descending: bool,
}

impl Few {
    pub fn suits(&self, element: ElementType) -> bool {
        is_vectorisable(element)
            && element.bits() <= 32
            && self.count <= MOST_RANKS
            && self.count.saturating_mul(self.length) <= MOST_VISITS
    }
}

impl VectorKernel for Few {
    fn name(&self) -> &'static str {
        "sort"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&self.rows) * (self.count * self.length)
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        open(&mut self.rows);
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, lanes) = (frame.e, frame.lanes);
        let zero = e.splat(0.0, U64, lanes);
        let none = zero.binary("arith.xori", -1);
        e.each(frame.part(&self.rows), 1, |row| {
            e.fold((0, self.count), 1, vec![zero], |rank, least| {
                // With its position in the low half, no two entries are equal and ties keep their order.
                let entry = |at: Index<'c>, mask| {
                    let x = frame.inputs[0].load_masked(row * self.length + at, mask);
                    let high = key(x, self.descending).convert(U64);
                    let positions = e.lane_numbers(lanes) + at.to_i64().spread(lanes);
                    let entry = high.binary("arith.shli", POSITION_BITS) | positions.convert(U64);
                    entry.unless(entry.less(least[0]), none)
                };
                let lesser = |a: Number<'c>, b| a.at_most(b);
                let next = reduce::total(frame, e.index(self.length), none, lesser, entry);
                let position = next.lane(0) & ((1_i64 << POSITION_BITS) - 1);
                frame
                    .output
                    .store(row * self.count + rank, position.convert(frame.output.element()));
                vec![next + 1]
            });
        });
    }
}
