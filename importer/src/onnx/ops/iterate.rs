//! The loop that `Loop`, `Scan` and the recurrent operators are built on.

use knok_run_ir::ElementType::{Bool, I64};
use knok_run_ir::expr::{concat, v, vector, zeros};
use knok_run_ir::{Dim, Op, TensorType, ValueId};

use crate::known::Fact;
use crate::onnx::Result;
use crate::onnx::node::Node;

/// What one round gives. After the loop, `rows` holds those of all rounds along a new first axis.
pub struct Round {
    pub state: Vec<ValueId>,
    pub rows: Vec<ValueId>,
    /// Whether another round may follow. Without it, only the limit ends the loop.
    pub proceed: Option<ValueId>,
}

impl Round {
    pub fn new(state: Vec<ValueId>, rows: Vec<ValueId>) -> Self {
        Self { state, rows, proceed: None }
    }
}

/// Builds a round from its number and the state. It is called more than once.
type Body<'a, 'm> = &'a dyn Fn(&mut Node<'_, 'm>, ValueId, &[ValueId]) -> Result<Round>;

/// Builds a round from a row of each scanned value, and the state.
type Step<'a, 'm> = &'a dyn Fn(&mut Node<'_, 'm>, &[ValueId], &[ValueId]) -> Result<Round>;

/// Runs one round for each position of the first axis of `scanned`.
pub fn scan<'m>(
    n: &mut Node<'_, 'm>,
    scanned: &[ValueId],
    state: &[ValueId],
    step: Step<'_, 'm>,
) -> Result<Round> {
    let lengths = scanned.iter().map(|&x| n.shape(x).first().cloned()).collect::<Option<Vec<_>>>();
    let lengths = lengths
        .filter(|lengths| !lengths.is_empty())
        .ok_or_else(|| n.error("there is no axis to scan"))?;
    for length in &lengths {
        n.b.assume(length, &lengths[0], true)?;
    }
    let Some(length @ ..=1) = lengths[0].as_usize() else {
        let limit = n.make(&lengths[0])?;
        return iterate(n, Some(limit), None, state, &|n, round, state| {
            let rows = scanned.iter().map(|&x| n.make(v(x).gather(round, 0)));
            let rows = rows.collect::<Result<Vec<_>>>()?;
            step(n, &rows, state)
        });
    };
    // One round needs no loop. With none, a round on zeros tells the types.
    let rows = scanned.iter().map(|&x| n.make(v(x).padded(0, 0, 1 - length, 0).pick(0, 0)));
    let rows = rows.collect::<Result<Vec<_>>>()?;
    let round = step(n, &rows, state)?;
    let rows = round.rows.iter().map(|&row| n.make(v(row).insert_axis(0).slice(0, 0, length)));
    let rows = rows.collect::<Result<_>>()?;
    Ok(Round::new(if length == 0 { state.to_vec() } else { round.state }, rows))
}

/// Runs at most `limit` rounds, and none if `start` is false.
pub fn iterate<'m>(
    n: &mut Node<'_, 'm>,
    limit: Option<ValueId>,
    start: Option<ValueId>,
    state: &[ValueId],
    body: Body<'_, 'm>,
) -> Result<Round> {
    let (own, first) = (state.len(), n.make(v(0).convert(I64))?);
    let allows = |round: ValueId, flag: Option<ValueId>| {
        flag.map_or(v(true), v) & limit.map_or(v(true), |limit| v(round).less(limit))
    };
    let outline = outline(n, state, body)?;
    let end = limit.filter(|_| outline.runs_to_limit);
    let end = end.map(|limit| n.make(allows(first, start).select(limit, 0))).transpose()?;
    let rounds = end.filter(|_| !outline.rows.is_empty()).map(|end| n.measure(end)).transpose()?;
    let collectors: Vec<Collector> =
        outline.rows.into_iter().map(|row| Collector::new(n, row, &rounds)).collect();

    let (mut initial, mut types) = (state.to_vec(), outline.state);
    for collector in &collectors {
        let (values, declared) = collector.start(n)?;
        initial.extend(values);
        types.extend(declared);
    }
    initial.extend([first, n.make(allows(first, start))?]);
    types.extend([TensorType::scalar(I64), TensorType::scalar(Bool)]);
    let counter = types.len() - 2;

    let condition = n.b.region(&types, |b, state| {
        // The compiler knows a loop of the first form to be a counted one.
        Ok(vec![end.map_or(Ok(state[counter + 1]), |end| b.less(state[counter], end))?])
    })?;
    let parameters = n.b.open_region(&types)?;
    let round = in_round(n, parameters[counter], &parameters[..own], body)?;
    let mut next = round.state;
    for ((collector, so_far), row) in
        collectors.iter().zip(parameters[own..].chunks(2)).zip(round.rows)
    {
        next.extend(collector.add(n, so_far, parameters[counter], row)?);
    }
    let done = n.make(v(parameters[counter]) + 1)?;
    next.extend([done, n.make(if end.is_some() { v(true) } else { allows(done, round.proceed) })?]);
    let body = n.b.close_region(next)?;
    let results = n.b.node(Op::While(types), &initial, vec![condition, body])?;

    let rows = collectors.iter().zip(results[own..].chunks(2));
    let rows = rows.map(|(collector, collected)| collector.finish(n, collected, results[counter]));
    Ok(Round::new(results[..own].to_vec(), rows.collect::<Result<_>>()?))
}

