//! Random numbers. The generators of bits are Salmon, Moraes, Dror and Shaw's, laid out as in XLA.

use knok_run_ir::ElementType::{F64, I64, U32, U64};
use knok_run_ir::expr::{Expr, concat, iota, stack, v};
use knok_run_ir::{Dim, ValueId, element_count};

use super::bits::word;
use super::computed_type;
use super::shape::static_result;
use crate::random::{normal, uniform};
use crate::stablehlo::Result;
use crate::stablehlo::node::{Node, Outputs, give};

const THREEFRY_PARITY: i128 = 0x1bd1_1bda;
const THREEFRY_ROTATIONS: [[i32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
const PHILOX_FACTORS: [i128; 2] = [0xd251_1f53, 0xcd9e_8d57];
const PHILOX_KEY_STEPS: [i128; 2] = [0x9e37_79b9, 0xbb67_ae85];

pub fn rng(n: &mut Node) -> Outputs {
    let ([a, b, shape], distribution) = (n.reals()?, n.text("rng_distribution", None)?);
    let (shape, element) = (n.result_shape(shape.into())?, n.element(a));
    let wide = if element.is_float() { computed_type(element) } else { F64 };
    let (seed, rounds) = (n.t.steps as u64, n.t.rounds.clone());
    let numbers = match distribution {
        "NORMAL" if element.is_float() => {
            normal(seed, rounds, &shape, wide) * v(b).convert(wide) + v(a).convert(wide)
        }
        "UNIFORM" => {
            let numbers = uniform(seed, rounds, &shape, wide)
                * (v(b).convert(wide) - v(a).convert(wide))
                + v(a).convert(wide);
            let numbers =
                if element.is_float() { numbers } else { numbers.floor() }.convert(element);
            // Rounding must not reach the upper bound.
            numbers.with(move |x| v(x).convert(wide).less(v(b).convert(wide)).select(x, a))
        }
        _ => return Err(n.error("its distribution does not fit its type")),
    };
    n.give(numbers.convert(element))
}

/// The low and the high half.
fn halves(n: &mut Node, x: impl Into<Expr>) -> Result<[ValueId; 2]> {
    let x = n.make(x)?;
    Ok([n.make(v(x).convert(U32))?, n.make((v(x) >> 32).convert(U32))?])
}

fn joined(low: ValueId, high: ValueId) -> Expr {
    v(low).convert(U64) | v(high).convert(U64) << 32
}

/// Threefry-2x32 with 20 rounds.
fn threefry(n: &mut Node, key: [ValueId; 2], counter: [ValueId; 2]) -> Result<[ValueId; 2]> {
    let keys = [key[0], key[1], n.make(v(key[0]) ^ key[1] ^ word(U32, THREEFRY_PARITY))?];
    let (mut x, mut y) = (n.make(v(counter[0]) + keys[0])?, n.make(v(counter[1]) + keys[1])?);
    for group in 1..=5 {
        for distance in THREEFRY_ROTATIONS[(group - 1) % 2] {
            x = n.make(v(x) + y)?;
            y = n.make((v(y) << distance | v(y) >> (32 - distance)) ^ x)?;
        }
        (x, y) = (n.make(v(x) + keys[group % 3])?, n.make(v(y) + keys[(group + 1) % 3] + group)?);
    }
    Ok([x, y])
}

/// Philox-4x32 with 10 rounds.
fn philox(n: &mut Node, key: [ValueId; 2], mut x: [ValueId; 4]) -> Result<[ValueId; 4]> {
    for round in 0..10 {
        let [first, second] = [0, 1]
            .map(|side| halves(n, v(x[2 * side]).convert(U64) * word(U64, PHILOX_FACTORS[side])));
        let (first, second) = (first?, second?);
        let key = |side: usize| v(key[side]) + word(U32, PHILOX_KEY_STEPS[side] * round);
        x = [
            n.make(v(second[1]) ^ x[1] ^ key(0))?,
            second[0],
            n.make(v(first[1]) ^ x[3] ^ key(1))?,
            first[0],
        ];
    }
    Ok(x)
}

/// The new state and the bits. Two words of 32 bits are neighbours along the first even axis, or
/// else along the longest.
fn threefry_bits(n: &mut Node, state: ValueId, shape: &[Dim], is_wide: bool) -> Result<[Expr; 2]> {
    let (mut blocks, mut axis) =
        (if shape.is_empty() { vec![1.into()] } else { shape.to_vec() }, 0);
    if !is_wide {
        let sizes = blocks
            .iter()
            .map(|size| n.fixed("the order of the bits", size))
            .collect::<Result<Vec<_>>>()?;
        let longest = (0..sizes.len()).rev().max_by_key(|&axis| sizes[axis]);
        axis = sizes.iter().position(|size| size % 2 == 0).or(longest).unwrap_or(0);
        blocks[axis] = blocks[axis].ceil_div(2);
    }
    let (count, start) = (element_count(&blocks), n.make(v(state).pick(0, 1))?);
    let (key, counter) = (
        halves(n, v(state).pick(0, 0))?,
        halves(n, (iota(&count).convert(U64) + start).reshape(&blocks))?,
    );
    let [x, y] = threefry(n, key, counter)?;
    let bits = if is_wide {
        joined(x, y)
    } else {
        blocks[axis] = &blocks[axis] * 2;
        stack([x, y], axis + 1).reshape(blocks).slice(axis, 0, shape.get(axis).unwrap_or(&1.into()))
    };
    Ok([stack([v(state).pick(0, 0), v(start) + count], 0), bits])
}

/// The counter has 128 bits. In a state of two words, its high half is the key.
fn philox_bits(n: &mut Node, state: ValueId, shape: &[Dim], is_wide: bool) -> Result<[Expr; 2]> {
    let (total, words) = (element_count(shape), element_count(&n.shape(state)));
    let count = total.ceil_div(if is_wide { 2 } else { 4 });
    let (low, high) =
        (n.make(v(state).pick(0, 1))?, n.make(v(state).pick(0, if words.is(3) { 2 } else { 0 }))?);
    let mut advanced = |steps: Expr| -> Result<_> {
        let sum = n.make(steps.convert(I64).convert(U64) + low)?;
        Ok([sum, n.make(v(sum).less(low).convert(U64) + high)?])
    };
    let (counters, end) = (advanced(iota(&count))?, advanced(v(&count))?);
    let (key, [a, b], [c, d]) =
        (halves(n, v(state).pick(0, 0))?, halves(n, counters[0])?, halves(n, counters[1])?);
    let x = philox(n, key, [a, b, c, d])?;
    let bits =
        if is_wide { stack([joined(x[0], x[1]), joined(x[2], x[3])], 1) } else { stack(x, 1) };
    Ok([
        concat([v(state).slice(0, 0, 1), stack(end, 0)], 0).slice(0, 0, words),
        bits.flat().slice(0, 0, total),
    ])
}

pub fn rng_bit_generator(n: &mut Node) -> Outputs {
    let (arrays, ty) = (n.arrays()?, n.result_type(1)?);
    let (state, shape) = match arrays[..] {
        [state] => (state.real, static_result(n, 1)?),
        [state, shape] => (state.real, n.sizes(shape, ty.shape.len())?),
        _ => return Err(n.error("it has the wrong number of operands")),
    };
    let (algorithm, words) = (n.text("rng_algorithm", None)?, n.shape(state));
    let generate = match (algorithm, &words[..]) {
        ("THREE_FRY", [words]) if words.is(2) => threefry_bits,
        ("PHILOX" | "DEFAULT", [words]) if words.is(2) || words.is(3) => philox_bits,
        _ => return Err(n.error("its algorithm does not fit its state")),
    };
    n.ensure(n.element(state) == U64, "its state must be ui64")?;
    let [state, bits] = generate(n, state, &shape, ty.element.bits() == 64)?;
    let bits = super::bits::from_unsigned(bits.reshape(shape), ty.element);
    give([n.make(state)?.into(), n.make(bits)?.into()])
}
