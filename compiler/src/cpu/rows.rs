//! Kernels that pass over memory in order: softmax and the norms.

use knok_run_ir::{Dim, ElementType, element_count};

use super::epilogue::Epilogue;
use super::frame::Mask;
use super::reduce::total;
use super::{Frame, Kernel};
use crate::mlir::{Emitter, Index, Number, scaled_exp_of_nonpositive};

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

impl RowKernel {
    pub fn new(op: RowOp, shape: &[Dim], epilogue: Epilogue) -> Self {
        let last = shape.len() - 1;
        Self { op, rows: element_count(&shape[..last]), length: shape[last].clone(), epilogue }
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

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&self.rows) * &self.length
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, length) = (frame.e, frame.e.index(&self.length));
        let sum_of = |term: &dyn Fn(Index<'c>, Mask<'c>) -> Number<'c>| {
            total(frame, length, 0.0, |a, b| a + b, term)
        };
        e.each(frame.part(&self.rows), 1, |row| {
            let start = row * length;
            let x = |at: Index<'c>, mask| frame.inputs[0].load_masked(start + at, mask);
            match self.op {
                RowOp::Softmax => {
                    // This skips NaN, which reaches the result through its own exponential.
                    let greatest = total(frame, length, f64::NEG_INFINITY, Number::at_least, x);
                    let sum = sum_of(&|at, mask| {
                        let (power, _) = scaled_exp_of_nonpositive(x(at, mask) - greatest);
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
                    let mean = centres.then(|| sum_of(&x) / count);
                    let centred = |at, mask| mean.into_iter().fold(x(at, mask), |x, mean| x - mean);
                    let squares = sum_of(&|at, mask| {
                        let centred = centred(at, mask);
                        centred * centred
                    });
                    // A true division rounds as other runners do, which matters before a quantisation.
                    let deviation = (squares / count + epsilon).unary("math.sqrt");
                    frame.each_vector(length, |at, mask| {
                        self.epilogue.store(frame, start, at, mask, centred(at, mask) / deviation)
                    });
                }
            }
        });
    }
}
