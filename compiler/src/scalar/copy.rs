//! A copy that IREE cannot elide.
//!
//! IREE writes into a value that has no other user, even if that is a weight or the caller's input.
//! It sees through any plain copy.

use knok_run_ir::{Dim, Graph, ValueId};

use crate::kernel::{Call, Code, Input, Memory, Output, ScalarKernel};
use crate::mlir::Index;

const CPU_BLOCK: usize = 4096;

#[derive(Debug)]
struct BlockCopy {
    count: Dim,
    block: usize,
}

pub(crate) fn copy<'g>(graph: &Graph, value: ValueId, is_gpu: bool) -> Call<'g> {
    let result = graph.ty(value).clone();
    let kernel = BlockCopy { count: result.count(), block: if is_gpu { 1 } else { CPU_BLOCK } };
    Call { code: Code::scalar(kernel), inputs: vec![Input::Value(value)], result }
}

impl ScalarKernel for BlockCopy {
    fn name(&self) -> &'static str {
        "copy"
    }

    fn items(&self) -> [Dim; 2] {
        [self.count.ceil_div(self.block), 1.into()]
    }

    fn loop_steps(&self) -> Option<Dim> {
        None
    }

    fn output(&self) -> Output {
        Output::Distinct
    }

    fn emit<'c>(&self, buffers: &[Memory<'c>], [block, _]: [Index<'c>; 2]) {
        let range = (block * self.block, ((block + 1) * self.block).min(&self.count));
        block.e.each(range, 1, |at| buffers[1].store(at, buffers[0].load(at)));
    }
}
