//! Pools, with a thread for each result.

use knok_run_ir::{Dim, Op, Reduction};

use super::taps::{Taps, accumulate, load_if};
use super::{Finish, Gpu, fused};
use crate::kernel::{Code, Frame, Memory, ScalarKernel};
use crate::mlir::{self, Index};
use crate::plan::{Candidate, Miss, Selection};

#[derive(Debug)]
struct Pool {
    reduction: Reduction,
    taps: Taps,
    pixels: Dim,
    finish: Finish,
}

pub(super) fn select<'g>(_: &Gpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let Op::Pool { reduction, ref window, .. } = c.node.op else { return Err(Miss::NotApplicable) };
    let (fusion, shape) = (fused(c), &c.graph.ty(c.node.results[0]).shape);
    let kernel = Pool {
        reduction,
        taps: Taps::new(c.shape(0), window),
        pixels: knok_run_ir::element_count(&shape[..=window.len()]),
        finish: Finish::new(c, &fusion),
    };
    Ok(c.choose(fusion, Code::scalar(kernel), vec![c.input(0)]))
}

impl ScalarKernel for Pool {
    fn name(&self) -> &'static str {
        "pool"
    }

    fn items(&self) -> [Dim; 2] {
        [self.pixels.clone(), self.finish.columns.clone()]
    }

    fn loop_steps(&self) -> Option<Dim> {
        Some(self.taps.count())
    }

    fn emit<'c>(&self, buffers: &[Memory<'c>], [pixel, channel]: [Index<'c>; 2]) {
        let (e, x, channels) = (pixel.e, buffers[0], &self.finish.columns);
        let (origin, identity) = (self.taps.origin(pixel), self.reduction.identity(x.element()));
        let start = e.splat(identity, x.element(), 1);
        let result = accumulate(e, &self.taps.count(), start, |so_far, tap| {
            let (source, exists) = self.taps.pixel(&origin, tap);
            let [next] = load_if(exists, source * channels + channel, identity, |at| [x.load(at)]);
            mlir::apply(&Op::Binary(self.reduction.combiner()), &[so_far, next])
        });
        self.finish.epilogue.store(
            &Frame::scalar(buffers),
            pixel * channels,
            channel,
            None,
            result,
        );
    }
}
