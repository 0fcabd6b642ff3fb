//! Control flow.

use knok_run_ir::ValueId;
use knok_run_ir::expr::{Expr, stack, v};

use super::iterate::{self, Round};
use crate::onnx::node::{Items, Node, Outputs};
use crate::onnx::translate::Item;
use crate::onnx::{Result, proto};

/// A loop this short is unrolled if that spares it sizes that change at run time.
const GLADLY_UNROLLED_ROUNDS: i128 = 32;
const MAX_UNROLLED_ROUNDS: usize = 4096;

pub fn branch(n: &mut Node) -> Items {
    let taken = n.translation.taken_branch.take();
    let condition = n.input(0)?;
    let condition = n.make(v(condition).scalar())?;
    let graphs = [n.graph("else_branch")?, n.graph("then_branch")?];
    let fact = n.fact(condition);
    if let Some(taken) = taken.or_else(|| Some(fact.as_ref()?.exact()?.as_bytes() == [1])) {
        // The other branch need not make sense for these shapes.
        return n.translation.subgraph(n.b, graphs[usize::from(taken)], Vec::new());
    }
    // For a switch among the inputs, compiling each setting keeps the sizes constant.
    let is_switch = n.awaits_settings(&fact);
    let outputs = n.translation.branches(n.b, condition, !is_switch, &|translation, b, taken| {
        translation.subgraph(b, graphs[usize::from(taken)], Vec::new())
    });
    n.translation.branches_disagree = !is_switch && matches!(outputs, Ok(None));
    match outputs {
        Ok(Some(outputs)) => Ok(outputs),
        // Branches that cannot stand side by side may still work once it is known which one runs.
        _ if fact.is_some() => Err(n.unknown("which branch runs", fact)),
        Ok(None) => Err(
            n.error("data decides between branches whose ranks or types differ up to the outputs")
        ),
        Err(error) => Err(error),
    }
}

/// The outputs of a subgraph that takes and gives only tensors.
pub fn on_tensors<'m>(
    n: &mut Node<'_, 'm>,
    graph: &'m proto::Graph,
    arguments: &[ValueId],
) -> Outputs {
    let results = n.translation.subgraph(
        n.b,
        graph,
        arguments.iter().copied().map(Item::Tensor).collect(),
    )?;
    only_tensors(n, &results)
}

fn only_tensors(n: &Node, items: &[Item]) -> Outputs {
    let values = items.iter().map(Item::as_tensor).collect::<Option<_>>();
    values.ok_or_else(|| n.error("a sequence or optional stands where only a tensor is supported"))
}

struct Loop<'m> {
    limit: Option<ValueId>,
    start: Option<ValueId>,
    state: Vec<Item>,
    body: &'m proto::Graph,
}

pub fn repeat(n: &mut Node) -> Items {
    let [limit, start] =
        [0, 1].map(|i| n.optional_input(i).map(|x| n.make(v(x).scalar())).transpose());
    let this =
        Loop { limit: limit?, start: start?, state: n.items_from(2), body: n.graph("body")? };
    n.ensure(this.body.output.len() > this.state.len(), "the body has too few outputs")?;

    let (before, made) = (n.b.checkpoint(), n.b.nodes_since(0).len());
    let rolled = this.rolled(n);
    let measures = n.b.nodes_since(made).iter().any(|node| !node.binds.is_empty());
    let limit = this.limit.and_then(|limit| n.fact(limit)?.exact());
    let is_short = limit.is_some_and(|limit| limit.to_integers()[0] <= GLADLY_UNROLLED_ROUNDS);
    if rolled.is_ok() && !(measures && is_short) {
        return rolled;
    }
    n.b.roll_back(before);
    match (this.unrolled(n), rolled) {
        (Err(_), Ok(_)) => {
            n.b.roll_back(before);
            this.rolled(n)
        }
        // For tensors, unrolling is only a second try, whose failure says little.
        (Err(crate::ImportError::Node(_)), first) if only_tensors(n, &this.state).is_ok() => first,
        (unrolled, _) => unrolled,
    }
}

impl<'m> Loop<'m> {
    /// The body's results: whether to go on, the state, and the rows.
    fn round(
        &self,
        n: &mut Node<'_, 'm>,
        number: ValueId,
        state: Vec<Item>,
    ) -> Result<(ValueId, Vec<Item>, Vec<ValueId>)> {
        let arguments = [vec![Item::Tensor(number), Item::Tensor(n.make(true)?)], state].concat();
        let mut results = n.translation.subgraph(n.b, self.body, arguments)?;
        let rows = only_tensors(n, &results.split_off(1 + self.state.len()))?;
        let proceed = only_tensors(n, &[results.remove(0)])?[0];
        Ok((n.make(v(proceed).scalar())?, results, rows))
    }

