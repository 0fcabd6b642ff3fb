//! Attention that never stores its scores.
//!
//! A workgroup takes a few queries, and passes over the keys in blocks under a running maximum. The lanes
//! of a query split a block's keys, and then the columns of its values.

use knok_run_ir::ElementType::F32;
use knok_run_ir::{AttentionGuard, Dim};

use super::Gpu;
use super::rows::exp;
use super::taps::{both, load_if};
use super::team::{Member, Team};
use crate::kernel::attention::{AttentionProblem, HeadMask, Matrix, Operands};
use crate::kernel::{Code, Frame, Input, Memory, ScalarKernel};
use crate::mlir::{Index, Number, QUAD};
use crate::plan::{Candidate, Selection};

const LANES: usize = 8;

/// The queries of a workgroup and the keys of a block. The first that fits shared memory is taken.
const BLOCKS: [[usize; 2]; 5] = [[16, 32], [16, 16], [8, 16], [8, 8], [4, 8]];

/// Its accumulators must fit the registers.
const MOST_VALUE_SIZE: usize = 512;

#[derive(Debug)]
struct Attention {
    problem: AttentionProblem,
    query_block: usize,
    key_block: usize,
}

/// One thread's view of the work.
struct Thread<'a, 'c> {
    kernel: &'a Attention,
    member: Member<'c>,
    operands: Operands<'c>,
    query: Index<'c>,
    /// In shared memory: the queries, a block's keys and then its values, and its probabilities.
    queries: Memory<'c>,
    block: Memory<'c>,
    weights: Memory<'c>,
}

pub(super) fn select<'g>(gpu: &Gpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let (problem, fusion, inputs) = AttentionProblem::of(c)?;
    let kernel = BLOCKS
        .into_iter()
        .map(|[query_block, key_block]| Attention {
            problem: problem.clone(),
            query_block,
            key_block,
        })
        .find(|kernel| kernel.shared_bytes() <= gpu.family.shared_bytes)
        .filter(|_| problem.value_size <= MOST_VALUE_SIZE)
        .ok_or("the heads are too large for the attention kernel")?;
    Ok(c.choose(fusion, Code::scalar(kernel), Input::values(&inputs)))
}

impl Attention {
    /// The quads of a row in shared memory. An odd number spreads the rows over the banks.
    fn stride(&self) -> usize {
        self.problem.key_size.max(self.problem.value_size).div_ceil(QUAD) | 1
    }

    fn shared_bytes(&self) -> usize {
        let rows = (self.query_block + self.key_block) * self.stride() * QUAD;
        (rows + self.query_block * (self.key_block + 1 + LANES)) * F32.bytes()
    }

    /// The quads of the result that each lane has.
    fn own_quads(&self) -> usize {
        self.problem.value_size.div_ceil(QUAD * LANES)
    }
}

impl ScalarKernel for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn items(&self) -> [Dim; 2] {
        [self.problem.heads.clone(), self.problem.queries.ceil_div(self.query_block)]
    }

    fn team(&self) -> Option<usize> {
        Some(self.query_block * LANES)
    }

    fn loop_steps(&self) -> Option<Dim> {
        Some(self.problem.keys.ceil_div(self.key_block) * (self.stride() + self.key_block / 2))
    }

    fn emit<'c>(&self, buffers: &[Memory<'c>], [head, block]: [Index<'c>; 2]) {
        let (e, problem) = (head.e, &self.problem);
        let team =
            Team { threads: self.query_block * LANES, lanes: LANES, lanes_are_neighbours: true };
        let shared = |length, lanes| Memory::column(e, e.shared(F32, [length, 1], lanes), F32);
        let member = team.member(e, F32);
        let thread = Thread {
            kernel: self,
            member,
            operands: problem.operands(&Frame::scalar(buffers), head),
            query: member.row_among(block, &problem.queries),
            queries: shared(self.query_block * self.stride(), QUAD),
            block: shared(self.key_block * self.stride(), QUAD),
            weights: shared(self.query_block * (self.key_block + 1), 1),
        };
        let rows = (block * self.query_block, self.query_block);
        thread.fill(thread.queries, &thread.operands.q, rows, &problem.queries, problem.key_size);

        // The running maximum, this lane's part of the sum, and its accumulators.
        let mut state = vec![e.splat(0.0, F32, 1); 2 + self.own_quads() * QUAD];
        state[0] = e.splat(f32::MIN.into(), F32, 1);
        let state = e.fold((0, &problem.keys), self.key_block, state, |first, state| {
            thread.add_block(first, &state)
        });
        let total = member.total(state[1], |a, b| a + b);
        let is_asked = (block * self.query_block + member.row).is_below(&problem.queries);
        e.branch(is_asked, || thread.store(total, &state[2..]), || ());
    }
}

