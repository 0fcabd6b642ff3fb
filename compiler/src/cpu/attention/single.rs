//! Attention for one query of each head, as in decoding. The lanes run along each key and value of the
//! cache, which the heads of a group read together.

use super::running::Query;
use super::{Matrix, Running};
use crate::kernel::Range;
use crate::mlir::{Index, Number};

/// So many keys, or vectors of a value, for each head: independent accumulators hide the latency of each.
const AT_ONCE: usize = 4;

/// With more, the accumulators would not fit the registers.
pub(super) const MOST_HEADS: usize = 3;

/// Leaves the state of each of `queries` over `keys` in its slot. They share their keys and values.
pub(super) fn emit<'c>(running: &Running<'_, 'c>, queries: &[Query<'_, 'c>], keys: Range<'c>) {
    let (kernel, e) = (running.kernel, running.frame.e);
    (0..queries.len()).for_each(|slot| running.clear(e.index(slot)));
    kernel.each_key_block(keys, |first_key, count| {
        multiply(running, queries, first_key, count);
        let decays = running.weigh(queries, e.index(0), (first_key, count));
        mix(running, queries[0].0, &decays, first_key, count);
    });
}

fn multiply<'c>(
    running: &Running<'_, 'c>,
    queries: &[Query<'_, 'c>],
    first_key: Index<'c>,
    count: Index<'c>,
) {
    let (kernel, frame, e, shared) = (running.kernel, running.frame, running.frame.e, queries[0].0);
    e.each((0, count), AT_ONCE, |key| {
        let keys: [_; AT_ONCE] =
            std::array::from_fn(|offset| first_key + (key + offset).min(count - 1));
        keys.iter().for_each(|&key| prefetch(&shared.v, key, e.index(0), kernel.value_size));
        let zeros = vec![frame.splat(0.0); queries.len() * AT_ONCE];
        let sums = frame.fold_runs(e.index(kernel.key_size), 1, zeros, |at, _, mask, sums| {
            let runs =
                Vec::from_iter(queries.iter().map(|(head, query)| head.q.run(*query, at, mask)));
            let keys = keys.map(|key| shared.k.run(key, at, mask));
            let add = |(position, sum): (usize, Number<'c>)| {
                runs[position / AT_ONCE].mul_add(keys[position % AT_ONCE], sum)
            };
            sums.into_iter().enumerate().map(add).collect()
        });
        for (row, sums) in sums.chunks(AT_ONCE).enumerate() {
            running.set_product(row, key, lane_sums(sums.to_vec()));
        }
    });
}

fn mix<'c>(
    running: &Running<'_, 'c>,
    shared: &super::Operands<'c>,
    decays: &[Number<'c>],
    first_key: Index<'c>,
    count: Index<'c>,
) {
    let (frame, e) = (running.frame, running.frame.e);
    frame.fold_runs(
        e.index(running.kernel.value_size),
        AT_ONCE,
        Vec::new(),
        |at, vectors, mask, nothing| {
            let places = (0..decays.len())
                .flat_map(|row| (0..vectors).map(move |vector| (row, at + vector * frame.lanes)));
            let places = Vec::from_iter(places);
            let so_far = places
                .iter()
                .map(|&(row, column)| running.mixed(e.index(row), column) * decays[row]);
            let sums = e.fold((0, count), 1, so_far.collect(), |key, sums| {
                prefetch(&shared.k, first_key + count + key, at, vectors * frame.lanes);
                let add = |(&(row, column), sum)| {
                    running
                        .weight(row, key)
                        .mul_add(shared.v.run(first_key + key, column, mask), sum)
                };
                places.iter().zip(sums).map(add).collect()
            });
            places
                .iter()
                .zip(sums)
                .for_each(|(&(row, column), sum)| running.set_mixed(e.index(row), column, sum));
            nothing
        },
    );
}

/// The cache comes from main memory, so each of the two products asks for the operand of the next.
fn prefetch<'c>(matrix: &Matrix<'c>, row: Index<'c>, column: Index<'c>, length: usize) {
    if matrix.column_stride.as_constant() == Some(1) {
        matrix.memory.prefetch_run(matrix.at(row, column), length);
    }
}

/// A vector with the sum of the lanes of each of `vectors`, whose number is a power of two.
fn lane_sums(mut vectors: Vec<Number>) -> Number {
    let (count, lanes) = (vectors.len(), vectors[0].lanes);
    for bit in (0..count.ilog2()).map(|power| 1 << power) {
        // The lanes that have this bit take the second vector of a pair.
        let [low, high] = [0, bit].map(|half| {
            Vec::from_iter(
                (0..lanes)
                    .map(|lane| (lane & !bit | half) + if lane & bit == 0 { 0 } else { lanes }),
            )
        });
        let pairs = vectors.chunks(2);
        vectors = pairs
            .map(|pair| pair[0].shuffle(pair[1], &low) + pair[0].shuffle(pair[1], &high))
            .collect();
    }
    let part = |first: usize| vectors[0].shuffle(vectors[0], &Vec::from_iter(first..first + count));
    (count..lanes).step_by(count).fold(part(0), |sum, first| sum + part(first))
}
