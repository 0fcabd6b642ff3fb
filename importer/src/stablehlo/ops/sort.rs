//! Sorting. A comparator that orders by keys becomes the IR's sort, and any other a sorting network.

use std::collections::HashMap;

use knok_run_ir::ElementType::I64;
use knok_run_ir::expr::{iota, v};
use knok_run_ir::{Dim, ValueId, element_count};

use super::bits::total_order;
use super::index::clamped;
use crate::stablehlo::Result;
use crate::stablehlo::item::{Array, Item};
use crate::stablehlo::node::{Node, Outputs, give};
use crate::stablehlo::syntax::{Block, Id, Operation};

/// Each key takes a sort of its own.
const MAX_KEYS: usize = 16;

struct Key {
    /// The comparator's value for its left element.
    value: Id,
    descending: bool,
    is_total: bool,
}

/// Numbers the values of a comparator so that equal computations get equal numbers.
struct Comparator<'p> {
    block: &'p Block,
    /// For each value, its number, and that of the same computation with the two sides swapped.
    numbers: HashMap<Id, [usize; 2]>,
    /// For each value, whether it reads the left and the right element.
    reads: HashMap<Id, [bool; 2]>,
}

impl<'p> Comparator<'p> {
    fn new(n: &Node, block: &'p Block) -> Self {
        let mut known = HashMap::new();
        let mut number = |text: String| {
            let next = known.len();
            *known.entry(text).or_insert(next)
        };
        let (mut numbers, mut reads) = (HashMap::new(), HashMap::new());
        for (place, &argument) in block.arguments.iter().enumerate() {
            numbers.insert(
                argument,
                [place, place ^ 1].map(|place| number(format!("argument {place}"))),
            );
            reads.insert(argument, [place % 2 == 0, place % 2 == 1]);
        }
        for op in &block.operations {
            let read = [0, 1].map(|side| {
                op.operands
                    .iter()
                    .any(|value| reads.get(value).is_some_and(|read: &[bool; 2]| read[side]))
            });
            for (place, &result) in op.results.iter().enumerate() {
                let text = |side: usize| {
                    let operands: Vec<_> = op
                        .operands
                        .iter()
                        .map(|value| numbers.get(value).map(|own| own[side]).ok_or(value))
                        .collect();
                    format!(
                        "{} {place} {:?} {operands:?} {:?}",
                        op.name,
                        [&op.attributes, &op.annotations],
                        n.t.declared(result)
                    )
                };
                let texts = [0, 1].map(text);
                numbers.insert(result, texts.map(&mut number));
                reads.insert(result, read);
            }
        }
        Self { block, numbers, reads }
    }

    /// The `a` of a comparison of `a`, which reads only the left element, with the same of the right.
    fn compared(&self, value: Id) -> Option<(&'p Operation, Id)> {
        let op = self.block.definition(value).filter(|op| op.name == "stablehlo.compare")?;
        let &[a, b] = &op.operands[..] else { return None };
        (self.reads.get(&a)? == &[true, false]
            && self.numbers.get(&a)?[1] == self.numbers.get(&b)?[0])
            .then_some((op, a))
    }

    fn operands_of(&self, value: Id, name: &str) -> Option<[Id; 2]> {
        self.block.definition(value).filter(|op| op.name == name)?.operands[..].try_into().ok()
    }

    fn key(&self, value: Id) -> Option<Key> {
        let (op, value) = self.compared(value)?;
        let descending =
            ["LT", "GT"].iter().position(|&own| Some(own) == op.text("comparison_direction"))? == 1;
        Some(Key { value, descending, is_total: op.text("compare_type") == Some("TOTALORDER") })
    }

    /// The keys of `a < b or (a == b and ..)`, the most significant first.
    fn keys(&self) -> Option<Vec<Key>> {
        let (mut keys, &[mut rest]) = (Vec::new(), self.block.results()) else { return None };
        while let Some([first, tie]) =
            self.operands_of(rest, "stablehlo.or").filter(|_| keys.len() < MAX_KEYS)
        {
            let (key, [equal, next]) = (self.key(first)?, self.operands_of(tie, "stablehlo.and")?);
            let (op, value) = self.compared(equal)?;
            let is_tie = op.text("comparison_direction") == Some("EQ")
                && self.numbers[&value] == self.numbers[&key.value]
                && (op.text("compare_type") == Some("TOTALORDER")) == key.is_total;
            keys.push(is_tie.then_some(key)?);
            rest = next;
        }
        keys.push(self.key(rest)?);
        Some(keys)
    }
}

/// For each row of the last axis, its elements at `places`.
fn take(n: &mut Node, arrays: &[Array], places: ValueId) -> Result<Vec<Array>> {
    let mut rows = n.shape(arrays[0]);
    let (total, length) = (element_count(&rows), rows.pop().unwrap_or_default());
    let firsts = (iota(element_count(&rows)) * length).reshape(rows).insert_axis(-1);
    let places = n.make(clamped(firsts + places, &total))?;
    n.all(arrays, |part| v(part).flat().gather(places, 0))
}