fn in_round<'m>(
    n: &mut Node<'_, 'm>,
    number: ValueId,
    state: &[ValueId],
    body: Body<'_, 'm>,
) -> Result<Round> {
    n.translation.rounds.push(number);
    let round = body(n, number, state);
    n.translation.rounds.pop();
    round
}

struct Outline {
    /// With a new symbol for each size that changes between rounds.
    state: Vec<TensorType>,
    rows: Vec<TensorType>,
    runs_to_limit: bool,
}

/// Builds rounds and drops them again, until the state's types cover what a round gives.
fn outline<'m>(n: &mut Node<'_, 'm>, state: &[ValueId], body: Body<'_, 'm>) -> Result<Outline> {
    let mut types = n.b.graph().types(state);
    loop {
        let start = n.b.checkpoint();
        let parameters = n.b.open_region(&[&[TensorType::scalar(I64)], &types[..]].concat())?;
        let round = in_round(n, parameters[0], &parameters[1..], body)
            .inspect_err(|_| n.b.roll_back(start))?;
        let is_true = |fact| matches!(fact, Some(Fact::Exact(flag)) if flag.as_bytes() == [1]);
        let runs_to_limit = round.proceed.is_none_or(|flag| is_true(n.fact(flag)));
        n.b.roll_back(start);

        let before = types.clone();
        for (ty, next) in types.iter_mut().zip(n.b.graph().types(&round.state)) {
            if (ty.element, ty.rank()) != (next.element, next.rank()) {
                return Err(n.error(format!("a round turns {ty} into {next}")));
            }
            for (size, next) in ty.shape.iter_mut().zip(next.shape) {
                if *size != next && n.b.knows(size) {
                    *size = n.b.new_symbol();
                }
            }
        }
        if types == before {
            return Ok(Outline {
                state: types,
                rows: n.b.graph().types(&round.rows),
                runs_to_limit,
            });
        }
    }
}

/// Keeps one row of each round in two values of the state: the elements, and the row's shape.
struct Collector {
    row: TensorType,
    /// The size of the whole, if that is known before the loop. Otherwise the elements grow.
    whole: Option<Vec<Dim>>,
}

impl Collector {
    fn new(n: &Node, row: TensorType, rounds: &Option<Dim>) -> Self {
        let whole =
            rounds.as_ref().map(|rounds| [std::slice::from_ref(rounds), &row.shape].concat());
        let usable = |shape: &Vec<Dim>| !shape[0].is(0) && shape.iter().all(|size| n.b.knows(size));
        Self { whole: whole.filter(usable), row }
    }

    fn start(&self, n: &mut Node) -> Result<([ValueId; 2], [TensorType; 2])> {
        let elements =
            n.make(zeros(self.row.element, self.whole.clone().unwrap_or(vec![0.into()])))?;
        let declared = self.whole.clone().unwrap_or_else(|| vec![n.b.new_symbol()]);
        let shape = n.make(zeros(I64, [self.row.rank().max(1)]))?;
        Ok(([elements, shape], [TensorType::new(self.row.element, declared), n.ty(shape)]))
    }

    fn add(
        &self,
        n: &mut Node,
        so_far: &[ValueId],
        round: ValueId,
        row: ValueId,
    ) -> Result<[ValueId; 2]> {
        if self.whole.is_some() {
            return Ok([n.make(v(so_far[0]).scatter(None, round, row))?, so_far[1]]);
        }
        let shape = if self.row.rank() == 0 { so_far[1] } else { n.make(vector(&n.shape(row)))? };
        Ok([n.make(concat([v(so_far[0]), v(row).flat()], 0))?, shape])
    }

    fn finish(&self, n: &mut Node, collected: &[ValueId], rounds: ValueId) -> Result<ValueId> {
        if self.whole.is_some() {
            return Ok(collected[0]);
        }
        let mut shape = vec![n.size("the number of rounds", rounds)?];
        for (axis, size) in self.row.shape.iter().enumerate() {
            shape.push(if n.b.knows(size) {
                size.clone()
            } else {
                n.measure(v(collected[1]).pick(0, axis))?
            });
        }
        n.make(v(collected[0]).reshape(shape))
    }
}
