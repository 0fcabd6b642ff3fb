//! The evaluator: the meaning of each operation, in plain loops.
//!
//! It folds constants and is the oracle of the tests. Floats are computed in `f64` and integers in
//! `i128`, and rounded or wrapped once for each operation.

mod elementwise;
mod layers;
mod movement;
mod order;

use std::collections::HashMap;

use crate::verify::Verifier;
use crate::{
    Bindings, Condition, Dim, Graph, GraphBuilder, GraphError, MAX_MEASURED, Op, Region, Result,
    Source, Tensor, ValueId, composite,
};

/// The evaluator holds 16 bytes for each element, so it refuses what could exhaust the memory.
const MAX_EVALUATED_ELEMENTS: usize = 1 << 29;

/// It lists the places of a window too.
const MAX_EVALUATED_TAPS: usize = 1 << 24;

pub(crate) fn evaluate(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let types: Vec<_> = inputs.iter().map(Tensor::ty).collect();
    let bindings = graph.signature().bind(&types).map_err(|error| failure(error.to_string()))?;
    Evaluator { graph, bindings, values: HashMap::new() }.region(graph.body(), inputs)
}

struct Evaluator<'a> {
    graph: &'a Graph,
    bindings: Bindings,
    values: HashMap<ValueId, Tensor>,
}

impl Evaluator<'_> {
    fn region(&mut self, region: &Region, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
        self.define(&region.parameters, arguments.to_vec());
        for node in region.nodes.iter().map(|&id| self.graph.node(id)) {
            let operands = self.tensors(&node.operands);
            let is_true = |flag: &[Tensor]| flag[0].as_bytes() == [1];
            let results = match &node.op {
                Op::If(_) => self.region(&node.regions[usize::from(!is_true(&operands))], &[])?,
                Op::While(_) => {
                    let mut state = operands;
                    while is_true(&self.region(&node.regions[0], &state)?) {
                        state = self.region(&node.regions[1], &state)?;
                    }
                    state
                }
                Op::Measure(name) => {
                    let size = operands[0].to_integers()[0] as i64;
                    if !(0..=MAX_MEASURED).contains(&size) {
                        return Err(GraphError::new(&node.source, format!("{size} is no size")));
                    }
                    self.bindings.insert(name.clone(), size);
                    operands
                }
                Op::Require { left, right, equal } => {
                    let (left, right, source) = (left.clone(), right.clone(), node.source.clone());
                    let condition = Condition { left, right, equal: *equal, source };
                    condition.substitute(&self.bindings).map_err(|e| failure(e.to_string()))?;
                    Vec::new()
                }
                Op::CallNumber => vec![Tensor::scalar(0_u64)],
                op => vec![
                    apply(&op.substitute(&self.bindings), &operands)
                        .map_err(|error| GraphError::new(&node.source, error.message()))?,
                ],
            };
            self.define(&node.results, results);
        }
        Ok(self.tensors(&region.results))
    }

    fn define(&mut self, values: &[ValueId], tensors: Vec<Tensor>) {
        for (&value, tensor) in values.iter().zip(tensors) {
            for (axis, name) in self.graph.ty(value).symbolic_axes() {
                self.bindings.insert(name.to_owned(), tensor.shape()[axis] as i64);
            }
            self.values.insert(value, tensor);
        }
    }

    fn tensors(&self, values: &[ValueId]) -> Vec<Tensor> {
        values.iter().map(|value| self.values[value].clone()).collect()
    }
}

