//! `RNN`, `GRU` and `LSTM`.

use knok_run_ir::ElementType::I64;
use knok_run_ir::expr::{Expr, iota, stack, v, zeros};
use knok_run_ir::{Dim, ValueId};

use super::activation::Activation;
use super::gather::checked_count;
use super::iterate::{Round, scan};
use super::quantize::Quantised;
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Rnn,
    Gru,
    Lstm,
}

impl Cell {
    /// The number of gates, and the default activations.
    fn row(self) -> (usize, &'static [&'static str]) {
        match self {
            Self::Rnn => (1, &["Tanh"]),
            Self::Gru => (3, &["Sigmoid", "Tanh"]),
            Self::Lstm => (4, &["Sigmoid", "Tanh", "Tanh"]),
        }
    }
}

const PARAMETERS: [&str; 2] = ["activation_alpha", "activation_beta"];

fn activations(n: &mut Node, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let mut names = n.texts("activations")?;
    if names.is_empty() {
        names = defaults.repeat(directions).into_iter().map(str::to_owned).collect();
    }
    n.ensure(names.len() >= defaults.len() * directions, "it has too few activations")?;
    let [alphas, betas] = PARAMETERS.map(|name| n.floats(name));
    let mut given = [alphas?, betas?].map(|values| values.unwrap_or_default().into_iter());
    let activation = |name: &String| {
        // ONNX Runtime's default here differs from that of the operator.
        let threshold = name.eq_ignore_ascii_case("ThresholdedRelu").then_some(0.0);
        Activation::named(n, name, |place| given[place].next().or(threshold))
    };
    names.iter().map(activation).collect()
}

/// The weights of one direction, as `[inputs, gates * hidden]`.
#[derive(Clone, Copy)]
enum Weights {
    Float(ValueId),
    /// What they multiply is quantised by its range.
    Quantised(Quantised),
}

impl Weights {
    /// Those at input 1 or 2.
    fn read(n: &mut Node, position: usize, direction: usize, is_quantised: bool) -> Result<Self> {
        let mut own = |position: usize| {
            n.wide_input(position).and_then(|all| n.make(v(all).pick(0, direction)))
        };
        if !is_quantised {
            let weights = own(position)?;
            return n.make(v(weights).transpose([1, 0])).map(Self::Float);
        }
        let (codes, scale, zero) = (own(position)?, own(6 + 2 * position)?, own(7 + 2 * position)?);
        Ok(Self::Quantised(Quantised { codes, scale, zero: Some(zero) }))
    }

    fn applied_to(self, n: &mut Node, x: ValueId) -> Result<Expr> {
        match self {
            Self::Float(weights) => Ok(v(x).matmul(weights)),
            Self::Quantised(weights) => Quantised::by_range(n, x)?.times(n, weights),
        }
    }

    fn values(self) -> ValueId {
        match self {
            Self::Float(values) | Self::Quantised(Quantised { codes: values, .. }) => values,
        }
    }
}

/// One direction of a layer.
struct Layer<'a> {
    cell: Cell,
    size: Dim,
    recurrence: Weights,
    recurrence_bias: ValueId,
    peepholes: Option<ValueId>,
    activations: &'a [Activation],
    clip: Option<f64>,
    /// `linear_before_reset` for a GRU, and `input_forget` for an LSTM.
    variant: bool,
}

