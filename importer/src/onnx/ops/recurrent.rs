//! `RNN`, `GRU` and `LSTM`.

use knok_run_ir::ElementType::I64;
use knok_run_ir::expr::{Expr, iota, stack, v, zeros};
use knok_run_ir::{Dim, ValueId};

use super::activation::{ramp, sloped, softplus, softsign};
use super::gather::checked_count;
use super::iterate::{Round, scan};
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

type Function = fn(ValueId, f64, f64) -> Expr;

/// Name, defaults of the alpha and beta that it takes, and function. The defaults are ONNX Runtime's,
/// and a parameter has none where ONNX Runtime's would make the function a constant.
#[rustfmt::skip]
const ACTIVATIONS: &[(&str, &[Option<f32>], Function)] = &[
    ("relu", &[], |x, _, _| v(x).maximum(0)),
    ("tanh", &[], |x, _, _| v(x).tanh()),
    ("sigmoid", &[], |x, _, _| v(x).sigmoid()),
    ("softsign", &[], |x, _, _| softsign(x)),
    ("softplus", &[], |x, _, _| softplus(x)),
    ("leakyrelu", &[Some(0.01)], |x, alpha, _| sloped(x, alpha)),
    ("thresholdedrelu", &[Some(0.0)], |x, alpha, _| v(x).greater(alpha).select(x, 0)),
    ("elu", &[Some(1.0)], |x, alpha, _| v(x).less(0).select(v(x).expm1() * alpha, x)),
    ("affine", &[None, Some(0.0)], |x, alpha, beta| v(x) * alpha + beta),
    ("scaledtanh", &[None, None], |x, alpha, beta| (v(x) * beta).tanh() * alpha),
    ("hardsigmoid", &[Some(0.2), Some(0.5)], ramp),
];

#[derive(Clone, Copy)]
struct Activation {
    function: Function,
    parameters: [f64; 2],
}

impl Activation {
    fn of(self, x: Expr) -> Expr {
        x.with(move |x| (self.function)(x, self.parameters[0], self.parameters[1]))
    }
}

fn activations(n: &mut Node, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let mut names = n.texts("activations")?;
    if names.is_empty() {
        names = defaults.repeat(directions).into_iter().map(str::to_owned).collect();
    }
    n.ensure(names.len() >= defaults.len() * directions, "it has too few activations")?;
    let [alphas, betas] = PARAMETERS.map(|name| n.floats(name));
    let mut given = [alphas?, betas?].map(|values| values.unwrap_or_default().into_iter());
    let activation = |name: &String| {
        let row = ACTIVATIONS.iter().find(|row| row.0.eq_ignore_ascii_case(name));
        let (_, defaults, function) =
            row.ok_or_else(|| n.error(format!("there is no activation {name:?}")))?;
        let mut parameters = [0.0; 2];
        for (i, &default) in defaults.iter().enumerate() {
            let missing = || n.error(format!("{name:?} needs a value in {:?}", PARAMETERS[i]));
            parameters[i] = given[i].next().or(default).ok_or_else(missing)?.into();
        }
        Ok(Activation { function: *function, parameters })
    };
    names.iter().map(activation).collect()
}

/// One direction of a layer.
struct Layer<'a> {
    cell: Cell,
    size: Dim,
    /// As `[hidden, gates * hidden]`.
    recurrence: ValueId,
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
    let (x, weights, recurrence) = (n.wide_input(0)?, n.wide_input(1)?, n.wide_input(2)?);
    let x = n.make(v(x).move_axis(batch_axis, 1))?;
    let ([steps, batch, _], [_, _, size], element) =
        (n.dims(x)?, n.dims(recurrence)?, n.element(x));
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
            recurrence: n.make(v(recurrence).pick(0, direction).transpose([1, 0]))?,
            recurrence_bias: n.make(v(biases).pick(0, 1))?,
            peepholes: peepholes.flatten().map(|peepholes| n.make(peepholes)).transpose()?,
            activations: &activations[direction * defaults.len()..],
            clip,
            variant,
        };
        let directed = |x: Expr| if reverse { x.reversed(0) } else { x };
        let inputs =
            v(x).matmul(v(weights).pick(0, direction).transpose([1, 0])) + v(biases).pick(0, 0);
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
        hidden.matmul(self.gates(self.recurrence, first, count))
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
                let sums = n.make(self.recurrent_part(v(hidden), 0, 4) + input)?;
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