/// Verifies and computes one operation that has no regions and no symbols.
pub fn apply(op: &Op, operands: &[Tensor]) -> Result<Tensor> {
    if !op.is_static() {
        return Err(failure("a size is not known"));
    }
    let types: Vec<_> = operands.iter().map(Tensor::ty).collect();
    let unnamed = Source::default();
    let mut verifier = Verifier::new(&unnamed);
    let ty = verifier.node(op, &types.iter().collect::<Vec<_>>(), &[], &|_| true);
    let ty = ty.map_err(failure)?.remove(0);
    let shape: Vec<usize> = ty.shape.iter().map(|size| constant(size) as usize).collect();
    match (op, Tensor::checked_len(&shape)?) {
        (Op::Constant(tensor), _) => return Ok(tensor.clone()),
        (_, 0) => return Ok(Tensor::from_bytes(ty.element, shape, Vec::new())?),
        (_, count) if count > MAX_EVALUATED_ELEMENTS || op.taps() > MAX_EVALUATED_TAPS => {
            return Err(failure(format!("{ty} is too large to evaluate")));
        }
        _ => {}
    }
    match op {
        Op::Size(size) => Ok(Tensor::scalar(constant(size))),
        Op::Iota { axis, .. } => {
            let positions = indices(&shape).map(|index| index[*axis] as i128);
            Ok(Tensor::from_integers(ty.element, &shape, positions)?)
        }
        Op::Unary(op) => elementwise::unary(*op, &operands[0]),
        Op::Binary(op) => elementwise::binary(*op, &operands[0], &operands[1]),
        Op::Compare(comparison) => elementwise::compare(*comparison, &operands[0], &operands[1]),
        Op::Select => elementwise::select(&operands[0], &operands[1], &operands[2]),
        Op::Guard if operands[1].as_bytes().contains(&0) => Err(failure("a result does not fit")),
        Op::Guard => Ok(operands[0].clone()),
        Op::Convert(element) => elementwise::convert(&operands[0], *element),
        Op::Broadcast(_) => movement::broadcast(&operands[0], &shape),
        Op::Reshape(_) | Op::Bitcast(_) | Op::Parts | Op::Complex => {
            Ok(Tensor::from_blob(ty.element, shape, operands[0].blob().clone())?)
        }
        Op::Transpose(permutation) => movement::transpose(&operands[0], permutation, &shape),
        Op::Slice(axes) => movement::slice(&operands[0], axes, &shape),
        Op::Pad(padding) => movement::pad(&operands[0], &operands[1], padding, &shape),
        Op::Concat { axis } => movement::concat(operands, *axis, &shape),
        Op::Gather { axis } => movement::gather(&operands[0], &operands[1], *axis, &shape),
        Op::Softmax { axis } => layers::softmax(&operands[0], *axis),
        Op::LayerNorm { epsilon } => layers::normalise(&operands[0], *epsilon, true),
        Op::RmsNorm { epsilon } => layers::normalise(&operands[0], *epsilon, false),
        Op::Attention { scale, guard } => layers::attention(operands, *scale, *guard, &shape),
        Op::QuantisedMatMul { bits, rounds_data: false } => {
            let weights = layers::dequantise(&operands[1..], *bits)?;
            layers::accumulate(&Op::MatMul, &[operands[0].clone(), weights], &shape)
        }
        Op::Reduce { .. } | Op::Pool { .. } | Op::MatMul | Op::Conv { .. } => {
            layers::accumulate(op, operands, &shape)
        }
        Op::Quantize { .. }
        | Op::Dequantize
        | Op::QuantisedMatMul { rounds_data: true, .. }
        | Op::IntegerGemm { .. }
        | Op::Forest { .. }
        | Op::Suppress { .. }
        | Op::Interpolate(_) => by_expansion(op, operands),
        Op::Scatter(combiner) => movement::scatter(operands, *combiner),
        Op::Sort { descending, .. } => order::sort(&operands[0], *descending, &shape),
        Op::Cumulate { combiner, axis } => order::cumulate(&operands[0], *combiner, *axis),
        Op::Constant(_)
        | Op::Measure(_)
        | Op::Require { .. }
        | Op::CallNumber
        | Op::If(_)
        | Op::While(_) => Err(failure("this operation needs a whole graph")),
    }
}

/// For a composite that is defined by its expansion, with the rounding of each step.
fn by_expansion(op: &Op, operands: &[Tensor]) -> Result<Tensor> {
    let mut b = GraphBuilder::new();
    let operands = Vec::from_iter(operands.iter().map(|tensor| b.constant(tensor.clone())));
    let result = composite::expand(&mut b, op, &operands)?;
    b.output("", result.ok_or_else(|| failure("this operation is no composite"))?)?;
    Ok(evaluate(&b.finish()?, &[])?.remove(0))
}

fn failure(message: impl Into<String>) -> GraphError {
    GraphError::new(&Source::default(), message)
}

/// The value of a size that [`apply`] has found to be constant.
fn constant(size: &Dim) -> i64 {
    size.as_constant().unwrap_or_default()
}

/// Every index of `shape`, in row-major order.
fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> + '_ {
    (0..shape.iter().product()).map(move |mut flat: usize| {
        let mut index = vec![0; shape.len()];
        for (position, size) in index.iter_mut().zip(shape).rev() {
            (*position, flat) = (flat % size, flat / size);
        }
        index
    })
}

/// The row-major position of `index` in `shape`.
fn flatten(index: &[usize], shape: &[usize]) -> usize {
    index.iter().zip(shape).fold(0, |flat, (position, size)| flat * size + position)
}
