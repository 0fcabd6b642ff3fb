//! Softmax and the norms, with a workgroup for each row. Short rows share one.

use knok_run_ir::ElementType::F32;
use knok_run_ir::{Dim, Op, UnaryOp, element_count};

use super::team::Team;
use super::{Finish, Gpu, fused};
use crate::kernel::{Code, Frame, Memory, ScalarKernel};
use crate::mlir::{self, Index, Number};
use crate::plan::{Candidate, Miss, Selection};

#[derive(Debug)]
struct Rows {
    op: Op,
    count: Dim,
    team: Team,
    finish: Finish,
}

pub(super) fn select<'g>(gpu: &Gpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    match c.node.op {
        Op::Softmax { axis } if axis + 1 < c.shape(0).len() => {
            return Err("the softmax kernel takes only the last axis".into());
        }
        Op::Softmax { .. } | Op::LayerNorm { .. } | Op::RmsNorm { .. } => {}
        _ => return Err(Miss::NotApplicable),
    }
    c.require_f32("normalisation")?;
    let (fusion, (length, outer)) = (fused(c), c.shape(0).split_last().ok_or(Miss::NotApplicable)?);
    let kernel = Rows {
        op: c.node.op.clone(),
        count: element_count(outer),
        team: Team::along(length, gpu.family.threads),
        finish: Finish::new(c, &fusion),
    };
    Ok(c.choose(fusion, Code::scalar(kernel), vec![c.input(0)]))
}

pub(super) fn exp(x: Number) -> Number {
    mlir::apply(&Op::Unary(UnaryOp::Exp), &[x])
}

impl ScalarKernel for Rows {
    fn name(&self) -> &'static str {
        match self.op {
            Op::Softmax { .. } => "softmax",
            Op::LayerNorm { .. } => "layer_norm",
            _ => "rms_norm",
        }
    }

    fn items(&self) -> [Dim; 2] {
        [self.count.ceil_div(self.team.rows()), 1.into()]
    }

    fn team(&self) -> Option<usize> {
        Some(self.team.threads)
    }

    fn loop_steps(&self) -> Option<Dim> {
        Some(self.finish.columns.ceil_div(self.team.lanes))
    }

    fn emit<'c>(&self, buffers: &[Memory<'c>], [workgroup, _]: [Index<'c>; 2]) {
        let (e, length) = (workgroup.e, &self.finish.columns);
        let member = self.team.member(e, F32);
        let start = member.row_among(workgroup, &self.count) * length;
        let x = |at: Index<'c>| buffers[0].load(start + at);
        let sum = |term: &dyn Fn(Index<'c>) -> Number<'c>| {
            member.reduce(length, e.splat(0.0, F32, 1), |a, b| a + b, term)
        };
        let store = |numerator: &dyn Fn(Index<'c>) -> Number<'c>, divisor: Number<'c>| {
            e.each((member.lane, length), self.team.lanes, |at| {
                let frame = &Frame::scalar(buffers);
                self.finish.epilogue.store(frame, start, at, None, numerator(at) / divisor)
            })
        };
        let (Op::LayerNorm { epsilon } | Op::RmsNorm { epsilon }) = self.op else {
            // A NaN reaches the result through its own exponential.
            let greatest =
                member.reduce(length, e.splat(f32::MIN.into(), F32, 1), Number::at_least, x);
            let power = |at| exp(x(at) - greatest);
            return store(&power, sum(&power));
        };
        let count = e.index(length).to_i64().convert(F32);
        let mean = matches!(self.op, Op::LayerNorm { .. }).then(|| sum(&x) / count);
        let centred = |at| mean.into_iter().fold(x(at), |x, mean| x - mean);
        let squares = sum(&|at| {
            let centred = centred(at);
            centred * centred
        });
        store(&centred, (squares / count + epsilon).unary("math.sqrt"));
    }
}
