//! One step of the optimisers in the training domain.

use knok_run_ir::ValueId;
use knok_run_ir::expr::{Expr, v};

use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

/// What a step reads for one tensor. The gradient includes the L2 penalty.
struct Step<'a> {
    rate: ValueId,
    /// How many steps came before.
    count: ValueId,
    x: ValueId,
    gradient: ValueId,
    state: &'a [ValueId],
}

/// The inputs and outputs are grouped by role. `update` gives the new tensor, and then its `states`.
fn each_tensor(
    n: &mut Node,
    states: usize,
    update: impl Fn(&mut Node, Step) -> Outputs,
) -> Outputs {
    let (inputs, penalty) = (n.inputs()?, n.float_or("norm_coefficient", 0.0)?);
    let tensors = inputs.len().saturating_sub(2) / (2 + states);
    n.ensure(
        tensors > 0 && inputs.len() == 2 + tensors * (2 + states),
        "each tensor needs a gradient and its state",
    )?;
    let step = |place: usize| {
        let own = Vec::from_iter(inputs[2 + place..].iter().copied().step_by(tensors));
        let [rate, count] =
            [0, 1].map(|i| n.make(v(inputs[i]).scalar().convert(n.element(own[0]))));
        let gradient = n.make(v(own[0]) * penalty + own[1])?;
        update(n, Step { rate: rate?, count: count?, x: own[0], gradient, state: &own[2..] })
    };
    let results = (0..tensors).map(step).collect::<Result<Vec<_>>>()?;
    Ok((0..=states).flat_map(|role| results.iter().map(move |own| own[role])).collect())
}

pub fn adagrad(n: &mut Node) -> Outputs {
    let (decay, epsilon) = (n.float_or("decay_factor", 0.0)?, n.float_or("epsilon", 1e-6)?);
    each_tensor(n, 1, |n, step| {
        let squares = n.make(v(step.gradient).squared() + step.state[0])?;
        let rate = v(step.rate) / (v(step.count) * decay + 1);
        Ok(vec![n.make(v(step.x) - rate * step.gradient / (v(squares).sqrt() + epsilon))?, squares])
    })
}

pub fn momentum(n: &mut Node) -> Outputs {
    let (alpha, beta) = (n.float_or("alpha", 0.0)?, n.float_or("beta", 0.0)?);
    let looks_ahead = n.choice("mode", &["standard", "nesterov"])? == "nesterov";
    each_tensor(n, 1, |n, step| {
        let share = v(step.count).greater(0).select(v(step.gradient) * beta, step.gradient);
        let velocity = n.make(v(step.state[0]) * alpha + share)?;
        let direction = if looks_ahead { v(velocity) * alpha + step.gradient } else { v(velocity) };
        Ok(vec![n.make(v(step.x) - direction * step.rate)?, velocity])
    })
}

pub fn adam(n: &mut Node) -> Outputs {
    let (alpha, beta) = (n.float_or("alpha", 0.9)?, n.float_or("beta", 0.999)?);
    let (epsilon, shrink) =
        (n.float_or("epsilon", 1e-6)?, n.float_or("norm_coefficient_post", 0.0)?);
    each_tensor(n, 2, |n, step| {
        let blend = |old: ValueId, new: Expr, kept: f64| v(old) * kept + new * (1.0 - kept);
        let mean = n.make(blend(step.state[0], v(step.gradient), alpha))?;
        let squares = n.make(blend(step.state[1], v(step.gradient).squared(), beta))?;
        let weight = |kept: f64| v(1) - v(kept).pow(step.count);
        let correction = v(step.count).greater(0).select(weight(beta).sqrt() / weight(alpha), 1);
        let moved = v(step.x) - correction * step.rate * mean / (v(squares).sqrt() + epsilon);
        Ok(vec![n.make(moved * (1.0 - shrink))?, mean, squares])
    })
}