fn interleaved(left: &[Array], right: &[Array]) -> Vec<Array> {
    left.iter().zip(right).flat_map(|(&a, &b)| [a, b]).collect()
}

/// The stable order of the last axis, if the comparator goes by keys.
fn order_by_keys<'p>(
    n: &mut Node<'_, 'p>,
    region: &'p Block,
    rows: &[Array],
) -> Result<Option<ValueId>> {
    let keys = n.t.is_elementwise(region)?.then(|| Comparator::new(n, region).keys());
    let Some(keys) = keys.flatten() else { return Ok(None) };
    n.decide(region, &interleaved(rows, rows))?;
    let (shape, mut order) = (n.shape(rows[0]), None);
    for key in keys.iter().rev() {
        let Item::Array(values @ Array { imaginary: None, .. }) = n.t.item(key.value)? else {
            return Ok(None);
        };
        let values =
            if key.is_total { total_order(values.real) } else { v(n.widened(values)?.real) };
        let values = Array::from(n.make(values.broadcast(&shape))?);
        let values = order.map_or(Ok(vec![values]), |order| take(n, &[values], order))?;
        let places = n.make(v(values[0].real).order(key.descending, &shape[shape.len() - 1]))?;
        order = Some(order.map_or(Ok(places), |order: ValueId| {
            take(n, &[order.into()], places).map(|all| all[0].real)
        })?);
    }
    Ok(order)
}

/// Batcher's bitonic network, in the form whose comparisons all point one way and that so takes any
/// length. Positions break ties, which makes it stable.
fn sort_by_network<'p>(
    n: &mut Node<'_, 'p>,
    region: &'p Block,
    rows: &[Array],
) -> Result<Vec<Array>> {
    let shape = n.shape(rows[0]);
    let size = &shape[shape.len() - 1];
    let (one, positions) =
        (Array::from(n.make(v(1).convert(I64))?), n.make(iota(size).broadcast(&shape))?);
    let mut results = n.repeat(
        &[&[one, one, positions.into()], rows].concat(),
        |_, state| Ok(v(state[0].real).less(size)),
        |n, state| {
            // Runs of `run` elements are merged in pairs, first mirrored and then at halving distances.
            let (run, distance, own) = (state[0].real, state[1].real, &state[2..]);
            let partners =
                n.make(iota(size) ^ v(distance).equal(run).select(v(run) * 2 - 1, distance))?;
            let partners =
                n.make(clamped(v(partners).less(size).select(partners, iota(size)), size))?;
            let other = n.all(own, |part| v(part).gather(partners, -1))?;
            let is_lower = n.make(iota(size).less(partners))?;
            let (low, high) = (n.choose(is_lower, own, &other)?, n.choose(is_lower, &other, own)?);
            let wrong = n.decide(region, &interleaved(&high[1..], &low[1..]))?;
            let right = n.decide(region, &interleaved(&low[1..], &high[1..]))?;
            let swaps = v(wrong).equal(right).select(v(high[0].real).less(low[0].real), wrong);
            let is_merged = n.make(v(distance).equal(1))?;
            let next = [
                v(is_merged).select(v(run) * 2, run),
                v(is_merged).select(v(run) * 2, v(distance) >> 1),
            ];
            let next = next
                .into_iter()
                .map(|step| n.make(step).map(Array::from))
                .collect::<Result<Vec<_>>>()?;
            Ok([next, n.choose(swaps, &other, own)?].concat())
        },
    )?;
    Ok(results.split_off(3))
}

/// `arrays` in the order of `axis`, which is stable.
pub fn sorted<'p>(
    n: &mut Node<'_, 'p>,
    region: &'p Block,
    arrays: &[Array],
    axis: i64,
) -> Result<Vec<Array>> {
    let first = *arrays.first().ok_or_else(|| n.error("it has no operands"))?;
    let axis = n.t.b.axis(first.real, axis as isize)?;
    let arrays = n.fitted_like(arrays, &vec![first; arrays.len()])?;
    let rows = n.all(&arrays, |part| v(part).move_axis(axis, -1))?;
    let rows = match order_by_keys(n, region, &rows)? {
        Some(order) => take(n, &rows, order)?,
        None => sort_by_network(n, region, &rows)?,
    };
    n.all(&rows, |part| v(part).move_axis(-1, axis))
}

pub fn sort(n: &mut Node) -> Outputs {
    let axis = n.integer("dimension", Some(-1))?;
    give(sorted(n, n.region(0)?, &n.arrays()?, axis)?)
}

/// The `count` greatest or least of each row, and their places. Of equal ones the first comes first.
pub fn extremes(n: &mut Node, x: Array, count: Dim, greatest: bool) -> Outputs {
    n.ensure(x.imaginary.is_none(), "it takes no complex numbers")?;
    let places = n.make(total_order(x.real).order(greatest, count))?;
    let typed = n.make(v(places).convert(n.result_type(1)?.element))?;
    give([take(n, &[x], places)?[0], typed.into()])
}

pub fn top_k(n: &mut Node) -> Outputs {
    let ([x], count) = (n.inputs()?, n.count("k", None)?);
    extremes(n, x, count.into(), true)
}
