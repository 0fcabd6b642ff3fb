//! Attention for one query, as in decoding. The lanes run along each key and value of the cache.

use super::{Operands, Running};
use crate::mlir::Index;

/// Independent accumulators hide the latency of each.
const VECTORS: usize = 4;

pub(super) fn emit<'c>(running: &Running<'_, 'c>, operands: &Operands<'c>, query: Index<'c>) {
    let (kernel, frame, e) = (running.kernel, running.frame, running.frame.e);
    let (Operands { q, k, v, .. }, slot) = (operands, e.index(0));
    running.clear(slot);
    kernel.each_key_block(e, |first_key, count| {
        e.each((0, count), 1, |key| {
            let size = e.index(kernel.key_size);
            let sum = frame.fold_runs(size, 1, vec![frame.splat(0.0)], |at, _, mask, sum| {
                vec![q.run(query, at, mask).mul_add(k.run(first_key + key, at, mask), sum[0])]
            });
            running.set_product(0, key, sum[0].lane_sum());
        });
        let decay = running.weigh(operands, &[query], slot, (first_key, count))[0];
        let size = e.index(kernel.value_size);
        frame.fold_runs(size, VECTORS, Vec::new(), |at, vectors, mask, nothing| {
            let columns: Vec<_> = (0..vectors).map(|vector| at + vector * frame.lanes).collect();
            let so_far =
                columns.iter().map(|&column| running.mixed(slot, column) * decay).collect();
            let accumulators = e.fold((0, count), 1, so_far, |key, accumulators| {
                let weight = running.weight(0, key);
                let add =
                    |(&column, sum)| weight.mul_add(v.run(first_key + key, column, mask), sum);
                columns.iter().zip(accumulators).map(add).collect()
            });
            columns
                .iter()
                .zip(accumulators)
                .for_each(|(&column, sum)| running.set_mixed(slot, column, sum));
            nothing
        });
    });
    running.finish(operands, query, slot);
}