impl<'c> Thread<'_, 'c> {
    /// Copies some rows of a matrix of `height` by `width`, with zeros outside it.
    fn fill(
        &self,
        target: Memory<'c>,
        matrix: &Matrix<'c>,
        (first, rows): (Index<'c>, usize),
        height: &Dim,
        width: usize,
    ) {
        let (e, quads) = (first.e, width.div_ceil(QUAD));
        e.each((e.thread(), rows * quads), self.kernel.query_block * LANES, |slot| {
            let (row, quad) = (slot / quads, slot % quads);
            let element = |offset: usize| {
                let (column, exists) = (quad * QUAD + offset, Some((first + row).is_below(height)));
                let is_whole = width.is_multiple_of(QUAD);
                let exists = if is_whole { exists } else { both(exists, column.is_below(width)) };
                load_if(exists, matrix.at(first + row, column), 0.0, |at| {
                    [matrix.memory.load(at).convert(F32)]
                })[0]
            };
            target.store_quad(row * self.kernel.stride() + quad, &[0, 1, 2, 3].map(element));
        });
    }

    /// The place in a block of each of this lane's keys.
    fn own_keys(&self) -> impl Iterator<Item = Index<'c>> {
        (0..self.kernel.key_block).step_by(LANES).map(|start| self.member.lane + start)
    }

    fn scores(&self, first: Index<'c>) -> Vec<Number<'c>> {
        let (e, problem, stride) = (first.e, &self.kernel.problem, self.kernel.stride());
        let zeros = vec![e.splat(0.0, F32, 1); self.kernel.key_block / LANES];
        let products = e.fold((0, problem.key_size.div_ceil(QUAD)), 1, zeros, |quad, sums| {
            let query = self.queries.load_quad(self.member.row * stride + quad);
            let add = |(key, sum): (Index<'c>, Number<'c>)| {
                let pairs = query.into_iter().zip(self.block.load_quad(key * stride + quad));
                pairs.fold(sum, |sum, (a, b)| a.mul_add(b, sum))
            };
            self.own_keys().zip(sums).map(add).collect()
        });
        let score = |(key, product): (Index<'c>, Number<'c>)| {
            let key = (first + key).min(e.index(&problem.keys) - 1);
            let read = |mask: &HeadMask<'c>| mask.element(self.query, key);
            let score = product * problem.scale;
            let flags = self.operands.flags.iter();
            let score =
                flags.fold(score, |score, flags| score.like(0.0).unless(read(flags), score));
            // A large mask must absorb the score before the maximum is taken off.
            let masked = self.operands.mask.iter().fold(score, |score, mask| score + read(mask));
            masked.kept_apart(masked)[0]
        };
        self.own_keys().zip(products).map(score).collect()
    }

    fn add_block(&self, first: Index<'c>, state: &[Number<'c>]) -> Vec<Number<'c>> {
        let (e, kernel, problem) = (first.e, self.kernel, &self.kernel.problem);
        let (rows, own_weights) =
            ((first, kernel.key_block), self.member.row * (kernel.key_block + 1));
        self.fill(self.block, &self.operands.k, rows, &problem.keys, problem.key_size);
        e.barrier();
        // A key past the end has another score, which is no bound on the real ones.
        let exists = |key: Index<'c>| (first + key).is_below(&problem.keys);
        let scores = Vec::from_iter(self.own_keys().zip(self.scores(first)));
        let greatest = scores.iter().fold(state[0], |so_far, &(key, score)| {
            so_far.unless(exists(key), so_far.at_least(score))
        });
        // Its barriers also free the block for the values.
        let greatest = self.member.total(greatest, Number::at_least);
        let rescaling = exp(state[0] - greatest);
        let mut sum = state[1] * rescaling;
        for (key, score) in scores {
            let weight = score.like(0.0).unless(exists(key), exp(score - greatest));
            self.weights.store(own_weights + key, weight);
            sum = sum + weight;
        }
        self.fill(self.block, &self.operands.v, rows, &problem.keys, problem.value_size);
        e.barrier();
        let rescaled = state[2..].iter().map(|&sum| sum * rescaling).collect();
        let sums = e.fold((0, kernel.key_block), 1, rescaled, |key, sums| {
            let weight = self.weights.load(own_weights + key);
            let quad = |number: usize| {
                let quad =
                    (self.member.lane + number * LANES).min(problem.value_size.div_ceil(QUAD) - 1);
                self.block.load_quad(key * kernel.stride() + quad)
            };
            let values = (0..kernel.own_quads()).flat_map(quad);
            values.zip(sums).map(|(value, sum)| weight.mul_add(value, sum)).collect()
        });
        e.barrier();
        [vec![greatest, sum], sums].concat()
    }

    fn store(&self, total: Number<'c>, sums: &[Number<'c>]) {
        let (e, problem, result) = (total.e, &self.kernel.problem, &self.operands.result);
        let is_zero = match problem.guard {
            AttentionGuard::NanWeights => total.is_nan() | total.equals(0.0),
            AttentionGuard::MaskedRows => total.equals(0.0),
            AttentionGuard::None => e.index(&problem.keys).is_below(1),
        };
        for (number, &sum) in sums.iter().enumerate() {
            let column = (self.member.lane + number / QUAD * LANES) * QUAD + number % QUAD;
            let store = || {
                result
                    .memory
                    .store(result.at(self.query, column), (sum / total).unless(is_zero, 0.0))
            };
            e.branch(column.is_below(problem.value_size), store, || ());
        }
    }
}
