//! Stable sorting of positions by unsigned keys: insertion for a few, and otherwise an LSD radix sort.

use knok_run_ir::ElementType::{I32, I64, U32, U64};
use knok_run_ir::{Dim, ElementKind, ElementType};

use crate::kernel::{Frame, Memory};
use crate::mlir::{Index, Number};

const MOST_INSERTED: usize = 48;
const DIGIT_BITS: usize = 8;
const BUCKETS: usize = 1 << DIGIT_BITS;

/// A key and a position.
const ENTRY: usize = 2;

/// Unsigned numbers in the wanted order of `x`. NaN is the greatest, and the two zeros are equal.
pub(in crate::cpu) fn key(x: Number, descending: bool) -> Number {
    let x = x.computed();
    let (signed, unsigned) = if x.element.bits() == 64 { (I64, U64) } else { (I32, U32) };
    let sign = if signed == I64 { i64::MIN } else { i32::MIN.into() };
    let bits = match x.element.kind() {
        ElementKind::Float => {
            let bits = (x + 0.0).cast("arith.bitcast", signed);
            let flips = bits.binary("arith.shrsi", signed.bits() as i64 - 1) | sign;
            bits.binary("arith.xori", flips).unless(x.is_nan(), -1)
        }
        ElementKind::Signed => x.convert(signed).binary("arith.xori", sign),
        _ => x.convert(signed),
    };
    if descending { bits.binary("arith.xori", -1) } else { bits }.convert(unsigned)
}

/// Two lists of entries in a workspace of `u64`. A sort ends in either.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Entries<'c> {
    memory: Memory<'c>,
    /// Where each list starts.
    pub lists: [Index<'c>; 2],
    counts: Memory<'c>,
    key_bits: usize,
}

impl<'c> Entries<'c> {
    /// The elements of a workspace for `capacity` entries.
    pub fn length(capacity: &Dim) -> Dim {
        capacity * (2 * ENTRY)
    }

    /// For the keys of `element`, in the `workspace` from `start` on.
    pub fn new(
        frame: &Frame<'c>,
        (memory, start): (Memory<'c>, Index<'c>),
        capacity: &Dim,
        element: ElementType,
    ) -> Self {
        let (lists, counts) =
            ([start, start + &(capacity * ENTRY)], frame.scratch_of(I64, BUCKETS));
        Self { memory, lists, counts, key_bits: element.bits().max(32) }
    }

    pub fn get(self, list: Index<'c>, number: Index<'c>) -> [Number<'c>; 2] {
        [0, 1].map(|field| self.memory.load_scalar(list + number * ENTRY + field))
    }

    pub fn set(self, list: Index<'c>, number: Index<'c>, entry: [Number<'c>; 2]) {
        for (field, value) in entry.into_iter().enumerate() {
            self.memory.store(list + number * ENTRY + field, value.convert(U64));
        }
    }

    /// Sorts the first `count` of `list`, and returns the list that then has them.
    pub fn sort(self, list: Index<'c>, count: Index<'c>) -> Index<'c> {
        let (e, is_few) = (list.e, count.is_below(MOST_INSERTED + 1));
        e.each((1, e.index(0).unless(is_few, count)), 1, |last| self.insert(list, last));
        let bits = e.index(self.key_bits).unless(is_few, 0);
        let pass = |shift, list: Vec<Number<'c>>| {
            vec![self.pass(list[0].to_index(), count, shift).to_i64()]
        };
        e.fold((0, bits), DIGIT_BITS, vec![list.to_i64()], pass)[0].to_index()
    }

    /// Moves entry `last` down into the sorted ones before it.
    fn insert(self, list: Index<'c>, last: Index<'c>) {
        let entry = self.get(list, last);
        let place = list.e.repeat(last, |place| {
            let before = self.get(list, (place - 1).max(0));
            let moves = list.e.index(0).is_below(place) & before[0].greater(entry[0]);
            self.set(list, place, before);
            (moves, place - moves.to_index())
        });
        self.set(list, place, entry);
    }

    /// Orders by one digit, unless all keys share it.
    fn pass(self, list: Index<'c>, count: Index<'c>, shift: Index<'c>) -> Index<'c> {
        let (e, counts, zero) = (list.e, self.counts, list.e.splat(0.0, I64, 1));
        let digit = |[key, _]: [Number<'c>; 2]| {
            (key.binary("arith.shrui", shift.to_i64().convert(U64)) & (BUCKETS as i64 - 1))
                .to_index()
        };
        let take = |bucket: Index<'c>| {
            let so_far = counts.load_scalar(bucket);
            counts.store(bucket, so_far + 1);
            so_far.to_index()
        };
        e.each((0, BUCKETS), 1, |bucket| counts.store(bucket, zero));
        e.each((0, count), 1, |number| {
            take(digit(self.get(list, number)));
        });
        let differ = counts.load_scalar(digit(self.get(list, e.index(0)))).less(count.to_i64());
        let other = self.lists[0] + self.lists[1] - list;
        let distribute = || {
            e.fold((0, BUCKETS), 1, vec![zero], |bucket, start| {
                let end = start[0] + counts.load_scalar(bucket);
                counts.store(bucket, start[0]);
                vec![end]
            });
            e.each((0, count), 1, |number| {
                let entry = self.get(list, number);
                self.set(other, take(digit(entry)), entry);
            });
        };
        e.branch(differ, distribute, || ());
        list.unless(differ, other)
    }
}
