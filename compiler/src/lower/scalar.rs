//! Launches a scalar kernel: a work item for each GPU thread, or for each CPU workgroup.

use knok_run_ir::TensorType;

use super::Lowering;
use super::dispatch::{Launch, Operand};
use crate::gpu::WORKGROUP_THREADS;
use crate::kernel::ScalarKernel;
use crate::mlir::{Buffer, Value};

/// GPUs take at most 65,535 workgroups along an axis.
const WORKGROUPS_IN_A_ROW: usize = 1 << 15;

impl<'c> Lowering<'c, '_, '_> {
    pub(super) fn scalar_kernel(
        &mut self,
        kernel: &dyn ScalarKernel,
        inputs: Vec<Operand<'c>>,
        result: &TensorType,
    ) -> Value<'c> {
        self.note_loop_steps(kernel.loop_steps());
        let (e, [outer, inner]) = (self.e, &kernel.items());
        let workgroups = || (e.index(outer) * inner).div_ceil(WORKGROUP_THREADS).max(1);
        let grid = match e.is_gpu {
            true => {
                [workgroups().min(WORKGROUPS_IN_A_ROW), workgroups().div_ceil(WORKGROUPS_IN_A_ROW)]
            }
            false => [e.index(outer), e.index(inner)],
        };
        let types = inputs.iter().map(|(_, ty)| ty).chain([result]);
        let elements: Vec<_> = types.map(|ty| ty.element).collect();
        let launch = Launch {
            name: kernel.name(),
            description: format!("{kernel:?}"),
            grid,
            inputs,
            result: result.clone(),
            output: kernel.output(),
            vector_input: kernel.vector_input(),
        };
        self.launch(&launch, &|memrefs, [x, y]| {
            let buffers =
                memrefs.iter().zip(&elements).map(|(&memref, &element)| Buffer { memref, element });
            let buffers: Vec<_> = buffers.collect();
            if !e.is_gpu {
                return kernel.emit(&buffers, [x, y]);
            }
            let thread = e.op("gpu.thread_id", &[]).attribute("dimension", "#gpu<dim x>");
            let item =
                (y * WORKGROUPS_IN_A_ROW + x) * WORKGROUP_THREADS + thread.result(e.ty("index"));
            let work = || kernel.emit(&buffers, [item / inner, item % inner]);
            e.branch(item.is_below(e.index(outer) * inner), work, || ());
        })
    }
}
