//! The kernel that folds a node's faults into the status word.

use knok_run_ir::ElementType::{Bool, I64};
use knok_run_ir::{Dim, TensorType, ValueId};

use crate::kernel::{Frame, VectorKernel, is_vectorisable};
use crate::lower::Lowering;
use crate::lower::checks::Fault;
use crate::mlir::{Emitter, Index};

/// Its inputs are the status word and the watched tensor.
#[derive(Clone, Debug)]
struct Check {
    fault: Fault,
    count: Dim,
}

impl VectorKernel for Check {
    fn name(&self) -> &'static str {
        "check"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&self.count)
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        self.fault.sizes_mut().chain([&mut self.count]).for_each(open);
    }

    fn is_in_place(&self) -> bool {
        true
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, (start, end)) = (frame.e, frame.part(&self.count));
        let frame = &frame.vectorised_if(is_vectorisable(frame.inputs[1].element()));
        let (status, watched, lanes) = (frame.output, frame.inputs[1], frame.lanes);
        let (rest, none) = (end - (end - start) % lanes, vec![e.splat(0.0, Bool, lanes)]);
        let found = e.fold((start, rest), lanes, none, |at, found| {
            vec![found[0] | self.fault.is_faulty(watched.load(at))]
        });
        e.each((rest.unless(found[0].any(), start), end), 1, |at| {
            self.fault.report(status, watched.load_scalar(at))
        });
    }
}

impl Lowering<'_, '_, '_> {
    pub(in crate::lower) fn allocate_status(&mut self) {
        let (e, status) = (self.e, self.new_buffer(&TensorType::scalar(I64)));
        self.set_first(status, e.splat(0.0, I64, 1));
        self.host().status = Some(status);
    }

    pub(in crate::lower) fn launch_check(&mut self, fault: Fault, watched: ValueId) {
        let (word, kernel) =
            (TensorType::scalar(I64), Check { fault, count: self.graph.ty(watched).count() });
        let status = self.host().status.map(|status| (status, word.clone()));
        let inputs = Vec::from_iter(status.into_iter().chain([self.operand(watched)]));
        self.launch_vector(&kernel, false, &inputs, (&word, None));
    }
}
