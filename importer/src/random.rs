//! Random numbers. Each is a hash of the seed, the call, the rounds of loops and its own position.

use std::f64::consts::TAU;

use knok_run_ir::ElementType::{self, F32, F64, I64, U64};
use knok_run_ir::expr::{Expr, iota, v};
use knok_run_ir::{Dim, Op, Tensor, ValueId, element_count};

fn word(value: u64) -> Expr {
    v(Tensor::scalar(value))
}

/// Output number `position` of the SplitMix64 generator that starts at `key`.
fn draw(key: Expr, position: Expr) -> Expr {
    let stir = |x: Expr, shift: i32| x.with(move |x| v(x) ^ v(x) >> shift);
    let state = key + (position.convert(U64) + 1) * word(0x9e37_79b9_7f4a_7c15);
    stir(stir(stir(state, 30) * word(0xbf58_476d_1ce4_e5b9), 27) * word(0x94d0_49bb_1331_11eb), 31)
}

/// Numbers from zero up to, but not including, one.
pub(crate) fn uniform(
    seed: u64,
    rounds: Vec<ValueId>,
    shape: &[Dim],
    element: ElementType,
) -> Expr {
    let counters = [Expr::node(Op::CallNumber, [])].into_iter().chain(rounds.into_iter().map(v));
    let bits = match element {
        F64 => 53,
        F32 => 24,
        _ => 8,
    };
    let numbers = draw(counters.fold(word(seed), draw), iota(element_count(shape))) >> (64 - bits);
    (numbers.convert(I64).convert(element.accumulator()) * 0.5_f64.powi(bits)).reshape(shape)
}

/// Box and Muller's transform.
pub(crate) fn normal(seed: u64, rounds: Vec<ValueId>, shape: &[Dim], element: ElementType) -> Expr {
    let pairs = uniform(seed, rounds, &[2.into(), element_count(shape)], element.accumulator());
    let numbers = pairs.with(|pairs| {
        ((-v(pairs).pick(0, 0)).log1p() * -2).sqrt() * (v(pairs).pick(0, 1) * TAU).cos()
    });
    numbers.reshape(shape)
}
