//! Finds values among constant keys.

use std::collections::BTreeMap;

use knok_run_ir::ElementType::{F32, I32, I64};
use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{Tensor, ValueId};

use crate::onnx::Result;
use crate::onnx::node::Node;

/// Keys get a table over their whole range if it has at most this many slots for each, or in all.
const SLOTS_FOR_EACH_KEY: i128 = 8;
const FREE_SLOTS: i128 = 4096;

/// Integers that are equal where the floats are. All NaNs count as equal.
pub fn comparable(n: &mut Node, x: impl Into<Expr>) -> Result<ValueId> {
    let x = n.make(x)?;
    match n.element(x) {
        element if element.is_float() => {
            let bits = if element.accumulator() == F32 { I32 } else { I64 };
            let bits = v(x).convert(element.accumulator()).bitcast(bits);
            n.make(v(x).is_nan().select(-1, v(x).equal(0).select(0, bits)).convert(I64))
        }
        _ => n.make(v(x).convert(I64)),
    }
}

/// [`comparable`] for constants.
pub fn comparable_keys(keys: &Tensor) -> Vec<i64> {
    let element = keys.element_type();
    let bits = |x: f64| match x {
        _ if x.is_nan() => -1,
        0.0 => 0,
        _ if element.accumulator() == F32 => i64::from((x as f32).to_bits() as i32),
        _ => x.to_bits() as i64,
    };
    match element.is_float() {
        true => keys.to_floats().into_iter().map(bits).collect(),
        false => keys.to_integers().into_iter().map(|key| key as i64).collect(),
    }
}

/// For each element of the `i64` tensor `x`, its entry in `table`, or else `missing`.
pub fn look_up(
    n: &mut Node,
    x: impl Into<Expr>,
    table: &BTreeMap<i64, i64>,
    missing: i64,
) -> Result<ValueId> {
    let (x, missing_value) = (n.make(x)?, || v(Tensor::scalar(missing)));
    let Some(((&least, _), (&greatest, _))) = table.first_key_value().zip(table.last_key_value())
    else {
        return n.make(missing_value().broadcast(n.shape(x)));
    };
    let (count, slots) = (table.len(), i128::from(greatest) - i128::from(least) + 1);
    let constant = |values: Vec<i64>| Tensor::new([values.len()], values);
    // Each index is clamped, which spares its gather a bounds check.
    let within = |place: Expr, size: usize| place.minimum(size - 1).maximum(0);
    if slots <= FREE_SLOTS.max(SLOTS_FOR_EACH_KEY * count as i128) {
        let entries = constant(
            (least..=greatest).map(|key| table.get(&key).copied().unwrap_or(missing)).collect(),
        )?;
        let [least, greatest] = [least, greatest].map(Tensor::scalar);
        let clamped = n.make(v(x).maximum(least.clone()).minimum(greatest))?;
        let entry = v(entries).gather(within(v(clamped) - least, slots as usize), 0);
        return n.make(v(clamped).equal(x).select(entry, missing_value()));
    }
    let keys = n.make(constant(table.keys().copied().collect())?)?;
    let mut place = n.make(v(0).convert(I64))?;
    for step in (0..=count.ilog2()).rev().map(|power| 1_usize << power) {
        let next = n.make(within(v(place) + step, count))?;
        place = n.make(v(keys).gather(next, 0).less_or_equal(x).select(next, place))?;
    }
    let place = n.make(within(v(place), count))?;
    let entry = v(constant(table.values().copied().collect())?).gather(place, 0);
    n.make(v(keys).gather(place, 0).equal(x).select(entry, missing_value()))
}

/// For each element of `x`, the first position at which `keys` has it, or else their count.
pub fn position_in(n: &mut Node, x: ValueId, keys: &Tensor) -> Result<ValueId> {
    let table = comparable_keys(keys)
        .into_iter()
        .enumerate()
        .rev()
        .map(|(position, key)| (key, position as i64));
    let x = comparable(n, x)?;
    look_up(n, x, &table.collect(), keys.len() as i64)
}
