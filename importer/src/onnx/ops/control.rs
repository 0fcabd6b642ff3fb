//! Control flow.

use knok_run_ir::expr::{Expr, stack, v};
use knok_run_ir::{Dim, ElementType, TensorType, ValueId};

use super::iterate::{self, Round};
use crate::onnx::branches::Leeway;
use crate::onnx::item::Item;
use crate::onnx::list::{List, Member};
use crate::onnx::node::{Items, Node, Outputs};
use crate::onnx::sink::Fork;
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
    let outputs = n.translation.branches(
        n.b,
        condition,
        if is_switch { Leeway::Nothing } else { Leeway::Sizes },
        &|translation, b, taken| translation.subgraph(b, graphs[usize::from(taken)], Vec::new()),
    );
    n.translation.fork =
        (!is_switch && matches!(outputs, Ok(None))).then_some(Fork::Branch(condition));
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

/// A sequence that a loop carries as a list.
#[derive(Clone)]
struct Growth {
    member: Member,
    /// After the loop, if every round runs and adds equally many tensors.
    length: Option<Dim>,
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
    if rolled.is_ok() && !(measures && is_short && only_tensors(n, &this.state).is_ok()) {
        return rolled;
    }
    n.b.roll_back(before);
    match (this.unrolled(n), rolled) {
        (Err(_), Ok(_)) => {
            n.b.roll_back(before);
            this.rolled(n)
        }
        // Unrolling is only a second try, whose failure says little.
        (Err(crate::ImportError::Node(_)), first) => first,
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

    /// For each item of the state, how it is carried if it is a sequence whose length a round changes.
    fn growths(&self, n: &mut Node<'_, 'm>) -> Result<Vec<Option<Growth>>> {
        if !self.state.iter().any(Item::is_sequence) {
            return Ok(vec![None; self.state.len()]);
        }
        let is_true =
            |n: &mut Node, flag| n.fact(flag).and_then(|fact| fact.sizes()) == Some(vec![1.into()]);
        let start = n.b.checkpoint();
        let number = n.b.open_region(&[TensorType::scalar(ElementType::I64)])?[0];
        let round = self
            .round(n, number, self.state.clone())
            .map(|(proceed, next, _)| (is_true(n, proceed), next));
        n.b.roll_back(start);
        let (proceeds, next) = round?;
        let is_counted = proceeds && self.start.is_none_or(|flag| is_true(n, flag));
        let rounds =
            self.limit.filter(|_| is_counted).and_then(|limit| n.fact(limit)?.sizes()?.pop());
        // A body that asks for the length could append to some lengths only.
        let appends_blindly = !self
            .body
            .node
            .iter()
            .any(|node| node.subgraphs().next().is_some() || node.op_type == "SequenceLength");
        let growth = |(first, next): (&Item, &Item)| {
            let is_fixed =
                first.is_like(next) && !matches!(first, Item::List(_)) && appends_blindly;
            let length = match (first, next, &rounds) {
                (Item::Sequence(old), Item::Sequence(new), Some(rounds)) if appends_blindly => {
                    Some(rounds.maximum(0) * (Dim::from(new.len()) - old.len()) + old.len())
                }
                _ => None,
            };
            Some(Growth { member: Member::of(n.b, [first, next]).filter(|_| !is_fixed)?, length })
        };
        Ok(self.state.iter().zip(&next).map(growth).collect())
    }

    fn rolled(&self, n: &mut Node<'_, 'm>) -> Items {
        let (mut growths, start) = (self.growths(n)?, n.b.checkpoint());
        let mut results = self.rolled_with(n, &growths);
        if results.is_err() && growths.iter().any(Option::is_some) {
            // Later rounds may add tensors of other sizes than the first does.
            n.b.roll_back(start);
            growths.iter_mut().flatten().for_each(|growth| growth.member.sizes.fill(None));
            results = self.rolled_with(n, &growths);
        }
        let mut results = results?;
        for (item, growth) in results.iter_mut().zip(growths) {
            if let (Item::List(list), Some(length)) = (item, growth.and_then(|own| own.length)) {
                list.set_length(n.b, length)?;
            }
        }
        Ok(results)
    }

    fn rolled_with(&self, n: &mut Node<'_, 'm>, growths: &[Option<Growth>]) -> Items {
        let carried = |n: &mut Node, state: Vec<Item>| -> Items {
            let carried = |(item, growth): (Item, &Option<Growth>)| match growth {
                Some(growth) => List::new(n.b, &item, &growth.member).map(Item::List),
                None => Ok(item),
            };
            state.into_iter().zip(growths).map(carried).collect()
        };
        let first = carried(n, self.state.clone())?;
        let end = iterate::iterate(
            n,
            self.limit,
            self.start,
            &Item::flatten(&first),
            &|n, number, state| {
                let (proceed, state, rows) = self.round(n, number, Item::regroup(&first, state))?;
                let state = carried(n, state)?;
                n.ensure(
                    first.iter().zip(&state).all(|(old, new)| old.is_like(new)),
                    "a round changes the kind of its state",
                )?;
                Ok(Round { state: Item::flatten(&state), rows, proceed: Some(proceed) })
            },
        )?;
        Ok(Item::regroup(&first, &end.state)
            .into_iter()
            .chain(end.rows.into_iter().map(Item::Tensor))
            .collect())
    }

    /// A state that changes its rank or its kind needs each round spelled out.
    fn unrolled(&self, n: &mut Node<'_, 'm>) -> Items {
        const WHAT: &str = "the rounds of a loop whose state changes its rank or kind";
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
