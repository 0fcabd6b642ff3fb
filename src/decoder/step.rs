//! Builds the decoding step from a model with Hugging Face's or onnxruntime-genai's names.

use knok_run_compiler::{Computation, Target};
use knok_run_ir::ElementType::U8;
use knok_run_ir::expr::{Expr, iota, v};
use knok_run_ir::rewrite::{self, with_outputs};
use knok_run_ir::{Dim, Graph, GraphBuilder, Op, Port, TensorType, ValueId};
use knok_run_runtime::Program;

use super::{CAPACITY, FIRST_STATE, WHOLE_PROMPT, append, last_row};
use crate::{Error, Options, Result, compile};

const IDS: &str = "input_ids";
const LOGITS: &str = "logits";

/// How the length of a state is passed.
#[derive(Clone, Copy, PartialEq)]
enum Length {
    /// In a larger buffer, to which the step appends.
    InPlace,
    /// As the number of earlier tokens. The step makes a new tensor.
    AllTokens,
    /// As the model has it.
    Own,
}

struct StepBuilder {
    model: Graph,
    /// The number of new tokens, and that of earlier ones.
    new: Dim,
    past: Dim,
}

fn is_state(port: &Port) -> bool {
    port.name.starts_with("past")
}

fn refusal(reason: String) -> Error {
    Error::Text(format!("the model cannot generate text: {reason}"))
}

/// The step for each target, or nothing if `computation` is no decoder with a cache.
pub(crate) fn step_programs(
    computation: &Computation,
    targets: &[Target],
    options: &Options,
) -> Result<Vec<Program>> {
    match computation {
        Computation::Graph(graph)
            if graph.inputs().iter().any(is_state)
                && let Ok(step) = step(graph) =>
        {
            targets.iter().map(|target| program(&step, target, options)).collect()
        }
        _ => Ok(Vec::new()),
    }
}

#[cfg(feature = "text")]
pub(crate) fn step_session(model: &crate::Model, options: &Options) -> Result<crate::Session> {
    let graph = model.pinned(options, true)?;
    let step = options.engine.scope(|| step(&graph))?;
    compile::on_chosen_device(options, |device| {
        let target = crate::target::one(device.backend(), Some(&device), options)?;
        crate::Session::from_program(program(&step, &target, options)?, options, device)
    })
}

fn program(step: &Graph, target: &Target, options: &Options) -> Result<Program> {
    let is_donated = |&at: &usize| step.inputs()[at].ty.shape.contains(&Dim::symbol(CAPACITY));
    let donated_inputs = (0..step.inputs().len()).filter(is_donated).collect();
    compile::program(
        &Computation::Graph(step.clone()),
        &Target { donated_inputs, ..target.clone() },
        options,
    )
}

fn step(model: &Graph) -> Result<Graph> {
    let mut builder = StepBuilder {
        model: for_one_sequence(model)?,
        new: Dim::symbol("new_length"),
        past: Dim::symbol("earlier_length"),
    };
    if ids_of(model)?.shape[1].is(1) {
        builder.new = 1.into();
    }
    let mut lengths = vec![Length::InPlace; builder.states().count()];
    let mut graph = builder.build(&lengths)?;
    // Rotary embeddings such as LongRoPE's switch on the length of the whole prompt.
    let has_branch = graph.walk(graph.body()).iter().any(|node| matches!(node.op, Op::If(_)));
    if has_branch && !builder.new.is(1) {
        builder.new = Dim::symbol(WHOLE_PROMPT);
        graph = builder.build(&lengths)?;
    }
    for (state, length) in lengths.iter_mut().enumerate() {
        if append::updated_cache(&graph, state).is_none() {
            let has_all = graph.outputs()[1 + state].ty.shape.contains(&builder.total());
            *length = if has_all { Length::AllTokens } else { Length::Own };
        }
    }
    if lengths.iter().any(|&length| length != Length::InPlace) {
        graph = builder.build(&lengths)?;
    }
    let mut results = graph.body().results.clone();
    for (state, port) in graph.inputs()[FIRST_STATE..].iter().enumerate() {
        let result = &mut results[1 + state];
        *result = append::updated_cache(&graph, state).unwrap_or(*result);
        let must_match = lengths[state] == Length::InPlace || port.ty.static_shape().is_some();
        if must_match && *graph.ty(*result) != port.ty {
            return Err(refusal(format!(
                "it takes {:?} as {}, but gives {}",
                port.name,
                port.ty,
                graph.ty(*result)
            )));
        }
    }
    let names = graph.outputs().iter().map(|port| port.name.as_str());
    Ok(with_outputs(&graph, &Vec::from_iter(names.zip(results)))?)
}

fn ids_of(model: &Graph) -> Result<&TensorType> {
    let ids = model.inputs().iter().find(|port| port.name == IDS && port.ty.rank() == 2);
    let missing = || refusal(format!("it needs {IDS:?}, but {}", Port::describe(model.inputs())));
    ids.map(|port| &port.ty).ok_or_else(missing)
}

