//! Kernels that pass over memory in order: softmax, layer norm, and elementwise functions.

use knok_run_ir::{Dim, ElementType, Op, element_count};

use super::epilogue::Epilogue;
use super::frame::Mask;
use super::schedule::rows_per_workgroup;
use super::{Frame, Kernel};
use crate::mlir::{self, Index, Number, exp_of_nonpositive};

/// Independent sums hide the latency of each.
const VECTORS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) enum RowOp {
    Softmax,
    LayerNorm { epsilon: f64 },
}

/// Normalises along the last axis.
#[derive(Debug)]
pub(crate) struct RowKernel {
    op: RowOp,
    rows: Dim,
    length: Dim,
    epilogue: Epilogue,
}

#[derive(Clone, Copy)]
enum Total {
    Sum,
    /// Skips NaN, which reaches the result through its own exponential.
    Greatest,
}

impl RowKernel {
    pub fn new(op: RowOp, shape: &[Dim], epilogue: Epilogue) -> Self {
        let last = shape.len() - 1;
        Self { op, rows: element_count(&shape[..last]), length: shape[last].clone(), epilogue }
    }

    /// The total of `term` over a row, in every lane.
    fn total<'c>(
        &self,
        frame: &Frame<'c>,
        total: Total,
        term: impl Fn(Index<'c>, Mask<'c>) -> Number<'c>,
    ) -> Number<'c> {
        let (e, lanes) = (frame.e, frame.lanes);
        let (identity, kind, combine): (_, _, fn(Number<'c>, Number<'c>) -> Number<'c>) =
            match total {
                Total::Sum => (frame.splat(0.0), "add", |a, b| a + b),
                Total::Greatest => (frame.splat(f64::NEG_INFINITY), "maxnumf", Number::at_least),
            };
        let parts = frame.fold_runs(
            e.index(&self.length),
            VECTORS,
            vec![identity; VECTORS],
            |at, vectors, mask, mut parts| {
                for (vector, part) in parts[..vectors].iter_mut().enumerate() {
                    let term = term(at + vector * lanes, mask);
                    *part = combine(*part, mask.map_or(term, |mask| identity.unless(mask, term)));
                }
                parts
            },
        );
        let vector = parts[1..].iter().fold(parts[0], |a, &b| combine(a, b));
        let reduction = e
            .op("vector.reduction", &[vector.value])
            .attribute("kind", &format!("#vector.kind<{kind}>"));
        let scalar =
            reduction.attribute("fastmath", "#arith.fastmath<reassoc>").result(e.ty("f32"));
        e.number(scalar, ElementType::F32, 1).spread(lanes)
    }
}

impl Kernel for RowKernel {
    fn name(&self) -> &'static str {
        match self.op {
            RowOp::Softmax => "softmax",
            RowOp::LayerNorm { .. } => "layer_norm",
        }
    }

    fn grid(&self) -> [Dim; 2] {
        [self.rows.ceil_div(rows_per_workgroup(&self.length)), 1.into()]
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, length) = (frame.e, frame.e.index(&self.length));
        e.each(frame.share(0, rows_per_workgroup(&self.length), &self.rows), 1, |row| {
            let start = row * length;
            let x = |at: Index<'c>, mask| frame.inputs[0].load_masked(start + at, mask);
            match self.op {
                RowOp::Softmax => {
                    let greatest = self.total(frame, Total::Greatest, x);
                    let sum = self.total(frame, Total::Sum, |at, mask| {
                        let power = exp_of_nonpositive(x(at, mask) - greatest);
                        frame.output.store_masked(start + at, mask, power);
                        power
                    });
                    let scale = frame.splat(1.0) / sum;
                    frame.each_vector(length, |at, mask| {
                        self.epilogue.store(
                            frame,
                            start,
                            at,
                            mask,
                            frame.output.load_masked(start + at, mask) * scale,
                        );
                    });
                }
                RowOp::LayerNorm { epsilon } => {
                    let count = length.to_i64().convert(ElementType::F32).spread(frame.lanes);
                    let mean = self.total(frame, Total::Sum, x) / count;
                    let squares = self.total(frame, Total::Sum, |at, mask| {
                        let centred = x(at, mask) - mean;
                        centred * centred
                    });
                    let scale = frame.splat(1.0) / (squares / count + epsilon).unary("math.sqrt");
                    frame.each_vector(length, |at, mask| {
                        self.epilogue.store(frame, start, at, mask, (x(at, mask) - mean) * scale)
                    });
                }
            }
        });
    }
}

/// A costly function of each element, where no other kernel comes before it.
#[derive(Debug)]
pub(crate) struct Map {
    op: Op,
    length: Dim,
    epilogue: Epilogue,
}

impl Map {
    pub fn new(op: &Op, shape: &[Dim], epilogue: Epilogue) -> Self {
        Self { op: op.clone(), length: element_count(shape), epilogue }
    }
}

impl Kernel for Map {
    fn name(&self) -> &'static str {
        "map"
    }

    fn grid(&self) -> [Dim; 2] {
        [self.length.ceil_div(rows_per_workgroup(&1.into())), 1.into()]
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (start, end) = frame.share(0, rows_per_workgroup(&1.into()), &self.length);
        frame.each_vector(end - start, |at, mask| {
            let result = mlir::apply(&self.op, &[frame.inputs[0].load_masked(start + at, mask)]);
            self.epilogue.store(frame, start, at, mask, result);
        });
    }
}
