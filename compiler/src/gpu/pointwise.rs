//! A thread for each element of a [`Pointwise`] expression.

use knok_run_ir::{Dim, element_count};

use super::Gpu;
use crate::kernel::view::unflatten;
use crate::kernel::{Code, Frame, Memory, ScalarKernel};
use crate::mlir::Index;
use crate::plan::{Candidate, Selection};
use crate::pointwise::{Pointwise, Search};

pub(super) fn select<'g>(_: &Gpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let search = Search::new(c, false)?;
    let (kernel, inputs) = search.through(|_| true).or_else(|_| search.alone())?;
    let count = c.graph.ty(c.node.results[0]).count();
    Ok(c.choose_alone(Code::scalar(EachElement { kernel, count }), &inputs))
}

#[derive(Debug)]
struct EachElement {
    kernel: Pointwise,
    count: Dim,
}

impl ScalarKernel for EachElement {
    fn name(&self) -> &'static str {
        "pointwise"
    }

    fn items(&self) -> [Dim; 2] {
        [self.count.clone(), 1.into()]
    }

    fn loop_steps(&self) -> Option<Dim> {
        None
    }

    fn emit<'c>(&self, buffers: &[Memory<'c>], [mut item, _]: [Index<'c>; 2]) {
        let (e, frame, pieces) = (item.e, Frame::scalar(buffers), &self.kernel.pieces);
        for piece in pieces {
            let compute = || piece.element(&frame, &unflatten(item, &piece.counts));
            if pieces.len() == 1 {
                return compute();
            }
            let count = e.index(&element_count(&piece.counts));
            e.branch(item.is_below(count), compute, || ());
            item = item - count;
        }
    }
}
