//! Top-k and full sorts.
//!
//! A row's elements are collected while they can be among the first `count`. Whenever twice that many
//! are, a sort keeps the better half and tightens the bound. Vectors with no such element are skipped.

mod entries;
mod few;

use knok_run_ir::ElementType::U64;
use knok_run_ir::{Dim, Op, TensorType, element_count};

use super::Cpu;
use crate::kernel::{Code, Frame, VectorKernel, is_vectorisable};
use crate::mlir::{Emitter, Index, Number};
use crate::plan::{Candidate, Miss, Selection};
pub(super) use entries::{Entries, key};
use few::Few;

#[derive(Clone, Debug)]
struct Sort {
    rows: Dim,
    length: Dim,
    count: Dim,
    descending: bool,
}

pub(super) fn select<'g>(_: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let Op::Sort { descending, ref count } = c.node.op else { return Err(Miss::NotApplicable) };
    let (length, outer) = c.shape(0).split_last().ok_or(Miss::NotApplicable)?;
    let (rows, length) = (element_count(outer) * count.minimum(1), length.clone());
    let few = length.as_usize().zip(count.as_usize());
    let few = few.map(|(length, count)| Few { rows: rows.clone(), length, count, descending });
    if let Some(few) = few.filter(|few| few.suits(c.element())) {
        return Ok(c.choose_alone(Code::vector(few), &c.node.operands));
    }
    let kernel = Sort { rows, length, count: count.clone(), descending };
    Ok(c.choose_alone(Code::vector(kernel), &c.node.operands))
}

/// The first position from `start` on that may be wanted. It steps over whole vectors of `0..length`
/// in which `wants` sets no lane.
pub(super) fn skip<'c>(
    frame: &Frame<'c>,
    start: Index<'c>,
    length: Index<'c>,
    wants: impl FnOnce(Index<'c>) -> Number<'c>,
) -> Index<'c> {
    frame.e.repeat(start, |at| {
        let is_whole = (at + frame.lanes).is_at_most(length, false);
        let skips =
            frame.e.fold_if(is_whole, vec![is_whole], |_| vec![wants(at).any().equals(0)])[0];
        (skips, at + skips.to_index() * frame.lanes)
    })
}

impl Sort {
    fn capacity(&self) -> Dim {
        (&self.count * 2 + 2).minimum(&self.length)
    }

    /// Adds the elements from `at` on whose keys are at most `bound`, until `list` is full. It returns the
    /// next position and the size of the list.
    fn collect<'c>(
        &self,
        frame: &Frame<'c>,
        entries: Entries<'c>,
        (row, bound): (Index<'c>, Number<'c>),
        [at, size, list]: [Index<'c>; 3],
    ) -> Vec<Index<'c>> {
        let (e, x, length) = (frame.e, frame.inputs[0], frame.e.index(&self.length));
        let is_within =
            |key: Number<'c>| key.greater(bound.convert(key.element).spread(key.lanes)).equals(0);
        e.repeat_all(&[at, size], |state| {
            let at = skip(frame, state[0], length, |at| {
                is_within(key(x.load(row + at), self.descending))
            });
            // The vector has an element to add, but may have more than there is room for.
            let end = (at + frame.lanes).min(length).min(at + &self.capacity() - state[1]);
            let size = e.fold((at, end), 1, vec![state[1].to_i64()], |at, size| {
                let key = key(x.load_scalar(row + at), self.descending);
                entries.set(list, size[0].to_index(), [key, at.to_i64()]);
                vec![size[0] + is_within(key).convert(size[0].element)]
            })[0]
                .to_index();
            (end.is_below(length) & size.is_below(&self.capacity()), vec![end, size])
        })
    }
}

impl VectorKernel for Sort {
    fn name(&self) -> &'static str {
        "sort"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        const COST_OF_SORTING_ONE: usize = 64;
        e.index(&self.rows) * &(&self.length + &self.count * COST_OF_SORTING_ONE)
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        [&mut self.rows, &mut self.length, &mut self.count].into_iter().for_each(open);
    }

    fn most_threads(&self) -> Option<Dim> {
        Some(self.rows.clone())
    }

    fn workspaces(&self) -> Vec<TensorType> {
        vec![TensorType::new(U64, [Entries::length(&self.capacity())])]
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, element, capacity) = (frame.e, frame.inputs[0].element(), self.capacity());
        let frame = &frame.vectorised_if(is_vectorisable(element));
        let (count, length) = (e.index(&self.count), e.index(&self.length));
        let [lists] = frame.workspaces(self);
        let entries = Entries::new(frame, lists, &capacity, element);
        e.each(frame.part(&self.rows), 1, |row| {
            let start = [e.index(0), e.index(0), entries.lists[0], e.index(0) - 1];
            let end = e.repeat_all(&start, |state| {
                let (list, bound) = (state[2], state[3].to_i64().convert(U64));
                let collected =
                    self.collect(frame, entries, (row * length, bound), [state[0], state[1], list]);
                let list = entries.sort(list, collected[1]);
                // A later element must beat the last that is kept, and none beats a key of zero.
                let [last, _] = entries.get(list, count - 1);
                let goes_on = collected[0].is_below(length) & last.greater(0);
                (goes_on, vec![collected[0], count, list, (last - 1).to_index()])
            });
            e.each((0, count), 1, |rank| {
                let [_, position] = entries.get(end[2], rank);
                frame.output.store(row * count + rank, position.convert(frame.output.element()));
            });
        });
    }
}
