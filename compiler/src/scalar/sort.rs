//! Top-k and full sorts, by a heap for each row.

use knok_run_ir::{Dim, Op, element_count};

use crate::kernel::{Code, Memory, ScalarKernel};
use crate::mlir::{Emitter, Index, Number};
use crate::plan::{Candidate, KernelBackend, Miss, Selection};

#[derive(Debug)]
struct Sort {
    rows: Dim,
    length: Dim,
    count: Dim,
    descending: bool,
}

pub(super) fn select<'g>(_: &impl KernelBackend, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let Op::Sort { descending, ref count } = c.node.op else { return Err(Miss::NotApplicable) };
    let (length, outer) = c.shape(0).split_last().ok_or(Miss::NotApplicable)?;
    let (rows, length, count) = (element_count(outer), length.clone(), count.clone());
    Ok(c.choose_alone(Code::scalar(Sort { rows, length, count, descending }), &c.node.operands))
}

impl ScalarKernel for Sort {
    fn name(&self) -> &'static str {
        "sort"
    }

    fn items(&self) -> [Dim; 2] {
        [&self.rows * self.count.minimum(1), 1.into()]
    }

    /// Each element may sink through the heap. The limit leaves room for the rest of its depth.
    fn loop_steps(&self) -> Option<Dim> {
        Some(&self.length * self.count.minimum(4))
    }

    fn emit<'c>(&self, buffers: &[Memory<'c>], [row, _]: [Index<'c>; 2]) {
        let heap = Heap {
            keys: buffers[0],
            first_key: row * &self.length,
            slots: buffers[1],
            first_slot: row * &self.count,
            descending: self.descending,
        };
        heap.select_and_sort(row.e, row.e.index(&self.length), row.e.index(&self.count));
    }
}

/// Positions in one row of keys, of which the root comes last in the wanted order.
struct Heap<'c> {
    keys: Memory<'c>,
    first_key: Index<'c>,
    slots: Memory<'c>,
    first_slot: Index<'c>,
    descending: bool,
}

impl<'c> Heap<'c> {
    fn select_and_sort(&self, e: &'c Emitter<'c>, size: Index<'c>, count: Index<'c>) {
        let root = e.index(0);
        e.each((0, count), 1, |done| {
            let slot = count - 1 - done;
            self.sink(slot.to_i64(), slot, count);
        });
        e.each((count, size), 1, |position| {
            let position = position.to_i64();
            e.branch(
                self.precedes(position, self.at(root)),
                || self.sink(position, root, count),
                || (),
            );
        });
        e.each((1, count), 1, |done| {
            let (end, last) = (count - done, self.at(root));
            self.sink(self.at(end), root, end);
            self.slots.store(self.first_slot + end, last);
        });
    }

    fn at(&self, slot: Index<'c>) -> Number<'c> {
        self.slots.load(self.first_slot + slot)
    }

    /// Puts `position` at `slot`, or below it where children come later. The heap ends at `end`.
    fn sink(&self, position: Number<'c>, slot: Index<'c>, end: Index<'c>) {
        let settled = slot.e.repeat(slot, |slot| {
            let (left, right) = (slot * 2 + 1, slot * 2 + 2);
            // A missing child is read as `position`, which does not come after itself.
            let child =
                |slot: Index<'c>| position.unless(slot.is_below(end), self.at(slot.min(end - 1)));
            let (first, second) = (child(left), child(right));
            let takes_right = self.precedes(first, second);
            let later = first.unless(takes_right, second);
            let sinks = self.precedes(position, later);
            self.slots.store(self.first_slot + slot, later);
            let below = left.to_i64().unless(takes_right, right.to_i64());
            (sinks, slot.to_i64().unless(sinks, below).to_index())
        });
        self.slots.store(self.first_slot + settled, position);
    }

    fn precedes(&self, a: Number<'c>, b: Number<'c>) -> Number<'c> {
        let key =
            |position: Number<'c>| self.keys.load(self.first_key + position.to_index()).computed();
        let (x, y) = if self.descending { (key(b), key(a)) } else { (key(a), key(b)) };
        let below = |x: Number<'c>, y: Number<'c>| x.less(y) | (y.is_nan() & x.equals(x));
        below(x, y) | (below(y, x).equals(0) & a.less(b))
    }
}