    fn rolled(&self, n: &mut Node<'_, 'm>) -> Items {
        let state = only_tensors(n, &self.state)?;
        let end = iterate::iterate(n, self.limit, self.start, &state, &|n, number, state| {
            let (proceed, state, rows) =
                self.round(n, number, state.iter().copied().map(Item::Tensor).collect())?;
            Ok(Round { state: only_tensors(n, &state)?, rows, proceed: Some(proceed) })
        })?;
        Ok(end.state.into_iter().chain(end.rows).map(Item::Tensor).collect())
    }

    /// Sequences change their length, and so need each round spelled out.
    fn unrolled(&self, n: &mut Node<'_, 'm>) -> Items {
        const WHAT: &str = "the rounds of a loop whose state is a sequence or changes its rank";
        let limit = self.limit.map_or(Ok(i64::MAX), |limit| n.exact_int(WHAT, limit))?;
        let (mut proceed, mut state, mut rounds) = (self.start, self.state.clone(), Vec::new());
        while (rounds.len() as i64) < limit
            && proceed.map_or(Ok(1), |flag| n.exact_int(WHAT, flag))? == 1
        {
            let rule = format!("{WHAT} are past the limit of {MAX_UNROLLED_ROUNDS}");
            n.ensure(rounds.len() < MAX_UNROLLED_ROUNDS, &rule)?;
            let number = n.make(rounds.len())?;
            n.translation.rounds.push(number);
            let round = self.round(n, number, state);
            n.translation.rounds.pop();
            let (flag, next, rows) = round?;
            (proceed, state) = (Some(flag), next);
            rounds.push(rows);
        }
        for place in 0..self.body.output.len() - 1 - state.len() {
            n.ensure(!rounds.is_empty(), "no round tells the type of its scan outputs")?;
            state.push(Item::Tensor(n.make(stack(rounds.iter().map(|rows| rows[place]), 0))?));
        }
        Ok(state)
    }
}

/// A list attribute with one entry for each of `count` values, by default zero.
fn per_value(n: &mut Node, name: &str, count: usize) -> Result<Vec<isize>> {
    let values = n.ints(name)?.unwrap_or_else(|| vec![0; count]);
    n.ensure(values.len() == count, &format!("{name:?} needs {count} entries"))?;
    Ok(values.into_iter().map(|value| value as isize).collect())
}

/// The state and the scanned values among the inputs from `first` on.
fn scan_inputs(n: &mut Node, first: usize) -> Result<(Vec<ValueId>, Vec<ValueId>)> {
    let (items, count) = (n.items_from(first), n.positive("num_scan_inputs", None)?);
    let mut state = only_tensors(n, &items)?;
    n.ensure(count <= state.len(), "it has fewer inputs than it scans")?;
    let scanned = state.split_off(state.len() - count);
    Ok((state, scanned))
}

fn directed(x: ValueId, direction: isize) -> Expr {
    if direction == 0 { v(x) } else { v(x).reversed(0) }
}

fn scan_with<'m>(
    n: &mut Node<'_, 'm>,
    body: &'m proto::Graph,
    scanned: &[ValueId],
    state: &[ValueId],
) -> Result<Round> {
    n.ensure(body.output.len() >= state.len(), "the body has too few outputs")?;
    iterate::scan(n, scanned, state, &|n, rows, state| {
        let mut results = on_tensors(n, body, &[state, rows].concat())?;
        let rows = results.split_off(state.len());
        Ok(Round::new(results, rows))
    })
}

pub fn scan(n: &mut Node) -> Outputs {
    let ((state, mut scanned), body) = (scan_inputs(n, 0)?, n.graph("body")?);
    let axes = per_value(n, "scan_input_axes", scanned.len())?;
    let directions = per_value(n, "scan_input_directions", scanned.len())?;
    for ((x, axis), direction) in scanned.iter_mut().zip(axes).zip(directions) {
        *x = n.make(v(*x).move_axis(axis, 0).with(move |x| directed(x, direction)))?;
    }
    let Round { mut state, rows, .. } = scan_with(n, body, &scanned, &state)?;
    let axes = per_value(n, "scan_output_axes", rows.len())?;
    let directions = per_value(n, "scan_output_directions", rows.len())?;
    for ((x, axis), direction) in rows.into_iter().zip(axes).zip(directions) {
        state.push(n.make(directed(x, direction).move_axis(0, axis))?);
    }
    Ok(state)
}

/// In opset 8 every value has a batch axis first.
pub fn scan_batches(n: &mut Node) -> Outputs {
    let ((state, scanned), body) = (scan_inputs(n, 1)?, n.graph("body")?);
    let directions = per_value(n, "directions", scanned.len())?;
    let batches = iterate::scan(n, &[&state[..], &scanned].concat(), &[], &|n, entry, _| {
        let (state, scanned) = entry.split_at(state.len());
        let scanned =
            scanned.iter().zip(&directions).map(|(&x, &direction)| n.make(directed(x, direction)));
        let scanned = scanned.collect::<Outputs>()?;
        let end = scan_with(n, body, &scanned, state)?;
        Ok(Round::new(Vec::new(), [end.state, end.rows].concat()))
    })?;
    Ok(batches.rows)
}
