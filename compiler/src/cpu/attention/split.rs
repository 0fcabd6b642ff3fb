//! Few queries over a KV cache, split along the keys so that any number of threads share the work.
//!
//! This helper saves the state of each part, and the attention kernel merges them. The parts do not depend on the
//! number of threads, and so neither does the result.

use knok_run_ir::ElementType::F32;
use knok_run_ir::TensorType;

use super::{Attention, FEW_QUERIES, Running, single};
use crate::kernel::{Frame, VectorKernel};
use crate::mlir::{Emitter, Index};

const MOST_PARTS: usize = 16;
const LEAST_KEYS: usize = 128;

#[derive(Clone, Debug)]
pub(super) struct Parts(pub Attention);

impl Attention {
    fn parts<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        (e.index(&self.keys) / LEAST_KEYS).min(MOST_PARTS).max(1)
    }

    fn state_length(&self) -> usize {
        self.padded_value_size() + 2 * self.tile.lanes
    }

    pub(super) fn states(&self) -> TensorType {
        let parts = self.keys.floor_div(LEAST_KEYS).minimum(MOST_PARTS).maximum(1);
        TensorType::new(
            F32,
            [
                self.heads.clone(),
                self.queries.minimum(FEW_QUERIES),
                parts,
                self.state_length().into(),
            ],
        )
    }

    fn state_start<'c>(&self, head: Index<'c>, query: Index<'c>, part: Index<'c>) -> Index<'c> {
        ((head * &self.queries + query) * self.parts(head.e) + part) * self.state_length()
    }

    /// Leaves the state of a query over all keys in the first slot. The helper's result is the last input.
    pub(super) fn merge<'c>(&self, running: &Running<'_, 'c>, head: Index<'c>, query: Index<'c>) {
        let (e, saved) = (head.e, running.frame.inputs[running.frame.inputs.len() - 1]);
        running.clear(e.index(0));
        e.each((0, self.parts(e)), 1, |part| {
            running.merge(e.index(0), saved, self.state_start(head, query, part))
        });
    }
}

impl Parts {
    /// None if there are many.
    fn queries<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&self.0.queries) * (e.index(FEW_QUERIES + 1) - &self.0.queries).min(1).max(0)
    }
}

impl VectorKernel for Parts {
    fn name(&self) -> &'static str {
        "attention_parts"
    }

    fn needs_much_stack(&self) -> bool {
        true
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        self.queries(e) * &self.0.heads * &self.0.keys * (self.0.key_size + self.0.value_size)
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (kernel, e, running) = (&self.0, frame.e, Running::new(&self.0, frame));
        let most = single::MOST_HEADS.min(kernel.tile.rows);
        let together = (1..=most).rfind(|&heads| kernel.group().is_multiple_of(heads)).unwrap_or(1);
        let (keys, parts, queries) = (e.index(&kernel.keys), kernel.parts(e), self.queries(e));
        // Heads that share a part of the cache follow each other, while it is in the CPU's cache.
        let turns = kernel.group() / together;
        let units = e.index(&kernel.heads) / together * parts * queries;
        e.each(frame.part(units), 1, |unit| {
            let (query, turn, rest) =
                (unit % queries, unit / queries % turns, unit / queries / turns);
            let (first_head, part) = ((rest / parts * turns + turn) * together, rest % parts);
            let heads =
                Vec::from_iter((0..together).map(|head| kernel.operands(frame, first_head + head)));
            let own = Vec::from_iter(heads.iter().map(|head| (head, query)));
            single::emit(&running, &own, (keys.cut(part, parts), keys.cut(part + 1, parts)));
            for slot in 0..together {
                running.save(e.index(slot), kernel.state_start(first_head + slot, query, part));
            }
        });
    }
}