/// `model` with a batch of one, and with the sizes that its conditions tell.
fn for_one_sequence(model: &Graph) -> Result<Graph> {
    let ids = ids_of(model)?;
    if ids.shape.iter().any(|size| size.as_constant().is_some_and(|size| size != 1)) {
        return Err(refusal(format!("{IDS:?} is {ids}, and must take one token of one sequence")));
    }
    let mut sizes = model.signature().settled_sizes();
    sizes.extend(ids.shape[0].as_symbol().map(|batch| (batch.to_owned(), 1)));
    // A sliding window's cache is given whole, and is at least as long as the window.
    let states = Vec::from_iter(model.inputs().iter().filter(|port| is_state(port)).cloned());
    for condition in model.signature().conditions.iter().filter(|own| !own.equal) {
        if let (Some(least @ 2..), Some(symbol)) =
            (condition.left.as_constant(), condition.right.as_symbol())
            && Port::symbols(&states).contains(&symbol)
        {
            let size = sizes.entry(symbol.to_owned()).or_default();
            *size = least.max(*size);
        }
    }
    Ok(rewrite::pin(model, &sizes)?)
}

impl StepBuilder {
    fn total(&self) -> Dim {
        &self.past + &self.new
    }

    fn states(&self) -> impl Iterator<Item = &Port> {
        self.model.inputs().iter().filter(|port| is_state(port))
    }

    fn build(&self, lengths: &[Length]) -> Result<Graph> {
        let (mut b, ports) = (GraphBuilder::new(), self.model.inputs());
        let ids = b.input(
            IDS,
            TensorType::new(ids_of(&self.model)?.element, [1.into(), self.new.clone()]),
        )?;
        b.input("earlier_tokens", TensorType::new(U8, [0.into(), self.past.clone()]))?;
        let (mut arguments, mut lengths) = (Vec::new(), lengths.iter());
        for port in ports {
            arguments.push(match port.name.as_str() {
                IDS => ids,
                _ if is_state(port) => self.state(&mut b, port, lengths.next().copied())?,
                _ => self.derived(port)?.build(&mut b)?,
            });
        }
        let results = rewrite::inline(&mut b, &self.model, &arguments)?;
        let result = |name: &str| {
            let position = self.model.outputs().iter().position(|port| port.name == name);
            position
                .map(|at| results[at])
                .ok_or_else(|| refusal(format!("it has no output {name:?}")))
        };
        let logits = result(LOGITS)?;
        if !matches!(b.ty(logits)?, ty if ty.rank() == 3 && ty.element.is_float()) {
            return Err(refusal(format!(
                "its logits are {}, and not scores for each token",
                b.ty(logits)?
            )));
        }
        let last = last_row::of(&mut b, logits)?;
        b.output(LOGITS, last)?;
        for port in self.states() {
            let rest = port.name.strip_prefix("past_key_values").or(port.name.strip_prefix("past"));
            let name = format!("present{}", rest.unwrap_or_default());
            b.output(&name, result(&name)?)?;
        }
        Ok(append::in_place(&b.finish()?)?)
    }

    /// An input that follows from the lengths.
    fn derived(&self, port: &Port) -> Result<Expr> {
        let (positions, one) =
            ((iota(&self.new) + &self.past).convert(port.ty.element), Dim::from(1));
        let constant = |value: f64| {
            knok_run_ir::Tensor::from_floats(port.ty.element, &vec![1; port.ty.rank()], [value])
                .map(v)
        };
        Ok(match (port.name.as_str(), port.ty.rank()) {
            ("attention_mask", 2) => constant(1.0)?.broadcast([one, self.total()]),
            ("position_ids", 2) => positions.reshape([&one, &self.new]),
            ("cache_position", 1) => positions,
            ("use_cache_branch" | "num_logits_to_keep" | "logits_to_keep", _) => constant(1.0)?,
            _ => {
                let (name, ty) = (&port.name, &port.ty);
                return Err(refusal(format!(
                    "its input {name:?}, {ty}, is not that of a decoder-only model"
                )));
            }
        })
    }

    /// Adds the step's input for a state, and returns the model's.
    fn state(&self, b: &mut GraphBuilder, port: &Port, length: Option<Length>) -> Result<ValueId> {
        let mut ty = port.ty.clone();
        let axis = match Vec::from_iter(port.ty.symbolic_axes())[..] {
            [] => return Ok(b.input(&port.name, ty)?),
            [(axis, _)] => axis,
            _ => {
                let advice = "pin all of its sizes but the length, with --dim";
                return Err(refusal(format!(
                    "the shape of {:?}, {ty}, is not known: {advice}",
                    port.name
                )));
            }
        };
        match length {
            Some(Length::InPlace) => ty.shape[axis] = Dim::symbol(CAPACITY),
            Some(Length::AllTokens) => ty.shape[axis] = self.past.clone(),
            _ => {}
        }
        let input = b.input(&port.name, ty)?;
        if length != Some(Length::InPlace) {
            return Ok(input);
        }
        Ok(v(input).slice(axis, 0, &self.past).build(b)?)
    }
}
