//! Kernels that pass over memory in order: softmax and the norms.

use knok_run_ir::{Dim, ElementType, element_count};

use super::epilogue::Epilogue;
use super::frame::Mask;
use super::schedule::rows_per_workgroup;
use super::{Frame, Kernel};
use crate::mlir::{Emitter, Index, Number, exp_of_nonpositive};

/// Independent sums hide the latency of each.
const VECTORS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) enum RowOp {
    Softmax,
    /// Layer norm if it `centres`, and otherwise RMS norm.
    Norm {
        epsilon: f64,
        centres: bool,
    },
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
        let (identity, across_lanes): (_, fn(Number<'c>) -> Number<'c>) = match total {
            Total::Sum => (frame.splat(0.0), Number::lane_sum),
            Total::Greatest => (frame.splat(f64::NEG_INFINITY), Number::greatest_lane),
        };
        let combine = |a: Number<'c>, b| match total {
            Total::Sum => a + b,
            Total::Greatest => a.at_least(b),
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
        across_lanes(vector).spread(lanes)
    }
}

impl Kernel for RowKernel {
    fn name(&self) -> &'static str {
        match self.op {
            RowOp::Softmax => "softmax",
            RowOp::Norm { centres: true, .. } => "layer_norm",
            RowOp::Norm { .. } => "rms_norm",
        }
    }

    fn grid<'c>(&self, e: &'c Emitter<'c>) -> [Index<'c>; 2] {
        [self.rows.ceil_div(rows_per_workgroup(&self.length)), 1.into()]
            .map(|count| e.index(&count))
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
                RowOp::Norm { epsilon, centres } => {
                    let count = length.to_i64().convert(ElementType::F32).spread(frame.lanes);
                    let mean = centres.then(|| self.total(frame, Total::Sum, x) / count);
                    let centred = |at, mask| mean.into_iter().fold(x(at, mask), |x, mean| x - mean);
                    let squares = self.total(frame, Total::Sum, |at, mask| {
                        let centred = centred(at, mask);
                        centred * centred
                    });
                    let scale = frame.splat(1.0) / (squares / count + epsilon).unary("math.sqrt");
                    frame.each_vector(length, |at, mask| {
                        self.epilogue.store(frame, start, at, mask, centred(at, mask) * scale)
                    });
                }
            }
        });
    }
}
