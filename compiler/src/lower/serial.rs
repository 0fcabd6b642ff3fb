//! Scatter, sort and cumulate, as scalar loops for every backend.
//!
//! Linalg cannot express them, and IREE's own sort takes quadratic time.

use knok_run_ir::{BinaryOp, Dim, Node, Op, TensorType, ValueId, element_count};

use super::Lowering;
use super::threads::Items;
use crate::mlir::{self, Buffer, Emitter, Index, Number, Value};

/// How many neighbouring columns one workgroup of a CPU takes. A GPU's thread takes one.
const COLUMNS: usize = 256;
const COPIED_TOGETHER: usize = 4096;

impl<'c> Lowering<'c, '_, '_> {
    pub(super) fn scatter(&mut self, node: &Node, combiner: Option<BinaryOp>) -> Value<'c> {
        let (e, types) = (self.e, self.graph.types(&node.operands));
        let mut tensors = self.operands(node);
        if !self.overwritable.contains(&node.operands[0]) {
            tensors[0] = self.copy(node.operands[0]);
        }

        let (rows, width) = (&types[0].shape[0], &element_count(&types[0].shape[1..]));
        let grid = [1.into(), width.ceil_div(together(e, COLUMNS))];
        self.serial(node, tensors, "scatter", grid, &|buffers, [_, block]| {
            let (target, indices, updates) = (buffers[0], buffers[1], buffers[2]);
            e.each((0, &types[1].count()), 1, |update| {
                let row = indices.load(update).place_within(e.index(rows));
                let write = || {
                    each_column(block, width, |column| {
                        let (at, new) =
                            (row * width + column, updates.load(update * width + column));
                        target.store(
                            at,
                            combiner.map_or(new, |op| combine(op, target.load(at), new)),
                        );
                    })
                };
                match buffers.get(3) {
                    Some(flags) => e.branch(flags.load(update), write, || ()),
                    None => write(),
                }
            });
        })
    }

    pub(super) fn cumulate(&mut self, node: &Node, combiner: BinaryOp, axis: usize) -> Value<'c> {
        let (e, shape) = (self.e, &self.graph.ty(node.operands[0]).shape);
        let (size, width) = (&shape[axis], &element_count(&shape[axis + 1..]));
        let grid =
            [element_count(&shape[..axis]) * size.minimum(1), width.ceil_div(together(e, COLUMNS))];
        let tensors = self.operands(node);
        self.serial(node, tensors, "cumulate", grid, &|buffers, [outer, block]| {
            let (x, result, first) = (buffers[0], buffers[1], outer * size * width);
            each_column(block, width, |column| {
                result.store(first + column, x.load(first + column))
            });
            e.each((1, size), 1, |step| {
                each_column(block, width, |column| {
                    let at = first + step * width + column;
                    result.store(at, combine(combiner, result.load(at - width), x.load(at)));
                });
            });
        })
    }

    pub(super) fn sort(&mut self, node: &Node, descending: bool, count: &Dim) -> Value<'c> {
        let (e, shape) = (self.e, &self.graph.ty(node.operands[0]).shape);
        let (outer, size) = (&shape[..shape.len() - 1], &shape[shape.len() - 1]);
        let grid = [element_count(outer) * count.minimum(1), 1.into()];
        let tensors = self.operands(node);
        self.serial(node, tensors, "sort", grid, &|buffers, [row, _]| {
            let heap = Heap {
                keys: buffers[0],
                first_key: row * size,
                slots: buffers[1],
                first_slot: row * count,
                descending,
            };
            heap.select_and_sort(e, e.index(size), e.index(count));
        })
    }

    /// IREE writes into a value that has no other user, even if that is a weight or the caller's
    /// input. It cannot see through this copy, as it does through any plain one.
    pub(super) fn copy(&mut self, value: ValueId) -> Value<'c> {
        let ty = self.graph.ty(value).clone();
        let (count, length) = (ty.count(), together(self.e, COPIED_TOGETHER));
        let inputs = vec![(self.tensor(value), ty.clone())];
        let items = Items::new("copy", [count.ceil_div(length), 1.into()], inputs, ty);
        self.each_item(Items { is_distinct: true, ..items }, &|buffers, [block, _]| {
            let range = (block * length, ((block + 1) * length).min(&count));
            block.e.each(range, 1, |at| buffers[1].store(at, buffers[0].load(at)));
        })
    }

    fn operands(&mut self, node: &Node) -> Vec<Value<'c>> {
        node.operands.iter().map(|&value| self.tensor(value)).collect()
    }

    fn serial(
        &mut self,
        node: &Node,
        tensors: Vec<Value<'c>>,
        name: &'static str,
        grid: [Dim; 2],
        body: &dyn Fn(&[Buffer<'c>], [Index<'c>; 2]),
    ) -> Value<'c> {
        let types: Vec<TensorType> =
            self.graph.types(&[&node.operands[..], &node.results].concat());
        let inputs = tensors.into_iter().zip(types.clone()).collect();
        let items = Items {
            description: format!("{:?} {types:?}", node.op),
            in_place: matches!(node.op, Op::Scatter(_)),
            ..Items::new(name, grid, inputs, self.graph.ty(node.results[0]).clone())
        };
        self.each_item(items, body)
    }
}

fn together(e: &Emitter, on_a_cpu: usize) -> usize {
    if e.is_gpu { 1 } else { on_a_cpu }
}

fn combine<'c>(op: BinaryOp, a: Number<'c>, b: Number<'c>) -> Number<'c> {
    mlir::apply(&Op::Binary(op), &[a, b])
}

fn each_column<'c>(block: Index<'c>, width: &Dim, body: impl FnOnce(Index<'c>)) {
    match width.as_usize() {
        _ if block.e.is_gpu => body(block),
        Some(..=COLUMNS) => block.e.each((0, width), 1, body),
        _ => block.e.each((block * COLUMNS, ((block + 1) * COLUMNS).min(width)), 1, body),
    }
}

/// Positions in one row of keys, of which the root comes last in the wanted order.
struct Heap<'c> {
    keys: Buffer<'c>,
    first_key: Index<'c>,
    slots: Buffer<'c>,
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
