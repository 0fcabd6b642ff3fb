//! A matmul with one column, as dot products. A GEMM would use one lane of each vector.

use knok_run_ir::{Dim, Op, element_count};

use super::{Cpu, reduce, subnormals};
use crate::kernel::{Code, Epilogue, Frame, Input, VectorKernel};
use crate::mlir::{Emitter, Index};
use crate::plan::{Candidate, Miss, Selection};

/// With less, the sum across the lanes takes longer than the products.
const LEAST_DEPTH: usize = 32;

#[derive(Clone, Debug)]
struct Dots {
    rows: Dim,
    depth: Dim,
    epilogue: Epilogue,
}

pub(super) fn select<'g>(_: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let is_float_matmul = c.node.op == Op::MatMul && c.require_f32("GEMM").is_ok();
    let Some([depth, columns]) = is_float_matmul.then(|| c.shape(1)) else {
        return Err(Miss::NotApplicable);
    };
    if !columns.is(1) || depth.as_usize().is_some_and(|depth| depth < LEAST_DEPTH) {
        return Err(Miss::NotApplicable);
    }
    let (fusion, flushes_subnormals) = subnormals::fuse(c);
    let rows = element_count(&c.shape(0)[..c.shape(0).len() - 1]);
    let kernel = Box::new(Dots { rows, depth: depth.clone(), epilogue: fusion.epilogue.clone() });
    let code = Code::Vector { kernel, flushes_subnormals };
    Ok(c.choose(fusion, code, Input::values(&c.node.operands)))
}

impl VectorKernel for Dots {
    fn name(&self) -> &'static str {
        "gemv"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&self.rows) * &self.depth
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        [&mut self.rows, &mut self.depth].into_iter().for_each(open);
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, depth) = (frame.e, frame.e.index(&self.depth));
        e.each(frame.part(&self.rows), 1, |row| {
            let product = |at: Index<'c>, mask| {
                frame.inputs[0].load_masked(row * depth + at, mask)
                    * frame.inputs[1].load_masked(at, mask)
            };
            let sum = reduce::total(frame, depth, frame.splat(0.0), |a, b| a + b, product);
            self.epilogue.store(&frame.with_lanes(1), row, e.index(0), None, sum.lane(0));
        });
    }
}
