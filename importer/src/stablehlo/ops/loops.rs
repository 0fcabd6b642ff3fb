//! `while`.

use knok_run_ir::ElementType::I64;
use knok_run_ir::ValueId;
use knok_run_ir::expr::v;

use crate::stablehlo::Result;
use crate::stablehlo::item::{Array, Item};
use crate::stablehlo::node::{Node, Outputs};

/// What counts as the stacked weights of layers: up to this many matrices, of at least this size.
const MOST_LAYERS: usize = 128;
const LEAST_WEIGHTS: usize = 1 << 12;

/// JAX passes all that a loop reads as state. What no round changes is read from outside instead, so
/// that weights stay constants.
pub fn repeat(n: &mut Node) -> Outputs {
    let (body, start) = (n.region(1)?, n.operands.clone());
    let fits = [body.arguments.len(), body.results().len()] == [start.len(); 2];
    n.ensure(fits, "its body must take and give its operands")?;
    let changes: Vec<bool> =
        body.arguments.iter().zip(body.results()).map(|(old, new)| old != new).collect();
    if let Some(rounds) = stacked_layers(n, &changes)
        && let Some(results) = unrolled(n, rounds)?
    {
        return Ok(results);
    }
    let changing = |items: Vec<Item>| {
        Item::flatten(&Vec::from_iter(
            items.into_iter().zip(&changes).filter_map(|(item, changes)| changes.then_some(item)),
        ))
    };
    let whole = |state: &[Array]| {
        let mut arrays = state.iter().copied();
        let item = |(item, changes): (&Item, &bool)| match changes {
            true => Item::regroup(std::slice::from_ref(item), &mut arrays),
            false => vec![item.clone()],
        };
        start.iter().zip(&changes).flat_map(item).collect::<Vec<_>>()
    };
    let mut state = changing(start.clone());
    let counts_rounds = n.t.program.draws_numbers;
    if counts_rounds {
        state.push(n.make(v(0).convert(I64))?.into());
    }
    let results = n.repeat(
        &state,
        |n, state| goes_on(n, whole(state)).map(v),
        |n, state| -> Result<_> {
            let round = state.last().filter(|_| counts_rounds).map(|round| round.real);
            n.t.rounds.extend(round);
            let mut results = changing(n.t.block(body, whole(state))?);
            if let Some(round) = round.and_then(|_| n.t.rounds.pop()) {
                results.push(n.make(v(round) + 1)?.into());
            }
            Ok(results)
        },
    )?;
    Ok(whole(&results))
}

fn goes_on(n: &mut Node, state: Vec<Item>) -> Result<ValueId> {
    match n.t.block(n.region(0)?, state)?[..] {
        [Item::Array(again)] => Ok(again.real),
        _ => Err(n.error("its condition must give one boolean")),
    }
}

/// How many layers the loop may scan over, if it reads constants that look like their weights.
fn stacked_layers(n: &Node, changes: &[bool]) -> Option<usize> {
    let layers = |(item, changes): (&Item, &bool)| {
        let (Item::Array(x), false) = (item, changes) else { return None };
        let &[layers, ref rest @ ..] = n.t.b.graph().constant(x.real)?.shape() else { return None };
        let is_large = rest.len() >= 2 && rest.iter().product::<usize>() >= LEAST_WEIGHTS;
        (is_large && layers <= MOST_LAYERS).then_some(layers)
    };
    n.operands.iter().zip(changes).filter_map(layers).max()
}

/// The loop written out, if it is known to end within `most` rounds. Each layer's weights are then
/// constants of their own, which are packed once and not in every call.
fn unrolled(n: &mut Node, most: usize) -> Result<Option<Vec<Item>>> {
    let (start, mut state) = (n.b().checkpoint(), n.operands.clone());
    for round in 0..=most {
        let again = goes_on(n, state.clone())?;
        match n.constant(again).map(|again| again.as_bytes() != [0]) {
            Some(false) => return Ok(Some(state)),
            Some(true) if round < most => state = n.t.block(n.region(1)?, state)?,
            _ => break,
        }
    }
    n.b().roll_back(start);
    Ok(None)
}