pub fn recurrent(n: &mut Node, cell: Cell) -> Outputs {
    let (gates, defaults) = cell.row();
    let directions: &[bool] =
        match n.choice("direction", &["forward", "reverse", "bidirectional"])? {
            "forward" => &[false],
            "reverse" => &[true],
            _ => &[false, true],
        };
    // The weights tell it.
    n.ignore("hidden_size");
    let activations = activations(n, defaults, directions.len())?;
    let clip = n.float("clip")?.filter(|&clip| clip >= 0.0).map(f64::from);
    let variant = match cell {
        Cell::Rnn => false,
        Cell::Gru => n.flag("linear_before_reset", false)?,
        Cell::Lstm => n.flag("input_forget", false)?,
    };
    let batch_axis = if n.flag("layout", false)? { 0 } else { 1 };
    let (x, recurrence) = (n.wide_input(0)?, n.input(2)?);
    // `DynamicQuantizeLSTM` has integer weights, which are transposed.
    let is_quantised = n.element(recurrence).is_integer();
    let size = n.dims::<3>(recurrence)?[if is_quantised { 1 } else { 2 }].clone();
    let x = n.make(v(x).move_axis(batch_axis, 1))?;
    let ([steps, batch, _], element) = (n.dims(x)?, n.element(x));
    let (width, states) = (&size * gates, if cell == Cell::Lstm { 5..7 } else { 5..6 });
    let lengths = n.optional_input(4);
    let lengths =
        lengths.map(|all| checked_count(n, "sequence_lens", v(all), &steps)).transpose()?;
    let running = lengths
        .map(|lengths| n.make(iota(&steps).along(0, 3).less(v(lengths).along(1, 3))))
        .transpose()?;

    let mut results = Vec::new();
    for (direction, &reverse) in directions.iter().enumerate() {
        let mut own = |position: usize, axis: i32| {
            n.optional_input(position).map(|all| v(all).convert(element).pick(axis, direction))
        };
        let state: Vec<_> = states
            .clone()
            .map(|i| {
                own(i, 1 - batch_axis).unwrap_or(v(0).convert(element)).broadcast([&batch, &size])
            })
            .collect();
        let (biases, peepholes) = (
            own(3, 0).unwrap_or(zeros(element, [&width * 2])),
            (cell == Cell::Lstm).then(|| own(7, 0)),
        );
        let biases = n.make(biases.reshape([2.into(), width.clone()]))?;
        let layer = Layer {
            cell,
            size: size.clone(),
            recurrence: Weights::read(n, 2, direction, is_quantised)?,
            recurrence_bias: n.make(v(biases).pick(0, 1))?,
            peepholes: peepholes.flatten().map(|peepholes| n.make(peepholes)).transpose()?,
            activations: &activations[direction * defaults.len()..],
            clip,
            variant,
        };
        let directed = |x: Expr| if reverse { x.reversed(0) } else { x };
        let inputs =
            Weights::read(n, 1, direction, is_quantised)?.applied_to(n, x)? + v(biases).pick(0, 0);
        let scanned = [inputs]
            .into_iter()
            .chain(running.map(v))
            .map(|x| n.make(directed(x)))
            .collect::<Outputs>()?;
        let state = state.into_iter().map(|state| n.make(state)).collect::<Outputs>()?;
        let end = scan(n, &scanned, &state, &|n, row, state| layer.round(n, row, state))?;
        let mut outputs = n.give(directed(v(end.rows[0])))?;
        for last in end.state {
            // A sequence of length 0 ends in zeros, and not in its initial state.
            let length = lengths.map_or(v(&steps), |lengths| v(lengths).insert_axis(1));
            outputs.push(n.make(length.convert(I64).greater(0).select(last, 0))?);
        }
        results.push(outputs);
    }
    // The direction follows the time in the first output, and leads in the states.
    let output = |place: usize| {
        let joined = stack(results.iter().map(|values| values[place]), usize::from(place == 0));
        if batch_axis == 0 { joined.move_axis(-2, 0) } else { joined }
    };
    n.give_like_input((0..=states.len()).map(output))
}

impl Layer<'_> {
    /// `row` holds what the input adds to the gates, and then which sequences still run.
    fn round(&self, n: &mut Node, row: &[ValueId], state: &[ValueId]) -> Result<Round> {
        let mut next = self.step(n, row[0], state)?;
        let Some(&running) = row.get(1) else { return Ok(Round::new(next.clone(), vec![next[0]])) };
        let output = n.give(v(running).select(next[0], 0))?;
        for (new, &old) in next.iter_mut().zip(state) {
            *new = n.make(v(running).select(*new, old))?;
        }
        Ok(Round::new(next, output))
    }

    fn gates(&self, all: ValueId, first: usize, count: usize) -> Expr {
        v(all).slice(-1, &self.size * first, &self.size * count)
    }

    fn recurrent_part(&self, hidden: Expr, first: usize, count: usize) -> Expr {
        hidden.matmul(self.gates(self.recurrence.values(), first, count))
            + self.gates(self.recurrence_bias, first, count)
    }

    fn activated(&self, which: usize, x: Expr) -> Expr {
        self.activations[which]
            .of(self.clip.into_iter().fold(x, |x, clip| x.maximum(-clip).minimum(clip)))
    }

    fn step(&self, n: &mut Node, input: ValueId, state: &[ValueId]) -> Outputs {
        let hidden = state[0];
        match self.cell {
            Cell::Rnn => n.give(self.activated(0, self.recurrent_part(v(hidden), 0, 1) + input)),
            Cell::Gru => {
                let own =
                    n.make(self.recurrent_part(v(hidden), 0, if self.variant { 3 } else { 2 }))?;
                let gates =
                    n.make(self.activated(0, self.gates(input, 0, 2) + self.gates(own, 0, 2)))?;
                let (update, reset) = (n.make(self.gates(gates, 0, 1))?, self.gates(gates, 1, 1));
                let kept = if self.variant {
                    reset * self.gates(own, 2, 1)
                } else {
                    self.recurrent_part(reset * hidden, 2, 1)
                };
                n.give(
                    (v(1) - update) * self.activated(1, self.gates(input, 2, 1) + kept)
                        + v(update) * hidden,
                )
            }
            Cell::Lstm => {
                let own = self.recurrence.applied_to(n, hidden)? + self.recurrence_bias;
                let sums = n.make(own + input)?;
                let gate = |place: usize, memory: ValueId| {
                    let peeked =
                        self.peepholes.map(|peepholes| self.gates(peepholes, place, 1) * memory);
                    self.activated(
                        0,
                        peeked.into_iter().fold(self.gates(sums, place, 1), |sum, more| sum + more),
                    )
                };
                let admit = n.make(gate(0, state[1]))?;
                let keep = if self.variant { v(1) - admit } else { gate(2, state[1]) };
                let memory =
                    n.make(keep * state[1] + self.activated(1, self.gates(sums, 3, 1)) * admit)?;
                Ok(vec![n.make(gate(1, memory) * self.activations[2].of(v(memory)))?, memory])
            }
        }
    }
}
