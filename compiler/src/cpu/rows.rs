//! Kernels that pass over memory in order: softmax and the norms.

use knok_run_ir::{Dim, ElementType, Op, element_count};

use super::Cpu;
use super::reduce::total;
use crate::kernel::{Code, Epilogue, Frame, Mask, VectorKernel};
use crate::mlir::{Emitter, Index, Number, scaled_exp_of_nonpositive};
use crate::plan::{Candidate, Miss, Selection};

#[derive(Clone, Copy, Debug)]
enum RowOp {
    Softmax,
    /// Layer norm if it `centres`, and otherwise RMS norm.
    Norm {
        epsilon: f64,
        centres: bool,
    },
}

/// Normalises along the last axis.
#[derive(Clone, Debug)]
struct RowKernel {
    op: RowOp,
    rows: Dim,
    length: Dim,
    epilogue: Epilogue,
}

pub(super) fn select<'g>(_: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let op = match c.node.op {
        Op::Softmax { axis } if axis + 1 == c.shape(0).len() => RowOp::Softmax,
        Op::Softmax { .. } => return Err("the softmax kernel takes only the last axis".into()),
        Op::LayerNorm { epsilon } => RowOp::Norm { epsilon, centres: true },
        Op::RmsNorm { epsilon } => RowOp::Norm { epsilon, centres: false },
        _ => return Err(Miss::NotApplicable),
    };
    c.require_f32("normalisation")?;
    // Softmax keeps its exponentials in the result's buffer.
    let is_f32 = |value| c.graph.ty(value).element == ElementType::F32;
    let fusion = c.with_epilogue(|fusion| !matches!(op, RowOp::Softmax) || is_f32(fusion.result));
    let (length, outer) = c.shape(0).split_last().ok_or(Miss::NotApplicable)?;
    let (rows, length, epilogue) = (element_count(outer), length.clone(), fusion.epilogue.clone());
    Ok(c.choose(fusion, Code::vector(RowKernel { op, rows, length, epilogue }), vec![c.input(0)]))
}

impl VectorKernel for RowKernel {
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

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        open(&mut self.rows);
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, length) = (frame.e, frame.e.index(&self.length));
        let sum_of = |term: &dyn Fn(Index<'c>, Mask<'c>) -> Number<'c>| {
            total(frame, length, frame.splat(0.0), |a, b| a + b, term)
        };
        e.each(frame.part(&self.rows), 1, |row| {
            let start = row * length;
            let x = |at: Index<'c>, mask| frame.inputs[0].load_masked(start + at, mask);
            match self.op {
                RowOp::Softmax => {
                    // This skips NaN, which reaches the result through its own exponential.
                    let greatest =
                        total(frame, length, frame.splat(f64::NEG_INFINITY), Number::at_least, x);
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
